"""Tell a front that found the structure from one that did not."""

from __future__ import annotations

import numpy as np

from priorseg.sampling import Grid, blur, transform_points
from priorseg.shape.levelset.front import Front
from priorseg.shape.levelset.prior import DistancePrior
from priorseg.shape.locating import Located
from priorseg.shape.model import ShapeModel

_LEAST_SEEN, _NEARLY_ALL = 0.6, 0.95  # of the mean shape's surface
_MOST_GROWTH = 1.5  # beyond the smallest and the largest training shape
_LEAST_OVERLAP = 0.4  # Dice with the aligned mean shape
_MOST_AT_EDGE = 0.05  # of the front's voxels
_CONTRAST, _LIKENESS = 0.35, 0.6  # the least shares of what training saw
_UNTRAINED_CONTRAST = 0.2


def judge_place(located: Located, model: ShapeModel) -> tuple[str | None, tuple[str, ...]]:
    """Why the model is probably not where the structure is, if so, and notes on its place."""
    mean = model.points.mean.mirrored() if located.mirrored else model.points.mean
    grid = located.scan.frame.grid.cropped(located.scan.bounds)
    seen = grid.holds(transform_points(located.matrix, mean.points) * grid.axes).mean()
    matrices = np.array([located.matrix, *model.points.poses])[:, :3, :3][:, grid.axes][:, :, grid.axes]
    scale, *trained = np.abs(np.linalg.det(matrices)) ** (1 / grid.axes.sum())
    if located.failure:
        return located.failure, ()
    if seen < _LEAST_SEEN:
        return "much of the model's shape lies outside the scan, which may not show the structure", ()
    if not min(trained) / _MOST_GROWTH < scale < max(trained) * _MOST_GROWTH:
        return f"the model fits only at {scale:.1f} times its size; check the anatomy and the voxel size", ()
    return None, ("the structure may go on beyond the scan",) * int(seen < _NEARLY_ALL)


def judge_scan(prior: DistancePrior, contrast: float, likeness: float | None) -> str | None:
    """Why the scan does not show what the model was trained on, if so. `likeness` is None where it cannot be told."""
    if likeness is not None and likeness < _LIKENESS * prior.likeness:
        return (
            f"the scan matches the model poorly (score {likeness:.2f}, against {prior.likeness:.2f} in training); "
            "it may not show the same anatomy"
        )
    if contrast < (_CONTRAST * prior.contrast or _UNTRAINED_CONTRAST):
        return "the grey levels inside and outside the shape hardly differ; the scan may not show the structure"
    return None


def judge_front(front: Front, distance: np.ndarray, band: np.ndarray, grid: Grid) -> str | None:
    """Why the front must not be trusted, if so."""
    mask, mean = front.phi > 0, distance > 0
    if not mask.any():
        return "the front vanished, so the result is empty"
    if not front.stopped:
        return f"the front was still moving after {front.iterations} steps"
    near_outside, near_edge = blur(np.array([~mask, ~band], np.float32), grid.axes * 0.5) > 0
    if np.count_nonzero(mask & near_edge) > _MOST_AT_EDGE * np.count_nonzero(mask & near_outside):
        return "the front ran to the edge of its band; the structure has no boundary there, or is unlike the model"
    if 2 * np.count_nonzero(mask & mean) < _LEAST_OVERLAP * (np.count_nonzero(mask) + np.count_nonzero(mean)):
        return "the result is unlike the model's shape"
    return None
