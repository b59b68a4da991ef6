"""The motion between two slices, by Lucas and Kanade's method from coarse to fine.

A slice has the shape (channels, y, x), and a motion (2, y, x), in pixels. Edge values continue outward.
"""

import numpy as np

from priorseg.runtime.compilation import helper, kernel
from priorseg.sampling.smoothing_kernels import blur_slice

_WINDOW_PASSES = 6  # each has a variance of half a pixel squared
_KEPT = np.float32(0.9)  # the share of its neighbours' motion that a pixel without contrast takes


@helper
def _sample(source: np.ndarray, row: float, column: float) -> float:
    height, width = source.shape
    row, column = min(max(row, 0), height - 1), min(max(column, 0), width - 1)
    y0, x0 = np.uint32(row), np.uint32(column)
    y1, x1 = np.uint32(min(y0 + 1, height - 1)), np.uint32(min(x0 + 1, width - 1))
    upper = source[y0, x0] + (column - x0) * (source[y0, x1] - source[y0, x0])
    lower = source[y1, x0] + (column - x0) * (source[y1, x1] - source[y1, x0])
    return upper + (row - y0) * (lower - upper)


@kernel("f4[:, :, ::1](f4[:, :, ::1], f4[:, :, ::1], f8)")
def moved(source: np.ndarray, motion: np.ndarray, factor: float) -> np.ndarray:
    """`source` at each pixel plus `factor` times its motion."""
    out = np.empty_like(source)
    for channel in range(len(source)):
        plane = source[channel]
        for y in range(source.shape[1]):
            for x in range(source.shape[2]):
                out[channel, y, x] = _sample(plane, y + factor * motion[0, y, x], x + factor * motion[1, y, x])
    return out


_moved = moved.as_helper()


@helper
def _smoothed(source: np.ndarray, passes: int) -> np.ndarray:
    """`passes` is even."""
    channels, height, width = source.shape
    out, between = np.empty_like(source), np.empty(height * width, np.float32)
    sides = np.full(3, 0.25, np.float32)
    sides[0] = 0
    for channel in range(channels):
        flat, target = source[channel].reshape(-1), out[channel].reshape(-1)
        for _ in range(passes // 2):
            blur_slice(flat, flat, flat, width, sides, between)
            blur_slice(between, between, between, width, sides, target)
            flat = target
    return out


@helper
def _shrunk(source: np.ndarray, level: int) -> np.ndarray:
    """The means of squares that are 2 ** `level` pixels wide."""
    channels, height, width = source.shape
    out = np.zeros((channels, ((height - 1) >> level) + 1, ((width - 1) >> level) + 1), np.float32)
    share = np.float32(1 / (1 << 2 * level))
    for channel in range(channels):
        for y in range(out.shape[1] << level):
            for x in range(out.shape[2] << level):
                out[channel, y >> level, x >> level] += share * source[channel, min(y, height - 1), min(x, width - 1)]
    return out


@helper
def _enlarged(motion: np.ndarray, factor: int, height: int, width: int) -> np.ndarray:
    out = np.empty((2, height, width), np.float32)
    for axis in range(2):
        plane = motion[axis]
        for y in range(height):
            for x in range(width):
                out[axis, y, x] = factor * _sample(plane, (y + 0.5) / factor - 0.5, (x + 0.5) / factor - 0.5)
    return out


@helper
def _refine(first: np.ndarray, second: np.ndarray, share: float, damping: float, motion: np.ndarray) -> None:
    """One Gauss-Newton step for each pixel's window."""
    channels, height, width = first.shape
    near, far = _moved(first, motion, -share), _moved(second, motion, 1 - share)
    sums, mean = np.zeros((5, height, width), np.float32), np.empty((height, width), np.float32)
    for channel in range(channels):
        for y in range(height):
            for x in range(width):
                mean[y, x] = share * near[channel, y, x] + (1 - share) * far[channel, y, x]
        for y in range(height):
            for x in range(width):
                down = (mean[min(y + 1, height - 1), x] - mean[max(y - 1, 0), x]) / 2
                across = (mean[y, min(x + 1, width - 1)] - mean[y, max(x - 1, 0)]) / 2
                residual = near[channel, y, x] - far[channel, y, x] + down * motion[0, y, x] + across * motion[1, y, x]
                sums[0, y, x] += down * down
                sums[1, y, x] += down * across
                sums[2, y, x] += across * across
                sums[3, y, x] += down * residual
                sums[4, y, x] += across * residual
    sums, around = _smoothed(sums, _WINDOW_PASSES), _smoothed(motion, 2)
    for y in range(height):
        for x in range(width):
            yy, xy, xx = sums[0, y, x] + damping, sums[1, y, x], sums[2, y, x] + damping
            along_y = sums[3, y, x] + damping * _KEPT * around[0, y, x]
            along_x = sums[4, y, x] + damping * _KEPT * around[1, y, x]
            determinant = yy * xx - xy * xy
            motion[0, y, x] = (xx * along_y - xy * along_x) / determinant
            motion[1, y, x] = (yy * along_x - xy * along_y) / determinant


@kernel("f4[:, :, ::1](f4[:, :, ::1], f4[:, :, ::1], f8, f8, i8, i8, i8)")
def motion_between(
    first: np.ndarray, second: np.ndarray, share: float, damping: float, coarsest: int, finest: int, steps: int
) -> np.ndarray:
    """The motion u for which `first` at p - share u is like `second` at p + (1 - share) u.

    It is sought on the slices halved `coarsest` times, and so on down to `finest`, in so many `steps` on each. Where
    the squared gradient is below `damping`, the motion is mostly that of the surroundings.
    """
    motion = np.zeros((2, 1, 1), np.float32)
    for level in range(coarsest, finest - 1, -1):
        near, far = _shrunk(first, level), _shrunk(second, level)
        motion = _enlarged(motion, 2, near.shape[1], near.shape[2])
        for _ in range(steps):
            _refine(near, far, share, damping * (1 << 2 * (level - finest)), motion)
    return _enlarged(motion, 1 << finest, first.shape[1], first.shape[2]) if finest else motion
