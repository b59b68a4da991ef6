"""Learn from the drawn slices what the two sides of each structure's border look like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorseg.completion.scaled_scan import ScaledScan
from priorseg.fusion.box_kernels import box_means
from priorseg.learning.mlp import PRIOR_WEIGHT, Network, train_network
from priorseg.progress import Progress
from priorseg.runtime import threads
from priorseg.sampling.grid import widened_box

_STEPS = np.vstack([np.eye(3, dtype=np.int64), -np.eye(3, dtype=np.int64)])
# The first and last offsets of boxes: the voxel, two cubes round it, its neighbours, and a cube on each side of it.
_BOXES = np.array(
    [
        *([np.full(3, -radius), np.full(3, radius)] for radius in (0, 1, 2)),
        *([step, step] for step in _STEPS),
        *([2 * step - 1, 2 * step + 1] for step in _STEPS),
    ],
    np.int64,
)
_FARTHEST = int(_BOXES.max())
_TILE = 48  # voxels; only the tiles that a border passes through are read
_WIDTHS = (32, 16)
_PASSES = 8
_MOST_ROWS_SEEN = 400_000
_SUREST = 4.0  # log odds


def feature_count(channels: int) -> int:
    """The length of a row from `describe`."""
    return 3 + channels * len(_BOXES)


def describe(scan: ScaledScan, voxels: np.ndarray, centre: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """A row of features for each row of (z, y, x) indices: the voxel's place in the structure, and its surroundings."""
    features = np.empty((len(voxels), feature_count(scan.channels)), np.float32)
    features[:, :3] = (voxels - centre) / extent
    tiles = np.ravel_multi_index(tuple(voxels.T // _TILE), np.array(scan.shape) // _TILE + 1)
    order = np.argsort(tiles, kind="stable")
    for rows in filter(len, np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)):
        own = voxels[rows].T.copy()
        box = widened_box(tuple(map(slice, own.min(axis=1), own.max(axis=1) + 1)), _FARTHEST, scan.shape)
        within = np.ascontiguousarray(own.T - [side.start for side in box], np.int64)
        means = np.empty((len(rows), len(_BOXES)), np.float32)
        for number, channel in enumerate(scan[box]):
            box_means(channel, within, _BOXES, means)
            means[:, 3:9] -= means[:, :1]
            means[:, 9:] -= means[:, 1:2]
            features[rows, feature_count(number) : feature_count(number + 1)] = means
    return features


class BorderSamples(NamedTuple):
    """Voxels near one structure's outlines. `halves` is 0 or 1, by turns from one drawn slice to the next."""

    features: np.ndarray
    inside: np.ndarray
    halves: np.ndarray


@dataclass(frozen=True)
class BorderClassifier:
    """Two networks for all structures. Each has not seen one half of the slices, on which it can be tested."""

    networks: Sequence[Network]

    @classmethod
    def train(cls, samples: Sequence[BorderSamples], progress: Progress) -> BorderClassifier:
        """A structure's kind is its place in `samples`."""
        features, inside, halves = map(np.concatenate, zip(*samples, strict=True))
        kinds = np.repeat(np.arange(len(samples)), [len(own.inside) for own in samples])
        # With the share of each side given as the prior, the networks learn only what the image adds to it.
        odds = np.array([np.log((own.inside.sum() + 1) / ((~own.inside).sum() + 1)) for own in samples], np.float32)

        def without(half: int) -> Network:
            rows = halves != half
            return train_network(
                features[rows],
                kinds[rows],
                odds[kinds[rows]] / np.float32(PRIOR_WEIGHT),
                inside[rows].astype(np.float32),
                kind_count=len(samples),
                seed=half,
                progress=progress,
                widths=_WIDTHS,
                passes=min(_PASSES, _MOST_ROWS_SEEN / max(int(rows.sum()), 1)),
            )

        return cls(threads.map_in_order(without, (0, 1), progress, "Learning from the drawn slices"))

    def log_odds(self, features: np.ndarray, kind: int) -> np.ndarray:
        """How much each row looks like the inside, to each network: shape (2, rows)."""
        kinds, even = np.full(len(features), kind), np.zeros(len(features), np.float32)
        return np.clip([network.predict(features, kinds, even) for network in self.networks], -_SUREST, _SUREST)
