"""Each class's prior over only the box where it is not 0, so that many labels take little more memory than few."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from priorseg.sampling.grid import Box, bounding_box

NOWHERE: Box = (slice(0, 0),) * 3


@dataclass(frozen=True, eq=False)
class Map:
    """Float32 values in `box`, and 0 elsewhere."""

    box: Box
    array: np.ndarray

    @classmethod
    def trimmed(cls, array: np.ndarray, box: Box | None = None) -> Map:
        """The map of an array that covers `box`, or that starts at the first voxel."""
        part = (bounding_box(array != 0) if array.size else None) or NOWHERE
        return cls(shifted(part, box, 1) if box else part, array[part].copy())

    def add_to(self, array: np.ndarray, box: Box) -> None:
        """Add this map to an array that covers `box`."""
        if shared := overlap(self.box, box):
            array[shifted(shared, box, -1)] += self.array[shifted(shared, self.box, -1)]

    def at(self, places: np.ndarray) -> np.ndarray:
        """The values at voxel indices of shape (3, count)."""
        local = places - np.array([[side.start] for side in self.box])
        inside = ((local >= 0) & (local < np.reshape(self.array.shape, (3, 1)))).all(axis=0)
        values = np.zeros(places.shape[1], np.float32)
        values[inside] = self.array[tuple(local[:, inside])]
        return values


def whole(shape: Sequence[int]) -> Box:
    """The box of all voxels."""
    return tuple(slice(0, length) for length in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    """The voxels along each side."""
    return tuple(side.stop - side.start for side in box)


def shifted(box: Box, other: Box, sign: int) -> Box:
    """`box` moved by the start of `other`: forward for the sign 1, and back for -1."""
    return tuple(slice(a.start + sign * b.start, a.stop + sign * b.start) for a, b in zip(box, other, strict=True))


def overlap(first: Box, second: Box) -> Box | None:
    """The voxels in both boxes, if any."""
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return box if min(shape_of(box)) > 0 else None


def widened(box: Box, margin: int, shape: Sequence[int]) -> Box:
    """`box` with a margin, as far as an array of `shape` reaches."""
    return tuple(
        slice(max(side.start - margin, 0), min(side.stop + margin, length))
        for side, length in zip(box, shape, strict=True)
    )


def union(boxes: Iterable[Box]) -> Box:
    """The smallest box round all of these."""
    return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True))


def total(maps: Iterable[Map], shape: Sequence[int]) -> np.ndarray:
    """The sum of the maps."""
    array = np.zeros(shape, np.float32)
    for item in maps:
        array[item.box] += item.array
    return array


def tiles(maps: Sequence[Map], box: Box, most_values: int, most_maps: int) -> Iterator[Box]:
    """Halve `box` until each part meets few enough maps, and its voxels times those maps are few enough."""
    shape, present = shape_of(box), sum(overlap(item.box, box) is not None for item in maps)
    if max(shape) <= 8 or (present <= most_maps and present * prod(shape) <= most_values):
        yield box
        return
    axis = int(np.argmax(shape))
    middle = box[axis].start + shape[axis] // 2
    for half in slice(box[axis].start, middle), slice(middle, box[axis].stop):
        yield from tiles(maps, (*box[:axis], half, *box[axis + 1 :]), most_values, most_maps)
