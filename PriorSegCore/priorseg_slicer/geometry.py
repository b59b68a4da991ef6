"""Arithmetic on 4 x 4 matrices and on arrays of points, whose last axis holds three coordinates."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
_ROUNDING = 1e-4  # differences below this come from the precision of file headers


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def scale_and_shift(scale: ArrayLike, shift: ArrayLike) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] *= np.asarray(scale)
    matrix[:3, 3] = shift
    return matrix


def points_in_box(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """`count` cubed evenly spaced points, as rows. A count of 2 gives the corners."""
    return np.stack(np.meshgrid(*np.linspace(low, high, count).T, indexing="ij"), axis=-1).reshape(-1, 3)


def points_in_grid(size: np.ndarray, count: int) -> np.ndarray:
    """As `points_in_box`, in voxel coordinates, out to the outer faces of a grid's voxels."""
    return points_in_box(np.full(3, -0.5), size - 0.5, count)


def fit_affine(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The matrix that best takes each source point to its target."""
    matrix = np.eye(4)
    matrix[:3] = np.linalg.lstsq(np.column_stack([sources, np.ones(len(sources))]), targets, rcond=None)[0].T
    return matrix


def split_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of a matrix's three axes, and the axes as unit columns."""
    lengths = np.linalg.norm(matrix[:3, :3], axis=0)
    return lengths, matrix[:3, :3] / lengths


def is_sheared(matrix: np.ndarray) -> bool:
    axes = split_axes(matrix)[1]
    return not np.allclose(axes.T @ axes, np.eye(3), atol=_ROUNDING)


def without_shear(matrix: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """The nearest matrix with perpendicular axes of the same lengths that takes `pivot` to the same place."""
    lengths, axes = split_axes(matrix)
    left, _, right = np.linalg.svd(axes)
    result = np.eye(4)
    result[:3, :3] = left @ right * lengths
    result[:3, 3] = apply(matrix, pivot) - result[:3, :3] @ pivot
    return result


def share_lattice(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two grids differ only by a shift of whole voxels."""
    relative = np.linalg.solve(first, second)
    return np.allclose(relative, scale_and_shift(1.0, np.round(relative[:3, 3])), atol=_ROUNDING, rtol=0)


def voxels_within(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index and the size of the block of voxels, at least one, centred within the points' bounds."""
    start = np.ceil(points.min(axis=0) + _ROUNDING).astype(int)
    end = np.floor(points.max(axis=0) - _ROUNDING).astype(int)
    return start, np.maximum(end - start + 1, 1)
