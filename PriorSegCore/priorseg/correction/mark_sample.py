"""Choose the marks that a correction is fitted to, and say how deep on its own side each should lie."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from priorseg.correction import priors
from priorseg.correction.features import Features
from priorseg.numerics import indices_where
from priorseg.sampling import Grid

_MOST_MARKS = 500
_NEAR = 2.0  # cells from the boundary, within which a right mark may bind
_PINNED = 0.5  # cells; a mark that only holds the boundary off lies this deep at most
_FILLED, _OPEN = 0.3, 0.1  # shares of the new marks: with marks all round in a plane, and without


class MarkSample(NamedTuple):
    """The `features` of some marks, their `sides`, and by how many cells each is `needed` to move to its side.

    `share` is theirs of all that could bind. `is_outline` says whether the new ones show where the boundary lies.
    """

    features: Features
    sides: np.ndarray
    needed: np.ndarray
    share: float
    is_outline: bool


def cells_of(voxels: np.ndarray, fine: Grid, cells: Grid) -> tuple[np.ndarray, ...]:
    """An index into an array on `cells`, for (n, 3) indices on the `fine` grid."""
    return tuple((voxels // np.rint(cells.spacing / fine.spacing).astype(int)).T)


def sample_marks(
    mask: np.ndarray,
    sides: np.ndarray,
    is_new: np.ndarray,
    is_outline: bool,
    fine: Grid,
    cells: Grid,
    features: Features,
) -> MarkSample:
    """A mark could bind if it is wrong or near a boundary, and not deep in what is marked. See `LocalCorrection`."""
    voxels = indices_where(sides != 0)
    own, is_new, is_inside = (array[tuple(voxels.T)] for array in (sides, is_new, mask))
    steps = [sign * step for step in np.eye(3, dtype=int) for sign in (-1, 1)]
    neighbours = np.array([sides[tuple((voxels + step).clip(0, np.array(sides.shape) - 1).T)] for step in steps])
    is_wrong, is_rim, unmarked = (own > 0) != is_inside, (neighbours == -own).any(axis=0), (neighbours == 0).sum(axis=0)
    is_near = np.abs(features.depth[0][cells_of(voxels, fine, cells)]) < _NEAR
    could_bind = is_wrong | ((is_rim | is_near) & (unmarked > 0))
    is_open = (unmarked > (2 if fine.axes.all() else 0))[could_bind & is_new]
    is_outline = is_outline or 1 - is_open.mean() > _FILLED

    useful = np.flatnonzero(could_bind & (unmarked > 0) if (is_wrong & (unmarked > 0)).any() else could_bind)
    chosen = np.random.default_rng(0).permutation(useful)
    if not is_outline:  # a click must not be lost among earlier slices
        chosen = chosen[np.argsort(~is_wrong[chosen], kind="stable")]
    chosen, points = chosen[:_MOST_MARKS], voxels * fine.spacing + fine.origin
    sample = features.at_points(points[chosen], cells)
    sample = sample._replace(depth=np.where(is_inside[chosen], np.abs(sample.depth), -np.abs(sample.depth)))
    depth = own[chosen] * sample.depth[0]

    pinned = np.minimum(depth, _PINNED)
    if not is_outline:
        margins = np.where(depth < 0, priors.BEYOND[0] - priors.BEYOND[1] * depth, pinned)
    elif is_open.mean() > _OPEN:  # an area whose edge may be the boundary, with nothing beyond it
        margins = np.where(depth < 0, _PINNED, pinned)
    else:
        clearance = np.full(len(chosen), np.inf)
        for side in (-1, 1):
            if len(opposite := points[is_rim & (own == -side)]):
                clearance[own[chosen] == side] = KDTree(opposite).query(points[chosen][own[chosen] == side])[0]
        margins = np.where(
            is_new[chosen], np.minimum((clearance - fine.finest / 2) / cells.finest, priors.DEEPEST), pinned
        )
    share = len(chosen) / len(useful) if is_outline else 1.0
    return MarkSample(sample, own[chosen].astype(np.float32), margins - depth, share, is_outline)
