"""Notice atlases whose registration failed."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from priorseg.fusion.stack import AtlasStack
from priorseg.registration.header_faults import HALF_TURN
from priorseg.sampling.label_kernels import ABSTAIN

_SAMPLES = 6000  # labelled voxels that agreement is estimated from
_COMPARED, _PARTNERS = 300_000, 4  # voxels of each atlas, and other atlases that it is compared with
_WEAK_SCORE, _WEAK_AGREEMENT = 0.65, 0.5  # as shares of the typical atlas's
_NO_AGREEMENT = 0.05  # Dice; where the typical atlas has less, none is the odd one out


def agreements(stack: AtlasStack, held: Sequence[frozenset[int]] | None = None) -> np.ndarray:
    """For each atlas, the median Dice of its labels with those of the other atlases; 1 if there is no other.

    Given the structures that each has `held`, only those that share one are compared. One without a peer gets NaN.
    """
    count = len(stack.labels)
    if count == 1:
        return np.ones(1)
    labels = stack.labels.reshape(count, -1)[:, :: max(stack.grid.size // (40 * _SAMPLES), 1) | 1]
    labelled = np.flatnonzero(((labels != 0) & (labels != ABSTAIN)).any(axis=0))
    sample = labels[:, labelled[:: max(len(labelled) // _SAMPLES, 1)]]
    votes = sample != ABSTAIN
    inside = votes & (sample != 0)
    shared = np.array(
        [np.count_nonzero((sample == own) & mask, axis=1) for own, mask in zip(sample, inside, strict=True)]
    )
    sizes = np.array([np.count_nonzero(votes & mask, axis=1) for mask in inside])
    dice = (2 * shared + 1) / (sizes + sizes.T + 1)
    compared = ~np.eye(count, dtype=bool)
    if held is not None:
        compared &= np.array([[bool(own & other) for other in held] for own in held])
    return np.array([typical(row[others]) for row, others in zip(dice, compared, strict=True)])


def class_agreements(stack: AtlasStack) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the voxels that two atlases both give it, and those that one gives it, summed over pairs."""
    labels = stack.labels.reshape(len(stack.labels), -1)[:, :: (stack.grid.size // _COMPARED) | 1]
    labels = labels[:, ((labels != 0) & (labels != ABSTAIN)).any(axis=0)]
    shared, sizes = np.zeros((2, stack.classes))
    for shift in range(1, max(min(len(labels), _PARTNERS + 1), 2)):
        others = np.roll(labels, shift, axis=0)
        judged = (labels != ABSTAIN) & (others != ABSTAIN)
        shared += np.bincount(labels[judged & (labels == others)], minlength=stack.classes)
        sizes += np.bincount(labels[judged], minlength=stack.classes)
    return shared, sizes


def typical(agreement: np.ndarray) -> float:
    """The median of the agreements that are known, or NaN."""
    known = agreement[~np.isnan(agreement)]
    return float(np.median(known)) if known.size else np.nan


def outlier_atlases(scores: Sequence[float], agreement: np.ndarray) -> dict[int, str]:
    """The atlases that are far worse than the typical one, each with the reason."""
    typical_score, typical_agreement = np.quantile(scores, 0.5, method="higher"), typical(agreement)
    reasons = {}
    for index, (score, agrees) in enumerate(zip(scores, agreement, strict=True)):
        if score < min(_WEAK_SCORE * typical_score, typical_score):
            reasons[index] = f"its registration failed (match {score:.2f}, where {typical_score:.2f} is typical)"
        elif typical_agreement >= _NO_AGREEMENT and agrees < _WEAK_AGREEMENT * typical_agreement:
            reasons[index] = (
                f"its labels disagree with the others (Dice {agrees:.2f}, where {typical_agreement:.2f} is typical)"
            )
    return reasons if len(reasons) < len(scores) else {}


def turned_atlases(turns: np.ndarray, outliers: Collection[int]) -> dict[int, str]:
    """The few atlases that lie turned by half against their headers, unlike the rest. Their sides may be exchanged."""
    others = [index for index in range(len(turns)) if index not in outliers]
    turned = [index for index in others if turns[index] > HALF_TURN]
    reason = "it fits only when turned by half; its header may have a reversed axis"
    return dict.fromkeys(turned, reason) if 2 * len(turned) < len(others) else {}
