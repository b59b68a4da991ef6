"""Tell whether two aligned images have the same contrast, and give one the contrast of the other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from priorseg.registration.metrics import METRICS, LocalCorrelation, Metric, MutualInformation, shared_interior
from priorseg.sampling import Volume, Warp
from priorseg.sampling.scan import BRIGHTEST

Result = TypeVar("Result")

_BINS = 24
_FAINT = 0.03  # standard intensities a voxel; weaker edges count for less
_CLEAR = 0.35  # a signed measure that a chance alignment does not reach
_SAME_SIGN = 0.4  # within one contrast, the signed measure is at least this share of the unsigned one


def choose_metric(
    name: str, align: Callable[[type[Metric]], tuple[Result, tuple[float, float]]]
) -> tuple[type[Metric], Result]:
    """The metric called `name`, or for "auto" the one that suits, with what `align` made of it.

    `align` returns its result together with the `dependence` of the images that it aligned.
    """
    metric = METRICS.get(name, LocalCorrelation)
    result, shares = align(metric)
    if name == "auto" and (shares[0] < _CLEAR or not same_contrast(shares)):
        other, other_shares = align(MutualInformation)
        if not same_contrast(other_shares) and other_shares[1] > shares[1] - 0.02:
            return MutualInformation, other
    return metric, result


def same_contrast(shares: tuple[float, float]) -> bool:
    """Whether a `dependence` shows edges that mostly rise together."""
    signed, unsigned = shares
    return signed >= _SAME_SIGN * unsigned


def dependence(fixed: Volume, moving: Volume, matrix: np.ndarray) -> tuple[float, float]:
    """How well the edges of two aligned images run together: the mean of c|c| and of c squared.

    Here c is the cosine between the gradients. Edges against the background are left out, as any contrast shares them.
    """
    spacing = fixed.grid.width / 40
    fixed = fixed.at(spacing)
    warped, inside = Warp(matrix).resample(moving.at(spacing), fixed.grid)
    interior = shared_interior(fixed.array, warped, inside)
    a, b = (Volume(array, fixed.grid).slopes()[:, :, interior] for array in (fixed.array, warped))
    a, b = (slopes / np.sqrt((slopes**2).sum(axis=0) + _FAINT**2) for slopes in (a, b))
    cosines, weight = (a * b).sum(axis=0), ((a * a).sum(axis=0) * (b * b).sum(axis=0)).sum() + 1e-9
    return float((cosines * np.abs(cosines)).sum() / weight), float((cosines**2).sum() / weight)


def translated(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`source` with each intensity replaced by the mean of `target` where `source` has about that intensity."""
    positions = source * np.float32((_BINS - 1) / BRIGHTEST)
    bins = np.rint(positions).astype(np.intp).ravel()
    counts = np.bincount(bins)
    used = np.flatnonzero(counts)
    return np.interp(positions, used, np.bincount(bins, target.ravel())[used] / counts[used]).astype(np.float32)
