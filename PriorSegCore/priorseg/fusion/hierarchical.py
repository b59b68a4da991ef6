"""Fusion with weights for each atlas, organ and voxel, refined by graph cuts."""

from __future__ import annotations

import numpy as np

from priorseg import threads
from priorseg.fusion.ballot import Ballot
from priorseg.fusion.nonlocal_patches import find_patches, likeness, normalised
from priorseg.fusion.refining import refine
from priorseg.fusion.stack import Fused, Stack
from priorseg.fusion.weighted import squared_difference
from priorseg.progress import SILENT, Progress
from priorseg.sampling.label_kernels import ABSTAIN

_SEARCH_RADIUS = 2.5  # voxels
_KEPT = 48  # patches at each centre


def fuse_hierarchically(stack: Stack, progress: Progress = SILENT) -> Fused:
    """Weigh each patch by how well its whole atlas matches, that atlas's organ, and the patch itself; then cut.

    After Wolz et al., "Automated abdominal multi-organ segmentation with subject-specific atlas generation", IEEE TMI
    2013. Departures: atlases are registered once and not again for each organ; poor atlases get small weights and are
    not dropped; and intensities enter the cut through the votes and its edge term, not through a model of each organ.
    """
    ballot = Ballot(stack)
    by_organ = organ_weights(stack, progress.part(0, 0.15))
    patches, distances = find_patches(ballot, _SEARCH_RADIUS, _KEPT, progress.part(0.15, 0.6))
    weights = likeness(distances) * by_organ[patches.sources, _organs_at_centers(ballot)[:, None]]
    fused = ballot.result(ballot.count_patches(patches, normalised(weights), progress.part(0.6, 0.8)))
    return refine(fused, stack.target[:, *stack.interior], stack.grid.spacing, progress.part(0.8, 1))


def organ_weights(stack: Stack, progress: Progress = SILENT) -> np.ndarray:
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


def _organs_at_centers(ballot: Ballot) -> np.ndarray:
    """The organ that most atlases put at each centre, or else the background."""
    labels = ballot.labels[:, ballot.centers]
    organ = (labels != 0) & (labels != ABSTAIN)
    backing = np.array([(labels == own).sum(axis=0) for own in labels]) * organ
    leading = organ & (backing == backing.max(axis=0))
    return np.where(organ.any(axis=0), np.where(leading, labels, ABSTAIN).min(axis=0), 0)
