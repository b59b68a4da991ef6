"""Spoil a case, so that a benchmark has enough bad results to count. Each gives a scan and its true label map."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from priorseg.geometry.grids import image_like

Pair = tuple[sitk.Image, sitk.Image]

_WALL = 0.12  # of an organ's depth; so much round it goes with it


def cropped(pair: Pair, random: np.random.Generator) -> Pair:
    """The field of view ends between a third and two thirds of the way through the structures."""
    box = ndimage.find_objects(np.sign(sitk.GetArrayViewFromImage(pair[1])).astype(np.uint8))[0][::-1]
    axis = random.choice([own for own in range(3) if box[own].stop - box[own].start >= 12])
    edge = int(box[axis].start + random.uniform(1 / 3, 2 / 3) * (box[axis].stop - box[axis].start))
    kept = [slice(None)] * 3
    kept[axis] = slice(edge) if random.random() < 0.5 else slice(edge, None)
    return pair[0][tuple(kept)], pair[1][tuple(kept)]


def noisy(pair: Pair, random: np.random.Generator) -> Pair:
    """With white noise of a quarter to twice the deviation of the intensities in the box round the structures."""
    voxels, labels = map(sitk.GetArrayFromImage, pair)
    deviation = voxels[ndimage.find_objects(np.sign(labels).astype(np.uint8))[0]].std() * 2 ** random.uniform(-2, 1)
    return image_like(voxels + np.float32(deviation) * random.standard_normal(voxels.shape, "f4"), pair[0]), pair[1]


def noisy_air(pair: Pair, random: np.random.Generator) -> Pair:
    """What is dark and reaches the scan's edge is noise as bright as tissue, as in an MP2RAGE scan."""
    voxels = sitk.GetArrayFromImage(pair[0]).astype(np.float32)
    low, high = np.percentile(voxels, (5, 99.5))
    dark, _ = ndimage.label(voxels < low + 0.06 * (high - low))
    is_air = np.isin(dark, dark[:, [0, -1]]) & (dark > 0) & (sitk.GetArrayViewFromImage(pair[1]) == 0)
    voxels[is_air] = random.uniform(low, high, np.count_nonzero(is_air))
    return image_like(voxels, pair[0]), pair[1]


def other_contrast(pair: Pair, random: np.random.Generator) -> Pair:
    """Bright is dark and dark is bright, by a curve."""
    voxels = sitk.GetArrayFromImage(pair[0]).astype(np.float32)
    low, high = np.percentile(voxels, (0.5, 99.5))
    return image_like(
        1 - ((voxels - low) / (high - low)).clip(0, 1) ** np.float32(random.uniform(0.6, 1.5)), pair[0]
    ), pair[1]


def other_scanner(pair: Pair, random: np.random.Generator) -> Pair:
    """The tissues keep their order of brightness, but their contrasts change, and the scan is less sharp."""
    voxels, labels = sitk.GetArrayFromImage(pair[0]).astype(np.float32), sitk.GetArrayViewFromImage(pair[1])
    around = voxels[ndimage.find_objects(np.sign(labels).astype(np.uint8))[0]]
    knots = np.unique([voxels.min(), *np.percentile(around, (3, 20, 50, 80, 97)), voxels.max()])
    curve = np.append(0, np.cumsum(np.diff(knots) * 2 ** random.uniform(-1.7, 1.7, len(knots) - 1)))
    spacing = np.array(pair[0].GetSpacing()[::-1])
    sigmas = random.uniform(0, 0.8) * spacing.min() / spacing * (np.array(voxels.shape) > 1)
    return image_like(ndimage.gaussian_filter(np.interp(voxels, knots, curve).astype("f4"), sigmas), pair[0]), pair[1]


def coarser(pair: Pair, random: np.random.Generator) -> Pair:
    """As from another scanner, with voxels twice as long along one or all of the finest axes."""
    image, labels = other_scanner(pair, random)
    spacing, is_long = np.array(image.GetSpacing()), np.array(image.GetSize()) >= 32
    axes = np.flatnonzero(is_long & (spacing < 1.5 * spacing[is_long].min()))
    factors = 1 + np.isin(range(3), axes if random.random() < 0.5 else random.choice(axes))
    image = sitk.BinShrink(image, factors.tolist())
    return image, sitk.Resample(labels, image, sitk.Transform(), sitk.sitkLabelLinear)


def removed(pair: Pair, random: np.random.Generator, is_put_back: bool = False) -> Pair:
    """A third of the structures, or at least one, are painted over with their surroundings."""
    voxels, labels = sitk.GetArrayFromImage(pair[0]).astype(np.float32), sitk.GetArrayFromImage(pair[1])
    spacing, values = np.array(pair[0].GetSpacing()[::-1]), np.unique(labels)[1:]
    for value in random.choice(values, max(len(values) // 3, 1), replace=False):
        if not (where := np.argwhere(labels == value)).size:
            continue
        margin = 8 + np.ptp(where, axis=0) // 8
        low, high = np.maximum(where.min(axis=0) - margin, 0), where.max(axis=0) + margin + 1
        box, own = tuple(map(slice, low, high)), voxels[tuple(where.T)]
        _paint_over(voxels[box], labels[box] == value, spacing, random)
        labels[tuple(where.T)] = 0
        if is_put_back:
            direction = random.normal(size=3) * (np.array(labels.shape) > 1)
            distance = random.uniform(0.5, 1.5) * np.sqrt((where * spacing).var(axis=0).sum())
            where += np.rint(distance * direction / np.linalg.norm(direction) / spacing).astype(int)
            within = ((where >= 0) & (where < labels.shape)).all(axis=1)
            voxels[tuple(where[within].T)], labels[tuple(where[within].T)] = own[within], value
    return image_like(voxels, pair[0]), image_like(labels, pair[1])


def displaced(pair: Pair, random: np.random.Generator) -> Pair:
    """As `removed`, and each is put back about its own radius away."""
    return removed(pair, random, is_put_back=True)


def _paint_over(voxels: np.ndarray, inside: np.ndarray, spacing: np.ndarray, random: np.random.Generator) -> None:
    sigmas = spacing.min() / spacing * (np.array(voxels.shape) > 1)
    wall = max(_WALL * ndimage.distance_transform_edt(inside, spacing).max(), 1.5 * spacing.min())
    hole = ndimage.distance_transform_edt(~inside, spacing) <= wall
    nearest = ndimage.distance_transform_edt(hole, spacing, return_distances=False, return_indices=True)
    grain = (voxels - ndimage.gaussian_filter(voxels, sigmas))[inside]
    noise = np.median(np.abs(grain)) * random.standard_normal(np.count_nonzero(hole))
    voxels[hole] = ndimage.gaussian_filter(voxels[tuple(nearest)], 2 * sigmas)[hole] + noise


SPOILS: dict[str, Callable[[Pair, np.random.Generator], Pair]] = {
    "as it is": lambda pair, random: pair,
    "cropped": cropped,
    "noisy": noisy,
    "noisy air": noisy_air,
    "other contrast": other_contrast,
    "other scanner": other_scanner,
    "coarser": coarser,
    "removed": removed,
    "displaced": displaced,
}
