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
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.runtime import threads
from priorseg.sampling import Grid, Volume, blur
from priorseg.sampling.label_kernels import ABSTAIN

Group = frozenset[int]

COMPARED = 6  # atlases
_LOOKED_AT = 4  # the largest structures, when the scan as a whole is judged
_SAMPLES = 1_000_000  # voxels that overlaps are counted on
_MARGIN = 5  # cells round a structure
_FINE, _COARSE = 1.0, 3.0  # variances in cells squared, of the blurs that part the bands of detail
_NEAR = 0.05  # of the blurred structures
_TYPICAL_SPREAD = 0.05  # of profiles; two or three cases may be more alike by chance


class Look(NamedTuple):
    """How a structure looks in the scan, beside how it looks in the atlases.

    Attributes
    ----------
    match, usual_match
        The correlation of the detail along its boundary with the atlases' mean, for the scan and for an atlas.
    strength
        How much of that mean detail the scan shows, as a share of what an atlas does.
    distance, usual_distance
        How far its profile is from the atlases' mean, for the scan and for an atlas. A profile has the mean intensity
        in five shells, from its core to its surroundings.
    contrast
        How much of the mean profile the scan shows.
    """

    match: float = 0.0
    usual_match: float = 0.0
    strength: float = 0.0
    distance: float = 1.0
    usual_distance: float = 0.0
    contrast: float = 0.0

    @property
    def strangeness(self) -> float:
        """About 0 for a usual profile, and the logarithm of its distance in usual ones for another."""
        return float(np.log(self.distance / (self.usual_distance + _TYPICAL_SPREAD) + 0.5))


class Overlaps(NamedTuple):
    """Dice values for each structure of a result.

    Attributes
    ----------
    expected
        With the truth, if each label is right as often as its share of the vote says.
    with_vote
        With the atlases' plain majority.
    usual
        Of an atlas with that majority.
    """

    expected: np.ndarray
    with_vote: np.ndarray
    usual: np.ndarray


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
        smooth = [_blurred(own, grid, _FINE) for own in cells]
        return cls(grid, labels, vote(labels).labels, np.array(cells), np.array(smooth))

    def coarse_match(self) -> float:
        """The scan's correlation with the atlases' mean, in and round the structures.

        It is that of coarse detail, which noise hardly touches, with strong edges cut down so that they do not rule.
        """
        inside = Volume((self.majority != 0)[None].astype(np.float32), self.grid).binned(self.grid.cell_steps)
        is_near = _blurred(inside.array, self.grid, 2 * _FINE)[0] > _NEAR
        bands = np.array([(own - _blurred(own, self.grid, _COARSE))[:, is_near].ravel() for own in self.smooth])
        if not bands.size:
            return 0.0
        return _match_with_mean(np.tanh(2 * bands / (bands.std(axis=1, keepdims=True) + 1e-6)))[0]

    def typical_look(self, classes: Sequence[Group], progress: Progress) -> Look:
        """The median look of the largest classes, where the atlases' majority puts them."""
        sizes = np.bincount(self.majority[self.majority != 0], minlength=len(classes))
        largest = [number for number in np.argsort(-sizes)[:_LOOKED_AT] if sizes[number]]
        looks = self.looks(self.majority, np.eye(len(classes), dtype=bool)[largest], progress)
        return Look(*np.median(looks, axis=0).tolist()) if looks else Look()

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
        atlases = self.labels.reshape(len(self.labels), -1)[:, ::step]
        result, majority, second, share, second_share = (
            own.ravel()[::step]
            for own in (fused.labels, self.majority, fused.runners_up[0], fused.confidence, fused.runners_up[1])
        )
        is_used = (result != 0) | (second != 0) | ((atlases != 0) & (atlases != ABSTAIN)).any(axis=0)
        atlases = atlases[:, is_used]
        result, majority, second, share, second_share = (
            own[is_used] for own in (result, majority, second, share, second_share)
        )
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

        def dice(tables: np.ndarray) -> np.ndarray:
            both, first, other = tables.sum(axis=0)
            return 2 * both / np.maximum(first + other, 1)

        with_vote = table(majority, result)
        kept, _, offered = table(result, second, second_share)
        right = holds @ np.bincount(result, share, count) + kept
        wrong = with_vote[2] - right + offered - kept
        usual = dice(np.array([table(own, majority) for own in atlases]))
        return Overlaps(2 * right / np.maximum(2 * right + wrong, 1e-9), dice(with_vote[None]), usual)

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
        masks, images, smooth = masks[present], self.images[:, :, *cells][present], self.smooth[:, :, *cells][present]
        soft = _blurred(masks, self.grid, _FINE).clip(0, 1)
        rim = soft * (1 - soft)
        on_rim = rim[0] > rim[0].max() / 25
        detail = (images[:, :, on_rim] - smooth[:, :, on_rim]) * np.sqrt(rim[0][on_rim])
        profiles = _profiles(images, smooth, masks, soft, _blurred(soft, self.grid, _COARSE))
        own, mean = profiles[0], profiles[1:].mean(axis=0)
        return Look(
            *_match_with_mean(detail.reshape(len(detail), -1)),
            distance=float(np.sqrt(np.mean((own - mean) ** 2))),
            usual_distance=float(np.sqrt(profiles[1:].var(axis=0, ddof=min(len(profiles) - 2, 1)).mean())),
            contrast=float(own @ mean / (mean @ mean + 1e-3)),
        )


