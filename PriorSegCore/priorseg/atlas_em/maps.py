"""Each class's prior over only the box where it is not 0, so that many labels take little more memory than few."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from priorseg.sampling import boxes
from priorseg.sampling.grid import Box, bounding_box


@dataclass(frozen=True, eq=False)
class Map:
    """Float32 values in `box`, and 0 elsewhere."""

    box: Box
    array: np.ndarray

    @classmethod
    def trimmed(cls, array: np.ndarray, box: Box | None = None) -> Map:
        """The map of an array that covers `box`, or that starts at the first voxel."""
        part = (bounding_box(array != 0) if array.size else None) or boxes.NOWHERE
        return cls(boxes.absolute(part, box) if box else part, array[part].copy())

    def add_to(self, array: np.ndarray, box: Box) -> None:
        """Add this map to an array that covers `box`."""
        if shared := boxes.overlap(self.box, box):
            array[boxes.relative(shared, box)] += self.array[boxes.relative(shared, self.box)]

    def at(self, places: np.ndarray) -> np.ndarray:
        """The values at voxel indices of shape (3, count)."""
        local = places - np.array([[side.start] for side in self.box])
        inside = ((local >= 0) & (local < np.reshape(self.array.shape, (3, 1)))).all(axis=0)
        values = np.zeros(places.shape[1], np.float32)
        values[inside] = self.array[tuple(local[:, inside])]
        return values


def total(maps: Iterable[Map], shape: Sequence[int]) -> np.ndarray:
    """The sum of the maps."""
    array = np.zeros(shape, np.float32)
    for item in maps:
        array[item.box] += item.array
    return array


def tiles(maps: Sequence[Map], box: Box, most_values: int, most_maps: int) -> Iterator[Box]:
    """Halve `box` until each part meets few enough maps, and its voxels times those maps are few enough."""
    shape, present = boxes.shape_of(box), sum(boxes.overlap(item.box, box) is not None for item in maps)
    if max(shape) <= 8 or (present <= most_maps and present * prod(shape) <= most_values):
        yield box
        return
    axis = int(np.argmax(shape))
    middle = box[axis].start + shape[axis] // 2
    for half in slice(box[axis].start, middle), slice(middle, box[axis].stop):
        yield from tiles(maps, (*box[:axis], half, *box[axis + 1 :]), most_values, most_maps)
