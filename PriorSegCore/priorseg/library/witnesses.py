"""Witnesses of a result's quality. Each compares the scan with the atlases that lie over it, and fails in its own way.

The atlases are also compared with one another, each standing in for the scan in turn, which says what is usual for
this library. `reliability` weighs what the witnesses say.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorseg.consensus.majority_vote import vote
from priorseg.filters.segment_index import RunLengths
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.library.appearance import (
    COARSE,
    FINE,
    Look,
    look_of,
    match_with_mean,
    with_the_atlases_histogram,
)
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.runtime import threads
from priorseg.sampling import Grid, Volume, isotropic_blur
from priorseg.sampling.label_kernels import ABSTAIN

Group = frozenset[int]

COMPARED = 6  # atlases
_LOOKED_AT = 4  # the largest structures, when the scan as a whole is judged
_SAMPLES = 1_000_000  # voxels that overlaps are counted on
_MARGIN = 5  # cells round a structure
_NEAR = 0.05  # of the blurred structures


class OverallMatch(NamedTuple):
    """How the scan compares with the atlases in and round all the structures.

    Attributes
    ----------
    correlation
        With their mean. It is that of coarse detail, which noise hardly touches, with strong edges cut down so that
        they do not rule.
    cells
        How many that rests on. A few are easily matched by chance.
    grain
        The logarithm of its fine detail, as a share of an atlas's. Noise raises it.
    """

    correlation: float = 0.0
    cells: int = 1
    grain: float = 0.0


class Overlaps(NamedTuple):
    """Dice values for each structure of a result.

    Attributes
    ----------
    expected
        With the truth, if each label is right as often as its share of the vote says.
    with_vote
        With the atlases' plain majority.
    """

    expected: np.ndarray
    with_vote: np.ndarray


@dataclass(frozen=True, eq=False)
class Witnesses:
    """A few atlases' `labels` on `grid` with their majority, and the scan's and their `images` on its cells.

    `images` has the shape (1 + atlases, channels, z, y, x), with the scan first. `smooth` are the same, blurred.
    """

    grid: Grid
    labels: np.ndarray
    majority: np.ndarray
    images: np.ndarray
    smooth: np.ndarray

    @classmethod
    def of(cls, stack: AtlasStack) -> Witnesses:
        """Those of a stack. They share no memory with it, and take far less."""
        chosen = evenly_spaced(len(stack.labels), COMPARED)
        labels = np.array([stack.labels[index][stack.interior] for index in chosen])
        grid = Grid(labels.shape[1:], stack.grid.spacing, np.zeros(3))
        images = (own[:, *stack.interior] for own in (stack.target, *(stack.images[index] for index in chosen)))
        cells = [Volume(np.ascontiguousarray(own), grid).binned(grid.cell_steps).array for own in images]
        smooth = [isotropic_blur(own, grid.cells(), FINE) for own in cells]
        return cls(grid, labels, vote(labels).labels, np.array(cells), np.array(smooth))

    def overall_match(self) -> OverallMatch:
        """That where the atlases' majority puts the structures."""
        inside = Volume((self.majority != 0)[None].astype(np.float32), self.grid).binned(self.grid.cell_steps)
        if not (is_near := isotropic_blur(inside.array, inside.grid, 2 * FINE)[0] > _NEAR).any():
            return OverallMatch()
        scan = with_the_atlases_histogram(self.images, is_near)
        images, smooth = (scan, *self.images[1:]), (isotropic_blur(scan, inside.grid, FINE), *self.smooth[1:])
        bands = np.array([(own - isotropic_blur(own, inside.grid, COARSE))[:, is_near].ravel() for own in smooth])
        grain = [(own - less)[:, is_near].std() + 1e-9 for own, less in zip(images, smooth, strict=True)]
        return OverallMatch(
            correlation=match_with_mean(np.tanh(2 * bands / (bands.std(axis=1, keepdims=True) + 1e-6)))[0],
            cells=int(is_near.sum()),
            grain=float(np.log(grain[0] / np.median(grain[1:]))),
        )

    def typical_alignment(self, classes: Sequence[Group], progress: Progress) -> float:
        """The median `Look.alignment` of the largest classes, where the atlases' majority puts them."""
        sizes = np.bincount(self.majority[self.majority != 0], minlength=len(classes))
        largest = [number for number in np.argsort(-sizes)[:_LOOKED_AT] if sizes[number]]
        looks = self.looks(self.majority, np.eye(len(classes), dtype=bool)[largest], progress)
        return float(np.median([own.alignment for own in looks or [Look()]]))

    def looks(self, labels: np.ndarray, holds: np.ndarray, progress: Progress) -> list[Look]:
        """The look of each structure, where `labels` has it. `holds` has a row for each, that flags its classes."""
        runs = RunLengths.of(labels)

        def look(flags: np.ndarray) -> Look:
            if not (is_own := flags[runs.values]).any():
                return Look()
            low, high = np.array([(first.min(), last.max()) for first, last in runs.ends(is_own)]).T
            return self._look(labels, flags, low, high + 1)

        return threads.map_in_order(look, list(holds), progress)

    def overlaps(self, fused: FusedLabels, holds: np.ndarray) -> Overlaps:
        """Those of a result, which must have its runners-up."""
        assert fused.runners_up is not None
        step = (self.grid.size // _SAMPLES) | 1
        maps = (fused.labels, self.majority, fused.runners_up[0], fused.confidence, fused.runners_up[1])
        samples = [own.ravel()[::step] for own in maps]
        is_used = np.any(samples[:3], axis=0)
        result, majority, second, share, second_share = (own[is_used] for own in samples)
        count = holds.shape[1]

        def table(first: np.ndarray, other: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            """For each structure, how much both have, how much the first has, and how much the other has."""
            known = first != ABSTAIN
            pairs = first[known].astype(np.intp) * count + other[known]
            found, inverse = (
                np.unique(pairs, return_inverse=True) if count**2 > len(pairs) else (np.arange(count**2), pairs)
            )
            sums = np.bincount(inverse, None if weights is None else weights[known], len(found))
            found, sums = found[sums > 0], sums[sums > 0]
            in_first, in_other = holds[:, found // count], holds[:, found % count]
            return np.array([(in_first & in_other) @ sums, in_first @ sums, in_other @ sums])

        with_vote = table(majority, result)
        kept, _, offered = table(result, second, second_share)
        right = holds @ np.bincount(result, share, count) + kept
        wrong = with_vote[2] - right + offered - kept
        both, voted, own = with_vote
        return Overlaps(2 * right / np.maximum(2 * right + wrong, 1e-9), 2 * both / np.maximum(voted + own, 1))

    def _look(self, labels: np.ndarray, flags: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Look:
        steps = self.grid.cell_steps
        first, last = np.maximum(start // steps - _MARGIN, 0), stop // steps + _MARGIN + 1
        box, cells = tuple(map(slice, first * steps, last * steps)), tuple(map(slice, first, last))
        maps = np.concatenate([labels[box][None], self.labels[:, *box]])
        masks = np.zeros(maps.shape, np.float32)
        for number in np.flatnonzero(flags):
            masks += maps == number
        masks = Volume(masks, Grid(masks.shape[1:], self.grid.spacing, np.zeros(3))).binned(steps).array
        if len(present := np.flatnonzero(masks.any(axis=(1, 2, 3)))) < 2:
            return Look()
        images, smooth = (own[:, :, *cells].take(present, axis=0) for own in (self.images, self.smooth))
        return look_of(images, smooth, masks[present], self.grid.cells())


def holding(classes: Sequence[Group], structures: int) -> np.ndarray:
    """For each structure, which classes hold it."""
    return np.array([[index in group for group in classes] for index in range(structures)], bool)
