"""Where a result's doubt is thicker than the skin of doubt that every boundary has."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

LEAST_DOUBT = 0.1  # of a voxel that counts
THICK = 1.5  # times the usual skin
_BEYOND = 1.25 * THICK
_REACHES = (1.5, 12.0)  # the least and the most voxels over which doubt is averaged, as a Gaussian's deviation
_THINNEST = 0.25  # voxels' worth of doubt across a boundary; no skin counts as thinner


def thick_doubt(confidence: np.ndarray, layers: Iterable[np.ndarray], spacing: np.ndarray) -> np.ndarray:
    """For each doubtful voxel, the doubt round it as a multiple of what is usual on the boundaries of the `layers`.

    Doubt beyond the skin's reach counts as thick however faint it is, as where one rater of four has drawn far more.
    The other voxels get 0. The arrays have one shape, and `spacing` is along their axes.
    """
    from scipy import ndimage  # slow to import, and of no use until the overlay is asked for

    doubt = 1 - confidence.astype(np.float32)
    is_doubtful = doubt > LEAST_DOUBT
    boundary = _boundary(layers, doubt.shape)
    skin = 2 * int(is_doubtful.sum()) / max(int(boundary.sum()), 1)  # voxels across
    reach = float(np.clip(skin / 2, *_REACHES))
    finest = spacing[np.array(doubt.shape) > 1].min(initial=spacing.max())
    around = ndimage.gaussian_filter(doubt, reach * finest / spacing, truncate=2.5)
    usual = float(np.median(around[boundary])) if boundary.any() else 0.0
    around /= np.float32(max(usual, _THINNEST / (reach * np.sqrt(2 * np.pi))))
    radii = np.rint((THICK * reach - 1) * finest / spacing).astype(int)
    is_skin = ndimage.maximum_filter(boundary, 2 * radii + 1)
    return np.where(is_skin, around, np.maximum(around, np.float32(_BEYOND))) * is_doubtful


def _boundary(layers: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The voxels on both sides of it."""
    boundary = np.zeros(shape, bool)
    for layer in layers:
        for axis in range(layer.ndim):
            labels, marks = np.moveaxis(layer, axis, 0), np.moveaxis(boundary, axis, 0)
            differs = labels[1:] != labels[:-1]
            marks[1:] |= differs
            marks[:-1] |= differs
    return boundary
