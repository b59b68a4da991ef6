"""Bend a model's template onto a scan that it is already linearly aligned with."""

from __future__ import annotations

from priorseg.progress import Progress
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.sampling import Volume, Warp

_ITERATIONS = (20, 20, 30, 30)  # at each level
_STIFFNESS = 0.06


def bend(scan: Volume, template: Volume, metric: type[Metric], start: Warp, progress: Progress) -> Warp:
    """The diffeomorphic map from the scan's frame to model space."""
    return deform(scan, template, metric, start, _ITERATIONS, progress, _STIFFNESS)[0]


def likeness(scan: Volume, template: Volume, warp: Warp) -> float:
    """The local correlation of a scan and the bent template, at a resolution where noise has mostly averaged out."""
    spacing = 2 * template.grid.finest
    return LocalCorrelation(scan.at(spacing), template.at(spacing)).match(warp).score
