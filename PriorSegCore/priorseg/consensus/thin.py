"""Keep thin structures, whose outlines may lie side by side and share no voxel."""

from __future__ import annotations

import numpy as np

from priorseg.consensus.class_maps import Extents
from priorseg.consensus.shapes import given_by_any, mean_distances
from priorseg.progress import Progress

_INTERIOR = 0.25  # a structure is thin if less than this share of its voxels is enclosed by others of it
_REACH = 2  # voxels; how far the kept outline may lie from all the outlines, on average
_TIE = 1e-3  # voxels


def restore_thin(
    labels: np.ndarray, result: np.ndarray, lost: np.ndarray, extents: Extents, spacing: np.ndarray, progress: Progress
) -> list[int]:
    """Put back into `result` those of the classes marked `lost` that are thin, and that half of the raters have.

    Such a class gets the outline that lies nearest to all the others, or the union of those that lie equally near.
    Returns the classes that were put back.
    """
    restored: list[int] = []
    for label in (np.flatnonzero((extents.common & lost)[1:]) + 1).tolist():
        progress.check()
        box, sizes = extents.box(label), extents.sizes[:, label]
        nearby = labels[:, *box]
        if sum(_enclosed(own == label) for own in nearby) >= _INTERIOR * sizes.sum():
            continue
        given = given_by_any(nearby, label)
        means = mean_distances(nearby, label, spacing, np.flatnonzero(given), progress)
        remoteness = {rater: means[nearby[rater][given] == label].mean() for rater in np.flatnonzero(sizes)}
        least = min(remoteness.values())
        if least <= _REACH * spacing[np.array(given.shape) > 1].max(initial=0):
            central = [rater for rater, own in remoteness.items() if own <= least + _TIE * spacing.min()]
            result[box][given_by_any(nearby[central], label) & ~np.isin(result[box], restored)] = label
            restored.append(label)
    return restored


def _enclosed(mask: np.ndarray) -> int:
    """How many voxels of a mask have it on every side."""
    enclosed = mask.copy()
    for axis in np.flatnonzero(np.array(mask.shape) > 1):
        own, inner = np.moveaxis(mask, axis, 0), np.moveaxis(enclosed, axis, 0)
        inner[1:] &= own[:-1]
        inner[:-1] &= own[1:]
    return int(np.count_nonzero(enclosed))
