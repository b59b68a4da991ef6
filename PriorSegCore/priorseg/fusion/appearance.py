"""Weigh close votes by what the two rival classes look like in this scan.

Patches are compared without their mean, and atlases differ in enhancement and brightness. The scan itself shows which
intensities go with which side of each border, even where the vote is only roughly right.

References
----------
- Wolz R, Aljabar P, Hajnal JV, Hammers A, Rueckert D. LEAP: learning embeddings for atlas propagation. NeuroImage 49,
  2010.
"""

from __future__ import annotations

import numpy as np

from priorseg.fusion.voting import TopTwoLabels
from priorseg.sampling import blur

_POWER = 0.6  # of the likelihood ratio; the vote has seen the same intensities
_BINS = 32
_LEAST_SHARE = 0.02  # of the runner-up in a vote that is close
_SAMPLES = 100_000  # that the bins' edges are taken from


def weigh_by_appearance(top: TopTwoLabels, intensities: np.ndarray) -> TopTwoLabels:
    """The votes with their odds multiplied by a likelihood ratio. `intensities` has the shape (channels, votes).

    Each pair of rivals gets two histograms of its own close votes, to which a voxel adds by their shares.
    """
    if not (close := np.flatnonzero(top.shares[1] > _LEAST_SHARE)).size:
        return top
    rivals = top.winners[:, close].astype(np.int64)
    order = np.argsort(rivals, axis=0)  # from here on, the lower class is first
    rivals, shares = np.take_along_axis(rivals, order, 0), np.take_along_axis(top.shares[:, close], order, 0)
    pairs = np.unique(rivals[0] << 16 | rivals[1], return_inverse=True)[1]
    memberships, factors = shares / shares.sum(axis=0), np.ones_like(shares)
    for values in intensities[:, close]:
        factors *= _likelihoods(values, pairs, memberships) ** np.float32(_POWER / len(intensities))
    return top.reweighted(close, np.take_along_axis(factors, order, 0))


def _likelihoods(values: np.ndarray, pairs: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    """How common each value is in each of its two rivals, shape (2, votes)."""
    edges = np.quantile(values[:: len(values) // _SAMPLES + 1], np.arange(1, _BINS) / _BINS)
    cells, size = pairs * _BINS + np.searchsorted(edges, values), (pairs.max() + 1) * _BINS
    counts = np.array([np.bincount(cells, weights, size) for weights in memberships], np.float32)
    histograms = blur(counts.reshape(2, 1, -1, _BINS), (0, 0, 1.0)) + 1
    histograms /= histograms.sum(axis=-1, keepdims=True)
    return histograms.reshape(2, -1)[:, cells]
