"""The majority vote."""

from __future__ import annotations

import numpy as np

from priorseg.consensus.ballot_kernels import count_votes
from priorseg.consensus.ballots import Ballots
from priorseg.consensus.class_maps import checked
from priorseg.consensus.results import Combined
from priorseg.progress import SILENT, Progress
from priorseg.threads import over_slices


def vote(labels: np.ndarray, progress: Progress = SILENT) -> Combined:
    """Give each voxel the class that the most raters give it.

    In a tie, any other class beats the background, and a lower class beats a higher one.

    Parameters
    ----------
    labels
        uint16 classes, shaped (raters, z, y, x). 0 is the background, and 65535 is no vote.

    Returns
    -------
    Combined
        The classes, with shares of the votes cast as probabilities.
    """
    ballots = Ballots.of(*checked(labels), progress, distinct=False)
    return Combined(*ballots.paint(*elect(ballots.votes)))


def elect(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Combined` for each row of `votes`."""
    tables = np.empty(len(votes), np.uint16), np.empty(len(votes), np.float32), np.empty(len(votes), np.float32)
    over_slices(count_votes, len(votes), votes.size, votes, *tables)
    return tables
