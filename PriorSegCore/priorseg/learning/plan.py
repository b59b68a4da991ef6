"""The plan that a network is configured by, and a scan as a network with that plan sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from priorseg.learning.unet import UNet
from priorseg.sampling import Grid, Scan, Volume, transform_points
from priorseg.sampling.grid import MIN_LENGTH, box_corners
from priorseg.sampling.matrices import affine, nearest_axes, nearest_orthogonal

_MOST_VOXELS = 8_000_000  # that a network sees of a scan
_CONTEXT = 12  # voxels round what is labelled
_THICK = 2.4  # a slice this many times thicker than the network's pixels is segmented by itself
_ACROSS_2D, _ACROSS_3D = 96, 64  # voxels across the structures, unless the thinnest needs more
_THINNEST = 0.6  # the widest voxel, as a share of the thinnest structure's volume over its surface
_PATCH_2D, _PATCH_3D = 96 * 96, 52_000  # voxels
_ALIGNED = np.cos(np.radians(20))  # a scan that is turned by less keeps its own axes
_ALIKE, _TOO_COARSE = 1.3, 2.2  # ratios of voxel sizes, within which a scan keeps its own, and can be segmented at all
_CLICK_REACH = 0.5  # of the structures' radius


@dataclass(frozen=True, eq=False)
class Plan:
    """How a library's scans are shown to its network.

    Attributes
    ----------
    axes, spacing
        The template's axis for each of the network's, with slices first, and the voxel size along each.
    is_flat
        Whether it works slice by slice.
    channels
        Those of a scan.
    center, radii
        The box round the structures, in the template's frame.
    anchors
        Points in and near the structures there, whose intensities give a scan's scale. There are none if the structures
        have no usual place. The network then sees all of a scan as it lies, and a click in place of positions.
    """

    axes: np.ndarray
    spacing: np.ndarray
    is_flat: bool
    channels: int
    center: np.ndarray
    radii: np.ndarray
    anchors: np.ndarray

    @classmethod
    def of(cls, grid: Grid, channels: int, box: np.ndarray, thinnest: float, anchors: np.ndarray) -> Plan:
        """The plan for scans on such a `grid`, whose structures lie between the two corners of a `box`.

        `thinnest` is the least ratio of a structure's volume to its surface.
        """
        is_slab = min(grid.shape) < MIN_LENGTH
        thickest = int(np.argmin(grid.shape) if is_slab else np.argmax(grid.spacing))
        axes = np.array([thickest, *(axis for axis in range(3) if axis != thickest)])
        extent, spacing = np.maximum(box[1] - box[0], grid.spacing), grid.spacing[axes]
        across = np.array([_ACROSS_2D, _ACROSS_3D]) / (1 if len(anchors) else 2)
        pixel = min(np.sqrt(extent[axes[1:]].prod()) / across[0], _THINNEST * thinnest)
        is_flat = bool(is_slab or spacing[0] > _THICK * max(spacing[1:].min(), pixel))
        volume = (extent if len(anchors) else grid.extent).prod()
        if is_flat:
            spacing = np.r_[
                spacing[0], np.maximum(spacing[1:], max(pixel, np.sqrt(volume / spacing[0] / _MOST_VOXELS)))
            ]
        else:
            voxel = min(np.cbrt(extent.prod()) / across[1], _THINNEST * thinnest)
            axes, spacing = np.arange(3), np.maximum(grid.spacing, max(voxel, np.cbrt(volume / _MOST_VOXELS)))
        return cls(axes, spacing, is_flat, channels, box.mean(axis=0), extent / 2, anchors)

    @property
    def is_placed(self) -> bool:
        """Whether the atlases place the network."""
        return len(self.anchors) > 0

    @property
    def finest(self) -> float:
        """The width of the network's pixels."""
        return float(self.spacing[self.is_flat :].min())

    def network(self, classes: int) -> UNet:
        """The architecture."""
        return UNet(self.channels + (3 if self.is_placed else 1), classes, self.is_flat)

    @cached_property
    def patch(self) -> tuple[int, ...]:
        """The shape of a training patch: as much of the structures' box as is affordable."""
        multiple = self.network(1).multiple
        shape = np.ceil((2 * self.radii[self.axes] / self.spacing + 8) / multiple).astype(int) * multiple
        shape = np.maximum(shape, 3 * multiple) if self.is_placed else 16 * multiple
        shape[0] = 1 if self.is_flat else shape[0]
        while shape.prod() > (_PATCH_2D if self.is_flat else _PATCH_3D):
            shape[shape.argmax()] -= multiple[shape.argmax()]
        return tuple(shape.tolist())

    def lattice(self, pose: np.ndarray, grid: Grid) -> np.ndarray:
        """The 4x4 matrix from the network's indices into the frame of `grid`, which `pose` takes the template's into.

        It has the grid's own slices. In 3D it also has its voxels wherever those are nearly right, since interpolation
        along three axes blurs more than a usual size is worth.
        """
        turn = nearest_orthogonal(pose[:3, :3])[:, self.axes]
        own_axes, signs = nearest_axes(turn.T)
        square = np.eye(3)[:, own_axes] * signs
        rest = square.T @ turn
        if self.is_flat:
            rest[0], rest[:, 0] = np.eye(3)[0], np.eye(3)[0]
        rest = nearest_orthogonal(rest)
        wanted, own = self.spacing * self.size(pose), grid.spacing[own_axes]
        keeps = np.arange(3) == 0 if self.is_flat else np.abs(np.log(wanted / own)) < np.log(_ALIKE)
        directions = square if rest.diagonal().min() > _ALIGNED else square @ rest
        return affine(directions * np.where(keeps, own, wanted), grid.origin)

    def corners(self, pose: np.ndarray) -> np.ndarray:
        """Those of the structures' usual box, in the scan's frame."""
        return transform_points(pose, box_corners(self.center - self.radii, self.center + self.radii))

    def size(self, pose: np.ndarray) -> float:
        """How many times larger than in the template the anatomy is."""
        return float(np.exp(np.log(np.linalg.norm(pose[:3, self.axes[self.is_flat :]], axis=0)).mean()))

    def fits(self, pose: np.ndarray, grid: Grid) -> bool:
        """Whether a scan has voxels that are fine enough, and any thick slices in the network's own plane."""
        own_axes, _ = nearest_axes(nearest_orthogonal(pose[:3, :3])[:, self.axes].T)
        ratios = grid.spacing[own_axes] / np.maximum(self.spacing * self.size(pose), self.spacing)
        return bool(ratios[self.is_flat :].max() < _TOO_COARSE)


