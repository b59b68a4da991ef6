"""Whole descents of the local correlation, for levels so small that Python between the kernels would outlast them.

They hold no lock, so several atlases are registered side by side. The steps are those of `linear` and `deformable`,
whose own loops serve every metric and share a large level among the threads.
"""

import numpy as np

from priorseg.registration.metric_kernels import add_correlation_model
from priorseg.registration.step_kernels import cell_steps, normal_equations, take_step
from priorseg.runtime.compilation import helper, kernel
from priorseg.sampling.smoothing_kernels import blur
from priorseg.sampling.warping_kernels import sample

_sample, _blur, _add_correlation_model = sample.as_helper(), blur.as_helper(), add_correlation_model.as_helper()
_normal_equations, _take_step, _cell_steps = normal_equations.as_helper(), take_step.as_helper(), cell_steps.as_helper()

_ARRAY, _MATRIX = "f4[:, :, :, ::1]", "f8[:, ::1]"
_PAIR = f"Tuple(({_ARRAY}, {_ARRAY}, {_MATRIX}, {_MATRIX}, i8[::1], f4[::1], f4[::1], f4))"
_PASSES = "Tuple((i8, f4[::1]))"


@helper
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.zeros((4, 4))
    for row in range(4):
        for inner in range(4):
            for column in range(4):
                out[row, column] += left[row, inner] * right[inner, column]
    return out


@helper
def _match(
    pair: tuple, matrix: np.ndarray, field: np.ndarray, to_field: np.ndarray, model: np.ndarray
) -> tuple[float, float]:
    """Fill the `model` under a warp. Returns the sums of the correlation and of the overlap."""
    fixed, moving, to_frame, to_moving, steps, gradient_scales, sides, noise = pair
    warped, inside, zero = np.empty_like(fixed), np.empty(fixed.shape[1:], np.uint8), np.int64(0)
    _sample(moving, _product(to_moving, matrix), to_frame, field, to_field, warped, inside, zero, len(inside))
    sums = np.zeros((model.shape[1], 2))
    model.fill(0)
    for channel in range(len(fixed)):
        _add_correlation_model(
            fixed[channel], warped[channel], inside, steps, gradient_scales, sides, noise, model, sums, zero, len(sums)
        )
    correlation = overlap = 0.0
    for z in range(len(sums)):
        correlation, overlap = correlation + sums[z, 0], overlap + sums[z, 1]
    return correlation, overlap


@helper
def _smoothed(array: np.ndarray, passes: tuple[int, np.ndarray]) -> np.ndarray:
    for _ in range(passes[0]):
        source, array = array, np.empty_like(array)
        _blur(source, passes[1], array, np.int64(0), array.shape[1])
    return array


@helper
def _add(total: np.ndarray, term: np.ndarray, factor: np.float32) -> None:
    sums, terms = total.reshape(-1), term.reshape(-1)
    for i in range(sums.size):
        sums[i] += factor * terms[i]


@kernel(f"UniTuple(f8, 2)({_PAIR}, f8[::1], f8[::1], {_MATRIX}, f8, f8, f8, f8[::1], f8, i8, {_ARRAY}, {_MATRIX})")
def descend_linear(
    pair: tuple,
    origin: np.ndarray,
    spacing: np.ndarray,
    basis: np.ndarray,
    shear_cost: float,
    unit: float,
    radius: float,
    center: np.ndarray,
    tolerance: float,
    iterations: int,
    model: np.ndarray,
    matrix: np.ndarray,
) -> tuple[float, float]:
    """Improve `matrix` in place, until a step is shorter than `tolerance`. Returns the sums of the last match."""
    system, gradient, history = np.empty((len(basis), len(basis))), np.empty(len(basis)), np.zeros(len(basis) + 2)
    no_field, sums = np.zeros((3, 1, 1, 1), np.float32), (0.0, 0.0)
    for _ in range(iterations):
        sums = _match(pair, matrix, no_field, np.zeros((4, 4)), model)
        _normal_equations(model, origin, spacing, basis, matrix, shear_cost, unit, system, gradient)
        if _take_step(system, gradient, basis, unit, radius, center, history, matrix) < tolerance:
            break
    return sums


@kernel(
    f"Tuple(({_ARRAY}, f8, f8))({_PAIR}, {_MATRIX}, {_ARRAY}, {_ARRAY}, {_MATRIX}, {_MATRIX}, "
    f"Tuple((f4[::1], f4, f4, f4, f4)), {_PASSES}, {_PASSES}, i8, {_ARRAY})"
)
def descend_deformable(
    pair: tuple,
    matrix: np.ndarray,
    field: np.ndarray,
    kept: np.ndarray,
    to_frame: np.ndarray,
    to_field: np.ndarray,
    step_rule: tuple,
    on_steps: tuple[int, np.ndarray],
    on_field: tuple[int, np.ndarray],
    iterations: int,
    model: np.ndarray,
) -> tuple[np.ndarray, float, float]:
    """The `field` after so many steps, and the sums of the last match. Only its difference from `kept` is smoothed."""
    sides, damping, gain, momentum, longest = step_rule
    steps, inside, zero = np.zeros_like(field), np.empty(field.shape[1:], np.uint8), np.int64(0)
    correlation = overlap = 0.0
    for _ in range(iterations):
        correlation, overlap = _match(pair, matrix, field, to_field, model)
        _cell_steps(model, sides, damping, gain, momentum, longest, steps, zero, len(inside))
        step, composed = _smoothed(steps, on_steps), np.empty_like(field)
        _sample(field, to_field, to_frame, step, to_field, composed, inside, zero, len(inside))
        _add(composed, step, np.float32(1))
        _add(composed, kept, np.float32(-1))
        field = _smoothed(composed, on_field)
        _add(field, kept, np.float32(1))
    return field, correlation, overlap
