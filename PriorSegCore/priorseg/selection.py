"""The voxels of an image that a classifier or a filter works on, and the way back from them to whole images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.geometry.grids import same_grid
from priorseg.geometry.region import Region
from priorseg.sampling.frames import Frame
from priorseg.sampling.grid import Box, absolute_box, bounding_box, relative_box, whole_box, widened_box
from priorseg.segments.segmentation import Segment, Segmentation, default_color

MAX_VALUES = 2**29  # voxels in the box times channels: 2 GB of float32, or a scan of 512 x 512 x 2048
_FACE_TOLERANCE = 1 + 1e-6  # a voxel centred on a region's face is inside, whatever the rounding


@dataclass(frozen=True, eq=False)
class Selection:
    """Chosen voxels, in the image's frame, so that the way it stores its axes changes no result.

    `box` is the smallest box of the frame that holds them, and `mask`, shape (z, y, x), marks them within it. `array`
    is the box's content: contiguous float32 of shape (channels, z, y, x), with 0 for values that are not finite.
    `not_finite` counts the voxels that were left out for such a value.
    """

    frame: Frame
    box: Box
    mask: np.ndarray
    array: np.ndarray
    not_finite: int = 0

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between voxels along z, y and x."""
        return self.frame.grid.spacing

    @cached_property
    def count(self) -> int:
        """The number of chosen voxels."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def values(self) -> np.ndarray:
        """The chosen voxels, shape (channels, count). They share memory with `array` if they fill the box."""
        return self.gather(self.array)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should be told about the choice."""
        return (f"voxels left out because they are not finite: {self.not_finite:,}",) if self.not_finite else ()

    def gather(self, array: np.ndarray) -> np.ndarray:
        """The chosen voxels of an array over the box: shape (..., z, y, x) becomes (..., count)."""
        if self.count == self.mask.size:
            return np.ascontiguousarray(array).reshape(*array.shape[:-3], -1)
        if array.size == self.mask.size:
            return array.reshape(self.mask.shape)[self.mask].reshape(*array.shape[:-3], -1)
        values = np.empty((*array.shape[:-3], self.count), array.dtype)
        for index in np.ndindex(array.shape[:-3]):
            values[index] = array[index][self.mask]
        return values

    def scatter(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """The reverse of `gather`, with `fill` in the rest of the box."""
        shape = (*values.shape[:-1], *self.mask.shape)
        if self.count == self.mask.size:
            return values.reshape(shape)
        array = np.full(shape, fill, values.dtype)
        for index in np.ndindex(values.shape[:-1]):
            array[index][self.mask] = values[index]
        return array

    def crop(self, image: sitk.Image, interpolator: int = sitk.sitkNearestNeighbor) -> np.ndarray:
        """Another image, on any grid, over the box: a copy of shape (channels, z, y, x), with 0 beyond its edges."""
        return _over_box(image, self.frame, self.box, interpolator).copy()

    def image(self, array: np.ndarray, fill: float = 0) -> sitk.Image:
        """The whole image of an array shaped ([channels,] count) or ([channels,] z, y, x), with `fill` elsewhere."""
        return self.frame.image(self.scatter(array, fill) if array.ndim < 3 else array, self.box, fill)

    def segmentation(self, labels: np.ndarray, segments: int | Sequence[Segment]) -> Segmentation:
        """`image(labels)` with these segments, or with this many `class_segments`."""
        if isinstance(segments, int):
            segments = class_segments(segments)
        return Segmentation((self.image(labels),), tuple(segments))


class FilterWindow:
    """The part of a scan that a filter changes.

    `voxels` views the whole scan in its frame, as (channels, z, y, x). `inside` marks those of `box` that change.
    Unlike a `Selection`, it keeps the voxels' type and their neighbours outside the mask.
    """

    def __init__(self, image: sitk.Image, mask: sitk.Image | None, region: Region | None) -> None:
        self._source = image  # owns the memory of the view
        self.frame = Frame(image)
        self.voxels = real_voxels(image, self.frame)
        self.box, self.inside = masked_box(self.frame, mask, region)

    def widened(self, margins: Sequence[int], box: Box | None = None) -> tuple[Box, Box]:
        """A box (default: the window's) with margins, as far as the scan has them, and the box's place within that."""
        around = widened_box(box or self.box, margins, self.frame.grid.shape)
        return around, relative_box(box or self.box, around)

    def image(self, voxels: np.ndarray) -> sitk.Image:
        """The scan with other `voxels`."""
        return self.frame.image(voxels if len(voxels) > 1 else voxels[0])


def select(image: sitk.Image, mask: sitk.Image | None = None, region: Region | None = None) -> Selection:
    """The voxels that are finite in every channel, and whose centres lie in both `mask` and `region`.

    Parameters
    ----------
    image
        A 3D image with a component for each channel.
    mask
        An image on any grid. Its voxels that are neither 0 nor NaN are inside.
    region
        A box at any angle.
    """
    frame = Frame(image)
    voxels = real_voxels(image, frame)
    box, inside = masked_box(frame, mask, region)
    voxels = voxels[:, *box]
    if voxels.size > MAX_VALUES:
        raise InputError(f"{voxels.size:,} values are past the limit of {MAX_VALUES:,}; use a mask or a region")
    with np.errstate(over="ignore"):
        array = voxels.astype(np.float32, order="C")
    finite = np.isfinite(array) if voxels.dtype.kind == "f" else np.True_
    if finite.all():
        return Selection(frame, box, inside, array)
    array[~finite] = 0
    usable = inside & finite.all(axis=0)
    box, part = _tighten(box, usable, "the image has no finite values among the voxels to work on")
    left_out = int(np.count_nonzero(inside) - np.count_nonzero(usable))
    return Selection(frame, box, usable[part].copy(), array[:, *part].copy(), left_out)


def masked_voxels(frame: Frame, mask: sitk.Image) -> np.ndarray:
    """What `masked_box` marks, as flags over the whole frame."""
    box, inside = masked_box(frame, mask, None)
    flags = np.zeros(frame.grid.shape, bool)
    flags[box] = inside
    return flags


def masked_box(frame: Frame, mask: sitk.Image | None, region: Region | None) -> tuple[Box, np.ndarray]:
    """The smallest box round the voxels in `mask` and `region`, and a boolean array that marks them within it."""
    box = whole_box(frame.grid.shape)
    if region is not None:
        box, inside = _in_region(frame, region)
        if mask is None:
            return box, inside
    elif mask is None:
        return box, np.ones(frame.grid.shape, bool)
    marks = _over_box(mask, frame, box, sitk.sitkNearestNeighbor)
    marks = (np.abs(marks) > 0) if marks.dtype.kind == "f" else marks != 0
    marks = marks[0] if len(marks) == 1 else marks.any(axis=0)
    inside = marks if region is None else marks & inside
    box, part = _tighten(box, inside, f"the mask is empty or lies outside the {'region' if region else 'image'}")
    return box, np.ascontiguousarray(inside[part])


def class_segments(count: int) -> tuple[Segment, ...]:
    """Segments called "Class 1", "Class 2" and so on."""
    return tuple(Segment(value, f"Class {value}", default_color(value)) for value in range(1, count + 1))


def real_voxels(image: sitk.Image, frame: Frame) -> np.ndarray:
    """A view of the image in its frame, as (channels, z, y, x). Raises `InputError` if its values are complex."""
    voxels = frame.view(image)
    if voxels.dtype.kind == "c":
        raise InputError("the image has complex values; take their magnitude first")
    return voxels


def _in_region(frame: Frame, region: Region) -> tuple[Box, np.ndarray]:
    missed = "the region of interest holds no voxel of the image"
    from_indices = frame.to_patient @ np.diag([*frame.grid.spacing, 1])
    try:
        to_cube = np.linalg.solve(region.to_patient(), from_indices)
    except np.linalg.LinAlgError:
        raise InputError("the region of interest is flat: its axes lie in one plane") from None
    to_indices = np.linalg.inv(to_cube)[:3]
    middle, reach = to_indices[:, 3], np.abs(to_indices[:, :3]).sum(axis=1)
    ends = np.clip([np.floor(middle - reach), np.ceil(middle + reach) + 1], 0, frame.grid.shape).astype(int)
    box = tuple(slice(first, last) for first, last in ends.T.tolist())
    z, y, x = (np.arange(side.start, side.stop) for side in box)
    inside = np.ones((len(z), len(y), len(x)), bool)
    for row in to_cube[:3]:
        in_plane = row[1] * y[:, None] + row[2] * x + row[3]
        for index, height in enumerate(row[0] * z):
            inside[index] &= np.abs(in_plane + height) <= _FACE_TOLERANCE
    box, part = _tighten(box, inside, missed)
    return box, np.ascontiguousarray(inside[part])


def _tighten(box: Box, inside: np.ndarray, if_empty: str) -> tuple[Box, Box]:
    """The box round what is marked in `box`: in the frame, and within `box`."""
    part = bounding_box(inside) if inside.size else None
    if part is None:
        raise InputError(if_empty)
    return absolute_box(part, box), part


def _over_box(image: sitk.Image, frame: Frame, box: Box, interpolator: int) -> np.ndarray:
    """The channels of `image` at the box's voxels. This may be a view of the image."""
    own = Frame(image)
    same_spacing = np.array_equal(own.grid.spacing, frame.grid.spacing)
    identical = same_spacing and np.array_equal(own.to_patient, frame.to_patient)
    if own.grid.shape == frame.grid.shape and (identical or same_grid(_reference_image(own), _reference_image(frame))):
        return own.view(image)[:, *box]
    grid = _reference_image(frame, box)
    resampled = sitk.Resample(image, grid, sitk.Transform(), interpolator)
    return np.moveaxis(sitk.GetArrayFromImage(resampled).reshape(*grid.GetSize()[::-1], -1), -1, 0)


def _reference_image(frame: Frame, box: Box = ()) -> sitk.Image:
    """An empty image whose array axes are those of the frame."""
    grid = frame.grid.cropped(box) if box else frame.grid
    image = sitk.Image([int(length) for length in grid.shape[::-1]], sitk.sitkUInt8)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.SetDirection(frame.to_patient[:3, 2::-1].ravel().tolist())
    image.SetOrigin((frame.to_patient @ [*grid.origin, 1])[:3].tolist())
    return image
