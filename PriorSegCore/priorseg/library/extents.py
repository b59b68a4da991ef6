"""How large each structure is, and how much of it the edge of its scan cuts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.sampling import Grid
from priorseg.sampling.label_kernels import ABSTAIN


@dataclass(frozen=True, eq=False)
class StructureExtents:
    """For each class, its `sizes`, and along each axis the `faces` that it has on the scan's edge.

    They are in cubic and square millimetres, or in 2D in square and plain ones.
    """

    sizes: np.ndarray
    faces: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, grid: Grid, is_edge: np.ndarray, classes: int) -> StructureExtents:
        """`is_edge` says, for each axis, whether the scan ends with the first and with the last slice of `labels`."""

        def counts(part: np.ndarray) -> np.ndarray:
            return np.bincount(part[(part != 0) & (part != ABSTAIN)], minlength=classes)

        voxel, faces = grid.spacing[grid.axes].prod(), np.zeros((classes, 3))
        for axis, end in np.argwhere(is_edge & grid.axes[:, None]):
            faces[:, axis] += counts(labels.take(-end, axis)) * voxel / grid.spacing[axis]
        return cls(counts(labels) * voxel, faces)

    @classmethod
    def of_atlas(cls, labels: np.ndarray, grid: Grid, classes: int) -> StructureExtents:
        """An atlas's labels have a rim, which abstains where the scan has ended."""
        is_edge = np.array([[(labels.take(end, axis) == ABSTAIN).mean() > 0.5 for end in (0, -1)] for axis in range(3)])
        inner = tuple(slice(1, -1) if length > 2 else slice(None) for length in labels.shape)
        return cls.of(labels[inner], Grid(labels.shape, grid.spacing, grid.origin), is_edge, classes)

    def of_structures(self, holds: np.ndarray) -> StructureExtents:
        """The same for structures. `holds` has a row for each, that flags its classes, of which there may be more."""
        own = holds[:, : len(self.sizes)]
        return StructureExtents(own @ self.sizes, own @ self.faces)

    def openness(self, dimensions: int) -> np.ndarray:
        """The faces, over those of a cube of the same size. It is about 2 for half a ball."""
        return self.faces / np.maximum(self.sizes, 1e-9)[:, None] ** (1 - 1 / dimensions)
