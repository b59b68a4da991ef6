"""Keep a fusion to the number of pieces and cavities that the atlases' own structures have."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorseg.filters.connected_components import surrounding_classes
from priorseg.filters.segment_index import RunLengths
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.numerics import evenly_spaced
from priorseg.progress import SILENT, Progress
from priorseg.runtime import threads
from priorseg.sampling import Grid
from priorseg.sampling.label_kernels import ABSTAIN

_COUNTED = 5  # atlases
_LARGE = 0.15  # of a structure; so large a piece is a part of it that has come apart, and such a cavity is real
_SURE, _LARGE_IF_SURE = 0.85, 0.01  # with such a mean share of the vote, a far smaller one is too


class _Pieces(NamedTuple):
    """A label map's connected components: each run's number, and each component's class and size.

    The background's components are cavities. Where it reaches the edge of the map, its class is given as `ABSTAIN`.
    """

    runs: RunLengths
    numbers: np.ndarray
    classes: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, progress: Progress) -> _Pieces:
        runs = RunLengths.of(np.where(labels == ABSTAIN, np.uint16(0), labels) + np.uint16(1))
        numbers = runs.components(diagonal=False, progress=progress)
        classes = np.empty(numbers.max() + 1, np.intp)
        classes[numbers] = runs.values - 1
        background = runs.values == 1
        for length, (first, last) in zip(labels.shape, runs.ends(background), strict=True):
            if length > 1:
                classes[numbers[background][(first == 0) | (last == length - 1)]] = ABSTAIN
        return cls(runs, numbers, classes, np.bincount(numbers, runs.lengths))


def piece_counts(labels: np.ndarray, classes: int, progress: Progress = SILENT) -> np.ndarray:
    """The number of pieces of each class, and for the background that of cavities."""
    found = _Pieces.of(labels, progress).classes
    return np.bincount(found[found != ABSTAIN], minlength=classes)


def usual_pieces(stack: AtlasStack, progress: Progress = SILENT) -> np.ndarray:
    """The `piece_counts` of the typical atlas that has each class. One that none of those counted has may have any."""

    def count(atlas: int) -> np.ndarray:
        return piece_counts(stack.labels[atlas][stack.interior], stack.classes, progress.silent())

    counts = np.array(threads.map_in_order(count, evenly_spaced(len(stack.labels), _COUNTED), progress))
    usual = [np.median(own[own > 0]) if own.any() else np.inf for own in counts.T[1:]]
    return np.ceil([np.median(counts[:, 0]), *usual])


def keep_structures_whole(
    fused: FusedLabels, allowed: np.ndarray, grid: Grid, progress: Progress = SILENT
) -> FusedLabels:
    """Give each surplus piece of a structure, and each surplus cavity, to the class that surrounds it.

    A class keeps its largest pieces, as many as are `allowed`, so thin and many-part structures keep theirs.
    """
    quiet = progress.silent()
    pieces = _Pieces.of(fused.labels, quiet)
    surplus = _surplus(pieces, allowed)
    if not surplus.any():
        return fused
    islands = pieces.runs.paint((np.cumsum(surplus, dtype=np.int32) * surplus)[pieces.numbers])
    voxels, own = np.flatnonzero(islands), np.r_[0, pieces.classes[surplus]]
    absorbers = surrounding_classes(islands, voxels, fused.labels, np.arange(len(allowed)), grid, quiet)
    volumes = np.bincount(pieces.classes, pieces.sizes)
    sizes = np.r_[1, pieces.sizes[surplus]]
    is_sure = np.bincount(islands.take(voxels), fused.confidence.take(voxels)) > _SURE * sizes
    is_large = sizes > np.where(is_sure, _LARGE_IF_SURE, _LARGE) * volumes[np.where(own == 0, absorbers, own)]
    return fused.overruled(voxels, np.where(is_large, own, absorbers)[islands.take(voxels)])


def keep_one_piece(fused: FusedLabels, is_single: np.ndarray, grid: Grid, click: np.ndarray | None) -> FusedLabels:
    """Leave each class that `is_single` only its piece nearest to a `click`, or without one its surest and largest."""
    pieces, voxels = _Pieces.of(fused.labels, SILENT), np.flatnonzero(fused.labels)
    numbers, classes = pieces.runs.paint(pieces.numbers.astype(np.int32)).take(voxels), fused.labels.take(voxels)
    if click is None:
        merits = np.bincount(numbers, 2 * fused.confidence.take(voxels) - 1)[numbers]
    else:
        points = grid.origin + grid.spacing * np.column_stack(np.unravel_index(voxels, grid.shape))
        merits = -np.linalg.norm(points - click, axis=1)
    is_surplus = np.zeros(len(voxels), bool)
    for own in np.intersect1d(classes, np.flatnonzero(is_single)):
        is_surplus |= (classes == own) & (numbers != numbers[classes == own][merits[classes == own].argmax()])
    return fused.overruled(voxels[is_surplus], np.zeros(is_surplus.sum(), np.uint16))


def _surplus(pieces: _Pieces, allowed: np.ndarray) -> np.ndarray:
    """Which pieces are not among the `allowed` largest of their class."""
    order = np.lexsort((-pieces.sizes, pieces.classes))
    classes = pieces.classes[order]
    ranks = np.arange(len(order)) - np.searchsorted(classes, classes)
    surplus = np.zeros(len(order), bool)
    enclosed = classes != ABSTAIN
    surplus[order[enclosed]] = ranks[enclosed] >= allowed[classes[enclosed]]
    return surplus
