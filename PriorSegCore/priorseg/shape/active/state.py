"""A posed shape, and the step that fits it to evidence of the boundary."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorseg.sampling import transform_points
from priorseg.shape.active.profiles import Evidence
from priorseg.shape.geometry import Surface
from priorseg.shape.statistics import PointModel

_INDEPENDENT = 400  # neighbouring points err together, so all of them count as about this many measurements
_TURN, _GROWTH, _STRETCH = 0.15, 0.05, 0.04  # deviations: of one step's turn, of the scale, and of a stretch
_OUTLIER = 3.0  # deviations at which a point's weight has halved
_FIXED = 1e9  # the precision of a parameter that must not change


@dataclass(frozen=True, eq=False)
class State:
    """The shape with mode weights `scores`, in standard deviations, under the 4x4 `matrix`.

    With `in_slab`, its pose changes only within the plane, as that of a 2D shape does.
    """

    model: PointModel
    matrix: np.ndarray
    scores: np.ndarray
    in_slab: bool = False

    @cached_property
    def surface(self) -> Surface:
        """The shape in the scan's frame."""
        return self.model.mean.moved(transform_points(self.matrix, self._own))

    @cached_property
    def scale(self) -> float:
        """How much larger than the mean shape it is."""
        return self.model.scale(self.matrix)

    def fitted(self, evidence: Evidence, limit: float, floor: float, rigid: bool = False) -> State:
        """A Gauss-Newton step of pose and modes toward the evidence, reweighted against outliers.

        Points may slide along the surface. `floor` is the least error in mm that evidence is believed to have, each
        score stays within `limit`, and with `rigid` the scores stay as they are.
        """
        motions = _motions(self.model.mean.flat or self.in_slab)
        moves = self._moves(motions)
        stiffness, rest = self._prior(motions, rigid or limit == 0)
        variances = evidence.variances + floor**2
        precision = min(_INDEPENDENT / len(moves), 1) / variances
        weights = precision
        for _ in range(3):
            weighted = moves.T * weights
            change = np.linalg.solve(
                weighted @ moves + np.diag(stiffness), weighted @ evidence.offsets - stiffness * rest
            )
            squares = (moves @ change - evidence.offsets) ** 2 / variances
            weights = precision / (1 + squares / (_OUTLIER**2 * max(float(np.median(squares)), 0.5)))
        step = np.eye(4)
        step[:3] += np.tensordot(change[: len(motions)], motions, 1)
        scores = np.clip(self.scores + change[len(motions) :], -limit, limit)
        return replace(self, matrix=self.matrix @ step, scores=scores)

    def variety(self) -> np.ndarray:
        """How a standard deviation of each mode moves each point, shape (modes, n, 3)."""
        return self.model.modes * self.model.deviations[:, None, None] @ self.matrix[:3, :3].T

    @cached_property
    def _own(self) -> np.ndarray:
        return self.model.shape(self.scores).points

    def _moves(self, motions: np.ndarray) -> np.ndarray:
        """How far each motion and each mode moves each point along its normal, shape (n, parameters)."""
        model, normals = self.model, self.surface.normals() @ self.matrix[:3, :3]
        arms = np.column_stack([self._own, np.ones(len(normals))])
        posed = (normals[:, :, None] * arms[:, None]).reshape(-1, 12) @ motions.reshape(-1, 12).T
        return np.hstack([posed, np.einsum("kni,ni->nk", model.modes, normals) * model.deviations])

    def _prior(self, motions: np.ndarray, rigid: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's precision, and how far it is from where it is drawn to."""
        linear = motions[:, :, :3]
        is_shift = ~linear.any(axis=(1, 2))
        is_turn = (linear != linear.mT).any(axis=(1, 2))
        is_growth = np.trace(linear, axis1=1, axis2=2) != 0
        deviations = np.select([is_shift, is_turn, is_growth], [self.model.mean.length / 8, _TURN, _GROWTH], _STRETCH)
        stretch = self.matrix[:3, :3].T @ self.matrix[:3, :3] / (2 * self.scale**2)
        rest = (linear * stretch).sum(axis=(1, 2)) / np.maximum((linear**2).sum(axis=(1, 2)), 1)
        rest[is_growth] = np.log(self.scale)
        modes = np.full(len(self.scores), _FIXED if rigid else 1.0)
        scores = np.zeros_like(self.scores) if rigid else self.scores
        return np.concatenate([deviations**-2.0, modes]), np.concatenate([rest, scores])


def _motions(flat: bool) -> np.ndarray:
    """Shifts, turns, the scaling and the stretches that keep the volume, as orthogonal 3x4 matrices."""
    entry, free = np.eye(12).reshape(3, 4, 3, 4), (1, 2) if flat else (0, 1, 2)
    pairs = [(i, j) for i in free for j in free if i < j]
    squeezes = [entry[1, 1] - entry[2, 2], entry[0, 0] - (entry[1, 1] + entry[2, 2]) / 2][: len(free) - 1]
    return np.array(
        [
            *(entry[i, 3] for i in free),
            *(entry[i, j] + sign * entry[j, i] for i, j in pairs for sign in (-1, 1)),
            sum(entry[i, i] for i in free),
            *squeezes,
        ]
    )
