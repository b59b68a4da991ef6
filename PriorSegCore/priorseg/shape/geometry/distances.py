"""Signed distance maps of masks."""

from __future__ import annotations

from math import prod

import numpy as np

from priorseg.sampling import Grid
from priorseg.shape.geometry import distance_kernels


def signed_distance(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """The float32 distance in mm from each voxel's centre to the nearest face between `mask` and the rest.

    It is positive inside. The grid's own border is no boundary, so an empty or full mask gets the grid's diagonal.
    """
    inside = np.asarray(mask, bool)
    squares = np.full((2, *grid.shape), distance_kernels.FAR, np.float32)
    squares[0][inside] = 0
    squares[1][~inside] = 0
    for axis in np.flatnonzero(grid.axes):
        lines = squares.reshape(-1, grid.shape[axis], prod(grid.shape[axis + 1 :]))
        distance_kernels.spread_squares(lines, float(grid.spacing[axis]))
    np.sqrt(np.minimum(squares, np.float32(grid.extent @ grid.extent), out=squares), out=squares)
    return squares[1] - squares[0]