def holding(classes: Sequence[Group], structures: int) -> np.ndarray:
    """For each structure, which classes hold it."""
    return np.array([[index in group for group in classes] for index in range(structures)], bool)


def _blurred(array: np.ndarray, grid: Grid, variance: float) -> np.ndarray:
    """An array on the cells of `grid`, blurred equally far in millimetres along each axis."""
    spacing = grid.spacing * grid.cell_steps
    return blur(array, variance * grid.axes * (spacing[grid.axes].min() / spacing) ** 2)


def _match_with_mean(rows: np.ndarray) -> tuple[float, float, float]:
    """The correlation of the first row with the mean of all but one of the others, and that of the one left out.

    The third figure is the first row's regression on that mean, as a share of the other's.
    """
    products, count = (rows @ rows.T).astype(float), len(rows) - 1
    means = np.c_[np.zeros(count), (1 - np.eye(count)) / (count - 1) if count > 1 else 1]
    shared, energies = means @ products, np.diag(products) + 1e-12
    own = np.einsum("ij,ij->i", shared, means) + 1e-12
    of_first, of_others = shared[:, 0], np.diag(shared[:, 1:])
    return (
        float(np.mean(of_first / np.sqrt(own * energies[0]))),
        float(np.median(of_others / np.sqrt(own * energies[1:]))),
        float(np.mean(of_first / own) / max(np.median(of_others / own), 0.1)),
    )


def _profiles(
    images: np.ndarray, smooth: np.ndarray, masks: np.ndarray, soft: np.ndarray, softer: np.ndarray
) -> np.ndarray:
    """Each image's mean in five shells of its own mask, in units of the contrast there that is not noise."""
    rim = soft * (1 - soft)
    outside = np.square(1 - soft)
    shells = [masks * np.square(np.square(softer)), masks * rim, np.square(np.square(rim)), (1 - masks) * rim]
    weights = np.stack([*shells, np.square(outside) * softer], axis=1).reshape(len(masks), 5, -1)
    weights /= weights.sum(axis=2, keepdims=True) + np.float32(1e-12)
    images, smooth = (own.reshape(*own.shape[:2], -1) for own in (images, smooth))
    means, overall = images @ weights.swapaxes(1, 2), weights.mean(axis=1)[:, :, None]
    variances = np.abs(np.square(smooth) @ overall - np.square(smooth @ overall)) + 1e-6
    profiles = (means - means.mean(axis=2, keepdims=True)) / np.sqrt(variances + means.var(axis=2, keepdims=True))
    return profiles.reshape(len(profiles), -1).astype(float)
