"""How far from a wrong voxel its correction may act. This imports no numba, so Slicer knows what to read of a scan."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_RADII = 1.25  # of the structure
_SMALLEST_RADIUS, _RADIUS_IF_EMPTY, _LONGEST_REACH, _SURROUNDINGS = 5, 16, 48, 4  # voxels along the finest axis


class Reach(NamedTuple):
    """The `radius` of a ball as large as the structure, and how far a change may `extend`, in millimetres.

    `box` holds all voxels within that distance of the wrong ones, and those that it takes to describe them.
    """

    radius: float
    extend: float
    box: tuple[slice, ...]

    @classmethod
    def of(cls, wrong: np.ndarray, size: int, spacing: np.ndarray, shape: tuple[int, ...]) -> Reach:
        """For the (n, 3) indices of `wrong` voxels of a structure of `size` voxels, in an array of `shape`."""
        widths = spacing[np.array(shape) > 1] if max(shape) > 1 else spacing
        unit_ball, finest = (2, np.pi, 4 * np.pi / 3)[len(widths) - 1], float(widths.min())
        radius = max(
            (max(size, len(wrong)) * widths.prod() / unit_ball) ** (1 / len(widths)), _SMALLEST_RADIUS * finest
        )
        radius = radius if size else max(radius, _RADIUS_IF_EMPTY * finest)
        extend = min(_RADII * radius, _LONGEST_REACH * finest)
        margin = np.ceil((extend + _SURROUNDINGS * finest) / spacing).astype(int)
        low, high = np.maximum(wrong.min(axis=0) - margin, 0), np.minimum(wrong.max(axis=0) + margin + 1, shape)
        return cls(float(radius), float(extend), tuple(map(slice, low.tolist(), high.tolist())))
