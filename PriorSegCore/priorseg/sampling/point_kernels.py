"""The kernel that interpolates a volume at scattered points."""

import numpy as np

from priorseg.compilation import helper, kernel


@helper
def _cell(position: np.float32, length: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """The nodes on both sides of a position, and how far it lies toward the second."""
    position = min(position if position > 0 else np.float32(0), np.float32(length - 1))
    lower = np.int32(position)
    return np.uint64(lower), np.uint64(lower + (lower < length - 1)), position - np.float32(lower)


@kernel("void(f4[:, :, :, ::1], f4[:, ::1], f4[:, ::1], i8, i8)")
def sample_points(source: np.ndarray, indices: np.ndarray, out: np.ndarray, first: int, last: int) -> None:
    """Trilinear interpolation of every channel at the rows of `indices`. Edge values continue outward."""
    channels, depth, height, width = source.shape
    for i in range(first, last):
        z0, z1, dz = _cell(indices[i, 0], depth)
        y0, y1, dy = _cell(indices[i, 1], height)
        x0, x1, dx = _cell(indices[i, 2], width)
        for c in range(channels):
            a = source[c, z0, y0, x0] + dx * (source[c, z0, y0, x1] - source[c, z0, y0, x0])
            b = source[c, z0, y1, x0] + dx * (source[c, z0, y1, x1] - source[c, z0, y1, x0])
            d = source[c, z1, y0, x0] + dx * (source[c, z1, y0, x1] - source[c, z1, y0, x0])
            e = source[c, z1, y1, x0] + dx * (source[c, z1, y1, x1] - source[c, z1, y1, x0])
            near, far = a + dy * (b - a), d + dy * (e - d)
            out[i, c] = near + dz * (far - near)
