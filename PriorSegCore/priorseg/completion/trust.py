"""How far to trust the shapes, the image's motion and its appearance, as measured on slices that were left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorseg.numerics import expit

# The weights of the mean of both distances, of half their difference, of the appearance, and of 1. The last takes up
# the shrinking of a convex structure across the doubled gap, and is not used afterwards.
_UNTESTED = np.array([2.0, 0.0, 1.0, 0.0])
_STIFFNESS = np.array([30.0, 100.0, 100.0, 1.0])  # the precision of each weight's prior
_NEWTON_STEPS = 8
_LEAST_SHARPNESS = 1.2
_MOTION_RANGE = 0.15  # how far the share of the carried distance may move from a half
_APPEARANCE_SHARE = 0.33  # leaving a slice out doubles its gap, and so overrates the appearance against the shapes


class LeftOutVoxels(NamedTuple):
    """What was said of voxels on slices that were left out, and whether they are `inside`.

    Distances are divided by their spread, and `appearance` is in log odds.
    """

    shaped: np.ndarray
    carried: np.ndarray
    appearance: np.ndarray
    inside: np.ndarray


class Trust(NamedTuple):
    """The weights in a voxel's log odds: `sharpness` on its distance over its spread, and `appearance` on its look.

    `motion` is the carried distance's share in that distance.
    """

    sharpness: float
    motion: float
    appearance: float


def measure_trust(trials: Sequence[LeftOutVoxels], image_weight: float) -> list[Trust]:
    """By logistic regression for each structure. One with few voxels to tell stays near the weights of them all."""
    pooled = _regression(LeftOutVoxels(*map(np.concatenate, zip(*trials, strict=True))), _UNTESTED)
    trusts = []
    for trial in trials:
        sharpness, lead, appearance, _ = _regression(trial, pooled).tolist()
        sharpness = max(sharpness, _LEAST_SHARPNESS)
        motion = image_weight * (0.5 + _MOTION_RANGE * min(max(lead / sharpness, -1), 1))
        trusts.append(Trust(sharpness, min(motion, 1), image_weight * _APPEARANCE_SHARE * max(appearance, 0)))
    return trusts


def _regression(trial: LeftOutVoxels, prior: np.ndarray) -> np.ndarray:
    mean, lead = (trial.carried + trial.shaped) / 2, (trial.carried - trial.shaped) / 2
    design = np.column_stack([mean, lead, trial.appearance, np.ones(len(mean))])
    # A floor under each curvature keeps a step from overshooting where voxels are sure and wrong.
    weights = prior
    for _ in range(_NEWTON_STEPS):
        chances = expit(design @ weights)
        curvature = design.T * np.maximum(chances * (1 - chances), 0.02) @ design + np.diag(_STIFFNESS)
        slope = design.T @ (chances - trial.inside) + _STIFFNESS * (weights - prior)
        weights = weights - np.linalg.solve(curvature, slope)
    return weights
