"""Give each voxel to the likeliest structure of a layer, without an array for each of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg.completion.sketches import Sketch
from priorseg.numerics import expit, indices_where
from priorseg.sampling.grid import Box, box_shape, box_union, relative_box

_NEGLIGIBLE = -5.0  # log odds


class Competition:
    """The structures of one layer, over the box round all their sketches."""

    def __init__(self, sketches: Sequence[Sketch], dtype: np.dtype) -> None:
        self._box: Box = box_union(sketch.box for sketch in sketches)
        self._winners = np.zeros(box_shape(self._box), dtype)
        self._best, self._total = (np.zeros(self._winners.size, np.float32) for _ in range(2))

    def enter(self, sketch: Sketch, odds: np.ndarray) -> None:
        """Add a structure's log odds over its box."""
        possible = (odds > _NEGLIGIBLE) & ~sketch.known
        corner = [side.start for side in relative_box(sketch.box, self._box)]
        voxels = np.ravel_multi_index(tuple((indices_where(possible) + corner).T), self._winners.shape)
        chances, best = expit(odds[possible]), self._best[voxels]
        self._winners.ravel()[voxels[chances > best]] = sketch.segment.value
        self._best[voxels] = np.maximum(best, chances)
        self._total[voxels] += chances

    def settle(self, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Enter the winners in the frame's `labels`, and lower its `confidence` to the chance that they are right.

        Two unsure neighbours leave no gap between them.
        """
        contested = self._total.reshape(self._winners.shape) > 0
        total, best = self._total[contested.ravel()], self._best[contested.ravel()]
        taken = total > 0.5
        labels[self._box][contested] = self._winners[contested] * taken
        sure = np.where(taken, best / np.maximum(total, 1), 1 - total)
        confidence[self._box][contested] = np.minimum(confidence[self._box][contested], sure)
