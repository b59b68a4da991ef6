"""Axis-aligned lattices of voxels, and boxes in them. A box is a slice with a start and a stop for each axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from priorseg.sampling.matrices import affine

Box = tuple[slice, ...]

MIN_LENGTH = 4  # voxels; the least along an axis that can be aligned
THICK_SLICE = 1.9  # times the width of its pixels
CUBE_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
EMPTY_BOX: Box = (slice(0, 0),) * 3


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel centres at `origin + index * spacing`, in millimetres and (z, y, x) order."""

    shape: tuple[int, ...]
    spacing: np.ndarray
    origin: np.ndarray

    @classmethod
    def of_indices(cls, shape: tuple[int, ...]) -> Grid:
        """The grid whose points are its indices."""
        return cls(shape, np.ones(3), np.zeros(3))

    @cached_property
    def size(self) -> int:
        """The number of voxels."""
        return prod(self.shape)

    @cached_property
    def axes(self) -> np.ndarray:
        """Which axes are more than one voxel long."""
        return np.array(self.shape) > 1

    def long_with(self, other: Grid) -> np.ndarray:
        """Along which axes one grid can be tilted, stretched or moved in the other: those where either has depth."""
        return np.maximum(self.shape, other.shape) >= MIN_LENGTH

    @cached_property
    def extent(self) -> np.ndarray:
        """The length of each axis."""
        return self.spacing * self.shape

    @cached_property
    def center(self) -> np.ndarray:
        """The middle of the grid."""
        return self.origin + (self.extent - self.spacing) / 2

    @cached_property
    def width(self) -> float:
        """The edge of the cube, or in 2D the square, that is as large as the grid."""
        return _geometric_mean(self.extent[self.axes])

    @cached_property
    def voxel_width(self) -> float:
        """The edge of the cube, or in 2D the square, that is as large as a voxel."""
        return _geometric_mean(self.spacing[self.axes])

    @cached_property
    def finest(self) -> float:
        """The smallest spacing along an axis that is more than one voxel long."""
        return float(self.spacing[self.axes].min(initial=self.spacing.max()))

    @cached_property
    def cell_steps(self) -> np.ndarray:
        """The voxels to a cell along each axis: two, but one across thick slices."""
        return np.where(self.axes & (self.spacing < THICK_SLICE * self.finest), 2, 1)

    @cached_property
    def to_frame(self) -> np.ndarray:
        """The 4x4 matrix from indices to millimetres."""
        return affine(np.diag(self.spacing), self.origin)

    @cached_property
    def to_index(self) -> np.ndarray:
        """The 4x4 matrix from millimetres to indices."""
        return affine(np.diag(1 / self.spacing), -self.origin / self.spacing)

    def corners(self) -> np.ndarray:
        """The centres of the eight corner voxels, shape (8, 3)."""
        return self.origin + CUBE_CORNERS * (self.extent - self.spacing)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points of shape (..., 3) lie in one of the grid's voxels."""
        return np.asarray((np.abs(points - self.center) <= self.extent / 2).all(axis=-1))

    def box(self, points: np.ndarray, margin: float, within: Box | None = None) -> Box:
        """The bounding box of `points` and `margin` millimetres round them.

        It is cut to lie in the grid, or in the box `within`, and is kept `MIN_LENGTH` voxels long where there is room.
        """
        low, high = np.array([(side.start, side.stop) for side in within]).T if within else (0, np.array(self.shape))
        first = np.floor((points.min(axis=0) - margin - self.origin) / self.spacing + 0.501)
        last = np.floor((points.max(axis=0) + margin - self.origin) / self.spacing + 1.499)
        first = np.maximum(np.minimum(first, high - MIN_LENGTH), low)
        last = np.minimum(np.maximum(last, first + MIN_LENGTH), high)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(first, last, strict=True))

    def cropped(self, box: Box) -> Grid:
        """The part of the grid in `box`."""
        first = np.array([side.start for side in box])
        return Grid(tuple(side.stop - side.start for side in box), self.spacing, self.origin + first * self.spacing)

    def binned(self, factors: np.ndarray) -> Grid:
        """The grid whose voxels each cover `factors` of these along the axes."""
        shape = tuple(-(-length // int(factor)) for length, factor in zip(self.shape, factors, strict=True))
        return Grid(shape, self.spacing * factors, self.origin + self.spacing * (factors - 1) / 2)

    def cells(self) -> Grid:
        """The grid binned by `cell_steps`."""
        return self.binned(self.cell_steps)

    def coarsened(self, most_voxels: float) -> Grid:
        """The grid, or its cells, or theirs: the finest of these that has no more than so many voxels."""
        return self if self.size <= most_voxels else self.cells().coarsened(most_voxels)

    def mirrored(self) -> Grid:
        """The grid reflected in the plane x = 0."""
        return Grid(self.shape, self.spacing, self.corners()[1] * (1, 1, -1))

    def padded(self, widths: np.ndarray) -> Grid:
        """The grid with `widths` more voxels at both ends of each axis."""
        return Grid(tuple((self.shape + 2 * widths).tolist()), self.spacing, self.origin - widths * self.spacing)

    def interior(self, border: int) -> Box:
        """The box without `border` voxels at both ends of each axis that is more than one voxel long."""
        return tuple(slice(border, -border) if long else slice(None) for long in self.axes)

    def halvable(self, spacing: float) -> np.ndarray:
        """Factors of 2 for the axes that come nearer to `spacing` when halved, and 1 for the rest."""
        return np.where((self.spacing * 1.4 < spacing) & (np.array(self.shape) > MIN_LENGTH), 2, 1)


def box_corners(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The eight corners of the box between two points, shape (8, 3)."""
    return low + CUBE_CORNERS * (high - low)


def bounding_box(mask: np.ndarray) -> Box | None:
    """The smallest box that holds every non-zero voxel, or None if there is none."""
    slices = np.flatnonzero(mask.any(axis=(1, 2)))
    if not slices.size:
        return None
    shadow = np.asarray(mask[slices[0] : slices[-1] + 1].any(axis=0))
    occupied = slices, np.flatnonzero(shadow.any(axis=1)), np.flatnonzero(shadow.any(axis=0))
    return tuple(slice(int(along[0]), int(along[-1]) + 1) for along in occupied)


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.prod(values) ** (1 / max(values.size, 1)))


def whole_box(shape: Sequence[int]) -> Box:
    """The box of all voxels."""
    return tuple(slice(0, length) for length in shape)


def box_shape(box: Box) -> tuple[int, ...]:
    """The voxels along each side."""
    return tuple(side.stop - side.start for side in box)


def relative_box(box: Box, outer: Box) -> Box:
    """The place of `box` in an array that starts where `outer` does."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def absolute_box(box: Box, outer: Box) -> Box:
    """The reverse of `relative_box`."""
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True))


def box_overlap(first: Box, second: Box) -> Box | None:
    """The voxels in both boxes, if any."""
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return box if min(box_shape(box)) > 0 else None


def widened_box(box: Box, margin: int | Sequence[int], shape: Sequence[int]) -> Box:
    """`box` with a margin, or with one for each axis, as far as an array of `shape` reaches."""
    sides = zip(box, np.broadcast_to(margin, len(box)).tolist(), shape, strict=True)
    return tuple(slice(max(side.start - width, 0), min(side.stop + width, length)) for side, width, length in sides)


def box_union(boxes: Iterable[Box]) -> Box:
    """The smallest box round all of these."""
    return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True))
