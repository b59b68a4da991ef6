"""Find the patch that a click lies in, if the image shows it plainly: a maximally stable region, as in MSER."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy import ndimage

from priorseg.numerics import binary_dilation

_TOLERANCES = (0.6, 1.0, 1.4)  # deviations of the intensities round the boundary
_STABLE = 1.6  # the most by which a region may grow from one tolerance to the next


def stable_region(intensity: np.ndarray, seeds: np.ndarray, other_side: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """The cells that look like the `seeds` and join them, without the `other_side` of the boundary.

    There are none unless edges in the image end the region before it meets a `barred` cell.
    """
    own = np.median(intensity[:, seeds], axis=1).reshape(-1, 1, 1, 1)
    unlikeness = np.sqrt(np.square(intensity - own).sum(axis=0))
    unlikeness[other_side] = np.inf
    is_clear = ~binary_dilation(other_side, 1)  # the blurred skin of the boundary would lead all round it
    regions = []
    for tolerance in _TOLERANCES:
        pieces, count = ndimage.label((unlikeness < tolerance) & is_clear)
        is_seeded = np.bincount(pieces[seeds], minlength=count + 1) > 0
        is_seeded[0] = False
        if (region := is_seeded[pieces])[barred].any():
            break
        regions.append((region, tolerance))
    for (inner, tolerance), (outer, wider) in reversed(list(pairwise(regions))):
        if outer.sum() < _STABLE * inner.sum():
            return binary_dilation(inner, 1) & (unlikeness < (tolerance + wider) / 2)
    return np.zeros_like(seeds)
