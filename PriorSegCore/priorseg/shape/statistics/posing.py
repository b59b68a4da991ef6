"""Similarity alignment of surfaces whose points do not correspond yet."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priorseg import threads
from priorseg.progress import SILENT, Progress
from priorseg.sampling import Grid
from priorseg.shape.geometry import Surface, extract_surface, signed_distance
from priorseg.shape.statistics.procrustes import affine, best_rotation

_SAMPLES, _SEARCH_EVERY = 240, 5
_SEARCH_STEPS, _FINALISTS, _STEPS = 2, 3, 10
_PLANE_TURNS = 24
_STEADINESS = 0.004  # draws a rotation back to its start, where the shape is too round to decide
_CLEARLY_BETTER = 0.6  # a ratio of root mean square distances
_DISORDER = 1 / 3  # when this share of the cases is clearly turned, the frames say nothing about orientation


@dataclass(frozen=True, eq=False)
class Figure:
    """A surface with evenly spread `samples`, their `center`, and their root mean square distance from it."""

    surface: Surface
    samples: np.ndarray
    center: np.ndarray
    radius: float
    moments: np.ndarray  # the second moments about the centre, in units of the radius

    @classmethod
    def of(cls, surface: Surface) -> Figure:
        """Measure a surface."""
        shares = surface.areas() / surface.areas().sum()
        center = shares @ surface.points
        moments = (surface.points - center).T @ ((surface.points - center) * shares[:, None])
        square = np.trace(moments)
        return cls(surface, surface.spread(_SAMPLES), center, float(np.sqrt(square)), moments / square)

    @classmethod
    def of_mask(cls, mask: np.ndarray, grid: Grid) -> Figure:
        """Measure a mask's surface, which slopes from one thick slice to the next."""
        # Distances within a slice must outweigh those across it, or the surface would be a flight of stairs.
        stretched = Grid(grid.shape, grid.spacing * np.sqrt(grid.spacing / grid.finest), grid.origin)
        return cls.of(extract_surface(signed_distance(mask, stretched), grid))

    def axes(self) -> np.ndarray:
        """The principal axes, as the columns of a rotation."""
        vectors = np.linalg.eigh(self.moments)[1]
        return vectors * np.sign(np.linalg.det(vectors))


def most_typical(figures: Sequence[Figure]) -> Figure:
    """The figure whose proportions and orientation are nearest to all the others'."""
    moments = np.array([figure.moments.ravel() for figure in figures])
    return figures[int(np.argmin([np.linalg.norm(moments - own, axis=1).sum() for own in moments]))]


def find_poses(reference: Figure, figures: Sequence[Figure], progress: Progress = SILENT) -> np.ndarray:
    """The similarity transforms from `reference` to each figure, shape (figures, 4, 4).

    Frames already hold patients the same way up. So a figure is turned only as far as iterated closest points take it
    from there, unless another start is clearly better, for it or for many of the figures.
    """
    found = threads.map_in_order(lambda figure: _search(reference, figure), figures, progress, "Aligning the shapes")
    poses, errors = (np.array(column) for column in zip(*found, strict=True))
    turned = errors[:, 1] < _CLEARLY_BETTER * errors[:, 0]
    if turned.mean() >= _DISORDER:
        turned = errors[:, 1] < 0.95 * errors[:, 0]
    return poses[np.arange(len(figures)), turned.astype(int)]


def _search(reference: Figure, figure: Figure) -> tuple[np.ndarray, np.ndarray]:
    """The pose from no rotation and the best pose of all, and their errors."""
    starts = _turns(reference, figure)
    errors = _closest_points(reference, figure, starts, _SEARCH_STEPS, _SEARCH_EVERY)[1]
    starts = np.concatenate([np.eye(3)[None], starts[np.argsort(errors, kind="stable")[:_FINALISTS]]])
    poses, errors = _closest_points(reference, figure, starts, _STEPS, 2)
    chosen = [0, errors.argmin()]
    return poses[chosen], errors[chosen]


def _turns(reference: Figure, figure: Figure) -> np.ndarray:
    """Rotations to start from: all round in 2D, and in 3D every way to lay the principal axes on each other."""
    if reference.surface.flat:
        angles = np.arange(_PLANE_TURNS) * 2 * np.pi / _PLANE_TURNS
        return np.array(
            [[[1, 0, 0], [0, c, -s], [0, s, c]] for c, s in zip(np.cos(angles), np.sin(angles), strict=True)]
        )
    orders, signs = itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    cube = np.array([np.eye(3)[list(order)] * sign for order, sign in itertools.product(orders, signs)])
    turns = figure.axes() @ cube[np.linalg.det(cube) > 0] @ reference.axes().T
    unlike = np.linalg.norm(turns @ reference.moments @ turns.mT - figure.moments, axis=(1, 2))
    return turns[unlike <= unlike.min() + 0.2]


def _closest_points(
    reference: Figure, figure: Figure, starts: np.ndarray, steps: int, every: int
) -> tuple[np.ndarray, np.ndarray]:
    """Iterated closest points, both ways and from all `starts` at once. The errors are in units of the radius."""
    own, other = (np.tile(side.samples[::every], (len(starts), 1, 1)) for side in (reference, figure))
    linear = starts * figure.radius / reference.radius
    start, end = (np.tile(side.center, (len(starts), 1, 1)) for side in (reference, figure))
    for _ in range(steps):
        source = np.hstack([own, reference.surface.closest((other - end) @ np.linalg.inv(linear).mT + start)])
        target = np.hstack([figure.surface.closest((own - start) @ linear.mT + end), other])
        start, end = source.mean(axis=1, keepdims=True), target.mean(axis=1, keepdims=True)
        source, target = source - start, target - end
        before, after = (np.linalg.norm(points, axis=(1, 2), keepdims=True) for points in (source, target))
        covariance = target.mT @ source / (before * after)
        linear = best_rotation(covariance + _STEADINESS * starts, figure.surface.flat) * after / before
    errors = np.sqrt(np.square(source @ linear.mT - target).sum(axis=2).mean(axis=1)) / figure.radius
    return np.array(list(map(affine, linear, start[:, 0], end[:, 0]))), errors
