"""What all surfaces with the same cells have in common."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAF = 4  # cells, at most, in a leaf of the search tree


class Topology:
    """Cells, and what follows from them, each worked out once. `points` are those that the cells first had."""

    def __init__(self, points: np.ndarray, cells: np.ndarray) -> None:
        self._points, self._cells = points, cells
        self.leaves = 1 << ((len(cells) - 1) // _LEAF).bit_length()

    @cached_property
    def edges(self) -> np.ndarray:
        """Each pair of neighbouring points once, the lower first."""
        starts, ends, count = self._cells.ravel(), np.roll(self._cells, -1, axis=1).ravel(), len(self._points)
        keys = np.sort((np.minimum(starts, ends) * count + np.maximum(starts, ends))[starts != ends])
        return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], count))

    @cached_property
    def links(self) -> csr_array:
        """The symmetric matrix with a 1 for each pair of neighbours."""
        from scipy.sparse import csr_array

        pairs = np.vstack([self.edges, self.edges[:, ::-1]])
        return csr_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (len(self._points),) * 2)

    @cached_property
    def parts(self) -> np.ndarray:
        """The number of each point's connected part."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.links, directed=False)[1]

    @cached_property
    def order(self) -> np.ndarray:
        """The cells as the leaves of a tree that halves each node along its longest side."""
        centers, order = self._points[self._cells].mean(axis=1), np.arange(len(self._cells))
        for level in range(self.leaves.bit_length() - 1):
            bounds = np.arange(2**level + 1) * len(order) // 2**level
            nodes = np.repeat(np.arange(2**level), np.diff(bounds))
            low = np.minimum.reduceat(centers, bounds[:-1])
            sides = np.maximum.reduceat(centers, bounds[:-1]) - low
            axes = sides.argmax(axis=1)[nodes]
            along = (centers[np.arange(len(order)), axes] - low[nodes, axes]) / (2 * sides.max() or 1.0)
            moves = np.argsort(nodes + along, kind="stable")
            centers, order = centers[moves], order[moves]
        return order
