"""Label maps as runs of equal voxels, which give every label's extent and connected pieces in one pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from priorseg.filters.piece_kernels import join_runs, number_pieces
from priorseg.progress import Progress

_BATCH = 2_000_000  # voxels between two chances to cancel


@dataclass(frozen=True)
class Runs:
    """Run `r` holds `values[r]` from the flat index `starts[r]` to `starts[r + 1]`, within one row."""

    shape: tuple[int, ...]
    starts: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, voxels: np.ndarray) -> Runs:
        """The runs of a (z, y, x) array."""
        flat = voxels.reshape(-1)
        begins = np.empty(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
        begins[:: voxels.shape[2]] = True
        starts = np.flatnonzero(begins)
        return cls(voxels.shape, starts, flat[starts[:-1]])

    @cached_property
    def lengths(self) -> np.ndarray:
        """The voxels in each run."""
        return np.diff(self.starts)

    def ends(self, chosen: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Along each axis, the first and last index of the `chosen` runs."""
        z, y, x = np.unravel_index(self.starts[:-1][chosen], self.shape)
        return [(z, z), (y, y), (x, x + self.lengths[chosen] - 1)]

    def paint(self, values: np.ndarray) -> np.ndarray:
        """The array in which each run holds its entry of `values`."""
        return np.repeat(values, self.lengths).reshape(self.shape)

    def pieces(self, diagonal: bool, progress: Progress) -> np.ndarray:
        """The number of each run's connected piece. Each run of 0 is a piece by itself. Values must fit 16 bits."""
        depth, height, width = self.shape
        rows = np.searchsorted(self.starts, np.arange(depth * height + 1) * width)
        parents, values = np.arange(self.values.size), self.values.astype(np.uint16)
        batch = max(_BATCH // width, 1)
        for first in range(0, depth * height, batch):
            progress.update(first / (depth * height), "Finding connected pieces")
            last = min(first + batch, depth * height)
            join_runs(self.starts, values, rows, height, width, diagonal, parents, first, last)
        number_pieces(parents)
        return parents
