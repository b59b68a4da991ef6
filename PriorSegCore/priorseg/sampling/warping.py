"""Maps from one frame to another, and resampling through them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from priorseg import threads
from priorseg.sampling import warping_kernels
from priorseg.sampling.grid import Grid
from priorseg.sampling.volume import Volume

_NO_DISPLACEMENT = Volume(np.zeros((3, 1, 1, 1), np.float32), Grid((1, 1, 1), np.ones(3), np.zeros(3)))


@dataclass(frozen=True, eq=False)
class Warp:
    """The map `p -> matrix @ (p + displacement(p))` from the fixed frame to the moving frame.

    The displacement has three channels (z, y, x) in millimetres. It is linear between its nodes, and continues outward
    from its edges.
    """

    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))
    displacement: Volume = _NO_DISPLACEMENT

    def resample(self, moving: Volume, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """`moving` interpolated on `grid`, and a uint8 mask of the voxels that fall inside it."""
        values = np.empty((len(moving.array), *grid.shape), np.float32)
        inside = np.empty(grid.shape, np.uint8)
        geometry = self._geometry(moving.grid, grid)
        threads.over_slices(warping_kernels.sample, grid.shape[0], values.size, moving.array, *geometry, values, inside)
        return values, inside

    def resample_labels(self, labels: np.ndarray, source: Grid, grid: Grid, outside: int) -> np.ndarray:
        """uint16 `labels` on `grid`: each voxel takes the label with the largest interpolated share."""
        out = np.empty(grid.shape, np.uint16)
        geometry = self._geometry(source, grid)
        threads.over_slices(warping_kernels.sample_labels, grid.shape[0], out.size, labels, *geometry, outside, out)
        return out

    def displacement_on(self, grid: Grid) -> Volume:
        """The displacement interpolated on `grid`."""
        return Volume(Warp().resample(self.displacement, grid)[0], grid)

    def then(self, second: Warp, grid: Grid) -> Warp:
        """This map followed by `second`, with the displacement sampled on `grid`."""
        later = self.resample(second.displacement, grid)[0]
        array = np.einsum("ij,j...->i...", np.linalg.inv(self.matrix[:3, :3]).astype(np.float32), later)
        return Warp(second.matrix @ self.matrix, Volume(array + self.displacement_on(grid).array, grid))

    def _geometry(self, source: Grid, grid: Grid) -> tuple[np.ndarray, ...]:
        to_source = source.to_index @ self.matrix
        return to_source, grid.to_frame, self.displacement.array, self.displacement.grid.to_index
