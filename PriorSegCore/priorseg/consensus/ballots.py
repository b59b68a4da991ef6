"""The distinct ways in which raters vote. Methods work on these, and not on voxels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.consensus.ballot_kernels import DISPUTED, mark_unanimous, number_ballots
from priorseg.progress import Progress
from priorseg.threads import over_slices

_BATCH = 8_000_000  # votes between two chances to cancel


@dataclass(frozen=True)
class Ballots:
    """`votes[index[z, y, x]]` holds every rater's class in that voxel.

    The first rows of `votes` are the unanimous ballots of each class in turn, whether or not any voxel has them. The
    others follow in the order of their first voxels, which does not depend on the order of the raters.
    """

    votes: np.ndarray
    index: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, classes: int, progress: Progress, distinct: bool = True) -> Ballots:
        """The ballots of class maps that have been `checked`.

        Without `distinct` they may repeat, for a method that takes less time to count a ballot than to look it up.
        """
        flat = labels.reshape(len(labels), -1)
        index = np.empty(flat.shape[1], np.int32)
        over_slices(mark_unanimous, len(index), flat.size, flat, index)
        disputed = int(np.count_nonzero(index == DISPUTED))
        most = min(disputed, (classes + 1) ** len(labels))
        votes = np.empty((classes + most + 1, len(labels)), np.uint16)
        votes[:classes] = np.arange(classes)[:, None]
        slots = np.zeros(1 << (2 * most).bit_length() if distinct or most < disputed else 0, np.int32)
        found, batch = classes, _BATCH // len(labels)
        for first in range(0, len(index), batch):
            progress.update(first / len(index), "Collecting votes")
            found = number_ballots(flat, index, slots, votes, found, first, min(first + batch, len(index)))
        return cls(votes[:found], index.reshape(labels.shape[1:]))

    def paint(self, *tables: np.ndarray) -> list[np.ndarray]:
        """For each table with an entry a ballot, the map of each voxel's entry."""
        return [table[self.index] for table in tables]
