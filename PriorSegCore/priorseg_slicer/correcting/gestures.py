"""What a user does in a slice view, as marked voxels. All points are (R, A, S) in the world."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from priorseg.errors import InputError
from priorseg.io.dicom.polygons import fill_contours
from priorseg.numerics import binary_dilation
from priorseg_slicer import geometry
from priorseg_slicer.correcting.reference_geometry import ReferenceGeometry
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.transforms import to_array

_NEAR = 3  # voxels


@dataclass(frozen=True, eq=False)
class MarkedVoxels:
    """The (n, 3) indices of `voxels`, and whether each is `inside` the segment.

    Those that are `painted` agree with it already, and are to spread as if they did not. With `are_several`, they were
    not marked in one step.
    """

    voxels: np.ndarray
    inside: np.ndarray
    painted: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    are_several: bool = False

    def again(self, _grid: ReferenceGeometry, _segment: Any) -> MarkedVoxels:
        """The gesture that marks just these."""
        return self


Gesture = Callable[[ReferenceGeometry, Any], MarkedVoxels]  # of the grid and the segment


def clicks(inside: np.ndarray, outside: np.ndarray) -> Gesture:
    """Single points on either side of the boundary."""

    def mark(grid: ReferenceGeometry, _segment: Any) -> MarkedVoxels:
        voxels = np.rint(grid.indices(np.concatenate([inside, outside]))).astype(int)
        if not _within(voxels, grid).all():
            raise InputError(_("A point lies outside the scan."))
        if set(map(tuple, voxels[: len(inside)])) & set(map(tuple, voxels[len(inside) :])):
            raise InputError(_("One voxel is marked both as inside and as outside."))
        return MarkedVoxels(voxels, np.arange(len(voxels)) < len(inside), are_several=len(voxels) > 1)

    return mark


def stroke(points: np.ndarray, inside: bool) -> Gesture:
    """The line through one or more points, all of which is on one side of the boundary."""

    def mark(grid: ReferenceGeometry, _segment: Any) -> MarkedVoxels:
        path = grid.indices(points)
        lines = [np.linspace(start, end, int(np.abs(end - start).max()) + 2) for start, end in pairwise(path)]
        voxels = np.unique(np.rint(np.concatenate([path, *lines])).astype(int), axis=0)
        if not (is_within := _within(voxels, grid)).any():
            raise InputError(_("A point lies outside the scan."))
        return MarkedVoxels(voxels[is_within], np.full(is_within.sum(), inside))

    return mark


def outline(points: np.ndarray) -> Gesture:
    """A closed line round the segment in one plane. Pieces of it there that the line does not meet are left open."""

    def mark(grid: ReferenceGeometry, segment: Any) -> MarkedVoxels:
        from scipy import ndimage  # Slicer starts without it

        plane = _Plane(grid, corners := grid.indices(points))
        inside = fill_contours([np.delete(corners, plane.axis, axis=1)[:, ::-1]], plane.shape) & plane.is_within
        if not inside.any():
            raise InputError(_("The outline encloses nothing of the scan. Draw a line all round the structure."))
        pieces = ndimage.label(plane.holds(segment), np.ones((3, 3)))[0]
        is_apart = (pieces > 0) & ~np.isin(pieces, pieces[inside])
        is_known = plane.is_within & (inside | ~binary_dilation(is_apart, 2))
        return MarkedVoxels(plane.voxels[is_known], inside[is_known])

    return mark


def painted_slice(slice_node: Any, points: np.ndarray) -> Gesture:
    """The plane that a view shows now, in which the segment is right as it is, and `points` at what was painted there.

    That is each patch near them which differs from the slices on both sides. Others are likely to be anatomy.
    """
    corners = geometry.apply(to_array(slice_node.GetSliceToRAS()), np.eye(3) * (1, 1, 0))

    def mark(grid: ReferenceGeometry, segment: Any) -> MarkedVoxels:
        from scipy import ndimage  # Slicer starts without it

        plane = _Plane(grid, grid.indices(corners))
        if not plane.is_within.any():
            raise InputError(_("The slice lies outside the scan."))
        before, own, after = (plane.holds(segment, step) for step in (-1, 0, 1))
        patches, is_pointed_at = ndimage.label((own != before) & (own != after))[0], np.zeros(plane.shape, bool)
        is_pointed_at[tuple(np.delete(stroke(points, True)(grid, segment).voxels, plane.axis, axis=1).T)] = True
        is_painted = (patches > 0) & np.isin(patches, patches[binary_dilation(is_pointed_at, _NEAR)])
        within = plane.is_within
        return MarkedVoxels(plane.voxels[within], own[within], np.flatnonzero(is_painted[within]))

    return mark


class _Plane:
    """The `voxels` that the plane through some points cuts: one in each column along its steepest `axis`."""

    def __init__(self, grid: ReferenceGeometry, points: np.ndarray) -> None:
        center = points.mean(axis=0)
        _left, spreads, directions = np.linalg.svd(points - center, full_matrices=False)
        if len(points) < 3 or spreads[1] < 1e-6:
            raise InputError(_("The outline encloses nothing of the scan. Draw a line all round the structure."))
        self._grid, normal = grid, directions[2]
        self.axis = int(np.abs(normal).argmax())
        rows, columns = np.delete(grid.shape, self.axis).tolist()
        self.shape, across = (rows, columns), np.moveaxis(np.indices((rows, columns)), 0, 2)
        heights = (
            center[self.axis]
            - (across - np.delete(center, self.axis)) @ np.delete(normal, self.axis) / normal[self.axis]
        )
        self.voxels = np.insert(across, self.axis, np.floor(heights + 0.5001), axis=2)  # a view may lie between slices
        self.is_within = _within(self.voxels, grid)

    def holds(self, segment: Any, step: int = 0) -> np.ndarray:
        """Where the segment is, in the plane or so many voxels from it. Beyond the scan's end is its last slice."""
        voxels = self.voxels.reshape(-1, 3).copy()
        voxels[:, self.axis] = (voxels[:, self.axis] + step).clip(0, self._grid.shape[self.axis] - 1)
        return (self._grid.values_at(segment, voxels) == segment.GetLabelValue()).reshape(self.shape) & self.is_within


def _within(voxels: np.ndarray, grid: ReferenceGeometry) -> np.ndarray:
    return np.asarray(((voxels >= 0) & (voxels < grid.shape)).all(axis=-1))
