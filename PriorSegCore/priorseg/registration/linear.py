"""Rigid and affine alignment by Gauss-Newton steps."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.registration import step_kernels
from priorseg.registration.metrics import Metric
from priorseg.sampling import Warp

MOST_DISTORTION = 2.2  # between two scans of the same anatomy
_LONGEST_STEP = 1.5  # voxels
_SETTLED = 0.03  # voxels
_MOST_OVERSHOOT = 6.0
_STRETCH_LIMITS = (0.5, 2.0)  # beyond these, the fit is to noise or to the wrong anatomy
_ENTRY = np.eye(12).reshape(3, 4, 12)  # picks one entry of a flattened 3x4 matrix
_SYMMETRIC = (_ENTRY[:, :3] + _ENTRY[:, :3].transpose(1, 0, 2)).reshape(9, 12) / 2
_STRAIN = _SYMMETRIC.T @ _SYMMETRIC


@dataclass(frozen=True)
class Fit:
    """A 4x4 matrix from the fixed frame to the moving frame, with the `score` and `merit` of its `Match`."""

    matrix: np.ndarray
    score: float
    merit: float


def refine(
    metric: Metric,
    matrix: np.ndarray,
    iterations: int,
    *,
    rigid: bool,
    shear_cost: float = 0.0,
    progress: Progress = SILENT,
) -> Fit:
    """Improve `matrix` at the metric's one resolution, until it settles or `iterations` are spent.

    An oval outline fits any other at any angle once it may be sheared. A `shear_cost`, as a share of the images' own
    stiffness, keeps the fit from drifting that way.
    """
    grid, cells = metric.fixed.grid, metric.cells
    radius = grid.width / 2
    origin, spacing = (cells.origin - grid.center) / radius, cells.spacing / radius
    basis = _basis(tuple(grid.axes), rigid)
    previous, overshoot = None, 1.5
    for _ in range(iterations):
        progress.check()
        match = metric.match(Warp(matrix))
        stiffness, force = np.zeros((3, 4, 12)), np.zeros((3, 4))
        step_kernels.affine_system(match.model, origin, spacing, stiffness, force)
        curvature = stiffness.reshape(12, 12)
        if shear_cost and not rigid:
            weight = shear_cost * curvature.trace() / len(basis)
            curvature += weight * _STRAIN
            force[:, :3] -= weight * radius / metric.unit * _strain(matrix)
        system, pull = basis @ curvature @ basis.T, basis @ force.ravel()
        system.flat[:: len(system) + 1] += 1e-3 * system.trace() / len(system) + 1e-12
        direction = np.linalg.solve(system, pull)
        # Unmatched detail adds to the curvature, so plain steps fall short. The secant rule measures by how much.
        if previous is not None:
            remaining = (previous[0] @ pull) / (previous[1] + 1e-30)
            overshoot = min(max(overshoot / max(1 - remaining, 0.4), 0.5), _MOST_OVERSHOOT)
        length = float(np.sqrt(direction @ direction)) + 1e-30
        overshoot = min(overshoot, _LONGEST_STEP / length)
        previous = direction, direction @ pull
        step = (overshoot * metric.unit * direction @ basis).reshape(3, 4)
        matrix = matrix @ _about(grid.center, step[:, :3] / radius, step[:, 3], rigid)
        if overshoot * length < _SETTLED:
            break
    return Fit(
        matrix if rigid else _with_stretch_within(matrix, grid.center, *_STRETCH_LIMITS), match.score, match.merit
    )


def distortion(matrix: np.ndarray) -> float:
    """How many times more a 4x4 matrix stretches in one direction than in another."""
    return float(np.linalg.cond(matrix[:3, :3]))


def nearest_rigid(matrix: np.ndarray, center: np.ndarray) -> np.ndarray:
    """The rotation of `matrix` without its stretch, taking the point `center` to the same place."""
    return _with_stretch_within(matrix, center, 1, 1)


def _strain(matrix: np.ndarray) -> np.ndarray:
    """The change of shape that a matrix makes, apart from its rotation and its change of size."""
    squares = matrix[:3, :3].T @ matrix[:3, :3]
    return (squares * (3 / squares.trace()) - np.eye(3)) / 2


@cache
def _basis(axes: tuple[bool, ...], rigid: bool) -> np.ndarray:
    """The allowed motions as flattened 3x4 matrices. Nothing leaves the plane of a 2D image."""
    free = np.flatnonzero(axes)
    if rigid:
        linear = [_ENTRY[i, j] - _ENTRY[j, i] for i, j in itertools.combinations(free, 2)]
    else:
        linear = [_ENTRY[i, j] for i in free for j in free]
    return np.array([*linear, *_ENTRY[free, 3]])


def _about(center: np.ndarray, change: np.ndarray, shift: np.ndarray, rigid: bool) -> np.ndarray:
    matrix = np.eye(4)
    identity = matrix[:3, :3]
    # Cayley's form of a small rotation is exactly orthogonal.
    linear = np.linalg.solve(identity - change / 2, identity + change / 2) if rigid else identity + change
    matrix[:3, :3], matrix[:3, 3] = linear, center + shift - linear @ center
    return matrix


def _with_stretch_within(matrix: np.ndarray, center: np.ndarray, least: float, most: float) -> np.ndarray:
    left, stretches, right = np.linalg.svd(matrix[:3, :3])
    limited = matrix.copy()
    limited[:3, :3] = left * np.clip(stretches, least, most) @ right
    limited[:3, 3] += (matrix[:3, :3] - limited[:3, :3]) @ center
    return limited
