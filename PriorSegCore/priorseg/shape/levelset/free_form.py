"""B-spline free-form deformation, by SimpleITK."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg.progress import Progress
from priorseg.sampling import Grid, Volume, Warp

_PATCHES = 200  # of the control lattice; ITK's time for each sample grows with their number
_ROUNDS = 2, 1, 1, 1  # the voxel width in each; ITK's optimiser cannot be stopped, so it runs briefly several times
_ITERATIONS = 5  # in a round
_FEWEST_SAMPLES, _SAMPLES = 200, 8000  # voxels that a round needs, and that it uses at most
_BINS = 24  # along each side of the joint histogram
_NEAR = 4  # voxels outside the mean shape that are compared


def free_form(scan: Volume, template: Volume, distance: Volume, start: Warp, progress: Progress) -> Warp:
    """The cubic B-spline map from the scan's frame to model space that follows the linear map `start`.

    It maximises the mutual information with the template in and near the mean shape, whose signed `distance` is given.
    Of several channels it uses the one that varies most in the template.
    """
    grid, channel = scan.grid, int(np.argmax(template.array.var(axis=(1, 2, 3))))
    pair = Volume(np.stack([scan.array[channel], start.resample(template, grid).values[channel]]), grid)
    patch = grid.width / _PATCHES ** (1 / grid.axes.sum())
    mesh = np.maximum(np.rint(grid.extent / patch), 1)[grid.axes][::-1].astype(int).tolist()
    spline = sitk.BSplineTransformInitializer(_image(pair.array[0], grid), mesh)
    for index, width in enumerate(_ROUNDS):
        progress.update(index / len(_ROUNDS), "Deforming")
        level = pair.at(width * grid.finest)
        mask = start.resample(distance, level.grid).values[0] > -_NEAR * template.grid.voxel_width
        if np.count_nonzero(mask) >= _FEWEST_SAMPLES and np.ptp(level.array[:, mask], axis=1).all():
            _optimise(spline, level, mask)
    nodes = grid.cells()
    reference = _image(np.zeros(nodes.shape, np.uint8), nodes)
    geometry = reference.GetSize(), reference.GetOrigin(), reference.GetSpacing()
    field = sitk.GetArrayFromImage(sitk.TransformToDisplacementField(spline, sitk.sitkVectorFloat64, *geometry))
    displacement = np.zeros((3, *nodes.shape), np.float32)
    displacement[grid.axes] = np.moveaxis(field, -1, 0)[::-1].reshape(-1, *nodes.shape)
    return Warp(start.matrix, Volume(displacement, nodes))


def _optimise(spline: sitk.Transform, pair: Volume, mask: np.ndarray) -> None:
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # or the sums, and so the result, would depend on the number of threads
    method.SetMetricAsMattesMutualInformation(_BINS)
    method.SetMetricFixedMask(_image(mask.view(np.uint8), pair.grid))
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(min(1.0, _SAMPLES / np.count_nonzero(mask)), 1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsLBFGSB(1e-9, _ITERATIONS, maximumNumberOfFunctionEvaluations=_ITERATIONS + 2)
    method.SetInitialTransform(spline, inPlace=True)
    method.Execute(*(_image(array, pair.grid) for array in pair.array))


def _image(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A 3D image, or a 2D one if the grid is flat."""
    image = sitk.GetImageFromArray(array.reshape(np.array(grid.shape)[grid.axes]))
    image.SetOrigin(grid.origin[grid.axes][::-1].tolist())
    image.SetSpacing(grid.spacing[grid.axes][::-1].tolist())
    return image
