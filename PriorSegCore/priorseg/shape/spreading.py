"""Choose a few points of a surface that stand for all of it."""

from __future__ import annotations

import numpy as np

from priorseg.shape.geometry import Surface


def spread_points(surface: Surface, count: int) -> np.ndarray:
    """The indices of `count` points that lie evenly over the surface. One may come more than once."""
    cells, weights, _ = surface.nearest(surface.spread(count))
    return surface.cells[cells, weights.round(3).argmax(axis=1)]
