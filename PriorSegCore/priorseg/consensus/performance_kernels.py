"""The steps of STAPLE, over distinct ballots. Tables are indexed (rater, class given, true class)."""

import numpy as np

from priorseg.compilation import helper, kernel
from priorseg.sampling.label_kernels import ABSTAIN

_TIE = 1e-9  # posteriors that are closer than this differ only by rounding
_RESCALE = 8  # raters; the product of so many rates cannot underflow


@helper
def _tally(votes: np.ndarray, row: int, true: int, voxels: float, tallies: np.ndarray) -> None:
    for rater in range(votes.shape[1]):
        if votes[row, rater] != ABSTAIN:
            tallies[rater, votes[row, rater], true] += voxels


@kernel("void(u2[:, ::1], f8[::1], b1, f8[:, :, ::1], i8, i8)")
def tally_votes(
    votes: np.ndarray, voxels: np.ndarray, in_proportion: bool, tallies: np.ndarray, first: int, last: int
) -> None:
    """Tally each ballot's voxels as shared among its classes `in_proportion` to votes, or else as its clear winner."""
    counts = np.zeros(ABSTAIN + 1, np.int32)
    for row in range(first, last):
        most, total = 0, 0
        for label in votes[row]:
            if label != ABSTAIN:
                counts[label] += 1
                most = max(most, counts[label])
        least = 1 if in_proportion else max(most, 1)
        for label in votes[row]:
            total += counts[label] >= least
        for label in votes[row]:
            if counts[label] >= least and (in_proportion or total == most):
                _tally(votes, row, label, voxels[row] * counts[label] / total, tallies)
            counts[label] = 0


@kernel(
    "void(u2[:, ::1], f8[::1], f8[::1], f8[:, :, ::1], i8[::1], u2[::1], f8[:, :, ::1], "
    "b1[::1], u2[::1], f4[::1], f4[::1], i8, i8)"
)
def weigh_ballots(
    votes: np.ndarray,
    voxels: np.ndarray,
    prior: np.ndarray,
    confusion: np.ndarray,
    starts: np.ndarray,
    possible: np.ndarray,
    tallies: np.ndarray,
    unexplained: np.ndarray,
    winners: np.ndarray,
    confidence: np.ndarray,
    probability: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Tally each ballot's voxels by its posterior, and note its likeliest class, unless it is `unexplained` by any.

    `possible[starts[i] : starts[i + 1]]` lists the true classes for which row `i` of `confusion` is not 0. Only the
    shortest of a ballot's lists is tried, so time does not grow with the number of classes.
    """
    raters, classes = votes.shape[1], len(prior)
    candidates, weights = np.empty(classes, np.uint16), np.empty(classes)
    for row in range(first, last):
        start, count = -1, classes + 1
        for rater in range(raters):
            line = rater * classes + votes[row, rater]
            if votes[row, rater] != ABSTAIN and starts[line + 1] - starts[line] < count:
                start, count = starts[line], starts[line + 1] - starts[line]
        if start < 0:
            count = 0
        for place in range(count):
            candidates[place], weights[place] = possible[start + place], prior[possible[start + place]]
        for rater in range(raters):
            given, kept = votes[row, rater], 0
            if given != ABSTAIN:
                for place in range(count):
                    true = candidates[place]
                    weight = weights[place] * confusion[rater, given, true]
                    candidates[kept], weights[kept] = true, weight
                    kept += weight > 0
                count = kept
            if rater % _RESCALE == _RESCALE - 1 or rater == raters - 1:
                total = 0.0
                for place in range(count):
                    total += weights[place]
                for place in range(count):
                    weights[place] /= total
        winner, best, background = 0, 0.0, 0.0
        for place in range(count):
            _tally(votes, row, candidates[place], voxels[row] * weights[place], tallies)
            if candidates[place] == 0:
                background = weights[place]
            elif weights[place] > best + _TIE:
                winner, best = candidates[place], weights[place]
        unexplained[row] = count == 0
        if count:
            winners[row] = winner if best + _TIE >= background else 0
            confidence[row], probability[row] = max(best, background), best
