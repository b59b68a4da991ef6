"""Give each voxel to the likeliest structure of a layer, without an array for each of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorseg.completion.sketches import Sketch
from priorseg.numerics import expit
from priorseg.sampling.grid import Box, box_shape, box_union, relative_box

_NEGLIGIBLE = -5.0  # log odds


class Claim(NamedTuple):
    """Where in its box a structure is `possible`, and its `chances` there. Its log odds would take far more memory."""

    sketch: Sketch
    possible: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, sketch: Sketch, odds: np.ndarray) -> Claim:
        """From log odds over the sketch's box."""
        possible = (odds > _NEGLIGIBLE) & ~sketch.known
        return cls(sketch, possible, expit(odds[possible]))


class Competition:
    """The structures of one layer, over the box round all their sketches."""

    def __init__(self, sketches: Sequence[Sketch], dtype: np.dtype) -> None:
        self._box: Box = box_union(sketch.box for sketch in sketches)
        self._winners = np.zeros(box_shape(self._box), dtype)
        self._best, self._total = (np.zeros(self._winners.shape, np.float32) for _ in range(2))

    def enter(self, claim: Claim) -> None:
        """Add one structure."""
        sketch, possible, chances = claim
        box = relative_box(sketch.box, self._box)
        winners, best = self._winners[box][possible], self._best[box][possible]
        winners[chances > best] = sketch.segment.value
        self._winners[box][possible] = winners
        self._best[box][possible] = np.maximum(best, chances)
        self._total[box][possible] += chances

    def settle(self, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Enter the winners in the frame's `labels`, and lower its `confidence` to the chance that they are right.

        Two unsure neighbours leave no gap between them.
        """
        labels, confidence = labels[self._box], confidence[self._box]
        for plane in range(len(labels)):  # one at a time, which keeps the temporary arrays small
            contested = self._total[plane] > 0
            total, best = self._total[plane][contested], self._best[plane][contested]
            taken = total > 0.5
            labels[plane][contested] = self._winners[plane][contested] * taken
            sure = np.where(taken, best / np.maximum(total, 1), 1 - total)
            confidence[plane][contested] = np.minimum(confidence[plane][contested], sure)
