"""Describe each voxel that two classes contest, for a corrector to judge.

The description does not depend on which classes they are, so one small network serves any number of labels.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg import threads
from priorseg.fusion.box_kernels import box_means
from priorseg.fusion.stack import Fused, Stack

_LEAST_SHARE = 0.002  # of the runner-up; below it the vote is not in doubt
_STAR = np.array([(0, 0, 0), *np.eye(3, dtype=int), *-np.eye(3, dtype=int)])
# Cubes, rods and plates by their half-widths. Plates show a boundary that raters always draw flat.
_HALF_WIDTHS = np.array([(1, 1, 1), (4, 4, 4), *4 * np.eye(3, dtype=int), *12 * (1 - np.eye(3, dtype=int))])
_NEIGHBOURS = np.stack([_STAR, _STAR], axis=1)
_SURROUNDINGS = np.stack([-_HALF_WIDTHS, _HALF_WIDTHS], axis=1)
_BOXES = np.concatenate([_NEIGHBOURS, _SURROUNDINGS])
_LOOKS = _BOXES[: len(_STAR) + 2]  # the image is read at the neighbours and in the two cubes


@dataclass(frozen=True)
class Contests:
    """At the flat indices `voxels`, the two leading `classes`, the lower first, with shape (2, n).

    `odds` is the log of the first one's share of the vote over the second's, and `features` has a row for each voxel.
    """

    voxels: np.ndarray
    classes: np.ndarray
    odds: np.ndarray
    features: np.ndarray


def feature_count(channels: int) -> int:
    """The length of a row of features."""
    appearance = len(_LOOKS) + 1  # and the difference from the atlases
    support = len(_BOXES) + 2 * 3  # and the point's place within either class
    return channels * appearance + support + 2  # and the odds, and the plain vote


def find_contests(stack: Stack, fused: Fused) -> Contests:
    """The contested voxels of a fusion that kept its runners-up."""
    assert fused.runners_up is not None
    rivals, rival_shares = fused.runners_up
    voxels = np.flatnonzero(rival_shares > _LEAST_SHARE)
    points = np.stack(np.unravel_index(voxels, rivals.shape), axis=1)
    winners = fused.labels.ravel()[voxels]
    classes = np.sort([winners, rivals.ravel()[voxels]], axis=0)
    odds = np.log((fused.confidence.ravel()[voxels] + 0.01) / (rival_shares.ravel()[voxels] + 0.01))
    odds[classes[0] != winners] *= -1

    in_stack = np.ravel_multi_index(tuple((points + [side.start or 0 for side in stack.interior]).T), stack.grid.shape)
    votes = np.zeros(len(voxels), np.float32)
    for labels in stack.labels:
        own = labels.ravel()[in_stack]
        votes += np.subtract(own == classes[0], own == classes[1], dtype=np.float32) / len(stack.labels)
    looks = [_appearance(stack, channel, points, in_stack) for channel in range(len(stack.target))]
    columns = [*looks, _support(fused, rivals, rival_shares, classes, points), odds / 2, votes]
    return Contests(voxels, classes, odds, np.column_stack(columns))


def _appearance(stack: Stack, channel: int, points: np.ndarray, in_stack: np.ndarray) -> np.ndarray:
    """A channel at and round each point, and how far it is there from the atlases' mean."""
    image = np.ascontiguousarray(stack.target[channel][stack.interior])
    values = _means(image, points, _LOOKS)
    mean, deviation = (values[:, 0].mean(), values[:, 0].std() + 1e-3) if len(points) else (0, 1)
    expected = sum(atlas[channel].ravel()[in_stack] for atlas in stack.images) / len(stack.images)
    return np.column_stack([values - mean, 2 * (values[:, 0] - expected)]) / deviation


def _support(
    fused: Fused, rivals: np.ndarray, rival_shares: np.ndarray, classes: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """How the two classes' shares compare in each box, and where the point lies within each class."""
    shares = np.empty((classes.size, len(_BOXES)), np.float32)
    places = np.empty((classes.size, 3), np.float32)
    order = np.argsort(classes.ravel(), kind="stable")
    found, starts = np.unique(classes.ravel()[order], return_index=True)

    def measure(job: tuple[int, np.ndarray]) -> None:
        number, rows = job
        own = points[rows % len(points)]
        first = np.maximum(own.min(axis=0) - _HALF_WIDTHS.max(), 0)
        box = tuple(map(slice, first, own.max(axis=0) + _HALF_WIDTHS.max() + 1))
        share = (fused.labels[box] == number) * fused.confidence[box] + (rivals[box] == number) * rival_shares[box]
        shares[rows] = _means(share, own - first, _BOXES)
        places[rows] = (own - own.mean(axis=0)) / (own.std(axis=0) + 0.5)

    threads.map_in_order(measure, list(zip(found, np.split(order, starts[1:]), strict=False)))
    first, second = np.split(shares, 2)
    return np.column_stack([2 * (first - second) / (first + second + 0.01), *np.split(places, 2)])


def _means(values: np.ndarray, points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    out = np.empty((len(points), len(boxes)), np.float32)
    box_means(values, points, boxes, out)
    return out
