"""What a drawing says of each structure: where it is, where it is not, and how far it may reach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from priorseg.completion.drawn_planes import (
    Planes,
    find_planes,
    is_solid,
    left_out_planes,
    occupied,
    usual_gap,
)
from priorseg.completion.parameters import LEAST_REACH, REACH_SHARE
from priorseg.numerics import binary_dilation
from priorseg.progress import Progress
from priorseg.sampling.grid import Box, Grid, absolute_box, bounding_box, box_shape, relative_box, widened_box
from priorseg.sampling.warping import encode
from priorseg.segments.segmentation import Segment

_BULGE = 0.15  # of its longest side: how far a structure may swell beyond the box of its outlines
_WHOLE = 0.9  # a structure whose planes cover more of its box is too thin to look solid, but has no gap to fill
_LEAST_CAP = 3  # slices to the first that lacks the structure, however small that is


@dataclass(frozen=True, eq=False)
class Sketch:
    """One structure's drawing, in the `box` of the frame that its completion may fill.

    `drawn` has the planes of the box that hold a whole outline, and `empty` those known to hold none. Along each axis,
    the structure is taken to end less than `cap` planes beyond its outermost. `loose` says whether some of its voxels
    lie on no drawn plane.
    """

    segment: Segment
    box: Box
    grid: Grid
    inside: np.ndarray
    known: np.ndarray
    drawn: Planes
    empty: Planes
    cap: tuple[int, ...]
    loose: bool

    @property
    def axes(self) -> list[int]:
        """The axes across which it was drawn."""
        return [axis for axis in range(3) if len(self.drawn[axis])]


class _Outlined(NamedTuple):
    """A structure in its tight `box`, with its planes as indices of the frame."""

    segment: Segment
    box: Box
    planes: Planes
    loose: bool


def read_sketches(
    layers: Sequence[np.ndarray],
    segments: Sequence[Segment],
    known: np.ndarray | None,
    empty: Planes,
    grid: Grid,
    progress: Progress,
) -> list[Sketch]:
    """The sketches of the segments that leave something to complete.

    The `layers` are 0 outside `known`. A structure is absent from the `empty` planes unless it is drawn there.
    """
    boxes = [_label_boxes(layer) for layer in layers]
    present = [(own, boxes[own.layer][own.value]) for own in segments if own.value in boxes[own.layer]]
    present.sort(key=lambda item: (-np.prod(box_shape(item[1])), [side.start for side in item[1]]))
    outlined, counts = [], np.zeros(3)
    for number, (segment, box) in enumerate(present):  # the large ones first, whose planes are beyond doubt
        progress.update(number / len(present), "Finding the drawn slices")
        usual_axis = int(np.argmax(counts if counts.any() else grid.spacing.round(3)))
        if (own := _find_outlines(segment, box, layers[segment.layer], known, usual_axis)) is not None:
            outlined.append(own)
            counts += [len(planes) for planes in own.planes]
    by_axis = [[own.planes[axis] for own in outlined] for axis in range(3)]
    left_out = list(zip(*map(left_out_planes, by_axis), strict=True)) if known is None else [empty] * len(outlined)
    gaps = [usual_gap(np.unique(np.concatenate([[], *planes]))) for planes in by_axis]
    return [
        _sketch(own, layers[own.segment.layer], known, tuple(map(np.append, absent, empty)), gaps, grid)
        for own, absent in zip(outlined, left_out, strict=True)
    ]


def _label_boxes(labels: np.ndarray) -> dict[int, Box]:
    if (outer := bounding_box(labels)) is None:
        return {}
    codes, values = encode(labels[outer])
    boxes = ndimage.find_objects(codes)
    return {value: absolute_box(box, outer) for value, box in zip(values[1:].tolist(), boxes, strict=True)}


def _find_outlines(
    segment: Segment, box: Box, labels: np.ndarray, known: np.ndarray | None, usual_axis: int
) -> _Outlined | None:
    """None if the structure is whole as it is, or if none of its border is known."""
    inside = labels[box] == segment.value
    allowed = [np.ones(length, bool) for length in inside.shape]
    if known is not None:
        around = widened_box(box, 1, labels.shape)
        wide, unknown = labels[around] == segment.value, ~known[around]
        rim = binary_dilation(wide, 1) & ~wide
        if unknown[rim].all() or not unknown[rim].any():
            return None
        for axis in range(3):  # an outline is whole if all that touches it in its plane is known
            cross = np.expand_dims(ndimage.generate_binary_structure(2, 1), axis)
            is_open = occupied(ndimage.binary_dilation(wide, cross) & unknown, axis)
            allowed[axis] = ~is_open[relative_box(box, around)[axis]]
    elif is_solid(inside):
        return None
    planes = find_planes(inside, allowed, usual_axis)
    covered = _on_planes(inside.shape, planes)
    if known is None and min(inside.shape) >= 3 and covered.mean() > _WHOLE:
        return None
    loose = bool((inside & ~covered).any())
    return _Outlined(segment, box, tuple(own + side.start for own, side in zip(planes, box, strict=True)), loose)


def _sketch(
    own: _Outlined,
    labels: np.ndarray,
    mask: np.ndarray | None,
    left_out: Planes,
    gaps: Sequence[int | None],
    grid: Grid,
) -> Sketch:
    longest = float((grid.spacing * box_shape(own.box)).max()) / grid.spacing  # in voxels along each axis
    farthest = np.maximum(REACH_SHARE * longest, _LEAST_CAP).astype(int).tolist()
    caps = [min(usual_gap(own.planes[axis]) or gaps[axis] or most, most) for axis, most in enumerate(farthest)]
    margins = np.maximum(_BULGE * longest, LEAST_REACH).astype(int)
    for axis, planes in enumerate(own.planes):
        if own.loose:
            margins[axis] = max(farthest[axis], margins[axis])
        elif len(planes):
            margins[axis] = max(caps[axis], margins[axis])
    box = widened_box(own.box, margins.tolist(), labels.shape)
    inside = labels[box] == own.segment.value
    drawn = tuple(planes - side.start for planes, side in zip(own.planes, box, strict=True))
    empty = []
    for axis, side in enumerate(box):
        absent = np.isin(np.arange(side.start, side.stop), left_out[axis])
        if mask is not None:
            footprint = tuple(side if other == axis else own.box[other] for other in range(3))
            absent |= ~occupied(~mask[footprint], axis)
        absent[relative_box(own.box, box)[axis]] &= ~occupied(inside[relative_box(own.box, box)], axis)
        empty.append(np.flatnonzero(absent))
    known = (labels[box] != 0) | _on_planes(inside.shape, drawn) if mask is None else mask[box]
    known = known | _on_planes(inside.shape, tuple(empty))
    return Sketch(own.segment, box, grid.cropped(box), inside, known, drawn, tuple(empty), tuple(caps), own.loose)


def _on_planes(shape: tuple[int, ...], planes: Planes) -> np.ndarray:
    marks = np.zeros(shape, bool)
    for axis, indices in enumerate(planes):
        np.moveaxis(marks, axis, 0)[indices] = True
    return marks
