"""Kernels that read class maps: where each class lies, who votes for what, and who differs from a result."""

import numpy as np

from priorseg.compilation import kernel
from priorseg.sampling.label_kernels import ABSTAIN

DISPUTED = -1
_CHUNK = 2048  # voxels that stay in the fastest cache


@kernel("void(u2[:, :, ::1], i8[::1], i8[:, ::1], i8[:, ::1])")
def measure_classes(labels: np.ndarray, sizes: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Add each class's voxels to `sizes`, and widen its box from `low` to `high` to hold them."""
    depth, height, width = labels.shape
    for z in range(depth):
        for y in range(height):
            row, start = labels[z, y], 0
            while start < width:
                label, end = row[start], start + 1
                while end < width and row[end] == label:
                    end += 1
                if label != ABSTAIN:
                    sizes[label] += end - start
                    low[label, 0], high[label, 0] = min(low[label, 0], z), max(high[label, 0], z + 1)
                    low[label, 1], high[label, 1] = min(low[label, 1], y), max(high[label, 1], y + 1)
                    low[label, 2], high[label, 2] = min(low[label, 2], start), max(high[label, 2], end)
                start = end


@kernel("void(u2[:, ::1], i4[::1], i8, i8)")
def mark_unanimous(labels: np.ndarray, index: np.ndarray, first: int, last: int) -> None:
    """Give each voxel the class that every rater gives it, or else `DISPUTED`."""
    differences = np.empty(_CHUNK, np.uint16)
    for start in range(first, last, _CHUNK):
        end = min(start + _CHUNK, last)
        leader, marks = labels[0, start:end], index[start:end]
        differences[:] = 0
        for rater in range(1, len(labels)):
            row = labels[rater, start:end]
            for voxel in range(len(row)):
                differences[voxel] |= row[voxel] ^ leader[voxel]
        for voxel in range(len(marks)):
            marks[voxel] = DISPUTED if (differences[voxel] != 0) | (leader[voxel] == ABSTAIN) else leader[voxel]


@kernel("i8(u2[:, ::1], i4[::1], i4[::1], u2[:, ::1], i8, i8, i8)")
def number_ballots(
    labels: np.ndarray, index: np.ndarray, slots: np.ndarray, ballots: np.ndarray, found: int, first: int, last: int
) -> int:
    """Give each disputed voxel the row of `ballots` with its votes, and return how many rows are then in use.

    `slots` is a hash table of rows, with 0 where free. Its length is a power of two, or 0 to give each such voxel
    a row of its own.
    """
    raters, mask = len(labels), len(slots) - 1
    for voxel in range(np.uint64(first), np.uint64(last)):  # unsigned indices need no test for counting from the end
        if index[voxel] != DISPUTED:
            continue
        key = np.uint64(0)
        for rater in range(raters):
            ballots[found, rater] = labels[rater, voxel]
            key = (key + np.uint64(labels[rater, voxel])) * np.uint64(0x9E3779B97F4A7C15)
        if mask < 0:
            index[voxel] = found
            found += 1
            continue
        slot = np.int64(key >> np.uint64(32)) & mask
        while slots[slot]:
            row, rater = slots[slot], 0
            while rater < raters and ballots[row, rater] == ballots[found, rater]:
                rater += 1
            if rater == raters:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            slots[slot] = found
            found += 1
        index[voxel] = slots[slot]
    return found


@kernel("void(u2[:, ::1], u2[::1], f4[::1], f4[::1], i8, i8)")
def count_votes(
    ballots: np.ndarray, winners: np.ndarray, confidence: np.ndarray, probability: np.ndarray, first: int, last: int
) -> None:
    """Each ballot's most frequent class, its share, and the largest share of a class other than the background."""
    votes = np.zeros(ABSTAIN + 1, np.int32)
    raters = ballots.shape[1]
    for row in range(first, last):
        best = 0  # the votes in the high bits and the class, reversed, in the low ones
        for rater in range(raters):
            label = ballots[row, rater]
            votes[label] += 1
            best = max(best, (votes[label] << 16 | ABSTAIN - label) * ((label != 0) & (label != ABSTAIN)))
        most, voters = best >> 16, max(raters - votes[ABSTAIN], 1)
        winners[row] = ABSTAIN - (best & ABSTAIN) if most >= max(votes[0], 1) else 0
        confidence[row], probability[row] = max(most, votes[0]) / voters, most / voters
        for rater in range(raters):
            votes[ballots[row, rater]] = 0


@kernel("void(u2[::1], u2[::1])")
def renumber(labels: np.ndarray, numbers: np.ndarray) -> None:
    """Replace each label by its entry of `numbers`. numpy would first copy the labels to 64 bits."""
    for voxel in range(len(labels)):
        labels[voxel] = numbers[labels[voxel]]


@kernel("void(u2[::1], u2[::1], i8[::1], i8[::1], u2[::1], u2[::1])")
def count_differences(
    labels: np.ndarray,
    result: np.ndarray,
    missed: np.ndarray,
    passed: np.ndarray,
    dissenters: np.ndarray,
    abstainers: np.ndarray,
) -> None:
    """Where one rater gives another class than `result`, or has no say: added up by its class, and by voxel."""
    differing = np.empty(_CHUNK, np.uint64)
    for start in range(0, len(labels), _CHUNK):
        count = np.uint64(0)
        for voxel in range(np.uint64(start), np.uint64(min(start + _CHUNK, len(labels)))):
            differing[count] = voxel  # listed without a branch, which could not be predicted
            count += np.uint64(labels[voxel] != result[voxel])
        for voxel in differing[:count]:
            if labels[voxel] == ABSTAIN:
                passed[result[voxel]] += 1
                abstainers[voxel] += 1
            else:
                missed[result[voxel]] += 1
                dissenters[voxel] += 1
