"""Align a model's mean shape with a scan: affinely, diffeomorphically or by B-spline free-form deformation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from priorseg.progress import Progress
from priorseg.registration.deformable import register_deformable
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.registration.registration_image import MAX_VOXELS
from priorseg.sampling import Grid, Volume, Warp, transform_points
from priorseg.sampling.matrices import size_change
from priorseg.shape.initialization.localization import Localization
from priorseg.shape.model import ShapeModel

_PATCHES = 200  # of the control lattice; ITK's time for each sample grows with their number
_ROUNDS = 2, 1, 1, 1  # the voxel width in each; ITK's optimiser cannot be stopped, so it runs briefly several times
_BSPLINE_ITERATIONS = 5  # in a round
_FEWEST_SAMPLES, _SAMPLES = 200, 8000  # voxels that a round needs, and that it uses at most
_BINS = 24  # along each side of the joint histogram
_NEAR = 4  # voxels outside the mean shape that are compared
_ITERATIONS = (20, 20, 30, 30)  # at each level
_STIFFNESS = 0.06
_MOST_COMPARED = 32  # voxels across the template, for its similarity with a scan


def register_bspline(scan: Volume, template: Volume, distance: Volume, start: Warp, progress: Progress) -> Warp:
    """Free-form deformation: the cubic B-spline map from the scan's frame to model space, after the linear `start`.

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
    method.SetOptimizerAsLBFGSB(1e-9, _BSPLINE_ITERATIONS, maximumNumberOfFunctionEvaluations=_BSPLINE_ITERATIONS + 2)
    method.SetInitialTransform(spline, inPlace=True)
    method.Execute(*(_image(array, pair.grid) for array in pair.array))


def _image(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A 3D image, or a 2D one if the grid is flat."""
    image = sitk.GetImageFromArray(array.reshape(np.array(grid.shape)[grid.axes]))
    image.SetOrigin(grid.origin[grid.axes][::-1].tolist())
    image.SetSpacing(grid.spacing[grid.axes][::-1].tolist())
    return image


def deform_template(
    scan: Volume, template: Volume, metric: type[Metric], start: Warp, progress: Progress, coarsely: bool = False
) -> tuple[Warp, float]:
    """The diffeomorphic map from the scan's frame to model space, and the two images' similarity under it.

    That similarity is their local correlation at a quarter of the resolution or less, where noise has averaged out. It
    means something only within one contrast. `coarsely` stops at half the resolution.
    """
    iterations = (*_ITERATIONS[:-1], 0) if coarsely else _ITERATIONS
    warp, _ = register_deformable(
        scan, template, metric, start, iterations, progress, smoothing=_STIFFNESS, long_range=True
    )
    spacing, axes = max(4 * template.grid.finest, template.grid.width / _MOST_COMPARED), scan.grid.axes
    shrinkage = size_change(start.matrix, axes)
    return warp, LocalCorrelation(scan.at(spacing / shrinkage), template.at(spacing)).match(warp).score


@dataclass(frozen=True, eq=False)
class AlignedShape:
    """The aligned mean shape: its signed `distance` in the model's millimetres, on the grid of the nearby `scan`.

    `is_deformed` says whether the shape was deformed as in training. `similarity` needs a model with the same contrast.
    """

    scan: Volume
    distance: np.ndarray
    is_deformed: bool
    similarity: float | None


def align_mean_shape(localization: Localization, model: ShapeModel, alignment: str, progress: Progress) -> AlignedShape:
    """Refine the affine `localization` by one of the alignments. Only a model with images can be deformed."""
    distance = localization.mirror_if_needed(model.prior.distance)
    scan = localization.scan.around(transform_points(localization.matrix, distance.grid.corners()), 0, MAX_VOXELS)
    warp, similarity = Warp(np.linalg.inv(localization.matrix)), None
    is_deformed = model.template is not None and alignment == "diffeomorphic"
    if model.template is not None:
        template = localization.mirror_if_needed(model.template.detail)
        fixed, split = scan.at(template.grid.finest), 0.1 if alignment == "bspline" else 1
        # Every alignment is judged by this one: only a deformed match tells another person from other anatomy.
        deformed, similarity = deform_template(
            fixed, template, localization.metric, warp, progress.part(0, split), coarsely=not is_deformed
        )
        if alignment == "bspline":
            warp = register_bspline(fixed, template, distance, warp, progress.part(split, 1))
        elif is_deformed:
            warp = deformed
    similarity = similarity if localization.metric is LocalCorrelation else None
    return AlignedShape(scan, warp.resample(distance, scan.grid).values[0], is_deformed, similarity)
