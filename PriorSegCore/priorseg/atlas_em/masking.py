"""Where an image has been masked, as when a brain is stripped of its skull."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg.atlas_em.sources import Source
from priorseg.sampling import Frame, Volume, boxes
from priorseg.sampling.grid import bounding_box

_LEAST_BLANK = 0.05  # of an image; the lowest value is a fill, not a measurement, if it is so common


def anatomy_of(template: sitk.Image) -> Source:
    """1 in the template's field of view, except where it has been masked."""
    frame = Frame(template)
    voxels = frame.view(template)
    blank = blank_voxels(template, voxels)
    inside = np.isfinite(voxels).all(axis=0) & (True if blank is None else ~blank)
    box = boxes.widened(bounding_box(inside) or boxes.NOWHERE, 1, inside.shape)
    return Source(Volume(inside[box].astype(np.float32, "C")[None], frame.grid.cropped(box)), frame.to_patient)


def blank_voxels(image: sitk.Image, array: np.ndarray) -> np.ndarray | None:
    """The voxels of a (channels, z, y, x) part of `image` that the fill value joins to its edge, if there are any."""
    from scipy.ndimage import label

    sample = some_voxels(image)
    fill = np.fmin.reduce(sample, axis=0)
    if (sample == fill).all(axis=1).mean() < _LEAST_BLANK:
        return None
    filled = (array == fill.astype(array.dtype).reshape(-1, 1, 1, 1)).all(axis=0)
    if not filled.any():
        return None
    pieces, count = label(filled)
    reaches_edge = np.zeros(count + 1, bool)
    for axis in np.flatnonzero(np.array(filled.shape) > 1):
        reaches_edge[pieces.take([0, -1], axis)] = True
    reaches_edge[0] = False
    return reaches_edge[pieces]


def some_voxels(image: sitk.Image) -> np.ndarray:
    """Voxels from all over an image, shape (count, channels)."""
    voxels = Frame(image).view(image)
    step = max(round((voxels[0].size / 50_000) ** (1 / 3)), 1)
    return voxels[:, ::step, ::step, ::step].reshape(len(voxels), -1).T.copy()
