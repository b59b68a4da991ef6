"""Small formulas that several algorithms share, and their rules for ties.

Symmetric data and spare parameters give scores that tie exactly on paper, and differ by rounding between processors
and libraries. A plain `argmax` or sort then lets the last bits choose, so the same input gives different results on
different computers. `first_highest` and the functions after it choose alike everywhere.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

ROUNDING = 1e-5  # as a share; sums of float32 values differ by less between processors


def expit(odds: np.ndarray) -> np.ndarray:
    """The probability that has these log odds: the logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(odds / 2)


def evenly_spaced(count: int, most: int) -> list[int]:
    """Up to `most` different indices below `count`, in even steps from the first to the last."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int).tolist()


def dice_table(joint: np.ndarray) -> np.ndarray:
    """The Dice of each class of one labelling with each class of another, from their joint histogram."""
    return 2 * joint / np.maximum(joint.sum(axis=1, keepdims=True) + joint.sum(axis=0), 1)


def indices_of(flat: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A row of indices for each flat index into an array of this shape."""
    return np.column_stack(np.unravel_index(flat, shape))


def indices_where(mask: np.ndarray) -> np.ndarray:
    """As `np.argwhere`, which is several times slower on a large and sparse mask."""
    return indices_of(np.flatnonzero(mask), mask.shape)


def binary_dilation(mask: np.ndarray, steps: int) -> np.ndarray:
    """The voxels that are at most so many steps through faces from `mask`."""
    for _ in range(steps):
        before, mask = mask, mask.copy(order="K")
        for axis in range(mask.ndim):
            own, other = np.moveaxis(mask, axis, 0), np.moveaxis(before, axis, 0)
            own[1:] |= other[:-1]
            own[:-1] |= other[1:]
    return mask


def first_highest(scores: Sequence[float] | np.ndarray, tolerance: float | None = None) -> int:
    """The flat index of the first score within `tolerance` of the highest, by default its share `ROUNDING`."""
    scores = np.asarray(scores)
    highest = scores.max()
    return int(np.argmax(scores >= highest - (ROUNDING * abs(highest) if tolerance is None else tolerance)))


def first_lowest(scores: Sequence[float] | np.ndarray, tolerance: float | None = None) -> int:
    """As `first_highest`, for the lowest score."""
    return first_highest(np.negative(scores), tolerance)


def rising_order(keys: np.ndarray, tolerances: np.ndarray | float) -> np.ndarray:
    """The indices that sort rows by their first column, where that ties by the next, and in the end as they are given.

    Two values tie if they differ by no more than their column's tolerance, plus what float32 cannot resolve. A vector
    is one column.
    """
    columns, ranks = keys.reshape(len(keys), -1).T, []
    for column, tolerance in zip(columns, np.broadcast_to(tolerances, len(columns)), strict=True):
        order = np.argsort(column, kind="stable")
        rising = column[order]
        apart = np.diff(rising) > tolerance + np.finfo(np.float32).eps * np.abs(rising[1:])
        ranks.append(np.append(0, np.cumsum(apart))[np.argsort(order)])
    return np.lexsort(ranks[::-1])


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Each row or its negative, so that its first largest entry is positive. An eigenvector may come with either."""
    return np.array([row * np.sign(row[first_highest(np.abs(row))]) for row in vectors]).reshape(vectors.shape)
