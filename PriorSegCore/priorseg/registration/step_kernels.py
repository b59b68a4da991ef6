"""Kernels that turn the cells' models (see `metric_kernels`) into a step of the deformation."""

import numpy as np

from priorseg.compilation import helper, kernel
from priorseg.sampling.smoothing_kernels import blur_slice


@helper
def _solve_cells(m: np.ndarray, damping: float, out: np.ndarray) -> None:
    """Each cell's damped Gauss-Newton step, by Cramer's rule."""
    for i in range(m.shape[1]):
        zz, zy, zx, yy, yx, xx = m[3, i] + damping, m[4, i], m[5, i], m[6, i] + damping, m[7, i], m[8, i] + damping
        a, b, c = yy * xx - yx * yx, zx * yx - zy * xx, zy * yx - zx * yy
        d, e, f = zz * xx - zx * zx, zy * zx - zz * yx, zz * yy - zy * zy
        scale = np.float32(1) / (zz * a + zy * b + zx * c)
        z, y, x = scale * m[0, i], scale * m[1, i], scale * m[2, i]
        out[0, i], out[1, i], out[2, i] = a * z + b * y + c * x, b * z + d * y + e * x, c * z + e * y + f * x


@kernel("void(f4[:, :, :, ::1], f4[::1], f4, f4, f4, f4, f4[:, :, :, ::1], i8, i8)")
def cell_steps(
    model: np.ndarray,
    sides: np.ndarray,
    damping: float,
    gain: float,
    momentum: float,
    longest: float,
    steps: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Replace each cell's step by `gain` times that of the smoothed model, plus a share of the last step.

    Steps are shortened smoothly to less than `longest`.
    """
    _, depth, height, width = model.shape
    planes, out = model.reshape(9, depth, height * width), steps.reshape(3, depth, height * width)
    smooth, new = np.empty((9, height * width), np.float32), np.empty((3, height * width), np.float32)
    for z in range(first, last):
        for channel in range(9):
            below, above = planes[channel, max(z - 1, 0)], planes[channel, min(z + 1, depth - 1)]
            blur_slice(below, planes[channel, z], above, width, sides, smooth[channel])
        _solve_cells(smooth, damping, new)
        for i in range(height * width):
            a, b, c = (
                momentum * out[0, z, i] + gain * new[0, i],
                momentum * out[1, z, i] + gain * new[1, i],
                momentum * out[2, z, i] + gain * new[2, i],
            )
            shrink = longest / np.sqrt(longest * longest + a * a + b * b + c * c)
            out[0, z, i], out[1, z, i], out[2, z, i] = shrink * a, shrink * b, shrink * c


@kernel("void(f4[:, :, :, ::1], f8[::1], f4[:, :, ::1], i8, i8)")
def least_jacobians(field: np.ndarray, spacing: np.ndarray, out: np.ndarray, first: int, last: int) -> None:
    """At each node, the least Jacobian determinant of `p + field(p)` among the eight cells that meet there."""
    _, depth, height, width = field.shape
    edges = np.empty((3, 2, 3, width), np.float32)  # axis, side, component
    for z in range(first, last):
        for y in range(height):
            for side in range(2):
                sign = 2 * side - 1
                next_z, next_y = min(max(z + sign, 0), depth - 1), min(max(y + sign, 0), height - 1)
                z_scale, y_scale, x_scale = sign / spacing[0], sign / spacing[1], sign / spacing[2]
                for c in range(3):
                    for x in range(width):
                        here = field[c, z, y, x]
                        edges[0, side, c, x] = (c == 0) + z_scale * (field[c, next_z, y, x] - here)
                        edges[1, side, c, x] = (c == 1) + y_scale * (field[c, z, next_y, x] - here)
                        edges[2, side, c, x] = (c == 2) + x_scale * (
                            field[c, z, y, min(max(x + sign, 0), width - 1)] - here
                        )
            least = out[z, y]
            least[:] = np.inf
            for corner in range(8):
                u, v, w = edges[0, corner >> 2], edges[1, corner >> 1 & 1], edges[2, corner & 1]
                for x in range(width):
                    volume = (
                        u[0, x] * (v[1, x] * w[2, x] - v[2, x] * w[1, x])
                        + u[1, x] * (v[2, x] * w[0, x] - v[0, x] * w[2, x])
                        + u[2, x] * (v[0, x] * w[1, x] - v[1, x] * w[0, x])
                    )
                    least[x] = volume if volume < least[x] else least[x]
