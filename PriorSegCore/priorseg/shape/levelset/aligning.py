"""Bend a model's template onto a scan that it is already linearly aligned with."""

from __future__ import annotations

from priorseg.progress import Progress
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import Metric
from priorseg.sampling import Volume, Warp

_ITERATIONS = (15, 20, 10)  # at each level
_STIFFNESS = 0.2


def bend(scan: Volume, template: Volume, metric: type[Metric], start: Warp, progress: Progress) -> tuple[Warp, float]:
    """The diffeomorphic map from the scan's frame to model space, with its score."""
    return deform(scan, template, metric, start, _ITERATIONS, progress, _STIFFNESS)
