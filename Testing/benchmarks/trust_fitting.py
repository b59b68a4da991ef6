"""Find the weights of the witnesses that suit some recorded runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.trust_runs import WRONG, Run
from priorseg.library.reliability import LOST, doubt, log_odds
from priorseg.library.witness_weights import Weights
from priorseg.validation.track_record import GOOD

_RIDGE, _DICE_RIDGE, _HUBER = 0.05, 5.0, 0.3
_WRONG_WEIGHT = 4.0  # passing the wrong anatomy costs more than a false alarm


def fitted(runs: Sequence[Run]) -> Weights:
    """Each set counts the same, however many structures it has."""
    judged = [run for run in runs if run.signs is not None and (run.spoil == WRONG or run.mean_dice >= GOOD)]
    is_wrong = np.array([run.spoil == WRONG for run in judged])
    signs = _logistic_regression(
        np.array([run.signs for run in judged]), is_wrong, np.where(is_wrong, _WRONG_WEIGHT, 1)
    )
    runs = [run for run in runs if len(run.dice)]
    evidence, dice = np.concatenate([run.evidence for run in runs]), np.concatenate([run.dice for run in runs])
    _, sets, sizes = np.unique([run.set for run in runs for _ in run.dice], return_inverse=True, return_counts=True)
    shares, found = 100 / sizes[sets], dice >= LOST
    slopes = _huber_regression(evidence[found], log_odds(dice[found]), shares[found])
    weights = Weights(signs, _logistic_regression(evidence, ~found, shares), slopes, 1.0, 0.0)
    errors, doubts = (log_odds(dice) - evidence @ slopes)[found], doubt(evidence[found], weights)

    def misfit_of_spread(line: np.ndarray) -> float:
        logs = line[0] + line[1] * doubts
        return np.average(logs + (errors / np.exp(logs)) ** 2 / 2, weights=shares[found])

    level, widening = minimize(misfit_of_spread, [0, 0]).x
    return weights._replace(spread=np.exp(level), widening=widening)


def _huber_regression(rows: np.ndarray, answers: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """By reweighted least squares, so that a few results which are nearly lost do not steer the rest."""
    weights, ridge = shares, np.diag(_DICE_RIDGE * rows.var(axis=0))
    for _ in range(10):
        slopes = np.linalg.solve(rows.T * weights @ rows + ridge, rows.T @ (weights * answers))
        weights = shares / np.maximum(np.abs(answers - rows @ slopes) / _HUBER, 1)
    return slopes


def _logistic_regression(rows: np.ndarray, answers: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """By Newton's method, with a slight ridge on the standardised columns."""
    weights, ridge = np.zeros(rows.shape[1]), np.diag(_RIDGE + 10 * _RIDGE * rows.var(axis=0)) * (rows.var(axis=0) > 0)
    for _ in range(40):
        chances = expit(rows @ weights)
        curvature = rows.T * (shares * chances * (1 - chances)) @ rows + ridge + 1e-9 * np.eye(len(weights))
        weights += 0.5 * np.linalg.solve(curvature, rows.T @ (shares * (answers - chances)) - ridge @ weights)
    return weights
