"""Quality control of the level set: the signs that its alignment or its front has failed."""

from __future__ import annotations

import numpy as np

from priorseg.assessment import Concern
from priorseg.result import Failure, FailureCode
from priorseg.sampling import blur, transform_points
from priorseg.sampling.matrices import size_change
from priorseg.shape.initialization.localization import LEAST_SEEN, Localization, concerns_if_cut_off
from priorseg.shape.levelset.alignment import AlignedShape
from priorseg.shape.levelset.densities import RegionEvidence, contrast
from priorseg.shape.levelset.front import Front
from priorseg.shape.levelset.prior import DistancePrior
from priorseg.shape.model import ShapeModel

_WITHIN_TWO_VOXELS = 0.02  # what a mask that is blurred by one voxel exceeds there
_LEAST_OVERLAP = 0.4  # Dice with the aligned mean shape
_MOST_AT_EDGE = 0.02  # of the voxels just inside the front
_LEAST_CONTRAST, _LEAST_SIMILARITY = 0.35, 0.8  # as shares of what training saw
_EDGE, _TRAINED_EDGE = 0.38, 0.6  # the contrast across the front; no more is asked than this share of training's


def check_placement(localization: Localization, model: ShapeModel) -> tuple[Failure | None, tuple[Concern, ...]]:
    """Why the model is probably not where the structure is, if so, and concerns about its place."""
    mean = localization.mirror_if_needed(model.points.mean)
    grid = localization.scan.frame.grid.cropped(localization.scan.bounds)
    visible = grid.holds(transform_points(localization.matrix, mean.points) * grid.axes).mean()
    scale = size_change(localization.matrix, grid.axes)
    if localization.failure:
        return localization.failure, ()
    if visible < LEAST_SEEN:
        message = "much of the model's shape lies outside the scan, which may not show the structure"
        return Failure(FailureCode.OUTSIDE_SCAN, message), ()
    if not model.allows(scale):
        message = f"the model fits only at {scale:.1f} times its size; check the anatomy and the voxel size"
        return Failure(FailureCode.IMPLAUSIBLE_SHAPE, message), ()
    return None, concerns_if_cut_off(visible)


def check_front(front: Front, aligned: AlignedShape, evidence: RegionEvidence, prior: DistancePrior) -> Failure | None:
    """Why the front must not be trusted, if so."""
    mask, mean, scan = front.phi > 0, aligned.distance > 0, aligned.scan
    regions = np.array([mask, ~mask, ~evidence.band], np.float32)
    near_inside, near_outside, near_edge = blur(regions, scan.grid.axes * 1.0) > _WITHIN_TWO_VOXELS
    rim = near_inside & near_outside
    if aligned.similarity is not None and aligned.similarity < _LEAST_SIMILARITY * prior.similarity:
        code = FailureCode.POOR_MATCH
        scores = f"score {aligned.similarity:.2f}, but {prior.similarity:.2f} in training"
        reason = f"the scan matches the model poorly ({scores})"
    elif evidence.contrast < _LEAST_CONTRAST * prior.contrast:
        code = FailureCode.NO_BOUNDARY
        reason = "the grey levels inside and outside the shape hardly differ"
    elif not mask.any():
        code = FailureCode.EMPTY
        reason = "the front vanished, so the result is empty"
    elif not front.stopped:
        code = FailureCode.NOT_CONVERGED
        reason = f"the front was still moving after {front.iterations} steps"
    elif np.count_nonzero(mask & near_edge) > _MOST_AT_EDGE * np.count_nonzero(mask & rim):
        code = FailureCode.NO_BOUNDARY
        reason = "the front ran to the edge of its band"
    elif 2 * np.count_nonzero(mask & mean) < _LEAST_OVERLAP * (np.count_nonzero(mask) + np.count_nonzero(mean)):
        code = FailureCode.IMPLAUSIBLE_SHAPE
        reason = "the result is unlike the model's shape"
    elif aligned.similarity is None and _lacks_edge(scan.array[:, rim], mask[rim], prior):
        code = FailureCode.NO_BOUNDARY
        reason = "no edge runs along the front"
    else:
        return None
    return Failure(code, f"{reason}; check that the scan shows the structure, or give a point in it")


def _lacks_edge(values: np.ndarray, inside: np.ndarray, prior: DistancePrior) -> bool:
    needed = min(_EDGE, _TRAINED_EDGE * prior.contrast) if prior.contrast else _EDGE
    return not inside.size or contrast(values, inside) < needed
