"""Kernels that join runs of equal voxels into connected pieces, by union-find. A piece's root is its first run."""

import numpy as np

from priorseg.compilation import helper, kernel


@helper
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel("void(i8[::1], u2[::1], i8[::1], i8, i8, b1, i8[::1], i8, i8)")
def join_runs(
    starts: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    height: int,
    width: int,
    diagonal: bool,
    parents: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Join the runs of the rows from `first` to `last` with those of earlier rows that they touch.

    Run `r` covers the flat indices from `starts[r]` to `starts[r + 1]`, and `rows` holds each row's first run.
    """
    slack = 1 if diagonal else 0
    for row in range(first, last):
        for neighbour in range(4):
            dz, dy = neighbour // 3 - 1, neighbour % 3 - 1
            earlier = row + dz * height + dy
            if earlier < 0 or not 0 <= row % height + dy < height or (dz and dy and not diagonal):
                continue
            shift, leftmost = (row - earlier) * width, rows[earlier]
            for run in range(rows[row], rows[row + 1]):
                while starts[leftmost + 1] + shift + slack <= starts[run]:
                    leftmost += 1
                other = leftmost
                while other < rows[earlier + 1] and starts[other] + shift < starts[run + 1] + slack:
                    if values[other] == values[run]:
                        one, two = _root(parents, run), _root(parents, other)
                        parents[max(one, two)] = min(one, two)
                    other += 1


@kernel("void(i8[::1])")
def number_pieces(parents: np.ndarray) -> None:
    """Replace each run's parent by the number of its piece, counted from 0."""
    pieces = 0
    for run in range(parents.size):
        if parents[run] == run:
            parents[run] = pieces
            pieces += 1
        else:
            parents[run] = parents[parents[run]]
