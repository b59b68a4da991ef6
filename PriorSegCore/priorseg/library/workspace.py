"""The part of a scan that is worked on, and the way from there back to the whole scan."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.fusion.stack import FusedLabels
from priorseg.geometry.region import Region
from priorseg.registration.placement import PlacementTarget
from priorseg.registration.registration_image import MAX_VOXELS
from priorseg.sampling import Frame, Grid, Scan, Volume, Warp, transform_points
from priorseg.sampling.grid import Box

_MARGIN = 4  # voxels round the expected labels
_FEWEST = 64  # voxels across what is cut out to place atlases in, which may be larger than the anatomy here
_SEARCH = 1.5  # the area searched round a region, as a multiple of the atlases' field of view
_SEARCH_AT_POINT = 1.7  # a point may lie at the structure's very end
_CUBE = Volume(np.zeros((1, 2, 2, 2), np.float32), Grid((2, 2, 2), np.ones(3), np.full(3, -0.5)))  # from -1 to 1


class LocationHint(NamedTuple):
    """Where the user says that the structures are: within `region`, at the LPS `point`, both, or neither."""

    region: Region | None = None
    point: tuple[float, ...] | None = None


class TargetScan:
    """A scan to be segmented, perhaps only within a region.

    `spacing` is the atlases' resolution, beyond which finer work gains nothing. A hint says where to search, but the
    search takes in more than `field_of_view` millimetres, so that a small region does not spoil the alignment.
    """

    def __init__(self, image: sitk.Image, hint: LocationHint, spacing: float, field_of_view: float) -> None:
        frame = Frame(image)
        self.spacing, self.region = spacing, hint.region
        self._point = None if hint.point is None else frame.points_within([hint.point], "point")[0]
        self.scan = Scan(image, within=self._search_box(frame, field_of_view))
        self.target = PlacementTarget(
            self.scan.frame.to_patient, self.scan.overview, self._around, frame.grid, self._point
        )

    def agrees(self, outline: np.ndarray) -> bool:
        """Whether labels within the box of the points `outline` are where the hint says."""
        low, high = outline.min(axis=0), outline.max(axis=0)
        slack = 2 * _MARGIN * max(self.spacing, self.scan.frame.grid.finest)
        if self._point is not None:
            return bool(((low - slack <= self._point) & (self._point <= high + slack)).all())
        corners = outline if self.region is None else _corners(self.scan.frame, self.region)
        return bool(((low <= corners.max(axis=0)) & (corners.min(axis=0) <= high)).all())

    def workspace(self, outline: np.ndarray) -> Workspace:
        """The workspace for labels that are expected within the box of the points `outline`."""
        frame = self.scan.frame
        margin = _MARGIN * max(self.spacing, frame.grid.finest)
        box = frame.grid.box(outline, margin, self.scan.bounds)
        if self.region is not None:
            box = frame.grid.box(_corners(frame, self.region), 2 * margin, box)
        return Workspace(self.scan, box, self.spacing, self.region)

    def _around(self, points: np.ndarray, margin: float) -> Volume:
        return self.scan.around(points, margin, MAX_VOXELS, min(self.spacing, np.ptp(points, axis=0).max() / _FEWEST))

    def _search_box(self, frame: Frame, field_of_view: float) -> Box | None:
        grid = frame.grid
        if self.region is None:
            return None if self._point is None else grid.box(self._point[None], _SEARCH_AT_POINT * field_of_view / 2)
        corners = _corners(frame, self.region)
        low, high = corners.min(axis=0), corners.max(axis=0)
        if (np.abs((low + high) / 2 - grid.center) >= (high - low + grid.extent) / 2).any():
            raise InputError("the region of interest lies outside the scan")
        reach = np.maximum(high - low, _SEARCH * field_of_view) / 2
        return grid.box((low + high) / 2 + np.array([-reach, reach]), 0)


@dataclass(frozen=True)
class Workspace:
    """The part of a scan that is worked on.

    `volume` is the scan's `box`, binned if the scan is much finer than `spacing` or very large.
    """

    scan: Scan
    box: Box
    spacing: float
    region: Region | None

    @cached_property
    def volume(self) -> Volume:
        """The standardised voxels."""
        return self.scan.volume(self.box, MAX_VOXELS, self.spacing)

    @property
    def frame(self) -> Frame:
        """The scan's."""
        return self.scan.frame

    @property
    def ends_with_the_scan(self) -> np.ndarray:
        """For each axis, whether its first and its last slice are the scan's."""
        pairs = zip(self.box, self.scan.bounds, strict=True)
        return np.array([(side.start <= bound.start, side.stop >= bound.stop) for side, bound in pairs])

    def restore(self, fused: FusedLabels, table: np.ndarray) -> tuple[tuple[sitk.Image, ...], sitk.Image]:
        """The layers and the confidence on the scan's own grid. `table` gives each class's value in each layer."""
        grid, labels = self.frame.grid.cropped(self.box), fused.labels
        if grid.shape != labels.shape:
            labels = Warp().resample_labels(labels, self.volume.grid, grid)
        if self.region is not None:
            labels = labels * self._in_region(self.region)
        layers = tuple(self.frame.image(values[labels], self.box) for values in table)
        return layers, self.restore_map(fused.confidence, elsewhere=1)

    def restore_map(self, values: np.ndarray, elsewhere: float) -> sitk.Image:
        """A map of numbers from 0 to 1 on the scan's own grid."""
        if (grid := self.frame.grid.cropped(self.box)).shape != values.shape:
            values = Warp().resample(Volume(values[None], self.volume.grid), grid).values[0].clip(0, 1)
        if self.region is not None:
            values = np.where(self._in_region(self.region), values, np.float32(elsewhere))
        return self.frame.image(values, self.box, fill=elsewhere)

    def _in_region(self, region: Region) -> np.ndarray:
        to_cube = Warp(np.linalg.solve(region.to_patient(), self.frame.to_patient))
        return to_cube.resample(_CUBE, self.frame.grid.cropped(self.box)).inside


def whole_workspace(image: sitk.Image, region: Region | None, spacing: float) -> Workspace:
    """The workspace for structures that may lie anywhere in a scan, or in a `region` of it."""
    target = TargetScan(image, LocationHint(region), spacing / 2, float(Frame(image).grid.extent.max()))
    return target.workspace(target.scan.frame.grid.cropped(target.scan.content).corners())


def _corners(frame: Frame, region: Region) -> np.ndarray:
    return transform_points(np.linalg.inv(frame.to_patient), region.corners())
