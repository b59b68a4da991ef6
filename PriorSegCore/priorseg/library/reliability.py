"""Estimate each structure's Dice, with a range, from what the witnesses say.

A structure is either lost, with a Dice under 0.5 and often of 0, or found, with a Dice whose log odds are normal. One
linear model gives the chance of the first, and another the mean of the second. A built library shifts both until they
are right for the cases that it has segmented from one another.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import erf
from typing import NamedTuple

import numpy as np

from priorseg.library.library_fit import FEWEST_TO_COMPARE, LibraryFit
from priorseg.library.witness_weights import WEIGHTS, Weights
from priorseg.library.witnesses import Look, Overlaps
from priorseg.library.yardstick import Yardstick

LOST = 0.5  # Dice
_DICE = np.linspace(0, 1, 401)  # at which distributions are worked out
_ENDS = 0.02  # keeps the log odds of 0 and 1 finite
_AT_NOTHING = 0.5  # the share of lost structures that have a Dice of 0; the others are spread evenly
_RANGE = (0.05, 0.95)
_CASES_OF_PRIOR = 2  # the shared models count as so many of a library's own cases
_RARELY_LOST = 0.03  # a few cases cannot show that a structure is lost less often than this


class Estimates(NamedTuple):
    """For each structure: its expected `dice`, the `low` and `high` ends of the range, and its chance to be `lost`."""

    dice: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lost: np.ndarray


class Calibration(NamedTuple):
    """What a library adds to each structure's log odds of being `lost` and of its `dice`, and its own `spread`."""

    lost: np.ndarray | float
    dice: np.ndarray | float
    spread: float

    @classmethod
    def of(
        cls, yardstick: Yardstick | None, ids: Sequence[int], with_network: bool, weights: Weights = WEIGHTS
    ) -> Calibration:
        """For the structures with these `ids`. Each leans on the others, and all on the shared models."""
        if yardstick is None or not (rows := yardstick.with_network == with_network).any():
            return cls(0.0, 0.0, weights.spread)
        evidence, dice = yardstick.evidence[rows], yardstick.dice[rows]
        is_own, is_found = np.equal.outer(ids, yardstick.ids[rows]), dice >= LOST

        cases, errors = len(yardstick.cases), is_found * (log_odds(dice) - evidence @ weights.dice)
        shared = errors.sum() / max(is_found.sum(), 1) * cases / (cases + _CASES_OF_PRIOR / 2)
        counts = (is_own & is_found).sum(axis=1)
        offsets = (is_own @ errors + _CASES_OF_PRIOR * shared) / (counts + _CASES_OF_PRIOR)
        squares = (is_own & is_found) * (errors - offsets[:, None]) ** 2
        variance = squares.sum() / max(counts.sum(), 1) * (cases + 1) / max(cases - 1, 1)
        weight = min(counts.sum(), 4 * cases)  # one case's structures err together
        spread = np.sqrt((weight * variance + _CASES_OF_PRIOR * weights.spread**2) / (weight + _CASES_OF_PRIOR))

        tried = is_own.sum(axis=1)
        feared = np.clip((is_own @ _logistic(evidence @ weights.lost)) / np.maximum(tried, 1), 1e-3, 0.999)
        seen = ((is_own & ~is_found).sum(axis=1) + _CASES_OF_PRIOR * feared) / (tried + _CASES_OF_PRIOR)
        seen = np.maximum(seen, np.minimum(feared, _RARELY_LOST))
        return cls(np.log(seen / (1 - seen) * (1 - feared) / feared), offsets, float(spread))


def evidence_of(looks: Sequence[Look], overlaps: Overlaps, fit: LibraryFit, atlases: int) -> np.ndarray:
    """A row for each structure, as `witness_weights.EVIDENCE` lists them."""
    votes = log_odds(np.array([overlaps.expected, overlaps.with_vote, overlaps.usual])).T
    few = 1 / max(atlases, FEWEST_TO_COMPARE - 1)
    return np.array(
        [
            [
                *(1, *own, few, look.match, look.usual_match),
                *(np.clip(look.strength, 0, 1.2), np.clip(look.strangeness, -0.5, 2), fit.match, fit.moved, fit.score),
            ]
            for own, look in zip(votes, looks, strict=True)
        ]
    )


def estimate(
    evidence: np.ndarray, calibration: Calibration, elsewhere: np.ndarray | float = 0.0, weights: Weights = WEIGHTS
) -> Estimates:
    """`elsewhere` is the chance that each structure lies at a second place, which no look at the first can show."""
    lost = np.maximum(_logistic(evidence @ weights.lost + calibration.lost), elsewhere)
    deviations = (log_odds(_DICE) - (evidence @ weights.dice + calibration.dice)[:, None]) / calibration.spread
    if_found = (1 + np.vectorize(erf)(deviations / np.sqrt(2))) / 2
    if_lost = np.minimum(_AT_NOTHING + (1 - _AT_NOTHING) * _DICE / LOST, 1)
    below = lost[:, None] * if_lost + (1 - lost[:, None]) * if_found
    below[:, -1] = 1
    dice = np.diff(below, prepend=0) @ _DICE
    low, high = (_DICE[(below >= share).argmax(axis=1)] for share in _RANGE)
    return Estimates(dice, np.minimum(low, dice), np.maximum(high, dice), lost)


def log_odds(dice: np.ndarray) -> np.ndarray:
    """The scale on which Dice is modelled."""
    return np.log((dice + _ENDS) / (1 + _ENDS - dice))


def _logistic(sums: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-sums.clip(-30, 30)))
