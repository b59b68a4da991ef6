"""The consensus of structures that overlap nowhere, and so share one layer of the result."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from priorseg.consensus.class_maps import Differences, Extents, rates, ratio, spare_background
from priorseg.consensus.parameters import ConsensusParameters
from priorseg.consensus.performance import staple
from priorseg.consensus.results import Combined, Estimated
from priorseg.consensus.shapes import shape_average
from priorseg.consensus.thin import restore_thin
from priorseg.consensus.voting import vote
from priorseg.progress import Progress
from priorseg.sampling.label_kernels import ABSTAIN


@dataclass(frozen=True)
class Layer:
    """Three (z, y, x) maps, and figures by (rater, class): sensitivity, specificity and Dice, and the voxels `drawn`.

    `sizes` counts each class's voxels in `labels`, and `restored` lists the thin classes that had to be put back.
    """

    labels: np.ndarray
    probability: np.ndarray
    disagreement: np.ndarray
    figures: np.ndarray
    drawn: np.ndarray
    sizes: np.ndarray
    restored: list[int]
    settled: bool


def combine_layer(
    labels: np.ndarray,
    classes: int,
    spacing: np.ndarray,
    image_voxels: int,
    parameters: ConsensusParameters,
    progress: Progress,
) -> Layer:
    """Combine class maps cut from an image of `image_voxels`, and rate each rater. `labels` may be changed."""
    extents = Extents.of(labels, classes, progress)
    if parameters.skip_missing:
        _abstain_where_missing(labels, extents.sizes, progress)
    whole = image_voxels if parameters.background == "image" else None
    result: Combined
    if parameters.method == "staple":
        result = staple(labels, progress.part(0, 0.9), iterations=parameters.iterations, image_voxels=whole)
    elif parameters.method == "vote":
        result = vote(labels, progress.part(0, 0.9))
    else:
        result = shape_average(labels, spacing, progress.part(0, 0.9))
    sizes = _sizes(result.labels, classes, progress)
    # A vote that leaves anything stays a plain vote.
    lost = sizes == 0 if parameters.method == "vote" else 2 * sizes <= np.median(extents.sizes, axis=0)
    restored = restore_thin(labels, result.labels, lost, extents, spacing, progress) if parameters.keep_thin else []
    if restored:
        sizes = _sizes(result.labels, classes, progress)

    progress.update(0.9, "Comparing the raters")
    differences = Differences.of(labels, result.labels, classes, progress)
    box = np.maximum(extents.high[1:].max(axis=0) - extents.low[1:].min(axis=0), 0).tolist()
    voxels = whole or math.prod(box) + spare_background(box, extents.sizes[:, 1:].sum(axis=1))
    true = sizes - differences.passed
    hits, heard = true - differences.missed, voxels - differences.passed.sum(axis=1, keepdims=True)
    figures = np.stack([*rates(hits, extents.sizes, true, heard), ratio(2 * hits, extents.sizes + true)], axis=-1)
    if isinstance(result, Estimated):
        estimated = np.setdiff1d(np.arange(result.sensitivity.shape[1]), restored)
        figures[:, estimated, :2] = np.stack([result.sensitivity, result.specificity], axis=-1)[:, estimated]
    if parameters.skip_missing:
        figures[extents.sizes == 0] = np.nan
    settled = not isinstance(result, Estimated) or result.settled
    return Layer(result.labels, result.probability, differences.share, figures, extents.sizes, sizes, restored, settled)


def _sizes(labels: np.ndarray, classes: int, progress: Progress) -> np.ndarray:
    return Extents.of(labels[None], classes, progress).sizes[0]


def _abstain_where_missing(labels: np.ndarray, sizes: np.ndarray, progress: Progress) -> None:
    """Take away a rater's background wherever another rater has a class that this one lacks."""
    for own, lacking in zip(labels, (sizes == 0) & sizes.any(axis=0), strict=True):
        if lacking[1:].any():
            table = np.zeros(ABSTAIN + 1, bool)
            table[1 : len(lacking)] = lacking[1:]
            for other in labels:
                progress.check()
                own[table[other] & (own == 0)] = ABSTAIN
