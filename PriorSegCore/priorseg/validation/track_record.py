"""How well the product's verdicts and estimates agree with the true Dice."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from priorseg.validation.results import Trial

GOOD, BAD, TRUSTED = 0.75, 0.5, 0.7  # a case's mean Dice, a structure's Dice, and a reliability without a warning


@dataclass(frozen=True)
class TrackRecord:
    """Counts over some trials, and a row for each structure that had an estimate.

    Attributes
    ----------
    good, false_alarms
        The cases with a `GOOD` mean Dice, and those of them that were marked as failed.
    names, dice, estimates, ranges
        Each structure's case and name, its true and its estimated Dice, and the two ends of the range, or NaN.
    """

    good: int
    false_alarms: int
    names: list[str]
    dice: np.ndarray
    estimates: np.ndarray
    ranges: np.ndarray

    @classmethod
    def of(cls, trials: Iterable[Trial]) -> TrackRecord:
        """A structure that is rightly absent has no Dice, and does not count."""
        names, rows, alarms = [], [], []
        for trial in trials:
            alarms += [trial.failure is not None] if trial.dice >= GOOD else []
            assessments = dict(trial.assessments)
            for score in trial.scores:
                own = assessments.get(score.name)
                if own is not None and own.dice is not None and (score.result_ml or score.reference_ml):
                    names.append(f"{trial.case}, {score.name}")
                    rows.append((score.dice, own.dice, *(own.range or (np.nan, np.nan))))
        table = np.reshape(rows, (-1, 4))
        return cls(len(alarms), sum(alarms), names, table[:, 0], table[:, 1], table[:, 2:])

    @property
    def bad(self) -> int:
        """The structures with a `BAD` Dice."""
        return int(np.count_nonzero(self.dice < BAD))

    @property
    def misses(self) -> int:
        """Those of them that read as `TRUSTED`."""
        return int(np.count_nonzero((self.dice < BAD) & (self.estimates >= TRUSTED)))

    @property
    def distance(self) -> float:
        """The mean distance between estimate and Dice."""
        return float(np.abs(self.estimates - self.dice).mean()) if self.names else np.nan

    @property
    def coverage(self) -> float:
        """The share of the ranges that hold the true Dice."""
        holds = (self.ranges[:, 0] <= self.dice) & (self.dice <= self.ranges[:, 1])
        return float(holds[known].mean()) if (known := np.isfinite(self.ranges[:, 0])).any() else np.nan
