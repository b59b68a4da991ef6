"""Hierarchical fusion, with weights for each atlas, organ and voxel, refined by graph cuts.

References
----------
- Wolz R, Chu C, Misawa K, Fujiwara M, Mori K, Rueckert D. Automated abdominal multi-organ segmentation with
  subject-specific atlas generation. IEEE Transactions on Medical Imaging 32, 2013.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from priorseg.fusion.nonlocal_patches import find_patches, normalised, patch_weights
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.fusion.voting import DisputedVoxels
from priorseg.fusion.weighted import squared_difference
from priorseg.mrf.parameters import SolverParameters
from priorseg.mrf.solvers import label_voxels
from priorseg.progress import SILENT, Progress
from priorseg.runtime import threads
from priorseg.sampling.label_kernels import ABSTAIN

_SOLVER = SolverParameters(smoothness=0.25, edge_sensitive=True)
_SEARCH_RADIUS = 2.5  # voxels
_KEPT = 48  # patches at each centre


def hierarchical_fusion(stack: AtlasStack, progress: Progress = SILENT) -> FusedLabels:
    """Weigh each patch by how well its whole atlas matches, that atlas's organ, and the patch itself; then cut.

    Departures from the paper: atlases are registered once and not again for each organ; poor atlases get small weights
    and are not dropped; and intensities enter the cut through the votes and its edge term, not through a model of each
    organ.
    """
    disputed = DisputedVoxels(stack)
    by_organ = organ_weights(stack, progress.part(0, 0.15))
    matches, distances = find_patches(disputed, _SEARCH_RADIUS, _KEPT, progress.part(0.15, 0.6))
    weights = patch_weights(distances) * by_organ[matches.sources, disputed.organs_at_centers[:, None]]
    fused = disputed.result(disputed.vote_by_patch(matches, normalised(weights), progress.part(0.6, 0.8)))
    return refine_by_graph_cut(fused, stack.target[:, *stack.interior], stack.grid.spacing, progress.part(0.8, 1))


def organ_weights(stack: AtlasStack, progress: Progress = SILENT) -> np.ndarray:
    """The weight of each atlas times that of each of its organs, as float32 (atlases, classes).

    Each is the inverse of a mean squared difference, relative to the usual one. An organ is compared where that atlas
    puts it. One that the atlas does not have counts as typical of those that do.
    """

    def measure(atlas: int) -> tuple[float, np.ndarray]:
        squares = squared_difference(stack, stack.images[atlas])[stack.interior].ravel()
        labels = stack.labels[atlas][stack.interior].ravel()
        sums, sizes = (np.bincount(labels, values, ABSTAIN)[: stack.classes] for values in (squares, None))
        return float(squares.mean()), sums / np.maximum(sizes, 1)

    measured = threads.map_in_order(measure, range(len(stack.labels)), progress, "Weighing atlases")
    overall, organs = map(np.array, zip(*measured, strict=True))
    present = organs > 0
    typical = organs.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    relative = np.divide(organs, typical, out=np.ones_like(organs), where=present)
    return (overall.mean() / overall[:, None] / relative).astype(np.float32)


def refine_by_graph_cut(
    fused: FusedLabels, image: np.ndarray, spacing: np.ndarray, progress: Progress = SILENT
) -> FusedLabels:
    """Let each voxel choose between its two leading classes, so that borders are short and follow the image's edges.

    A class costs the negative log of its share of the vote. Each pair of classes gets one exact cut, in the box of the
    voxels that the two dispute. This is a swap move of the Potts field, since a neighbour of a third class costs either
    the same, and it never holds costs for more than two classes. The confidence is the share of the class chosen.
    """
    assert fused.runners_up is not None
    second, second_shares = fused.runners_up
    labels, confidence = fused.labels.copy(), fused.confidence.copy()
    voxels = np.flatnonzero(second_shares)
    ends = np.sort([labels.ravel()[voxels], second.ravel()[voxels]], axis=0).astype(np.int64)
    keys = ends[0] << 16 | ends[1]
    order = np.argsort(keys, kind="stable")
    firsts = np.unique(keys[order], return_index=True)[1].tolist()
    for first, last in pairwise([*firsts, len(order)]):
        progress.update(first / len(order), "Cutting")
        pair, where = ends[:, order[first]], np.unravel_index(voxels[order[first:last]], labels.shape)
        shares = [np.where(labels[where] == own, confidence[where], second_shares[where]) for own in pair]
        chosen = _cut(labels, pair, where, shares, image, spacing, progress.silent())
        labels[where], confidence[where] = pair[chosen], np.choose(chosen, shares)
    return FusedLabels(labels, confidence)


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
    solution = label_voxels(
        costs, spacing, _SOLVER, image=image[:, *box], inside=holds[0] | holds[1], progress=progress
    )
    return solution.labels[within]
