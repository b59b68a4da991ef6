"""A Gaussian process for how far a boundary is off, given places that must lie on one side of it or the other.

Its covariance has two terms. The first joins places that look alike, and so learns where this patient's boundary lies
in the image. The second is linear in the normal, which shifts the outline, and in each alternative's departure from the
rest, which weighs the atlases anew. Both fade with distance, and are largest where the result was in doubt.

References
----------
- Rasmussen CE, Williams CKI. Gaussian Processes for Machine Learning. MIT Press, 2006.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorseg.correction.features import Features
from priorseg.runtime import threads

_USUAL_RADIUS = 8.0  # cells; that of a structure to which a prior's lengths apply as they are
_MOST_ROUNDS = 8
_PAIRS_AT_ONCE = 2**17  # so that a block stays in the processor's cache


class BoundaryPrior(NamedTuple):
    """How errors of a boundary go together. Lengths are in cells, and the rest are factors on the `Features`.

    Attributes
    ----------
    look_length, shift_length, growth
        How far each term reaches, and the power of the structure's radius by which that grows.
    look
        On the normal, intensity, edge, likeness, smooth depth and doubt, in the first term's Gaussian.
    shift
        On a constant, the normal, the likeness and the opinions, in the second.
    spread
        On the doubt and the doubt nearby, in the deviation.
    noise
        The variance of a mark's own error.
    caution
        A displacement of this size is halved, and a smaller one is cut down more.
    """

    look_length: float
    shift_length: float
    growth: float
    look: tuple[float, ...]
    shift: tuple[float, ...]
    spread: tuple[float, float]
    noise: float
    caution: float


class _Terms(NamedTuple):
    """A row for each place, such that each part of the covariance is a product of two rows."""

    position: np.ndarray
    look: np.ndarray
    shift: np.ndarray
    deviation: np.ndarray

    def rows(self, which: slice | np.ndarray) -> _Terms:
        return _Terms(*(own[which] for own in self))


class BoundaryProcess:
    """The most likely displacement, given that it is at least `needed` at each of the `marks`, towards their `sides`.

    A side is 1 for inside and -1 for outside. `share` is that of all marks which these are a sample of.
    """

    def __init__(
        self, prior: BoundaryPrior, radius: float, marks: Features, sides: np.ndarray, needed: np.ndarray, share: float
    ) -> None:
        self._prior, self._scale = prior, (radius / _USUAL_RADIUS) ** prior.growth
        self._origin = marks.position.mean(axis=1, keepdims=True)
        terms = self._terms(marks)
        covariance = self._covariance(terms, terms).astype(float)
        covariance[np.diag_indices(len(sides))] += prior.noise * share + 1e-4 * covariance.diagonal()
        targets, is_active = sides * needed, needed > 0
        for _ in range(_MOST_ROUNDS):  # Newton's method on the squared hinge: only the marks that bind count
            weights = np.zeros(len(sides))
            weights[is_active] = np.linalg.solve(covariance[np.ix_(is_active, is_active)], targets[is_active])
            binds = np.where(is_active, sides * weights, sides * (targets - covariance @ weights)) > 0
            if np.array_equal(binds, is_active):
                break
            is_active = binds
        self._support, self._weights = terms.rows(weights != 0), weights[weights != 0].astype(np.float32)

    def displacement(self, places: Features) -> np.ndarray:
        """By how many cells the depth of each place grows."""
        terms, step = self._terms(places), _PAIRS_AT_ONCE // max(len(self._weights), 1)

        def block(first: int) -> np.ndarray:
            return self._covariance(terms.rows(slice(first, first + step)), self._support) @ self._weights

        mean = np.concatenate(threads.map_in_order(block, range(0, max(len(terms.position), 1), step)))
        return mean * np.abs(mean) / (np.abs(mean) + np.float32(self._prior.caution))

    def _terms(self, own: Features) -> _Terms:
        prior = self._prior
        look = (own.normal, own.intensity, own.edge, own.likeness, own.smooth_depth, own.doubt)
        shift = (np.ones_like(own.depth), own.normal, own.likeness, own.opinions)
        return _Terms(
            position=np.ascontiguousarray((own.position - self._origin).T),
            look=np.column_stack([factor * part.T for factor, part in zip(prior.look, look, strict=True)]),
            shift=np.column_stack([factor * part.T for factor, part in zip(prior.shift, shift, strict=True)]),
            deviation=1 + prior.spread[0] * own.doubt[0] + prior.spread[1] * own.doubt_nearby[0],
        )

    def _covariance(self, first: _Terms, second: _Terms) -> np.ndarray:
        distances = np.sqrt(_squared_distances(first.position, second.position))
        distances /= -float(self._scale)
        alike = np.exp(distances / self._prior.look_length - _squared_distances(first.look, second.look) / 2)
        alike += np.exp(distances / self._prior.shift_length) * (first.shift @ second.shift.T)
        alike *= first.deviation[:, None]
        alike *= second.deviation
        return alike


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = first @ (-2 * second.T)
    squares += np.square(first).sum(axis=1)[:, None]
    squares += np.square(second).sum(axis=1)
    return np.maximum(squares, 0, out=squares)
