"""Keep thin structures, whose outlines may lie side by side and share no voxel."""

from __future__ import annotations

import numpy as np

from priorseg.consensus.class_maps import Extents
from priorseg.consensus.shapes import given_by_any, mean_distances
from priorseg.progress import Progress

_INTERIOR = 0.25  # a structure is thin if less than this share of its voxels is enclosed by others of it
_REACH = 2  # voxels; how far a kept voxel may lie from the raters' outlines, on average


def restore_thin(
    labels: np.ndarray, result: np.ndarray, lost: np.ndarray, extents: Extents, spacing: np.ndarray, progress: Progress
) -> list[int]:
    """Put back into `result` those of the classes marked `lost` that are thin, and that half of the raters have.

    Such a class gets those of its raters' voxels that lie nearest to all their outlines, as many as their median
    volume. Returns the classes that were put back.
    """
    restored: list[int] = []
    for label in (np.flatnonzero((extents.common & lost)[1:]) + 1).tolist():
        progress.check()
        box, sizes = extents.box(label), extents.sizes[:, label]
        nearby = labels[:, *box]
        if sum(_enclosed(own == label) for own in nearby) >= _INTERIOR * sizes.sum():
            continue
        voxels = np.flatnonzero(given_by_any(nearby, label) & ~np.isin(result[box], restored))
        if not voxels.size:
            continue
        means = mean_distances(nearby, label, spacing, voxels, progress)
        level = np.sort(means)[min(int(np.median(sizes[sizes > 0])), len(means)) - 1]
        if level <= _REACH * spacing[np.array(nearby.shape[1:]) > 1].max(initial=0):
            result[box][np.unravel_index(voxels[means <= level], nearby.shape[1:])] = label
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
