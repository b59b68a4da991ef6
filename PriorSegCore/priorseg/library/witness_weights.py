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
    lost=np.array([11.36, -2.36, -0.08, 0.22, -0.89, -0.6, -3.59, -3.92, 2.0, -8.68, 2.01, 7.82]),
    dice=np.array([-0.9, 0.88, 0.09, 0.01, -1.71, 0.96, -0.4, -0.02, -0.1, 0.91, -0.13, -0.54]),
    spread=0.37,
)
