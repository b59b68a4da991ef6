"""The mean image round a shape model, by which the structure is found in a new scan."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg import threads
from priorseg.progress import Progress
from priorseg.registration.anatomy import Anatomy
from priorseg.registration.contrast import dependence
from priorseg.registration.deformable import deform
from priorseg.registration.linear import nearest_rigid, refine
from priorseg.registration.metrics import LocalCorrelation
from priorseg.sampling import Grid, Volume, Warp, transform_points
from priorseg.sampling.grid import box_corners
from priorseg.shape.statistics import PointModel

_AVERAGED = 32  # cases, those nearest to the mean shape
_ITERATIONS = (8, 8, 5)


def make_template(anatomies: Sequence[Anatomy], model: PointModel, progress: Progress) -> tuple[Anatomy, float]:
    """The mean of the cases' images in model space, and how well a case that is not part of it typically matches it.

    The shapes give a first alignment. Registering each image to the blurred mean of that then sharpens the mean.
    """
    members = model.typical_first()[:_AVERAGED]
    poses, rigid = model.poses[members], [nearest_rigid(model.poses[index], np.zeros(3)) for index in members]
    details, overviews = [anatomies[i].detail for i in members], [anatomies[i].overview for i in members]
    axes, quiet = model.mean.axes, progress.silent()
    blurred = _mean(details, list(map(Warp, poses)), _common_grid(details, poses, axes))
    rough = _mean(overviews, list(map(Warp, rigid)), _common_grid(overviews, rigid, axes))

    def align(index: int) -> tuple[Warp, Warp]:
        near = deform(blurred, details[index], LocalCorrelation, Warp(poses[index]), _ITERATIONS, quiet, far=True)[0]
        spacing = rough.grid.width / (40 if model.mean.flat else 20)
        metric = LocalCorrelation(rough.at(spacing), overviews[index].at(spacing))
        return near, Warp(refine(metric, rigid[index], 10, rigid=False, progress=quiet).matrix)

    near, far = zip(*threads.map_in_order(align, range(len(members)), progress, "Averaging the images"), strict=True)
    # Registration lets the whole overview drift, but the structure must stay where the mean shape is.
    drift = np.mean([np.linalg.solve(warp.matrix, pose) for warp, pose in zip(far, rigid, strict=True)], axis=0)
    far = tuple(Warp(warp.matrix @ drift) for warp in far)
    outline = box_corners(model.mean.points.min(axis=0), model.mean.points.max(axis=0))
    overview, detail = _mean(overviews, far, rough.grid), _mean(details, near, blurred.grid)
    # A case would flatter a mean that holds it, so each half is matched with the mean of the other.
    halves = [_mean(details[half::2], near[half::2], detail.grid) for half in (1, 0)]
    matches = [dependence(halves[i % 2], details[i], poses[i]).signed for i in range(min(len(members), 12))]
    return Anatomy(anatomies[members[0]].to_patient @ rigid[0], overview, detail, outline), float(np.median(matches))


def _common_grid(volumes: Sequence[Volume], matrices: Sequence[np.ndarray] | np.ndarray, axes: np.ndarray) -> Grid:
    """The box of model space that the typical volume covers, at the typical resolution."""
    spacing = np.median([volume.grid.spacing for volume in volumes], axis=0)
    # Each box is moved but not turned, since the box round a turned one is mostly empty.
    centers = [transform_points(np.linalg.inv(m), v.grid.center) for m, v in zip(matrices, volumes, strict=True)]
    extent = np.median([volume.grid.extent for volume in volumes], axis=0)
    shape = np.maximum(np.rint(extent / spacing), 1).astype(int)
    origin = np.median(centers, axis=0) - (shape - 1) * spacing / 2
    return Grid(tuple(shape.tolist()), spacing, origin * axes)


def _mean(volumes: Sequence[Volume], warps: Sequence[Warp], grid: Grid) -> Volume:
    total, weight = np.zeros((len(volumes[0].array), *grid.shape), np.float32), np.zeros(grid.shape, np.float32)
    for volume, warp in zip(volumes, warps, strict=True):
        values, inside = warp.resample(volume, grid)
        share = inside + np.float32(0.02)  # where no case reaches, their edges continue
        total += values * share
        weight += share
    return Volume(total / weight, grid)
