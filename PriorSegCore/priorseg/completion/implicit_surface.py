"""The smoothest surface through a structure's known border, for outlines that cross or are not whole.

It is Turk and O'Brien's variational implicit surface: the zero level of a spline that is positive just inside the
border and negative just outside.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from priorseg.completion.sketches import Sketch
from priorseg.completion.spline_kernels import radial_sums
from priorseg.numerics import indices_where
from priorseg.sampling.grid import Grid
from priorseg.sampling.volume import Volume
from priorseg.sampling.warping import Warp

_MOST_FACES = 400
_MOST_REPAIRS = 100  # known voxels on the wrong side of the first surface, that the second must respect
_MOST_NODES = 60_000  # at which the spline is evaluated
_SMOOTHING = 60.0  # times a value's square, so that the spline follows no voxel's steps, least of all a thick slice's
_MISSED = 1.0  # the distance on the wrong side at which a known voxel needs repair


def surface_distances(sketch: Sketch) -> np.ndarray:
    """Over the sketch's box, a signed distance that is true near the surface, in units of the finest spacing."""
    grid = Grid(sketch.grid.shape, sketch.grid.spacing / sketch.grid.finest, np.zeros(3))
    inner, outer = _border_faces(sketch)
    chosen = _spread_out((inner + outer) / 2 * grid.spacing, _MOST_FACES)
    inner, outer = inner[chosen] * grid.spacing, outer[chosen] * grid.spacing
    halves = np.linalg.norm(inner - outer, axis=1) / 2
    points, values = np.vstack([inner, outer]), np.r_[halves, -halves]
    distances = _spline(points, values, grid)
    wrong = np.argwhere(sketch.known & (np.where(sketch.inside, -distances, distances) > _MISSED))
    if not len(wrong):
        return distances
    wrong = wrong[_spread_out(wrong * grid.spacing, _MOST_REPAIRS)]
    signs = np.where(sketch.inside[*wrong.T], 0.5, -0.5)
    return _spline(np.vstack([points, wrong * grid.spacing]), np.r_[values, signs], grid)


def _border_faces(sketch: Sketch) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the voxels inside and outside each known face of the structure."""
    voxels, outside = indices_where(sketch.inside), np.pad(sketch.known & ~sketch.inside, 1)
    steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    inner = [voxels[outside[*(voxels + step + 1).T]] for step in steps]
    return np.vstack(inner), np.vstack([own + step for own, step in zip(inner, steps, strict=True)])


def _spread_out(points: np.ndarray, most: int) -> np.ndarray:
    """The indices of up to `most` points: the first in each cube of the finest lattice that leaves so few."""
    chosen, width = np.arange(len(points)), 1.0
    while len(chosen) > most:
        cells = (points[chosen] - points.min(axis=0)) // width
        chosen = chosen[np.unique(cells @ [2.0**32, 2.0**16, 1], return_index=True)[1]]
        width *= 1.15
    return chosen


def _spline(points: np.ndarray, values: np.ndarray, grid: Grid) -> np.ndarray:
    plane = np.c_[np.ones(len(points)), points - grid.center]
    radial = cdist(points, points) ** 3 + np.diag(_SMOOTHING * values**2)
    # The small diagonal leaves the slope 0 across points that all lie in one plane.
    system = np.block([[radial, plane], [plane.T, -1e-6 * np.eye(4)]])
    weights = np.linalg.solve(system, np.r_[values, np.zeros(4)])
    coarse = grid.coarsened(_MOST_NODES)
    nodes = np.indices(coarse.shape).reshape(3, -1).T * coarse.spacing + coarse.origin
    sums = radial_sums(np.ascontiguousarray(points.T), weights[:-4].copy(), np.ascontiguousarray(nodes.T))
    sums += weights[-4] + (nodes - grid.center) @ weights[-3:]
    return Warp().resample(Volume(sums.astype(np.float32).reshape(1, *coarse.shape), coarse), grid).values[0]
