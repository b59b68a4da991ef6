"""Small images for the tests of files and scores."""

import numpy as np
import pytest
import SimpleITK as sitk

from priorseg.errors import InputError

OBLIQUE = sitk.VersorTransform((1, 2, 3), 0.4).GetMatrix()


def volume(voxels, spacing=(1, 1, 1), origin=(0, 0, 0), direction=(1, 0, 0, 0, 1, 0, 0, 0, 1)):
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    return image


def oblique(voxels):
    return volume(voxels, (0.5, 0.75, 3), (-20, 31.5, 7), OBLIQUE)


def noise(shape=(5, 6, 7), dtype=np.int16, seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def array(image):
    return sitk.GetArrayFromImage(image)


def assert_same_image(actual, expected):
    np.testing.assert_array_equal(array(actual), array(expected))
    for part in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        np.testing.assert_allclose(part(actual), part(expected), atol=1e-4)


def assert_refused(call, path, cause):
    """`call(path)` must fail with one line that names the file and the cause."""
    with pytest.raises(InputError, match=cause) as caught:
        call(path)
    assert path.name in str(caught.value)
    assert "\n" not in str(caught.value)
