"""Refine fused labels by graph cuts."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from priorseg.fusion.stack import Fused
from priorseg.mrf.parameters import SolverParameters
from priorseg.mrf.solving import label_voxels
from priorseg.progress import SILENT, Progress

_SOLVER = SolverParameters(smoothness=0.25, edge_sensitive=True)


def refine(fused: Fused, image: np.ndarray, spacing: np.ndarray, progress: Progress = SILENT) -> Fused:
    """Let each voxel choose between its two leading classes, so that borders are short and follow the image's edges.

    A class costs the negative log of its share of the vote. Each pair of classes gets one exact cut, in the box of the
    voxels that the two contest. This is a swap move of the Potts field, since a neighbour of a third class costs either
    the same, and it never holds costs for more than two classes. The confidence is the share of the class chosen.
    """
    assert fused.runners_up is not None
    rivals, rival_shares = fused.runners_up
    labels, confidence = fused.labels.copy(), fused.confidence.copy()
    voxels = np.flatnonzero(rival_shares)
    ends = np.sort([labels.ravel()[voxels], rivals.ravel()[voxels]], axis=0).astype(np.int64)
    keys = ends[0] << 16 | ends[1]
    order = np.argsort(keys, kind="stable")
    firsts = np.unique(keys[order], return_index=True)[1].tolist()
    for first, last in pairwise([*firsts, len(order)]):
        progress.update(first / len(order), "Cutting")
        pair, where = ends[:, order[first]], np.unravel_index(voxels[order[first:last]], labels.shape)
        shares = [np.where(labels[where] == own, confidence[where], rival_shares[where]) for own in pair]
        chosen = _cut(labels, pair, where, shares, image, spacing, progress.silent())
        labels[where], confidence[where] = pair[chosen], np.choose(chosen, shares)
    return Fused(labels, confidence)


def _cut(
    labels: np.ndarray,
    pair: np.ndarray,
    where: tuple[np.ndarray, ...],
    shares: list[np.ndarray],
    image: np.ndarray,
    spacing: np.ndarray,
    progress: Progress,
) -> np.ndarray:
    """Which of a `pair` of classes, 0 or 1, each voxel at `where` takes. All other voxels keep their class."""
    box = tuple(slice(max(along.min() - 1, 0), along.max() + 2) for along in where)
    within = tuple(along - side.start for along, side in zip(where, box, strict=True))
    holds = np.array([labels[box] == own for own in pair])
    costs = np.where(holds[::-1], np.float32(np.inf), np.float32(0))
    costs[:, *within] = -np.log(shares)
    return label_voxels(costs, spacing, _SOLVER, image[:, *box], holds[0] | holds[1], progress).labels[within]
