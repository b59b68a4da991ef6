"""How a structure looks in a scan beside the atlases, on discs whose answers are known."""

import numpy as np
import pytest
from scipy import ndimage

from priorseg.library.appearance import FINE, look_of, with_the_atlases_histogram
from priorseg.library.edge_kernels import sum_along_outline
from priorseg.sampling import Grid, isotropic_blur

GRID = Grid.of_indices((1, 60, 60))


def disc(row=30, radius=12):
    return np.clip(radius + 0.5 - np.hypot(*(np.indices((60, 60)) - [[[row]], [[30]]])), 0, 1).astype("f4")[None]


def look_at(picture):
    """That of a disc in the middle, beside four atlases that show it bright."""
    random = np.random.default_rng(0)
    images = np.array([own + random.normal(0, 0.1, own.shape) for own in (picture, *[disc()] * 4)], "f4")[:, None]
    smooth = np.array([isotropic_blur(own, GRID, FINE) for own in images])
    return look_of(images, smooth, np.array([disc()] * 5), GRID)


@pytest.mark.parametrize("shape", [(6, 7, 8), (1, 9, 5)])
def test_the_sums_along_an_outline_are_those_of_central_differences(shape):
    random, scales = np.random.default_rng(1), np.array([0.3, 1, 0.8])
    image, mask = random.random((2, *shape), "f4"), (random.random(shape) < 0.2).astype("f4")

    def gradient(values):
        taps = [-0.5, 0, 0.5]
        return np.array([scales[n] * ndimage.correlate1d(values, taps, n, mode="nearest") for n in range(3)])

    normals, edges = gradient(mask), np.array(list(map(gradient, image)))
    lengths = np.linalg.norm(normals, axis=0)
    sums = lengths.sum(), np.abs((edges * normals).sum(axis=1)).sum(), (np.linalg.norm(edges, axis=1) * lengths).sum()
    assert sum_along_outline(image, mask, scales) == pytest.approx(sums, rel=1e-5)


def test_a_usual_structure_looks_usual_and_has_its_thickness():
    look = look_at(disc())
    assert (look.alignment, look.detail, look.strength, look.contrast) == pytest.approx((0, 0, 1, 1), abs=0.1)
    assert (look.strangeness < 0, np.exp(look.thickness)) == (True, pytest.approx(12 / 2, rel=0.05))


@pytest.mark.parametrize("picture", [0 * disc(), disc(row=42)], ids=["gone", "moved"])
def test_an_outline_that_the_scan_does_not_show_follows_no_edge(picture):
    look = look_at(picture)
    assert (look.alignment < -0.15, look.strength < 0.3, look.strangeness > 0.5) == (True, True, True)


def test_histogram_matching_undoes_a_rising_curve_in_each_channel():
    atlas = np.random.default_rng(2).random((2, 1, 60, 60), "f4")
    scan = np.array([np.exp(2 * atlas[0]), 7 * atlas[1] - 3])
    matched = with_the_atlases_histogram(np.array([scan, atlas, atlas]), np.ones((1, 60, 60), bool))
    np.testing.assert_allclose(matched, atlas, atol=0.005)
