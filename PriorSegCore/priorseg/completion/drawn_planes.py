"""Find the planes of the grid on which structures were drawn, and those on which they were left out on purpose."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np

Planes = tuple[np.ndarray, ...]  # the rising indices along z, y and x

_LINE_WEIGHT = 0.01  # of a voxel in no square of its plane, which is how other views' slices cross that plane
_FAMILIAR_AXIS = 2.0  # the factor on the score of a plane that is parallel to one already found
_NATURAL_CUT = 0.05  # the share of an outline that may lie along a gap between two parts of a structure
_IN_STEP = 2 / 3  # the share of the drawing's planes within its range that a structure is on, if drawn with the rest


def other_axes(axis: int) -> list[int]:
    """The two axes that lie in a plane across `axis`."""
    return [other for other in range(3) if other != axis]


def find_planes(inside: np.ndarray, allowed: Sequence[np.ndarray], usual_axis: int) -> Planes:
    """A greedy cover of a structure's voxels by the `allowed` planes along each axis.

    A drawn plane has many faces exposed for the length of its outline. Covered voxels are taken away, which exposes
    the inner ones of adjacent slices. `usual_axis` settles what the voxels leave open, as for a single dot.
    """
    padded = np.pad(inside, 1)
    strides = [padded.shape[1] * padded.shape[2], padded.shape[2], 1]
    left, voxels = padded.ravel(), np.flatnonzero(padded)
    indices = np.array(np.unravel_index(voxels, padded.shape), np.int32) - 1

    def exposed(axis: int) -> np.ndarray:
        return 2 - left[voxels - strides[axis]].view(np.uint8) - left[voxels + strides[axis]].view(np.uint8)

    def sums(axis: int, values: np.ndarray) -> np.ndarray:
        return np.bincount(indices[axis], values, inside.shape[axis])

    faces = [exposed(axis) for axis in range(3)]
    # With 4 more, a plane that is filled to the edges of the scan has an outline too.
    outlines = [4 + sums(axis, sum(faces) - faces[axis]) for axis in range(3)]
    # A plane that cuts through a stack of slices has much of its outline along the gaps in that stack.
    gaps = [np.pad(~occupied(inside, axis), 1).astype(np.uint8) for axis in range(3)]
    at_gaps = [gaps[axis][indices[axis]] + gaps[axis][indices[axis] + 2] for axis in range(3)]
    cuts = [sums(axis, sum(at_gaps) - at_gaps[axis]) / outlines[axis] for axis in range(3)]
    costs = [outline * (1 + (cut / _NATURAL_CUT) ** 2) for outline, cut in zip(outlines, cuts, strict=True)]
    in_square = np.zeros(indices.shape, bool)
    for axis in range(3):
        for down, across in product(*((-strides[other], strides[other]) for other in other_axes(axis))):
            in_square[axis] |= left[voxels + down] & left[voxels + across] & left[voxels + down + across]

    found = [np.zeros(length, bool) for length in inside.shape]
    while len(voxels):
        scores = []
        for axis in range(3):
            familiar = found[axis].any() or (axis == usual_axis and not any(map(np.any, found)))
            score = sums(axis, exposed(axis) * np.where(in_square[axis], 1, _LINE_WEIGHT)) / costs[axis]
            scores.append(score * allowed[axis] * (_FAMILIAR_AXIS if familiar else 1))
        best = [float(score.max()) for score in scores]
        if max(best) == 0:
            break
        axis = int(np.argmax(best))
        chosen = (scores[axis] >= sorted(best)[1]) & (scores[axis] > 0)
        found[axis] |= chosen
        covered = chosen[indices[axis]]
        left[voxels[covered]] = False
        voxels, indices, in_square = voxels[~covered], indices[:, ~covered], in_square[:, ~covered]
    return tuple(map(np.flatnonzero, found))


def is_solid(inside: np.ndarray) -> bool:
    """Whether a structure, cut to its box, is a body already, with no gap and some thickness all along it."""
    if min(inside.shape) < 3 or not all(occupied(inside, axis).all() for axis in range(3)):
        return False
    core = inside[:-2] & inside[1:-1] & inside[2:]
    core = core[:, :-2] & core[:, 1:-1] & core[:, 2:]
    core = core[:, :, :-2] & core[:, :, 1:-1] & core[:, :, 2:]
    return all(occupied(core, axis).mean() >= 0.5 for axis in range(3))


def occupied(mask: np.ndarray, axis: int) -> np.ndarray:
    """Whether each plane across `axis` has a voxel of `mask`."""
    return np.asarray(mask.any(axis=tuple(other_axes(axis))))


def usual_gap(planes: np.ndarray) -> int | None:
    """The median step between planes that are not adjacent, if there are any."""
    steps = np.diff(planes)
    return round(float(np.median(steps[steps > 1]))) if (steps > 1).any() else None


def left_out_planes(drawn: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each structure, the others' planes on which it is taken to be absent, given all their planes along one axis.

    A structure that has slices of its own says nothing of the others'. One that is drawn on the same slices as the
    rest is absent on those beyond its ends, and on those where it skips a whole step.
    """
    users = Counter(plane for own in drawn for plane in own.tolist())
    every = np.array(sorted(users), int)

    def left_out(own: np.ndarray) -> np.ndarray:
        if not len(own):
            return own
        within = (every >= own[0]) & (every <= own[-1])
        shared = sum(users[plane] > 1 for plane in own.tolist())
        if 2 * shared < len(own) or len(own) < _IN_STEP * within.sum():
            return own[:0]
        apart = np.abs(every[:, None] - own).min(axis=1)
        return every[~within | (apart >= (usual_gap(own) or np.inf))]

    return [left_out(own) for own in drawn]
