"""The kernel that measures how well an outline follows an image's edges."""

import numpy as np

from priorseg.runtime.compilation import helper, kernel


@helper
def _gradient(values: np.ndarray, z: int, y: int, x: int, scales: np.ndarray) -> tuple[float, float, float]:
    """Central differences, doubled. Edge values continue outward."""
    depth, height, width = values.shape
    return (
        scales[0] * (values[min(z + 1, depth - 1), y, x] - values[max(z - 1, 0), y, x]),
        scales[1] * (values[z, min(y + 1, height - 1), x] - values[z, max(y - 1, 0), x]),
        scales[2] * (values[z, y, min(x + 1, width - 1)] - values[z, y, max(x - 1, 0)]),
    )


@kernel("UniTuple(f8, 3)(f4[:, :, :, ::1], f4[:, :, ::1], f8[::1])")
def sum_along_outline(image: np.ndarray, mask: np.ndarray, scales: np.ndarray) -> tuple[float, float, float]:
    """Over a soft mask's surface: its area, the image's gradient across it, and the whole of that gradient.

    `scales` has one over the spacing of each axis.
    """
    area = across = whole = 0.0
    for z in range(mask.shape[0]):
        for y in range(mask.shape[1]):
            for x in range(mask.shape[2]):
                nz, ny, nx = _gradient(mask, z, y, x, scales)
                if nz == 0 and ny == 0 and nx == 0:
                    continue
                length = np.sqrt(nz * nz + ny * ny + nx * nx)
                area += length / 2
                for channel in range(len(image)):
                    gz, gy, gx = _gradient(image[channel], z, y, x, scales)
                    across += abs(gz * nz + gy * ny + gx * nx) / 4
                    whole += np.sqrt(gz * gz + gy * gy + gx * gx) * length / 4
    return area, across, whole
