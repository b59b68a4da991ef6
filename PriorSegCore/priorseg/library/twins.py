"""Find the cases that have the same image, such as two raters' outlines of it. They must not judge one another."""

from __future__ import annotations

import numpy as np

from priorseg.library.cases import Library
from priorseg.progress import Progress

_SAME_IMAGE = 1e-4  # between fingerprints; another intensity scale changes them only by rounding


def find_twins(library: Library, progress: Progress) -> dict[str, list[str]]:
    """For each case that has outlines, all those with its image, itself among them, in the library's order."""
    atlases = library.coarse_atlases(progress)
    names, table = list(atlases), np.array([_fingerprint(atlas.image.overview.array) for atlas in atlases.values()])
    return {
        name: [names[index] for index in np.flatnonzero(np.abs(table - own).max(axis=1) < _SAME_IMAGE)]
        for name, own in zip(names, table, strict=True)
    }


def _fingerprint(standardised: np.ndarray) -> np.ndarray:
    """A few random projections, whose differences between two images are about those of their voxels."""
    values, random = standardised.ravel(), np.random.default_rng(0)
    return np.array([random.standard_normal(values.size, np.float32) @ values for _ in range(8)]) / values.size**0.5
