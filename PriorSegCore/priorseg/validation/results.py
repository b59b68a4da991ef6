"""What cross-validation finds, and its means with confidence intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from priorseg.assessment import Assessment
from priorseg.evaluation import Score
from priorseg.evaluation.metrics import score_cells, size_columns
from priorseg.io.tables import write_csv

FEWEST_PEOPLE = 3  # for an interval
_ASSESSED = ("reliability", "reliability_low", "reliability_high", "concerns")
_FIGURES = ("dice", "hd95_mm", "result_ml", "reference_ml")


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


@dataclass(frozen=True)
class Trial:
    """One case, segmented by one method from so many `training_cases`.

    `failure` is the product's own verdict on the result. Without `scores` there was no result, and it says why.
    `training_errors` pairs each structure of which no shape model could be trained with the reason. `assessments`
    pairs each structure's name with what the product expected of it.
    """

    method: str
    case: str
    person: str
    presegmented: bool
    training_cases: int
    scores: tuple[Score, ...] = ()
    failure: str | None = None
    training_errors: tuple[tuple[str, str], ...] = ()
    assessments: tuple[tuple[str, Assessment], ...] = ()

    @property
    def dice(self) -> float:
        """The mean over the structures."""
        return fmean(score.dice for score in self.scores)


@dataclass(frozen=True)
class Validation:
    """The result of cross-validation, for `write_report` and `write_scores`.

    `trials` use as many cases as may help, and `curve` repeats a few of them with ever smaller libraries.

    `overlays` has a PNG picture of each of the worst trials.
    """

    library: str
    cases: int
    people: int
    methods: tuple[str, ...]
    trials: tuple[Trial, ...]
    curve: tuple[Trial, ...]
    overlays: tuple[tuple[Trial, bytes], ...]
    notes: tuple[str, ...]


def write_scores(validation: Validation, path: str | Path) -> None:
    """Write a validation's scores as a CSV file, with a row for each method, case and structure.

    Parameters
    ----------
    validation
        From `validate`.
    path
        The file, which is written atomically.

    Examples
    --------
    >>> import priorseg
    >>> validation = priorseg.validate(priorseg.open_library("cases"), ["vote"])
    >>> priorseg.validation.write_scores(validation, "scores.csv")
    """
    sizes = size_columns(score for trial in validation.trials for score in trial.scores)
    rows: list[list[str | float | None]] = [
        ["method", "case", "person", "presegmented", "structure", *_FIGURES, "failure", *sizes, *_ASSESSED]
    ]
    for trial in validation.trials:
        first = [trial.method, trial.case, trial.person, "yes" if trial.presegmented else "no"]
        for score in trial.scores:
            failure = dict(trial.training_errors).get(score.name, trial.failure)
            rows.append([*first, score.name, *score_cells(score, _FIGURES), failure, *score_cells(score, sizes)])
            own = dict(trial.assessments).get(score.name, Assessment())
            rows[-1] += [own.dice, *(own.range or (None, None)), own.reasons]
        if not trial.scores:
            rows.append([*first, None, *[None] * len(_FIGURES), trial.failure, *[None] * len((*sizes, *_ASSESSED))])
    write_csv(rows, Path(path))
