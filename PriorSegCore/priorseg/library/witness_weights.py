"""How much each witness counts. `python -m benchmarks.trust fit` finds these on spoiled cases of unlike libraries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SIGNS = (
    "one",
    "match",
    "detection",
    "moved",
    "strangeness",
    "strange and moved",
    "agreement",
    "distortion",
    "contrast",
)
EVIDENCE = (
    *("one", "expected", "with vote", "usual overlap", "few atlases", "match", "usual match", "strength"),
    *("strangeness", "scan's match", "moved", "score"),
)


class Weights(NamedTuple):
    """Three linear models, whose sums are log odds.

    `misfit` weighs the `SIGNS` that a library does not fit a scan. `lost` weighs the `EVIDENCE` that a structure has a
    Dice under 0.5. If it has not, `dice` gives the log odds of its Dice, from which the truth deviates by `spread`.
    """

    misfit: np.ndarray
    lost: np.ndarray
    dice: np.ndarray
    spread: float


WEIGHTS = Weights(
    misfit=np.array([11.72, -5.65, -6.18, 2.32, 1.99, 3.08, -8.49, 1.59, 2.66]),
    lost=np.array([6.02, -1.8, -0.35, 0.13, 0.72, -0.53, -3.82, -3.72, 1.64, -1.15, 2.42, 3.96]),
    dice=np.array([-1.42, 0.93, 0.15, -0.07, -1.58, 0.24, 0.11, 0.15, -0.17, 1.35, -0.15, -0.54]),
    spread=0.4,
)
