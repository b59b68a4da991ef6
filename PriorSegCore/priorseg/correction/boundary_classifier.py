"""Decide the cells next to a corrected boundary one by one, with a small perceptron.

The Gaussian process moves the boundary as the marks demand. This weighs what that leaves out: the labels and marks
round a cell, its intensity, and the atlases' vote. `python -m benchmarks.correction_fitting` finds the weights.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorseg.correction.boundary_weights import NETWORK
from priorseg.correction.features import Features
from priorseg.sampling import Grid, isotropic_blur

_NEAR = 2.0  # cells from the boundary as it was moved
_ODDS, _ODDS_A_CELL = -2.0, 2.0  # prior log odds of a wrong side at the boundary, and their fall with depth
_VARIANCES = (0.7, 3.0)  # in cells squared, of a cell's two neighbourhoods
_SYSTEMATIC = 0.35  # if this share of a marked boundary was wrong, all that the process has changed stands
_FEWEST_MARKS = 10  # on the boundary, of which such a share is taken
_CAUTION = 0.2  # log odds that it takes to change a cell's side


class Cues(NamedTuple):
    """The `rows` of what is known of some `cells`, by their flat indices, and the prior `odds` that each is wrong."""

    cells: np.ndarray
    rows: np.ndarray
    odds: np.ndarray


def cues_at(
    is_open: np.ndarray, features: Features, moved: np.ndarray, sides: np.ndarray, apart: np.ndarray, grid: Grid
) -> Cues:
    """Those of the open cells near the boundary, once it has `moved`. They are the same inside as outside.

    `sides` are those of the marks, and `apart` has the cells to the nearest wrong one.
    """
    before, after = features.depth[0], features.depth[0] + moved
    mended = np.abs(sides) * (sides - np.sign(before))
    on_boundary = mended[(sides != 0) & (np.abs(before) < 1)] / 2
    bias, share = (own.sum() / max(len(own), _FEWEST_MARKS) for own in (on_boundary, np.abs(on_boundary)))
    error = np.sqrt(np.square(before[mended != 0]).sum() / max(np.count_nonzero(mended), 1))
    cells = np.flatnonzero(is_open & np.where(before * after < 0, share < _SYSTEMATIC, np.abs(after) < _NEAR))

    own, depth = features.at_cells(cells), after.flat[cells]
    maps = np.array([after.clip(-2, 2), sides, mended, moved.clip(-3, 3)])
    nearby, around = (isotropic_blur(maps, grid, variance).reshape(4, -1)[:, cells] for variance in _VARIANCES)
    # Each is scaled to about 1.
    depths = (depth.clip(-3, 3), own.depth[0] / 2, np.sign(own.depth[0]), np.tanh(own.smooth_depth[0] / 3))
    signed = (*depths, own.likeness[0], 3 * own.opinions[-1], *nearby, *around, 4 * bias)
    doubts = (4 * own.doubt[0], 4 * own.doubt_nearby[0])
    plain = (*doubts, 4 * share, np.log1p(apart.flat[cells]).clip(max=3) - 1.5, np.log(error + 0.5))
    rows = np.column_stack(np.broadcast_arrays(*(np.sign(depth) * part for part in signed), *plain))
    return Cues(cells, rows.astype(np.float32), _ODDS - _ODDS_A_CELL * np.abs(depth).clip(max=3))


def depths_across(cues: Cues, is_outline: bool, fading: np.ndarray) -> np.ndarray:
    """How many cells deep each lies on the other side. It is negative for one that stays, as all do where faded out."""
    odds = NETWORK.predict(cues.rows, np.full(len(cues.cells), int(is_outline)), cues.odds)
    return (odds - _CAUTION / fading) / _ODDS_A_CELL
