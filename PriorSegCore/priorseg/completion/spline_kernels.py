"""Evaluate a polyharmonic spline."""

import numpy as np

from priorseg.runtime.compilation import kernel


@kernel("f8[::1](f8[:, ::1], f8[::1], f8[:, ::1])")
def radial_sums(centres: np.ndarray, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """At each point, the weighted sum of its cubed distances to the centres. Both have the shape (3, count)."""
    out = np.empty(points.shape[1])
    for point in range(len(out)):
        z, y, x, total = points[0, point], points[1, point], points[2, point], 0.0
        for centre in range(len(weights)):
            square = (z - centres[0, centre]) ** 2 + (y - centres[1, centre]) ** 2 + (x - centres[2, centre]) ** 2
            total += weights[centre] * square * np.sqrt(square)
        out[point] = total
    return out
