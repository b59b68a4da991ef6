"""Dilate, erode, open and close segments. `chosen` is a table of those that may change; results are new layers."""

from __future__ import annotations

from functools import reduce

import numpy as np

from priorseg.filters.balls import Ball, extreme, nearest, squared_distances
from priorseg.filters.contest import Bids, award, rivalries, settle
from priorseg.filters.layers import Layers
from priorseg.progress import Progress
from priorseg.threads import map_in_order


def dilate(layers: Layers, chosen: np.ndarray, ball: Ball, progress: Progress) -> list[np.ndarray]:
    """Give each free voxel within the ball's reach to the nearest segment. One sweep serves all of a layer."""
    grown, groups = [layer.copy() for layer in layers.numbers], rivalries(layers, chosen)
    for (members, rivals), share in zip(groups, _shares(progress, len(groups)), strict=True):
        box = layers.box(members, tuple(2 * length for length in ball.reach))
        ranks = np.where(chosen & rivals, layers.ranks, layers.count)
        bidding = np.unique(layers.layer_of[chosen & rivals])
        sweeps = zip(bidding, _shares(share, len(bidding)), strict=True)
        best = reduce(np.minimum, (nearest(layers.numbers[n][box], ranks, ball, layers.count, p) for n, p in sweeps))
        for z, plane in enumerate(best[:, None], box[0].start):
            progress.check()
            reached = (plane >= layers.count) & (plane < (ball.limit + 1) * layers.count)
            bids = Bids.within(layers, (slice(z, z + 1), *box[1:]), reached, plane[reached])
            award(layers, members, rivals, bids, layers.numbers, grown)
    return grown


def close(layers: Layers, chosen: np.ndarray, ball: Ball, progress: Progress) -> list[np.ndarray]:
    """Fill what the ball cannot enter from outside each segment. The nearest segment wins a voxel."""
    margins, quiet = [(length, length) for length in ball.reach], progress.silent()

    def offer(number: int) -> Bids:
        voxels = layers.voxels(number)
        inner = tuple(slice(length, length + size) for length, size in zip(ball.reach, voxels.shape, strict=True))
        distances = squared_distances(np.pad(voxels, margins), ball, quiet)
        closed = extreme(distances <= ball.limit, ball, np.logical_and, quiet)[inner]
        gained = closed & ~voxels
        amounts = distances[inner][gained].astype(np.int64) * layers.count + layers.ranks[number]
        return Bids.within(layers, layers.box(number), gained, amounts)

    offers = map_in_order(offer, np.flatnonzero(chosen).tolist(), progress, "Closing segments")
    return settle(layers, chosen, offers, layers.numbers, progress)


def shrink(layers: Layers, chosen: np.ndarray, ball: Ball, regrow: bool, progress: Progress) -> list[np.ndarray]:
    """Keep the voxels whose ball holds one label only, or with `regrow` all of those balls: erosion, or opening."""
    shrunk, touched = [layer.copy() for layer in layers.numbers], np.unique(layers.layer_of[chosen])
    for layer, share in zip(touched, _shares(progress, len(touched)), strict=True):
        numbers = shrunk[layer][layers.box(chosen & (layers.layer_of == layer), ball.reach)]
        parts = _shares(share, 2 + regrow)
        kept = numbers * (extreme(numbers, ball, np.minimum, parts[0]) == extreme(numbers, ball, np.maximum, parts[1]))
        if regrow:  # each ball lies within its own segment, so no two meet
            kept = extreme(kept, ball, np.maximum, parts[2])
        np.copyto(numbers, kept, where=chosen[numbers])
    return shrunk


def _shares(progress: Progress, count: int) -> list[Progress]:
    return [progress.part(index / count, (index + 1) / count) for index in range(count)]
