"""4x4 affine matrices and 3x3 rotations, for points in (z, y, x) order."""

from __future__ import annotations

from itertools import permutations, product

import numpy as np

MIRROR = np.diag([1.0, 1, -1, 1])  # the reflection in a frame's plane x = 0, which exchanges left and right


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points of shape (..., 3) under a 4x4 matrix."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def affine(linear: np.ndarray, shift: np.ndarray, pivot: np.ndarray | None = None) -> np.ndarray:
    """The 4x4 matrix with this 3x3 part that takes the origin, or else the point `pivot`, to `shift`."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, shift if pivot is None else shift - linear @ pivot
    return matrix


def rotation(axis: int, angle: float) -> np.ndarray:
    """The rotation about one axis, by an angle in radians."""
    about_first = np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)], [0, np.sin(angle), np.cos(angle)]])
    return np.roll(about_first, (axis, axis), axis=(0, 1))


def plane_rotations() -> np.ndarray:
    """The 24 rotations within a slice that lie 15 degrees apart, from the identity on."""
    return np.array([rotation(0, angle) for angle in np.arange(24) * np.pi / 12])


def cube_rotations() -> np.ndarray:
    """The 24 rotations that take a cube onto itself, from the identity on."""
    orders, flips = permutations(range(3)), product((1, -1), repeat=3)
    symmetries = np.array([np.eye(3)[list(order)] * signs for order, signs in product(orders, flips)])
    return symmetries[np.linalg.det(symmetries) > 0]


def nearest_axes(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a 3x3 matrix, a column of its own that lies nearest to it, and 1 or -1 for the direction."""
    order = max(permutations(range(3)), key=lambda columns: np.abs(cosines[range(3), columns]).sum())
    return np.array(order), np.where(cosines[range(3), order] < 0, -1, 1)


def nearest_orthogonal(linear: np.ndarray) -> np.ndarray:
    """The rotation or reflection in a 3x3 matrix, without its stretch."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def size_change(matrix: np.ndarray, axes: np.ndarray | None = None) -> float:
    """How many times longer a 4x4 matrix makes things, on average over the directions, or over some `axes`."""
    linear = matrix[:3, :3] if axes is None else matrix[:3, :3][axes][:, axes]
    return float(abs(np.linalg.det(linear)) ** (1 / len(linear)))


def pyramid_step(matrix: np.ndarray) -> float:
    """The power of 2 nearest to `size_change`: how much coarser a level must be to show the same detail after it."""
    return float(2 ** np.round(np.log2(max(size_change(matrix), 1e-3))))
