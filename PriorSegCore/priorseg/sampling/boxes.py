"""Boxes of voxels, as a slice with a start and a stop for each axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from priorseg.sampling.grid import Box

NOWHERE: Box = (slice(0, 0),) * 3


def whole(shape: Sequence[int]) -> Box:
    """The box of all voxels."""
    return tuple(slice(0, length) for length in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    """The voxels along each side."""
    return tuple(side.stop - side.start for side in box)


def relative(box: Box, outer: Box) -> Box:
    """The place of `box` in an array that starts where `outer` does."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def absolute(box: Box, outer: Box) -> Box:
    """The reverse of `relative`."""
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True))


def overlap(first: Box, second: Box) -> Box | None:
    """The voxels in both boxes, if any."""
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return box if min(shape_of(box)) > 0 else None


def widened(box: Box, margin: int | Sequence[int], shape: Sequence[int]) -> Box:
    """`box` with a margin, or with one for each axis, as far as an array of `shape` reaches."""
    sides = zip(box, np.broadcast_to(margin, len(box)).tolist(), shape, strict=True)
    return tuple(slice(max(side.start - width, 0), min(side.stop + width, length)) for side, width, length in sides)


def union(boxes: Iterable[Box]) -> Box:
    """The smallest box round all of these."""
    return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True))
