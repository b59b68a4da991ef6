"""Means with confidence intervals, and the agreement of volumes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST_PEOPLE = 3  # for an interval


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. What cannot be known is NaN."""

    mean: float
    low: float
    high: float


def estimate(values: Sequence[float], people: Sequence[str]) -> Estimate:
    """The mean of the finite values, with Student's interval for a variance that is taken between people.

    One person's cases err together, so they do not count as independent. With a case each, this is the usual interval.
    """
    from scipy.special import stdtrit

    finite = np.isfinite(values)
    known, groups = np.array(values)[finite], np.unique(np.array(people)[finite], return_inverse=True)[1]
    if not len(known):
        return Estimate(np.nan, np.nan, np.nan)
    mean, count = float(known.mean()), int(groups.max()) + 1
    if count < FEWEST_PEOPLE:
        return Estimate(mean, np.nan, np.nan)
    error = np.sqrt((np.bincount(groups, known - mean) ** 2).sum() * count / (count - 1)) / len(known)
    reach = float(stdtrit(count - 1, 0.975) * error)
    return Estimate(mean, mean - reach, mean + reach)


def limits_of_agreement(results: np.ndarray, references: np.ndarray) -> Estimate:
    """Bland and Altman's mean difference, with the range that holds 95% of the differences."""
    differences = results - references
    reach = 1.96 * float(differences.std(ddof=1)) if len(differences) >= FEWEST_PEOPLE else np.nan
    return Estimate(float(differences.mean()), differences.mean() - reach, differences.mean() + reach)
