"""Learn how far each kind of evidence can be trusted.

Bayes' rule takes distance, grey level and curvature for independent. They are not: the alignment has already seen the
grey levels, and a voxel's distance says much the same as its neighbours do. Nor do outlines always follow the edge that
the grey levels show. How much of each holds depends on the structure, so it is measured on the training cases.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from priorseg import threads
from priorseg.progress import Progress
from priorseg.sampling import Grid
from priorseg.shape.levelset.evidence import Evidence
from priorseg.shape.levelset.front import evolve
from priorseg.shape.levelset.prior import BAYES

Trial = tuple[Evidence, Grid, np.ndarray]  # with the true mask
Place = tuple[int, ...]  # steps from Bayes' rule: in the weight of the distance, in that of grey, and in the offset

_LIMITS = ((-4, 2), (-5, 2), (-4, 4))  # of each of those
_MOVES = ((-1, 0, 0), (0, -1, 0), (0, 0, -1), (1, 0, 0), (0, 1, 0), (0, 0, 1))
_FACTOR, _OFFSET = 1.5, 0.4  # one step of a weight, and of the offset
# A move must gain these shares of the error and of the shapes. Where nothing helps, Bayes' rule stays.
_GAIN_OF_ERROR, _GAIN_OF_SHAPE = 0.003, 2e-4
_STEPS = 12  # of the front, which by then has nearly settled


def calibrate(trials: Sequence[Trial], progress: Progress) -> tuple[float, float, float]:
    """The calibration with which the front mislabels least, by a pattern search that starts from Bayes' rule."""

    @cache
    def error(place: Place) -> float:
        def mislabelled(trial: Trial) -> float:
            evidence, grid, truth = trial
            odds = evidence.odds(_calibration(place))
            return np.count_nonzero((evolve(odds, odds, grid, _STEPS).phi > 0) != truth) / np.count_nonzero(truth)

        tried = error.cache_info().currsize
        progress.update(tried / (tried + 10), "Calibrating the level set")
        return float(np.mean(threads.map_in_order(mislabelled, trials, progress.silent())))

    best: Place = (0, 0, 0)
    while True:
        before = best
        for move in _MOVES:
            place = tuple(int(np.clip(at + by, *limits)) for at, by, limits in zip(best, move, _LIMITS, strict=True))
            if error(place) < error(best) * (1 - _GAIN_OF_ERROR) - _GAIN_OF_SHAPE:
                best = place
        if best == before:
            return _calibration(best)


def _calibration(place: Place) -> tuple[float, float, float]:
    return BAYES[0] * _FACTOR ** place[0], BAYES[1] * _FACTOR ** place[1], BAYES[2] + _OFFSET * place[2]
