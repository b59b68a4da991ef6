"""Learn a fusion's systematic errors from cases whose truth is known, and correct them in new scans.

After Wang et al., "A learning-based wrapper method to correct systematic errors in automatic image segmentation",
NeuroImage 2011. Here one network judges between the two leading classes of a voxel, whichever they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priorseg import threads
from priorseg.fusion.contests import Contests
from priorseg.fusion.network import Network, train
from priorseg.fusion.stack import Fused
from priorseg.progress import SILENT, Progress

FOLDS = 4
_FEWEST_ROWS = 200  # of one pair of classes; rarer pairs are left as voted
_MOST_ROWS = 250_000  # of one case
_STRENGTHS = (0.0, 0.25, 0.5, 0.75)
_PAIR = 2**16  # a pair of classes is numbered first * _PAIR + second


@dataclass(frozen=True)
class Lesson:
    """The contests of one case in which one of the two classes is right. `truth` is 1 where that is the first."""

    pairs: np.ndarray
    odds: np.ndarray
    features: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(cls, contests: Contests, true_classes: np.ndarray) -> Lesson:
        """The lesson of a case whose voxels really belong to `true_classes`."""
        first, second = contests.classes == true_classes.ravel()[contests.voxels]
        rows = np.flatnonzero(first | second)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS)).astype(int)]
        return cls(
            _pairs(contests.classes)[rows], contests.odds[rows], contests.features[rows], first[rows].astype(np.float32)
        )


@dataclass(frozen=True)
class Corrector:
    """`networks` know the sorted `pairs` of classes. Their mean log odds are mixed with the vote's by `strength`."""

    pairs: np.ndarray
    networks: tuple[Network, ...]
    strength: float

    def correct(self, fused: Fused, contests: Contests, numbers: np.ndarray) -> Fused:
        """The fusion with its contests judged again. `numbers` gives each class's learned number, or -1."""
        learned = numbers[contests.classes]
        kinds, known = _look_up(self.pairs, _pairs(learned))
        rows = np.flatnonzero(known & (learned.min(axis=0) >= 0))
        inputs = contests.features[rows], kinds[rows], contests.odds[rows]
        judged = np.mean(threads.map_in_order(lambda network: network.odds(*inputs), self.networks), axis=0)
        odds, voxels = self.strength * judged + (1 - self.strength) * inputs[2], contests.voxels[rows]
        assert fused.runners_up is not None
        labels, confidence = fused.labels.copy(), fused.confidence.copy()
        labels.flat[voxels] = np.where(odds >= 0, *contests.classes[:, rows])
        both = np.minimum(confidence.flat[voxels] + fused.runners_up[1].flat[voxels], 1)
        confidence.flat[voxels] = both / (1 + np.exp(-np.abs(odds)))
        return Fused(labels, confidence)


def learn_corrector(lessons: Sequence[Lesson], progress: Progress = SILENT) -> Corrector | None:
    """Train a network for each fold of the cases. None unless they mend more than they spoil in the cases held out."""
    if len(lessons) < FOLDS:
        return None
    pairs, counts = np.unique(np.concatenate([lesson.pairs for lesson in lessons]), return_counts=True)
    pairs = pairs[counts >= _FEWEST_ROWS]
    if len(pairs) == 0:
        return None

    def rows_of(chosen: Sequence[Lesson]) -> list[np.ndarray]:
        parts = []
        for lesson in chosen:
            kinds, known = _look_up(pairs, lesson.pairs)
            parts.append([column[known] for column in (lesson.features, kinds, lesson.odds, lesson.truth)])
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def run_fold(fold: int) -> tuple[Network, list[int]]:
        features, kinds, odds, truth = rows_of(
            [lesson for index, lesson in enumerate(lessons) if index % FOLDS != fold]
        )
        network = train(features, kinds, odds, truth, len(pairs), fold, progress.silent())
        features, kinds, odds, truth = rows_of(lessons[fold::FOLDS])
        judged = network.odds(features, kinds, odds)
        return network, [np.count_nonzero((share * judged + (1 - share) * odds >= 0) != truth) for share in _STRENGTHS]

    networks, errors = zip(*threads.map_in_order(run_fold, range(FOLDS), progress, "Learning from errors"), strict=True)
    strength = _STRENGTHS[np.sum(errors, axis=0).argmin()]
    return Corrector(pairs, networks, strength) if strength else None


def _pairs(classes: np.ndarray) -> np.ndarray:
    return classes[0].astype(np.int64) * _PAIR + classes[1]


def _look_up(known: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kinds = np.minimum(np.searchsorted(known, pairs), len(known) - 1)
    return kinds, known[kinds] == pairs
