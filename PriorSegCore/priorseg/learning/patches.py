"""Training patches, cut from the cases with data augmentation: new shapes, poses and intensities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorseg.learning.plan import NetworkView
from priorseg.sampling import Grid, Volume, Warp, blur, transform_points
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.sampling.matrices import affine, rotation

_BATCH_2D, _BATCH_3D = 40_000, 60_000  # voxels
_MOST_CLASSES = 16  # in a batch, unless it shows more; the others lie elsewhere, and cost time for nothing
_ON_A_STRUCTURE = 0.7  # the share of patches; the others lie anywhere
_AS_SCANNED = 0.3  # the share of patches that keep the case's own voxels
_TURN_2D, _TURN_3D, _SCALE, _STRETCH = 0.25, 0.09, 0.08, 0.05  # standard deviations, in radians and as logarithms
_RESHAPING = 1.0  # the most that is taken of the difference between two cases' shapes
_MISPLACEMENT = 0.04  # a standard deviation, in radii of the structures
_NODES = 4  # voxels between those of a patch's deformation
_GAIN, _OFFSET, _CURVE = 0.15, 0.2, 0.12  # standard deviations, in standard intensities
_KNOTS, _BIAS = np.linspace(-3, 3, 7), 0.7  # of the curve, and a bias field's strength beside the whole patch's change
_CLICKED = 0.5  # the share of patches


@dataclass(frozen=True, eq=False)
class TrainingCase:
    """A case, or its mirror image.

    `labels` lies on `label_grid`, and `table` gives the network's class for each, or `ABSTAIN`. `judged` says which
    classes it was outlined for. `points` has a sample of each structure, in the scan's frame.
    """

    view: NetworkView
    labels: np.ndarray
    label_grid: Grid
    table: np.ndarray
    judged: np.ndarray
    points: Sequence[np.ndarray]


class Batch(NamedTuple):
    """Patches: float32 `images` (patches, z, y, x, inputs), and uint16 `labels` (patches, z, y, x).

    Only the int64 `classes` compete in it. `judged` says which of those each patch was outlined for.
    """

    images: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    judged: np.ndarray


def batch_size(patch: tuple[int, ...]) -> int:
    """How many patches of this shape make a batch."""
    return max(round((_BATCH_2D if patch[0] == 1 else _BATCH_3D) / np.prod(patch)), 2)


def random_batch(cases: Sequence[TrainingCase], shapes: Sequence[Volume], random: np.random.Generator) -> Batch:
    """`shapes` are the displacements from the template to some cases. Their differences span the modes of shape."""
    chosen = [cases[index] for index in random.integers(len(cases), size=batch_size(cases[0].view.plan.patch))]
    images, labels = map(np.array, zip(*(_random_patch(case, shapes, random) for case in chosen), strict=True))
    judged = np.array([case.judged for case in chosen])
    is_shown = np.bincount(labels[labels != ABSTAIN], minlength=judged.shape[1]) > 0
    is_shown[0] = True
    others = random.permutation(np.flatnonzero(~is_shown))[: max(_MOST_CLASSES - is_shown.sum(), 0)]
    classes = np.union1d(np.flatnonzero(is_shown), others).astype(np.int64)
    return Batch(np.ascontiguousarray(np.moveaxis(images, 1, -1)), labels, classes, judged[:, classes].copy("C"))


def _random_patch(
    case: TrainingCase, shapes: Sequence[Volume], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    view, shape = case.view, case.view.plan.patch
    points = case.points[int(random.integers(len(case.points)))]
    point = points[random.integers(len(points))]
    center, middle = _random_center(view, point, random), np.array(shape) // 2
    if random.random() < _AS_SCANNED:
        warp = Warp(view.lattice @ affine(np.eye(3), center, middle))
    else:
        matrix = view.lattice @ affine(_random_linear(view, random), center, middle)
        warp = Warp(matrix, _random_reshaping(view, matrix, shapes, random)) if len(shapes) > 1 else Warp(matrix)
    images, inside = warp.resample(view.volume, Grid.of_indices(shape))
    labels = case.table[warp.resample_labels(case.labels, case.label_grid, Grid.of_indices(shape))]
    labels[inside == 0] = ABSTAIN
    positions = view.positions(warp.matrix, shape, point if random.random() < _CLICKED else None)
    if view.plan.is_placed:
        positions += random.normal(0, _MISPLACEMENT, (3, 1, 1, 1)).astype(np.float32)
    return np.concatenate([_random_intensities(images, random), positions]), labels


def _random_center(view: NetworkView, point: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The network's index of a voxel near the `point` or anywhere, such that most of the patch is in the volume."""
    to_index, patch = np.linalg.inv(view.lattice), np.array(view.plan.patch)
    corners = transform_points(to_index, view.volume.grid.corners())
    low, high = corners.min(axis=0), corners.max(axis=0)
    inset = np.minimum(0.4 * (patch - 1), (high - low) / 2)
    if random.random() < _ON_A_STRUCTURE:
        center = transform_points(to_index, point) + random.normal(0, 0.15, 3) * (patch - 1)
    else:
        center = low - 0.5 + random.random(3) * (high - low + 1)
    return np.rint(np.clip(center, low + inset, high - inset) + random.normal(0, 0.06, 3) * (patch - 1))


