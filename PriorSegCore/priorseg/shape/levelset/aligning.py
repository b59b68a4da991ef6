"""Bend a model's template onto a scan that it is already linearly aligned with."""

from __future__ import annotations

import numpy as np

from priorseg.progress import Progress
from priorseg.registration.contrast import translated
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.sampling import Volume, Warp

_ITERATIONS = (20, 20, 30, 30)  # at each level
_STIFFNESS = 0.06


def bend(
    scan: Volume, template: Volume, metric: type[Metric], start: Warp, progress: Progress, coarsely: bool = False
) -> tuple[Warp, float]:
    """The diffeomorphic map from the scan's frame to model space, and how alike it makes the two images.

    That likeness is their local correlation at half the resolution, where noise has mostly averaged out. A template of
    another contrast is first given the scan's. `coarsely` stops at that resolution.
    """
    iterations = (*_ITERATIONS[:-1], 0) if coarsely else _ITERATIONS
    warp = deform(scan, template, metric, start, iterations, progress, _STIFFNESS)[0]
    fixed, moving = (volume.at(2 * template.grid.finest) for volume in (scan, template))
    if metric is LocalCorrelation:
        return warp, LocalCorrelation(fixed, moving).match(warp).score
    warped, inside = warp.resample(moving, fixed.grid)
    shown = Volume(np.array(list(map(translated, warped, fixed.array))) * inside, fixed.grid)
    return warp, LocalCorrelation(Volume(fixed.array * inside, fixed.grid), shown, True).match(Warp()).score
