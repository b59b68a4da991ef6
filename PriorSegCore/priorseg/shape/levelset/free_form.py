"""B-spline free-form deformation, by SimpleITK."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg.progress import Progress
from priorseg.registration.contrast import translated
from priorseg.sampling import Grid, Volume, Warp

_PATCHES = 150  # of the control lattice; ITK's time for each sample grows with their number
_LEVELS = ((24, 15), (48, 25))  # voxels across the image, and iterations
_SAMPLES = 6000


def free_form(scan: Volume, template: Volume, near: Volume, start: Warp, progress: Progress) -> Warp:
    """The cubic B-spline map from the scan's frame to model space that follows the linear map `start`.

    It minimises the squared difference from the template, whose grey levels are first translated into the scan's, where
    `near`, a volume in model space, is positive. Of several channels it uses the one that varies most in the template.
    """
    grid, channel = scan.grid, int(np.argmax(template.array.var(axis=(1, 2, 3))))
    moved = translated(start.resample(template, grid)[0][channel], scan.array[channel])
    pair = Volume(np.stack([scan.array[channel], moved]), grid)
    patch = grid.width / _PATCHES ** (1 / grid.axes.sum())
    mesh = np.maximum(np.rint(grid.extent / patch), 1)[grid.axes][::-1].astype(int).tolist()
    spline = sitk.BSplineTransformInitializer(_image(moved, grid), mesh)
    for index, (across, iterations) in enumerate(_LEVELS):
        level = pair.at(grid.width / across / (4 - grid.axes.sum()))
        mask = start.resample(near, level.grid)[0][0] > 0
        _optimise(spline, level, mask, iterations, progress.part(index / len(_LEVELS), (index + 1) / len(_LEVELS)))
    nodes = grid.binned(grid.cell_steps)
    reference = _image(np.zeros(nodes.shape, np.uint8), nodes)
    geometry = reference.GetSize(), reference.GetOrigin(), reference.GetSpacing()
    field = sitk.GetArrayFromImage(sitk.TransformToDisplacementField(spline, sitk.sitkVectorFloat64, *geometry))
    displacement = np.zeros((3, *nodes.shape), np.float32)
    displacement[grid.axes] = np.moveaxis(field, -1, 0)[::-1].reshape(-1, *nodes.shape)
    return Warp(start.matrix, Volume(displacement, nodes))


def _optimise(spline: sitk.Transform, pair: Volume, mask: np.ndarray, iterations: int, progress: Progress) -> None:
    if not mask.any():
        return
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # or the sums, and so the result, would depend on the number of threads
    method.SetMetricAsMeanSquares()
    method.SetMetricFixedMask(_image(mask.view(np.uint8), pair.grid))
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(min(1.0, _SAMPLES / np.count_nonzero(mask)), 1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsLBFGSB(1e-9, iterations, maximumNumberOfFunctionEvaluations=2 * iterations)
    method.SetInitialTransform(spline, inPlace=True)
    progress.update(0, "Deforming")
    method.Execute(*(_image(array, pair.grid) for array in pair.array))
    progress.check()


def _image(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A 3D image, or a 2D one if the grid is flat."""
    image = sitk.GetImageFromArray(array.reshape(np.array(grid.shape)[grid.axes]))
    image.SetOrigin(grid.origin[grid.axes][::-1].tolist())
    image.SetSpacing(grid.spacing[grid.axes][::-1].tolist())
    return image
