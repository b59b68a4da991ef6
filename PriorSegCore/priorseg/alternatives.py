"""The other outlines that a method found plausible. A correction shows which of them are right near it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.numerics import evenly_spaced
from priorseg.sampling import Grid, Warp

_MOST_KEPT, _MOST_VOXELS = 12, 2_000_000  # outlines, and voxels of each


@dataclass(frozen=True, eq=False)
class Alternatives:
    """uint16 `labels` of the shape (outlines, z, y, x) on `grid`, in the frame with this `to_patient`.

    `holds` has a row for each segment of the result, which flags the labels that stand for it.
    """

    labels: np.ndarray
    grid: Grid
    to_patient: np.ndarray
    holds: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, grid: Grid, to_patient: np.ndarray, holds: np.ndarray) -> Alternatives:
        """A copy of some of the outlines, which on a large grid has only every second voxel, or fewer."""
        steps = np.ones(3, int)
        while grid.size > _MOST_VOXELS:
            steps, grid = steps * grid.cell_steps, Grid(grid.cells().shape, grid.cells().spacing, grid.origin)
        z, y, x = steps
        kept = np.array([labels[index, ::z, ::y, ::x] for index in evenly_spaced(len(labels), _MOST_KEPT)])
        return cls(kept, grid, to_patient, holds)

    def masks(self, segment: int, grid: Grid, to_patient: np.ndarray) -> np.ndarray:
        """Where each outline has the segment with this index, on a grid in another frame."""
        warp, flags = Warp(np.linalg.solve(self.to_patient, to_patient)), np.zeros(2**16, bool)
        flags[: self.holds.shape[1]] = self.holds[segment]
        return np.array([flags[warp.resample_labels(labels, self.grid, grid)] for labels in self.labels])
