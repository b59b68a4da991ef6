"""Choose the slice to draw next: the one that would remove most of the expected error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorseg.completion.drawn_planes import other_axes
from priorseg.completion.sketches import Sketch
from priorseg.numerics import expit, first_highest, indices_where

_DOUBTFUL = 5.0  # log odds


class Benefit(NamedTuple):
    """For each plane across one axis of a sketch's box, the Dice that drawing it is expected to gain.

    `centres`, shape (planes, 3), has the middle of the doubt on each. `first` is the first plane's index in the frame.
    """

    axis: int
    first: int
    gains: np.ndarray
    centres: np.ndarray


def expected_benefits(sketch: Sketch, odds: np.ndarray) -> list[Benefit]:
    """For the axes that suit the drawing: those in use, but after a single slice the two across it."""
    voxels = indices_where((odds > -_DOUBTFUL) & (odds < _DOUBTFUL))
    doubt = expit(-np.abs(odds[*voxels.T])) / (2 * np.count_nonzero(odds > 0))
    voxels += [side.start for side in sketch.box]
    axes = sketch.axes if len(sketch.axes) == 1 and not sketch.loose else [0, 1, 2]
    if sum(map(len, sketch.drawn)) == 1 and not sketch.loose:
        axes = other_axes(axes[0])
    benefits = []
    for axis in axes:
        first, length = sketch.box[axis].start, sketch.grid.shape[axis]
        planes = voxels[:, axis] - first
        errors = np.bincount(planes, doubt, length)
        centres = np.column_stack([np.bincount(planes, doubt * along, length) for along in voxels.T])
        tied = np.r_[-1, sketch.drawn[axis], sketch.empty[axis], length]
        gains = _shares_removed(length, np.sort(tied)) @ errors * (errors > 0)
        benefits.append(Benefit(axis, first, gains, centres / np.maximum(errors, 1e-30)[:, None]))
    return benefits


def _shares_removed(length: int, tied: np.ndarray) -> np.ndarray:
    """The share of each plane's error (columns) that drawing a plane (rows) removes.

    The error is taken for a random walk that is tied to 0 at the planes `tied`, and so is a Brownian bridge.
    """
    planes = np.arange(length)
    gaps = np.searchsorted(tied, planes, side="right")
    below, above = planes - tied[gaps - 1], tied[gaps] - planes
    odds = np.maximum(below / above, 1e-9)
    explained = np.minimum(odds[:, None] / odds, odds / odds[:, None])  # the squared correlation
    return (1 - np.sqrt(1 - explained)) * (gaps[:, None] == gaps)


def best_plane(benefits: Sequence[Benefit], shape: tuple[int, ...]) -> tuple[int, np.ndarray] | None:
    """The axis of the plane with most gain over all structures, and a voxel on it where that gain lies."""
    gains, centres = np.zeros((3, max(shape))), np.zeros((3, max(shape), 3))
    for axis, first, own, middles in benefits:
        gains[axis, first : first + len(own)] += own
        centres[axis, first : first + len(own)] += own[:, None] * middles
    if not gains.any():
        return None
    axis, plane = divmod(first_highest(gains), max(shape))
    return axis, np.rint(centres[axis, plane] / gains[axis, plane])
