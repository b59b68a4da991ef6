"""Diffeomorphic alignment: many small, smooth, invertible steps, composed from coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import count

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.registration import descent_kernels, step_kernels
from priorseg.registration.metrics import Metric, MetricValue
from priorseg.runtime import threads
from priorseg.sampling import Volume, Warp, blur
from priorseg.sampling.matrices import pyramid_step
from priorseg.sampling.scan import BACKGROUND
from priorseg.sampling.volume import blur_passes

_FIELD_SMOOTHING = 0.5  # a variance; many smooth warps with unlike errors fuse better than many close ones
_MODEL_SMOOTHING, _STEP_SMOOTHING = 0.5, 1.0  # variances, in cells squared
_DAMPING = 0.05  # added to a cell's curvature, which reaches about 0.3 at a clear edge
_GAIN = 1.5  # the factor on a Gauss-Newton step
_MOMENTUM = 0.5  # the share of the last step that is taken again
_LONGEST_STEP = 1.0  # voxels; half the distance between nodes
_FEWEST_VOXELS = 512  # in a level; coarser ones are skipped, as a structure could slip onto its neighbour there
_MASK_MISMATCH = 0.25  # a share of the content that only one image has; beyond it, one is taken to be masked
_LEAST_JACOBIAN = 0.05  # below it, the field is close to folding
_LOCAL_ATTEMPTS = 20  # to smooth a fold away


def register_deformable(
    fixed: Volume,
    moving: Volume,
    metric: type[Metric],
    start: Warp,
    iterations: Sequence[int],
    progress: Progress = SILENT,
    *,
    smoothing: float = _FIELD_SMOOTHING,
    long_range: bool = False,
    anchor: Warp | None = None,
) -> tuple[Warp, float]:
    """Refine the displacement of `start`, and return the new warp with its score.

    `iterations` runs from the coarsest level to the fixed image's own resolution; each level halves the voxel size.
    `smoothing` is the variance, in nodes squared, by which the whole field is smoothed after each step. With
    `long_range`, a 2D image starts as few voxels across as a volume does, which the parts of one shape need to reach
    their places. With an `anchor`, only the difference from its displacement is smoothed, so that its detail stays,
    and the field may fold, as it must where organs slide.

    The scheme is that of greedy diffeomorphic demons, with two departures: the field has a node for every second
    voxel, and steps are local Gauss-Newton steps with momentum, which need far fewer iterations than the gradient.
    """
    warp, score = start, 0.0
    dimensions = 3 if long_range else fixed.grid.axes.sum()
    finest, unmatched = fixed.grid.finest, _unmatched(fixed, moving, start)
    masked = sum(unmatched) > _MASK_MISMATCH
    if unmatched[0] > _MASK_MISMATCH:  # at coarse levels, a tightly masked moving image collapses
        iterations = iterations[-2:]
    halvings = np.arange(len(iterations))[::-1]
    costs = np.cumsum([0, *(iterations / 8.0**halvings)])
    for index, steps in enumerate(iterations):
        spacing = finest * 2 ** int(halvings[index])
        if steps and (spacing == finest or (fixed.grid.width / spacing) ** dimensions >= _FEWEST_VOXELS):
            share = progress.part(costs[index] / costs[-1], costs[index + 1] / costs[-1])
            level = metric(
                fixed.at(spacing), moving.at(spacing * pyramid_step(start.matrix)), interior=masked and spacing > finest
            )
            warp, score = _register_level(level, warp, steps, smoothing, anchor, share)
    return warp if anchor else Warp(warp.matrix, unfold(warp.displacement)), score


def _unmatched(fixed: Volume, moving: Volume, warp: Warp) -> tuple[float, float]:
    """The shares of all content that only the fixed and only the moving image has, as when one lacks the skull."""
    spacing = fixed.grid.width / 24
    small = fixed.at(spacing)
    warped, inside = warp.resample(moving.at(spacing * pyramid_step(warp.matrix)), small.grid)
    own, other = (array.max(axis=0)[inside > 0] > BACKGROUND for array in (small.array, warped))
    either = max(int((own | other).sum()), 1)
    return (own & ~other).sum() / either, (other & ~own).sum() / either


def _register_level(
    metric: Metric, start: Warp, iterations: int, smoothing: float, anchor: Warp | None, progress: Progress
) -> tuple[Warp, float]:
    cells = metric.cells
    warp = Warp(start.matrix, start.displacement_on(cells))
    kept = None if anchor is None else anchor.displacement_on(cells).array
    sides = np.array(metric.variances(_MODEL_SMOOTHING), np.float32) / 2
    on_steps, on_field = metric.variances(_STEP_SMOOTHING), metric.variances(smoothing)
    rule = sides, *np.array([_DAMPING, _GAIN * metric.unit, _MOMENTUM, _LONGEST_STEP * metric.unit], np.float32)
    steps = np.zeros((3, *cells.shape), np.float32)
    if (pair := metric.small_pair()) is not None:
        progress.update(0, "Deforming")
        fields = warp.displacement.array, np.zeros_like(steps) if kept is None else kept, cells.to_frame, cells.to_index
        matrix, model = np.ascontiguousarray(warp.matrix), metric.blank_model()
        field, *sums = descent_kernels.descend_deformable(
            pair, matrix, *fields, rule, blur_passes(on_steps), blur_passes(on_field), iterations, model
        )
        return Warp(warp.matrix, Volume(field, cells)), MetricValue.of_sums(model, *sums).score
    for iteration in range(iterations):
        progress.update(iteration / iterations, "Deforming")
        match = metric.match(warp)
        update = partial(step_kernels.cell_steps, match.model, *rule, steps)
        threads.over_slices(update, cells.shape[0], match.model.size)
        step = blur(steps, on_steps)
        composed = Warp(displacement=Volume(step, cells)).resample(warp.displacement, cells).values
        composed += step
        smooth = blur(composed, on_field) if kept is None else kept + blur(composed - kept, on_field)
        warp = Warp(warp.matrix, Volume(smooth, cells))
    return warp, match.score


def unfold(displacement: Volume) -> Volume:
    """Smooth the field wherever it is close to folding, until it is nowhere so."""
    array, grid = displacement.array, displacement.grid
    least = np.empty(grid.shape, np.float32)
    nearby = np.zeros((1, *grid.shape), np.float32)
    for attempt in count():
        threads.over_slices(step_kernels.least_jacobians, grid.shape[0], array.size, array, grid.spacing, least)
        folded = least < _LEAST_JACOBIAN
        if not folded.any():
            break
        nearby = np.minimum(4 * blur(np.maximum(nearby / 3, folded), grid.axes * 1.0), 1)
        array = array + nearby * (blur(array, grid.axes * 1.0) - array)
        if attempt >= _LOCAL_ATTEMPTS:  # a fold too wide to smooth away; weakening the whole field must end it
            array *= np.float32(0.9)
    return Volume(array, grid)
