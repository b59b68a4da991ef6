"""How much each witness counts. `python -m benchmarks.trust fit` finds these on spoiled cases of unlike libraries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SIGNS = (
    *("one", "match", "cells", "alignment"),
    *("detection", "moved", "agreement", "distortion", "other contrast"),
)
EVIDENCE = (
    *("one", "expected", "with vote", "alignment", "detail", "strength", "strangeness", "thickness"),
    *("few atlases", "moved", "grain"),
)


class Weights(NamedTuple):
    """Three linear models, whose sums are log odds.

    `misfit` weighs the `SIGNS` that a library does not fit a scan. `lost` weighs the `EVIDENCE` that a structure has a
    Dice under 0.5. If it has not, `dice` gives the log odds of its Dice, from which the truth deviates by `spread`
    where it is as likely lost as not. The logarithm of that falls by `widening` for each unit of log odds against.
    """

    misfit: np.ndarray
    lost: np.ndarray
    dice: np.ndarray
    spread: float
    widening: float


WEIGHTS = Weights(
    misfit=np.array([22.77, -11.86, -0.86, -8.41, -4.81, 2.93, -9.78, 1.75, 1.47]),
    lost=np.array([2.2, -2.9, -0.46, -9.73, -5.56, -0.97, 1.22, 1.22, 4.9, 1.88, -3.83]),
    dice=np.array([0.16, 0.82, 0.14, 2.62, 1.02, -0.01, -0.03, 0.06, -1.74, -0.23, 0.34]),
    spread=0.77,
    widening=0.18,
)
