"""The mean of signed distance maps."""

from __future__ import annotations

import numpy as np

from priorseg.sampling import Grid, Volume
from priorseg.shape.geometry import signed_distance

GROUPS = 6  # of cases; each case is judged against the mean of the other groups
_SOFTNESS = 0.4  # voxels
_STEEPEST = 60.0  # its exponential still fits float32


class MeanMap:
    """Averages the logistic function of signed distances, and turns the mean back into a distance.

    Its zero level is where half of the shapes are inside. Unlike the plain mean of distances, which one far shape pulls
    anywhere, it keeps thin parts, and stays near zero in a horn that only some cases have.
    """

    def __init__(self, grid: Grid, voxel: float, limit: float) -> None:
        self.grid, self._voxel, self._limit = grid, voxel, limit
        self._softness = max(_SOFTNESS * voxel, limit / _STEEPEST)
        self._sums = np.zeros((GROUPS, 2, *grid.shape), np.float32)

    def add(self, depth: np.ndarray, group: int) -> None:
        """Add a shape by its signed distance on the grid, which need be right only within a voxel of the surface."""
        distance = np.where(np.abs(depth) < self._voxel, depth, signed_distance(depth > 0, self.grid))
        odds = np.exp(np.clip(distance, -self._limit, self._limit) / np.float32(self._softness))
        self._sums[group, 0] += 1 / (1 + odds)
        self._sums[group, 1] += odds / (1 + odds)

    def mean(self, without: int | None = None) -> Volume:
        """The mean of all shapes, or of all but one group. It falls to the limit at the grid's border."""
        outside, inside = sum(sums for group, sums in enumerate(self._sums) if group != without)  # type: ignore[misc]
        inner = self.grid.interior(1)
        distance = np.full(self.grid.shape, -self._limit, np.float32)
        distance[inner] = self._softness * np.log(inside[inner] / outside[inner])
        return Volume(distance[None], self.grid)
