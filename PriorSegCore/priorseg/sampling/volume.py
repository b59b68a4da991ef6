"""Float arrays on a grid, and their coarser copies."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from priorseg.runtime import threads
from priorseg.sampling import smoothing_kernels, warping_kernels
from priorseg.sampling.grid import Box, Grid

_ANTI_ALIAS = 0.3  # variance in voxels squared, before pairs are averaged
_MAX_VARIANCE_OF_A_PASS = 0.5  # the taps 1, 2, 1


@dataclass(frozen=True, eq=False)
class Volume:
    """An image as kernels take it: a contiguous float32 array of shape (channels, z, y, x) on `grid`."""

    array: np.ndarray
    grid: Grid
    _coarser: dict[tuple[int, ...], Volume] = field(default_factory=dict, init=False, repr=False)

    def cropped(self, box: Box) -> Volume:
        """A copy of the part in `box`."""
        return Volume(np.ascontiguousarray(self.array[:, *box]), self.grid.cropped(box))

    def mirrored(self) -> Volume:
        """The volume reflected in the plane x = 0."""
        return Volume(np.ascontiguousarray(self.array[..., ::-1]), self.grid.mirrored())

    def at(self, spacing: float) -> Volume:
        """The level of this volume's pyramid whose voxels are nearest to `spacing` wide. Levels are kept."""
        factors = self.grid.halvable(spacing)
        if factors.max() == 1:
            return self
        # The finest axes go first, so that thick slices are halved only once the voxels are nearly cubes.
        factors = np.minimum(factors, self.grid.halvable(2 * self.grid.spacing[factors > 1].min()))
        key = tuple(factors)
        if key not in self._coarser:
            self._coarser[key] = self.binned(factors)
        return self._coarser[key].at(spacing)

    def sample(self, points: np.ndarray) -> np.ndarray:
        """Every channel interpolated at points of shape (..., 3), as shape (..., channels). Edges continue outward."""
        indices = np.subtract(points, self.grid.origin, dtype=np.float32, order="C").reshape(-1, 3)
        indices /= self.grid.spacing.astype(np.float32)
        out = np.empty((len(indices), len(self.array)), np.float32)
        threads.over_slices(warping_kernels.sample_points, len(out), out.size, self.array, indices, out)
        return out.reshape(*points.shape[:-1], len(self.array))

    def gradient(self) -> np.ndarray:
        """The change over a voxel's width along each long axis, shape (axes, channels, z, y, x)."""
        axes = np.flatnonzero(self.grid.axes)
        steps = (self.grid.spacing[axes] / self.grid.voxel_width).tolist()
        return np.array(np.gradient(self.array, *steps, axis=tuple(axes + 1)), np.float32)

    def binned(self, factors: np.ndarray) -> Volume:
        """The volume smoothed and halved along the axes whose factor is 2."""
        if factors.max() == 1:
            return self
        smooth = blur(self.array, _ANTI_ALIAS * (factors - 1))
        grid = self.grid.binned(factors)
        array = np.empty((len(smooth), *grid.shape), np.float32)
        threads.over_slices(
            smoothing_kernels.average_cells, grid.shape[0], smooth.size, smooth, *factors.tolist(), array
        )
        return Volume(array, grid)


def blur(array: np.ndarray, variances: np.ndarray | tuple[float, ...]) -> np.ndarray:
    """Smooth each channel of a (channels, z, y, x) array, with a variance in voxels squared for each axis.

    Three-tap passes are repeated until they add up to the variance. Edge values continue outward.
    """
    passes, sides = blur_passes(variances)
    for _ in range(passes):
        source, array = array, np.empty_like(array)
        threads.over_slices(smoothing_kernels.blur, array.shape[1], array.size, source, sides, array)
    return array


def isotropic_blur(array: np.ndarray, grid: Grid, variance: float) -> np.ndarray:
    """`blur` equally far in millimetres along each axis. The `variance` is in the grid's finest voxels, squared."""
    return blur(np.ascontiguousarray(array, np.float32), variance * grid.axes / (grid.spacing / grid.finest) ** 2)


def blur_passes(variances: np.ndarray | tuple[float, ...]) -> tuple[int, np.ndarray]:
    """How many three-tap passes give these variances, and the weight of a pass's outer taps along each axis."""
    passes = ceil(max(variances) / _MAX_VARIANCE_OF_A_PASS)
    return passes, np.array(variances, np.float32) / (2 * max(passes, 1))
