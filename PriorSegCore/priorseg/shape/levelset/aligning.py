"""Bend a model's template onto a scan that it is already linearly aligned with."""

from __future__ import annotations

from priorseg.progress import Progress
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.sampling import Volume, Warp

_ITERATIONS = (20, 20, 30, 30)  # at each level
_STIFFNESS = 0.06


def bend(
    scan: Volume, template: Volume, metric: type[Metric], start: Warp, progress: Progress, coarsely: bool = False
) -> tuple[Warp, float]:
    """The diffeomorphic map from the scan's frame to model space, and how alike it makes the two images.

    That likeness is their local correlation at a quarter of the resolution, where noise has averaged out. It means
    something only within one contrast. `coarsely` stops at half the resolution.
    """
    iterations = (*_ITERATIONS[:-1], 0) if coarsely else _ITERATIONS
    warp = deform(scan, template, metric, start, iterations, progress, _STIFFNESS, far=True)[0]
    spacing = 4 * template.grid.finest
    return warp, LocalCorrelation(scan.at(spacing), template.at(spacing)).match(warp).score
