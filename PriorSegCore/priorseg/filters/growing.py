"""The operations that add voxels to segments. Each returns new layers of segment numbers.

Two segments are rivals unless they overlap already, whichever layers they are in. A segment gains a voxel only if no
rival holds it or has a better bid for it. A bid is `cost * layers.count + rank`, and the lowest is best.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from priorseg.filters.balls import Ball, nearest
from priorseg.filters.layers import Box, Layers
from priorseg.filters.runs import Runs
from priorseg.progress import Progress
from priorseg.threads import map_in_order

Bids = tuple[np.ndarray, np.ndarray]  # flat voxel indices, and a segment's bid for each

_BINARY = np.array([1, 0])  # as ranks: True is a source


def dilate(layers: Layers, chosen: np.ndarray, ball: Ball, progress: Progress) -> list[np.ndarray]:
    """Give each free voxel within the ball's reach to the nearest chosen segment."""
    grown = [layer.copy() for layer in layers.numbers]
    beyond = (ball.limit + 1) * layers.count
    groups = _groups(layers, chosen)
    for index, (members, rivals) in enumerate(groups):
        box = layers.box(members, ball.reach)
        around = layers.box(members, tuple(2 * length for length in ball.reach))
        inner = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, around, strict=True))
        ranks = np.where(chosen & rivals, layers.ranks, layers.count)
        share = progress.part(index / len(groups), (index + 1) / len(groups))
        best, bidders = None, np.unique(layers.layer_of[chosen & rivals])
        for step, layer in enumerate(bidders):
            part = share.part(step / len(bidders), (step + 1) / len(bidders))
            bids = nearest(layers.numbers[layer][around], ranks, ball, layers.count, part)[inner]
            best = bids if best is None else np.minimum(best, bids)
        _award(layers, members, rivals, box, np.asarray(best), beyond, grown)
    return grown


def close(layers: Layers, chosen: np.ndarray, ball: Ball, progress: Progress) -> list[np.ndarray]:
    """Fill what the ball cannot enter from outside each segment. The nearest segment wins a voxel."""
    margins, quiet = [(length, length) for length in ball.reach], progress.silent()

    def bids(number: int) -> Bids:
        voxels = layers.voxels(number)
        inner = tuple(slice(length, length + size) for length, size in zip(ball.reach, voxels.shape, strict=True))
        distances = nearest(np.pad(voxels, margins).view(np.uint8), _BINARY, ball, 1, quiet)
        closed = nearest((distances > ball.limit).view(np.uint8), _BINARY, ball, 1, quiet)[inner] > ball.limit
        gained = closed & ~voxels
        return _bids(layers, number, gained, distances[inner][gained])

    return settle(layers, chosen, bids, layers.numbers, progress)


def fill_holes(layers: Layers, chosen: np.ndarray, smaller_than: float, progress: Progress) -> list[np.ndarray]:
    """Fill what each segment encloses, if it has fewer voxels than `smaller_than`. The smallest hole wins a voxel."""

    def bids(number: int) -> Bids:
        runs = Runs.of(layers.voxels(number))
        pieces = runs.pieces(False, progress.silent())
        sizes, outside = np.bincount(pieces, runs.lengths).astype(np.int64), ~runs.values
        is_hole = sizes < smaller_than
        is_hole[pieces[runs.values]] = False
        for axis, (first, last) in enumerate(runs.ends(outside)):
            if layers.numbers[0].shape[axis] > 1:
                is_hole[pieces[outside][(first == 0) | (last == runs.shape[axis] - 1)]] = False
        filled = is_hole[pieces]
        return _bids(layers, number, runs.paint(filled), np.repeat(sizes[pieces[filled]], runs.lengths[filled]))

    return settle(layers, chosen, bids, layers.numbers, progress)
