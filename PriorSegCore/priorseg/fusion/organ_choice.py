"""Choose atlases organ by organ, and keep a structure that they scatter from being outvoted by the background.

References
----------
- Langerak TR, van der Heide UA, Kotte AN, Viergever MA, van Vulpen M, Pluim JP. Label fusion in atlas-based
  segmentation using a selective and iterative method for performance level estimation (SIMPLE). IEEE Transactions on
  Medical Imaging 29, 2010.
- Lipton ZC, Elkan C, Naryanaswamy B. Optimal thresholding of classifiers to maximize F1 measure. ECML PKDD, 2014.
"""

from __future__ import annotations

import numpy as np

from priorseg.fusion.voting import DisputedVoxels, TopTwoLabels
from priorseg.sampling.label_kernels import ABSTAIN

_MATCH_POWER, _AGREEMENT_POWER = 1.5, 2
_LEAST_DICE = 0.02  # added to each, so that an organ on which no two atlases agree keeps its weights
_CAUTION = 0.08  # added to a threshold, as the vote overrates its own doubt
_LOWEST_THRESHOLD = 0.1
_LEAST_WON = 0.2  # of its usual volume; a structure that wins less by itself may well be absent


def weigh_by_organ(disputed: DisputedVoxels, weights: np.ndarray) -> np.ndarray:
    """The `weights` of shape (centres, atlases), with more for the atlases that serve each centre's organ as a whole.

    Those are the ones that have most weight all over that organ, and whose outline of it agrees with the weighted vote.
    A structure that most atlases lack is no such organ, or one well-matched case would carry it into every scan.
    """
    classes, labels = disputed.stack.classes, disputed.labels[:, disputed.centers]
    holders = sum(np.bincount(own[own != ABSTAIN], minlength=classes) > 0 for own in labels)
    organs = np.where(2 * holders >= len(labels), np.arange(classes), 0)[disputed.organs_at_centers]
    totals = np.array([np.bincount(organs, own, classes) for own in weights.T]).T
    weights = _reweighted(weights, (totals / (totals.mean(axis=1, keepdims=True) + 1e-9))[organs] ** _MATCH_POWER)
    voted = disputed.vote_at_centers(weights).winners[0]
    dice = np.array([_dice(own, voted, classes) for own in labels]).T + _LEAST_DICE
    return _reweighted(weights, (dice / dice.max(axis=1, keepdims=True))[organs] ** _AGREEMENT_POWER)


def _reweighted(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    weights = weights * factors.astype(np.float32)
    return np.ascontiguousarray(weights / (weights.sum(axis=1, keepdims=True) + np.float32(1e-20)))


def _dice(labels: np.ndarray, voted: np.ndarray, classes: int) -> np.ndarray:
    known = labels != ABSTAIN
    labels, voted = labels[known], voted[known]
    sizes = np.bincount(labels, minlength=classes) + np.bincount(voted, minlength=classes)
    return 2 * np.bincount(labels[labels == voted], minlength=classes) / np.maximum(sizes, 1)


def favour_scattered_structures(disputed: DisputedVoxels, top: TopTwoLabels) -> TopTwoLabels:
    """The votes with each structure's odds against the background raised, as far as its expected Dice is low.

    Dice is highest if a structure takes every voxel whose probability exceeds half that Dice. The vote itself gives the
    expected one. A structure is favoured only if most atlases have it, and the plain vote finds a fair part of it.
    """
    classes = disputed.stack.classes

    def volumes(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(labels.ravel(), None if weights is None else weights.ravel(), classes)[:classes]

    agreed = disputed.agreed[disputed.stack.interior]
    settled = volumes(agreed[agreed != 0]) - volumes(disputed.agreed.ravel()[disputed.voxels])
    usual = settled + np.quantile(
        [volumes(own[disputed.voxels]) for own in disputed.labels], 0.5, axis=0, method="lower"
    )
    won, right = settled + volumes(top.winners[0]), settled + volumes(top.winners[0], top.shares[0])
    expected = 2 * right / np.maximum(won + np.maximum(settled + volumes(top.winners, top.shares), usual), 1)
    is_seen = (usual > 0) & (won >= _LEAST_WON * usual)
    threshold = np.where(is_seen, np.clip(expected / 2 + _CAUTION, _LOWEST_THRESHOLD, 0.5), 0.5)
    factors = ((1 - threshold) / threshold).astype(np.float32)
    factors[0] = 1

    close = np.flatnonzero((top.winners.min(axis=0) == 0) & (top.shares[1] > 0))
    return top.reweighted(close, factors[top.winners[:, close]])
