"""Estimate each structure's Dice, with a range, from what the witnesses say.

A structure is either lost, with a Dice under 0.5 and often of 0, or found, with a Dice whose log odds are normal. One
linear model gives the chance of the first, and another the mean of the second, whose spread grows with that chance. A
built library shifts them until they are right for the cases that it has segmented from one another.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import erf
from typing import NamedTuple

import numpy as np

from priorseg.library.appearance import Look
from priorseg.library.library_fit import FEWEST_TO_COMPARE, LibraryFit
from priorseg.library.witness_weights import WEIGHTS, Weights
from priorseg.library.witnesses import Overlaps
from priorseg.library.yardstick import Yardstick

LOST = 0.5  # Dice
_DICE = np.linspace(0, 1, 401)  # at which distributions are worked out
_ENDS = 0.02  # keeps the log odds of 0 and 1 finite
_DICE_IF_LOST = 0.09  # the mean; two thirds of lost structures have a Dice of 0
_NOTHING = 0.005  # a Dice that counts as 0
_SURE = -6.0  # log odds of being lost, below which the spread shrinks no further
_RANGE = (0.05, 0.95)
_CASES_OF_PRIOR = 2  # the shared models count as so many of a library's own cases
_RARELY_LOST = 0.03  # a few cases cannot show that a structure is lost less often than this


class Estimates(NamedTuple):
    """For each structure: its range from `low` to `high`, the mean `dice` in that, and its chance to be `lost`."""

    dice: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lost: np.ndarray


class Calibration(NamedTuple):
    """What a library adds to each structure's log odds of being `lost` and of its `dice`.

    `spread` is a factor on the shared one, and `dice_if_lost` a mean.
    """

    lost: np.ndarray | float = 0.0
    dice: np.ndarray | float = 0.0
    spread: float = 1.0
    dice_if_lost: np.ndarray | float = _DICE_IF_LOST

    @classmethod
    def of(
        cls, yardstick: Yardstick | None, ids: Sequence[int], with_network: bool, weights: Weights = WEIGHTS
    ) -> Calibration:
        """For the structures with these `ids`. Each leans on the others, and all on the shared models."""
        if yardstick is None or not (rows := yardstick.with_network == with_network).any():
            return cls()
        evidence, dice = yardstick.evidence[rows], yardstick.dice[rows]
        is_own, is_found = np.equal.outer(ids, yardstick.ids[rows]), dice >= LOST

        cases, errors = len(yardstick.cases), is_found * (log_odds(dice) - evidence @ weights.dice)
        shared = errors.sum() / max(is_found.sum(), 1) * cases / (cases + _CASES_OF_PRIOR / 2)
        counts = (is_own & is_found).sum(axis=1)
        offsets = (is_own @ errors + _CASES_OF_PRIOR * shared) / (counts + _CASES_OF_PRIOR)
        squares = (is_own & is_found) * ((errors - offsets[:, None]) / _spreads(evidence, weights)) ** 2
        variance = squares.sum() / max(counts.sum(), 1) * (cases + 1) / max(cases - 1, 1)
        weight = min(counts.sum(), 4 * cases)  # one case's structures err together
        spread = np.sqrt((weight * variance + _CASES_OF_PRIOR) / (weight + _CASES_OF_PRIOR))

        tried = is_own.sum(axis=1)
        feared = np.clip((is_own @ _logistic(evidence @ weights.lost)) / np.maximum(tried, 1), 1e-3, 0.999)
        is_lost = is_own & ~is_found
        seen = (is_lost.sum(axis=1) + _CASES_OF_PRIOR * feared) / (tried + _CASES_OF_PRIOR)
        seen = np.maximum(seen, np.minimum(feared, _RARELY_LOST))
        if_lost = (is_lost @ dice + _DICE_IF_LOST) / (is_lost.sum(axis=1) + 1)
        return cls(np.log(seen / (1 - seen) * (1 - feared) / feared), offsets, float(spread), if_lost)


def evidence_of(looks: Sequence[Look], overlaps: Overlaps, fit: LibraryFit, atlases: int) -> np.ndarray:
    """A row for each structure, as `witness_weights.EVIDENCE` lists them."""
    votes = log_odds(np.array([overlaps.expected, overlaps.with_vote])).T
    of_the_scan = [1 / max(atlases, FEWEST_TO_COMPARE - 1), fit.moved, np.clip(fit.match.grain, 0, 1)]
    # A structure that looks better than it does in the atlases is no surer for that.
    of_looks = np.clip(
        [(own.alignment, own.detail, own.strength, own.strangeness, own.thickness) for own in looks],
        (-1, -1, 0, 0, -2),
        (0, 0, 1.2, 2, 4),
    )
    return np.array([[1, *own, *look, *of_the_scan] for own, look in zip(votes, of_looks, strict=True)])


def estimate(
    evidence: np.ndarray, calibration: Calibration, elsewhere: np.ndarray | float = 0.0, weights: Weights = WEIGHTS
) -> Estimates:
    """`elsewhere` is the chance that each structure lies at a second place, which no look at the first can show."""
    lost = np.maximum(_logistic(evidence @ weights.lost + calibration.lost), elsewhere)
    means, spreads = evidence @ weights.dice + calibration.dice, calibration.spread * _spreads(evidence, weights)
    deviations = (log_odds(_DICE) - means[:, None]) / spreads[:, None]
    if_found = (1 + np.vectorize(erf)(deviations / np.sqrt(2))) / 2
    power = np.reshape(calibration.dice_if_lost / (LOST - calibration.dice_if_lost), (-1, 1))  # gives that mean
    if_lost = np.minimum((_DICE + _NOTHING) / (LOST + _NOTHING), 1) ** power
    below = lost[:, None] * if_lost + (1 - lost[:, None]) * if_found
    below[:, -1] = 1
    dice = np.diff(below.clip(*_RANGE), prepend=_RANGE[0]) @ _DICE / np.ptp(_RANGE)
    low, high = (_DICE[(below >= share).argmax(axis=1)] for share in _RANGE)
    return Estimates(dice.clip(low, high), low, high, lost)


def log_odds(dice: np.ndarray) -> np.ndarray:
    """The scale on which Dice is modelled."""
    return np.log((dice + _ENDS) / (1 + _ENDS - dice))


def doubt(evidence: np.ndarray, weights: Weights) -> np.ndarray:
    """The log odds of being lost, within the limits between which they widen the spread."""
    return np.clip(evidence @ weights.lost, _SURE, 0)


def _spreads(evidence: np.ndarray, weights: Weights) -> np.ndarray:
    return weights.spread * np.exp(weights.widening * doubt(evidence, weights))


def _logistic(sums: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-sums.clip(-30, 30)))
