"""Rigid and affine alignment by Gauss-Newton steps."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.registration import descent_kernels, step_kernels
from priorseg.registration.metrics import Metric, MetricValue
from priorseg.sampling import Warp

MOST_DISTORTION = 2.2  # between two scans of the same anatomy
SHEAR_COST = 0.1  # of `refine_linear`, for a fit from a start that is not yet sure
_TOLERANCE = 0.03  # voxels
_STRETCH_LIMITS = (0.5, 2.0)  # beyond these, the fit is to noise or to the wrong anatomy
_ENTRY = np.eye(12).reshape(3, 4, 12)  # picks one entry of a flattened 3x4 matrix


@dataclass(frozen=True)
class LinearFit:
    """A 4x4 matrix from the fixed frame to the moving frame, with the `score` and `merit` of its `Match`."""

    matrix: np.ndarray
    score: float
    merit: float


def refine_linear(
    metric: Metric,
    matrix: np.ndarray,
    iterations: int,
    *,
    rigid: bool,
    shear_cost: float = 0.0,
    size: float = 1.0,
    progress: Progress = SILENT,
) -> LinearFit:
    """Improve `matrix` at the metric's one resolution, until it converges or `iterations` are spent.

    An oval outline fits any other at any angle once it may be sheared. A `shear_cost`, as a share of the metric's own
    curvature, keeps the fit from drifting that way. Stretch is limited to between half and double the expected `size`.
    """
    grid, cells = metric.fixed.grid, metric.cells
    radius = grid.width / 2
    origin, spacing = (cells.origin - grid.center) / radius, cells.spacing / radius
    basis = _basis(tuple(grid.axes & grid.long_with(metric.moving.grid)), rigid)
    matrix = np.array(matrix, order="C")
    unit = metric.unit / radius
    shear_cost = 0.0 if rigid else shear_cost
    least, most = (1.0, 1.0) if rigid else size * np.array(_STRETCH_LIMITS)
    if (pair := metric.small_pair()) is not None:
        progress.check()
        model = metric.blank_model()
        sums = descent_kernels.descend_linear(
            pair, origin, spacing, basis, shear_cost, unit, radius, grid.center, _TOLERANCE, iterations, model, matrix
        )
        match = MetricValue.of_sums(model, *sums)
    else:
        system, force, history = np.empty((len(basis),) * 2), np.empty(len(basis)), np.zeros(len(basis) + 2)
        for _ in range(iterations):
            progress.check()
            match = metric.match(Warp(matrix))
            step_kernels.normal_equations(match.model, origin, spacing, basis, matrix, shear_cost, unit, system, force)
            if step_kernels.take_step(system, force, basis, unit, radius, grid.center, history, matrix) < _TOLERANCE:
                break
    return LinearFit(_with_stretch_within(matrix, grid.center, least, most), match.score, match.merit)


def distortion(matrix: np.ndarray) -> float:
    """How many times more a 4x4 matrix stretches in one direction than in another."""
    return float(np.linalg.cond(matrix[:3, :3]))


def nearest_rigid(matrix: np.ndarray, center: np.ndarray) -> np.ndarray:
    """The rotation of `matrix` without its stretch, taking the point `center` to the same place."""
    return _with_stretch_within(matrix, center, 1, 1)


@cache
def _basis(axes: tuple[bool, ...], rigid: bool) -> np.ndarray:
    """The allowed motions as flattened 3x4 matrices. Nothing leaves the plane of a 2D image or slab."""
    free = np.flatnonzero(axes)
    if rigid:
        linear = [_ENTRY[i, j] - _ENTRY[j, i] for i, j in itertools.combinations(free, 2)]
    else:
        linear = [_ENTRY[i, j] for i in free for j in free]
    return np.array([*linear, *_ENTRY[free, 3]])


def _with_stretch_within(matrix: np.ndarray, center: np.ndarray, least: float, most: float) -> np.ndarray:
    left, stretches, right = np.linalg.svd(matrix[:3, :3])
    limited = matrix.copy()
    limited[:3, :3] = left * np.clip(stretches, least, most) @ right
    limited[:3, 3] += (matrix[:3, :3] - limited[:3, :3]) @ center
    return limited
