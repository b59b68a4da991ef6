"""Give each voxel to the likeliest structure of a layer, without an array for each of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg.completion.sketches import Sketch
from priorseg.numerics import expit
from priorseg.sampling.grid import Box, box_shape, box_union, relative_box

_NEGLIGIBLE = -5.0  # log odds


class Competition:
    """The structures of one layer, over the `box` round all their sketches."""

    def __init__(self, sketches: Sequence[Sketch], labels: np.ndarray) -> None:
        self.box: Box = box_union(sketch.box for sketch in sketches)
        self._drawn = labels[self.box]
        self._winners = np.zeros(box_shape(self.box), labels.dtype)
        self._best, self._total = (np.zeros(self._winners.shape, np.float32) for _ in range(2))

    def enter(self, sketch: Sketch, odds: np.ndarray) -> None:
        """Add a structure's log odds over its box."""
        part, possible = relative_box(sketch.box, self.box), (odds > _NEGLIGIBLE) & ~sketch.known
        chances = expit(odds[possible])
        best, winners = self._best[part][possible], self._winners[part][possible]
        winners[chances > best] = sketch.segment.value
        self._winners[part][possible], self._best[part][possible] = winners, np.maximum(best, chances)
        self._total[part][possible] += chances

    def outcome(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the probability that each is right. Two unsure neighbours leave no gap between them."""
        contested = self._total > 0
        total, best = self._total[contested], self._best[contested]
        taken = total > 0.5
        labels, confidence = self._drawn.copy(), np.ones(contested.shape, np.float32)
        labels[contested] = self._winners[contested] * taken
        confidence[contested] = np.where(taken, best / np.maximum(total, 1), 1 - total)
        return labels, confidence