def _random_linear(view: NetworkView, random: np.random.Generator) -> np.ndarray:
    """A 3x3 matrix on the network's indices. Slices stay in their plane."""
    plan, spacing = view.plan, np.linalg.norm(view.lattice[:3, :3], axis=0)
    scales = np.exp(random.normal(0, _SCALE if plan.is_placed else 2 * _SCALE) + random.normal(0, _STRETCH, 3))
    if plan.is_flat:
        scales[0], turn = 1, rotation(0, random.normal(0, _TURN_2D))
    else:
        first, second, third = (rotation(axis, random.normal(0, _TURN_3D)) for axis in range(3))
        turn = first @ second @ third
    return turn * scales * spacing / spacing[:, None]


def _random_reshaping(
    view: NetworkView, matrix: np.ndarray, shapes: Sequence[Volume], random: np.random.Generator
) -> Volume:
    """A displacement of a patch's indices by part of the difference between two cases' shapes."""
    shape = tuple((length + _NODES - 2) // _NODES + 1 for length in view.plan.patch)
    nodes = Grid(shape, np.full(3, float(_NODES)), np.zeros(3))
    to_template = Warp(np.linalg.solve(view.pose, matrix))
    first, second = (to_template.resample(shapes[index], nodes).values for index in random.permutation(len(shapes))[:2])
    to_indices = random.uniform(0, _RESHAPING) * np.linalg.inv(to_template.matrix[:3, :3]) * nodes.axes[:, None]
    return Volume(np.ascontiguousarray(np.tensordot(to_indices, first - second, 1), np.float32), nodes)


def _random_intensities(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another sharpness, contrast, bias field and noise, for each channel."""
    channels, shape = len(images), images.shape[1:]
    if random.random() < 0.3:
        images = images + np.float32(random.uniform(-1, 1)) * (blur(images, (0.5, 0.5, 0.5)) - images)
    strength = float(random.random() < 0.7)
    images = np.array(
        [own + np.interp(own, _KNOTS, strength * random.normal(0, _CURVE, len(_KNOTS))) for own in images], np.float32
    )
    nodes = Grid(tuple(min(length, 4) for length in shape), np.array(shape) / 3, np.zeros(3))
    field = random.normal(size=(2 * channels, 1, 1, 1)) + strength * _BIAS * random.normal(
        size=(2 * channels, *nodes.shape)
    )
    gain, offset = np.split(Warp().resample(Volume(field.astype(np.float32), nodes), Grid.of_indices(shape)).values, 2)
    images = images * np.exp(_GAIN * gain) + _OFFSET * offset
    if random.random() < 0.3:
        images += np.float32(random.uniform(0, 0.2)) * random.standard_normal(images.shape, np.float32)
    return images
