"""Estimate the Dice of each structure that a library has put on a scan."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg.fusion.stack import AtlasStack
from priorseg.fusion.voting import patch_of
from priorseg.library.atlas_warping import WarpedAtlases
from priorseg.library.quality_control import class_agreements
from priorseg.review import expected_dice
from priorseg.segments.segmentation import Segment, Segmentation

_PATCHES = 1000  # of each atlas
_PARTNERS = 4  # other atlases that each is compared with
# A power law for one minus Dice. It was fitted to library cases of T1 hippocampi and of head and neck CT together.
_FACTOR = 1.1
_OWN = 0.7  # the power of the vote's doubt about the structure
_OVERALL = 0.3  # of its doubt about all structures
_SPREAD = -0.45  # of the disagreement between the atlases
_MISMATCH = 0.7  # of one minus the registration's score
_RESIDUAL = 0.45  # of the patches' residual, as a share of the usual one
_USUAL_RESIDUAL = 1.2
_UNSEEN = 0.2  # the error that a single atlas cannot show, as it agrees with itself


def reliabilities(segmentation: Segmentation, confidence: sitk.Image, warped: WarpedAtlases) -> dict[Segment, float]:
    """The estimated Dice of each segment of a fusion of `warped`."""
    expected = np.array(list(expected_dice(segmentation, confidence).values()))
    holds = np.array([[index in group for group in warped.classes] for index in range(len(expected))], float)
    shared, sizes = (holds @ counts for counts in class_agreements(warped.stack))
    estimates = _estimate(
        expected, shared / np.maximum(sizes, 1), len(warped.members), warped.score, _residual(warped.stack)
    )
    return dict(zip(segmentation.segments, estimates.tolist(), strict=True))


def _residual(stack: AtlasStack) -> float:
    """How far the scan's patches on boundaries are from the nearest atlas's, beside the same for an atlas's patches."""
    labels, inner = stack.labels[0], np.zeros(stack.grid.shape, bool)
    inner[stack.interior] = True
    edges = np.flatnonzero(inner & ((labels != np.roll(labels, 1, axis=2)) | (labels != np.roll(labels, 1, axis=1))))
    if not len(edges) or len(stack.images) < 2:
        return _USUAL_RESIDUAL
    offsets, weights = patch_of(stack.grid)
    voxels = edges[:: len(edges) // _PATCHES + 1, None] + offsets
    own, *atlases = (image[0].ravel()[voxels] for image in (stack.target, *stack.images))

    def gap(patches: np.ndarray) -> float:
        squares = [(other - patches) ** 2 @ weights for other in atlases if other is not patches]
        return float(np.sqrt(np.min(squares, axis=0)).mean()) + 1e-3

    return float(np.clip(gap(own) / np.mean([gap(atlas) for atlas in atlases[:_PARTNERS]]), 0.5, 3))


def _estimate(expected: np.ndarray, agreement: np.ndarray, atlases: int, score: float, residual: float) -> np.ndarray:
    """Each structure's Dice, from the Dice that the vote itself expects and the Dice between the atlases.

    The vote's own doubt tells most, and that of the other structures adds to it. A fusion that is sure where the
    atlases differ has found the answer in the image. All atlases err together when the scan is unlike them, which only
    the registration's `score` and the patches' `residual` show. A structure that is empty gets 0.
    """
    if not (found := expected > 0).any():
        return np.zeros(len(expected))
    doubt, spread = (np.log(1.01 - dice + _UNSEEN / atlases**2) for dice in (expected, agreement))
    logs = _OWN * doubt + _OVERALL * doubt[found].mean() + _SPREAD * spread + _MISMATCH * np.log(1.01 - score)
    logs += _RESIDUAL * np.log(residual / _USUAL_RESIDUAL)
    return np.where(found, np.clip(1 - _FACTOR * np.exp(logs), 0, 1), 0)
