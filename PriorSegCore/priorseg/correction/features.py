"""Describe the places round a structure's boundary, so that a correction of one can be carried to those like it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from priorseg.mrf.appearance import learn_appearance
from priorseg.numerics import expit
from priorseg.sampling import Grid, Volume, isotropic_blur

_BAND = 3.0  # cells on either side of the boundary, whose intensities set the scale
_MOST_DOUBT = 0.45
_NEAREST = 0.05  # cells; no voxel's centre lies on the boundary itself
_HEAVY_TAIL = 5.0  # cells, at which depth levels off: an error of ten is hardly rarer than one of five
_NO_BOUNDARY = 0.5  # cells; the depth of all places if the box shows no boundary
_RAMP = 1.5  # cells over which a binned mask goes from 0 to 1
_IMAGE_VARIANCE, _SHAPE_VARIANCE, _WIDE_VARIANCE = 0.36, 1.0, 4.0  # in cells squared


class Features(NamedTuple):
    """Each is a float32 array with a leading axis for its components, and then either a grid's shape or one of places.

    Attributes
    ----------
    position, depth
        In cells. The depth is the signed distance from the boundary, positive inside.
    smooth_depth, normal
        The depth without the voxels' steps, and its gradient.
    intensity, edge
        For each channel, the standardised intensity and its slope along the normal.
    likeness
        From -1 for an intensity that only the surroundings have, to 1 for one that only the structure has.
    doubt, doubt_nearby
        The chance that the label is wrong, and its local mean.
    opinions
        How each alternative outline differs from their mean, and that mean from the structure.
    """

    position: np.ndarray
    depth: np.ndarray
    smooth_depth: np.ndarray
    normal: np.ndarray
    intensity: np.ndarray
    edge: np.ndarray
    likeness: np.ndarray
    doubt: np.ndarray
    doubt_nearby: np.ndarray
    opinions: np.ndarray

    def at_cells(self, flat: np.ndarray) -> Features:
        """Those at some flat indices."""
        return Features(*(own.reshape(len(own), self.depth.size).take(flat, axis=1) for own in self))

    def at_points(self, points: np.ndarray, grid: Grid) -> Features:
        """Those at (n, 3) points in millimetres, if they lie on `grid`."""
        return Features(*(Volume(own, grid).sample(points).T for own in self))


def describe(
    inside: Volume, image: np.ndarray, doubt: np.ndarray | None, alternatives: np.ndarray | None, voxel: float
) -> Features:
    """The features on the grid of `inside`, which has the structure's share of each cell. `voxel` is a voxel's width.

    The arrays have the shape (components, z, y, x). Without a map of `doubt`, all of the boundary is doubted alike.
    """
    grid, share = inside.grid, inside.array
    steps, mask = grid.spacing / grid.finest, share[0] > 0.5

    def slopes(array: np.ndarray) -> np.ndarray:
        pairs = enumerate(steps.tolist(), 1)
        return np.array(
            [np.gradient(array, step, axis=axis) if grid.axes[axis - 1] else 0 * array for axis, step in pairs]
        )

    if doubt is None:
        doubt = 0.5 - np.abs(isotropic_blur(share, grid, _SHAPE_VARIANCE / 2) - 0.5)
    doubt, depth = doubt.clip(0, _MOST_DOUBT), signed_distance(mask, steps)[None]
    smooth_depth = isotropic_blur(depth, grid, _SHAPE_VARIANCE)
    normal = slopes(isotropic_blur(smooth_depth, grid, _SHAPE_VARIANCE))[:, 0]

    is_near = np.abs(depth[0]) < _BAND
    near = image[:, is_near if is_near.any() else ...].reshape(len(image), -1).astype(float)
    mean, deviation = (own.reshape(-1, 1, 1, 1) for own in (near.mean(axis=1), near.std(axis=1) + 1e-30))
    intensity = isotropic_blur(((image - mean) / deviation).clip(-6, 6), grid, _IMAGE_VARIANCE)
    members = [np.flatnonzero(own) for own in (mask, ~mask & is_near)]
    likeness = np.zeros_like(depth)
    if all(own.size for own in members):
        model = learn_appearance(intensity, members)
        bins = model.bins(intensity)
        likeness[0] = np.tanh((model.costs(1, bins) - model.costs(0, bins)) / 2)
    intensity /= np.float32(np.sqrt(len(image)))

    opinions = np.zeros_like(depth)
    if alternatives is not None:
        soft = isotropic_blur(alternatives, grid, _SHAPE_VARIANCE)
        usual = soft.mean(axis=0, keepdims=True)
        opinions = np.concatenate([(soft - usual) / np.float32(np.sqrt(len(soft))), usual - expit(2 * smooth_depth)])

    # The boundary passes close by a voxel that is in doubt, and through a cell that the structure only partly fills.
    distance = np.abs(depth)
    if grid.finest > voxel:
        distance = np.where(distance < 1, np.minimum(distance, _RAMP * np.abs(share - 0.5)), distance)
    distance = np.maximum(distance - doubt * np.float32(voxel / grid.finest), _NEAREST)
    distance = _HEAVY_TAIL * np.tanh(distance / _HEAVY_TAIL)
    return Features(
        position=np.indices(grid.shape, np.float32) * steps.astype(np.float32).reshape(3, 1, 1, 1),
        depth=np.copysign(distance, depth),
        smooth_depth=smooth_depth,
        normal=np.ascontiguousarray(normal),
        intensity=intensity,
        edge=(slopes(intensity) * normal[:, None]).sum(axis=0),
        likeness=likeness,
        doubt=doubt,
        doubt_nearby=isotropic_blur(doubt, grid, _WIDE_VARIANCE),
        opinions=opinions,
    )


def signed_distance(mask: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From each cell to a boundary that runs half a cell from the outermost ones. It is positive inside."""
    if mask.all() or not mask.any():
        return np.where(mask, np.float32(_NO_BOUNDARY), np.float32(-_NO_BOUNDARY))
    return np.where(mask, distance_to(~mask, steps) - 0.5, 0.5 - distance_to(mask, steps))


def distance_to(mask: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From each cell to the nearest one of a mask."""
    image = sitk.GetImageFromArray(np.ascontiguousarray(mask).view(np.uint8))
    image.SetSpacing(steps[::-1].tolist())
    distances = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
    return np.where(mask, np.float32(0), sitk.GetArrayViewFromImage(distances))
