"""Blend the atlases' vote with a network's probabilities, as far as each structure's trust in the network goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from itertools import product

import numpy as np

from priorseg.fusion.stack import FusedLabels
from priorseg.sampling.grid import Box, absolute_box, box_shape, whole_box, widened_box

_BLOCK, _REACH = 24, 4  # voxels along a block that has one list of candidates, and round it
_FLOOR = 0.02  # added to each side's shares, so that neither has a veto
_SURE = 0.995  # a network that is so sure of the atlases' own undisputed class changes nothing


@dataclass(frozen=True)
class Opinions:
    """The voxels at which the atlases or the network are in doubt, or differ.

    Each array but `voxels`, the flat indices, has the shape (3, voxels). `classes` are the atlases' first and second,
    and the network's first among the others. `votes` and `probabilities` are what the two sides give them.
    """

    voxels: np.ndarray
    classes: np.ndarray
    votes: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def joined(cls, parts: list[Opinions]) -> Opinions:
        """Those of several blocks."""
        none = cls(np.empty(0, np.int32), np.empty((3, 0), np.uint16), *np.empty((2, 3, 0), np.float32))
        return cls(*(np.concatenate([getattr(part, own.name) for part in (none, *parts)], -1) for own in fields(cls)))

    def overlaps(self, fused: FusedLabels, classes: int) -> np.ndarray:
        """For each class, the Dice between the atlases' labels and the network's own. It is 1 if both have none."""
        theirs = np.take_along_axis(self.classes, self.probabilities.argmax(axis=0)[None], 0)[0]
        differs, sizes = theirs != self.classes[0], np.bincount(fused.labels.ravel(), minlength=classes)
        lost, gained = (np.bincount(own[differs], minlength=classes) for own in (self.classes[0], theirs))
        return (2 * (sizes - lost) + 1) / (2 * sizes - lost + gained + 1)

    def blended(self, fused: FusedLabels, trust: np.ndarray) -> FusedLabels:
        """The weighted geometric mean of the two. `trust` has the network's share for each class but the background.

        Between two structures the higher trust counts. A structure with none keeps the atlases' voxels exactly.
        """
        assert fused.runners_up is not None
        leader = np.take_along_axis(self.classes, self.probabilities.argmax(axis=0)[None], 0)[0]
        rival = np.where(leader == self.classes[0], self.classes[1], leader)
        share = np.r_[0, trust[1:]].astype(np.float32)
        share = np.maximum(share[self.classes[0]], share[rival])
        mixed = (self.votes + _FLOOR) ** (1 - share) * (self.probabilities + _FLOOR) ** share - _FLOOR
        mixed = np.maximum(mixed, 1e-6) / np.maximum(mixed, 1e-6).sum(axis=0)
        order = np.argsort(-mixed, axis=0, kind="stable")[:2]
        classes, shares = np.take_along_axis(self.classes, order, 0), np.take_along_axis(mixed, order, 0)
        is_open = np.r_[True, trust[1:] > 0]
        changes = (share > 0) & is_open[self.classes[0]] & is_open[classes[0]]
        arrays = [array.copy() for array in (fused.labels, fused.runners_up[0], fused.confidence, fused.runners_up[1])]
        for array, values in zip(arrays, (*classes, *shares), strict=True):
            array.flat[self.voxels[changes]] = values[changes]
        return FusedLabels(arrays[0], arrays[2], (arrays[1], arrays[3]))


def opinions_in(
    box: Box, fused: FusedLabels, anywhere: np.ndarray, probabilities: Callable[[Box, np.ndarray], np.ndarray]
) -> Iterator[Opinions]:
    """The opinions in a `box` of the fusion, block by block, so that no array grows with voxels times classes.

    The candidates in a block are the classes that the atlases put in or near it, and those that may be `anywhere`.
    `probabilities(block, candidates)` gives the network's, with the shape (candidates, voxels).
    """
    assert fused.runners_up is not None
    second, second_shares = fused.runners_up
    for within in _blocks(box_shape(box)):
        block = absolute_box(within, box)
        near = widened_box(block, _REACH, second.shape)
        nearby = np.r_[fused.labels[near].ravel(), second[near][second_shares[near] > 0], anywhere, 0]
        if len(candidates := np.flatnonzero(np.bincount(nearby))) == 1:
            continue
        given = probabilities(within, candidates)
        rows = np.searchsorted(candidates, [fused.labels[block].ravel(), second[block].ravel()])
        votes = np.array([fused.confidence[block].ravel(), second_shares[block].ravel()])
        columns = np.flatnonzero((votes[1] > 0) | (given[rows[0], np.arange(rows.shape[1])] < _SURE))
        given, rows, votes = given[:, columns], rows[:, columns], votes[:, columns]
        rows[1] = np.where(votes[1] > 0, rows[1], 0)
        taken = []
        for own in (*rows, None):  # a class that comes twice has its probability only once
            row = given.argmax(axis=0) if own is None else own
            taken.append((row, given[row, np.arange(len(row))]))
            given[row, np.arange(len(row))] = 0
        indices = np.add(np.unravel_index(columns, box_shape(block)), [[side.start] for side in block])
        yield Opinions(
            np.ravel_multi_index(tuple(indices), second.shape).astype(np.int32),
            candidates[np.array([row for row, _ in taken])].astype(np.uint16),
            np.vstack([votes, np.zeros(len(columns), np.float32)]),
            np.array([values for _, values in taken]),
        )


def _blocks(shape: tuple[int, ...]) -> Iterator[Box]:
    edge = _BLOCK if min(shape) > _REACH else 4 * _BLOCK
    sides = (
        [slice(start, min(start + edge, side.stop)) for start in range(0, side.stop, edge)] for side in whole_box(shape)
    )
    return product(*sides)