@dataclass(frozen=True, eq=False)
class NetworkView:
    """A scan's `volume` with standard intensities. `pose` takes the template's frame into the scan's."""

    plan: Plan
    volume: Volume
    pose: np.ndarray

    @classmethod
    def of(cls, plan: Plan, scan: Scan, pose: np.ndarray, points: np.ndarray) -> NetworkView:
        """The view of the box round some `points` of a scan, with its context."""
        spacing = plan.finest * plan.size(pose)
        volume = scan.around(points, _CONTEXT * spacing, 2 * _MOST_VOXELS, spacing)
        anchors = transform_points(pose, plan.anchors) * scan.overview.grid.axes
        anchors = anchors[scan.overview.grid.holds(anchors)]
        sample = scan.overview.sample(anchors).T if len(anchors) else scan.overview.array.reshape(plan.channels, -1)
        darkest, dark, middle, bright, brightest = np.quantile(sample, (0.01, 0.2, 0.5, 0.8, 0.99), axis=1)
        spread = np.maximum((bright - dark) / 1.7, (brightest - darkest) / 20) + 1e-3
        standard = (volume.array - middle.reshape(-1, 1, 1, 1).astype("f4")) / spread.reshape(-1, 1, 1, 1).astype("f4")
        # The inverse hyperbolic sine keeps bone and air from drowning the contrast of soft tissue.
        return cls(plan, Volume(np.arcsinh(standard), volume.grid), pose)

    @cached_property
    def lattice(self) -> np.ndarray:
        """The 4x4 matrix from the network's indices into the scan's frame."""
        return self.plan.lattice(self.pose, self.volume.grid)

    def positions(self, matrix: np.ndarray, shape: tuple[int, ...], click: np.ndarray | None) -> np.ndarray:
        """Where the indices that `matrix` takes into the scan lie among the structures, or else how near the click."""
        plan, indices = self.plan, np.indices(shape, np.float32).reshape(3, -1)
        if plan.is_placed:
            to_box = affine(np.diag(1 / plan.radii), np.zeros(3), plan.center) @ np.linalg.solve(self.pose, matrix)
            to_box = to_box.astype(np.float32)
            return np.clip(to_box[:3, :3] @ indices + to_box[:3, 3:], -2, 2).reshape(3, *shape)
        if click is None:
            return np.zeros((1, *shape), np.float32)
        distances = np.linalg.norm(transform_points(matrix, indices.T) - click, axis=1)
        return (2 / (1 + distances / (_CLICK_REACH * plan.radii.max()))).astype(np.float32).reshape(1, *shape)
