"""Restart a doubtful active shape fit from nearby places, without its guide.

Where the surroundings are unusual, registration may draw the guide onto a neighbour's wall, and the fit with it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorseg.progress import Progress
from priorseg.registration.detection import rms_radius
from priorseg.runtime import threads
from priorseg.sampling.grid import MIN_LENGTH
from priorseg.sampling.matrices import affine
from priorseg.shape.active.boundary_search import BoundarySearch, ShapeInstance
from priorseg.shape.geometry import Surface
from priorseg.shape.parameters import FitParameters

_USUAL_MATCH, _USUAL_SIMILARITY = 0.88, 0.85  # as shares of a typical case's; below either, a fit is in doubt
_SHIFT = 3.0  # of the coarsest steps, which is about as far as a profile reaches
_CLEARLY_BETTER = 0.95  # the ratio of two fits' errors; a fit without a guide is always free to look a little better


class BoundaryFit(NamedTuple):
    """Pose and modes, and the final surface."""

    state: ShapeInstance
    surface: Surface


def fit_with_restarts(search: BoundarySearch, parameters: FitParameters, progress: Progress) -> BoundaryFit:
    """The search's own fit, unless that is in doubt and the networks clearly prefer one from a shifted start."""
    first = BoundaryFit(*search.fit(parameters, progress.part(0, 0.5)))
    if not _is_in_doubt(search, first.surface):
        return first

    def restart(shift: np.ndarray) -> BoundaryFit:
        unguided = replace(search, guide=None, start=search.start @ affine(np.eye(3), shift))
        return BoundaryFit(*unguided.fit(parameters, progress.silent()))

    fits = threads.map_in_order(restart, _shifts(search), progress.part(0.5, 1), "Trying other starts")
    fits = [first, *(fit for fit in fits if _overlap(fit.surface, first.surface))]
    errors = [_boundary_error(search, fit) for fit in fits]
    return fits[int(np.argmin(errors))] if min(errors) < _CLEARLY_BETTER * errors[0] else first


def _is_in_doubt(search: BoundarySearch, surface: Surface) -> bool:
    trained, similarity = search.boundary_model, search.profile_similarity(surface)
    if trained is None or similarity is None or search.match is None:
        return False
    return similarity < _USUAL_SIMILARITY or search.match < _USUAL_MATCH * trained.typical_match


def _overlap(first: Surface, second: Surface) -> bool:
    """Whether two fits lie on the same thing, and not on neighbours."""
    radius = min(rms_radius(first.points), rms_radius(second.points))
    return bool(np.linalg.norm(first.points.mean(axis=0) - second.points.mean(axis=0)) < radius)


def _shifts(search: BoundarySearch) -> list[np.ndarray]:
    """No shift, and one each way along each of the mean shape's principal axes, in model space."""
    mean = search.model.points.mean
    free = mean.axes & (search.volume.grid.shape[0] >= MIN_LENGTH, True, True)
    axes = np.zeros((free.sum(), 3))
    axes[:, free] = _SHIFT * search.steps[0] * np.linalg.eigh(np.cov(mean.points[:, free].T))[1].T
    return [np.zeros(3), *axes, *-axes]


def _boundary_error(search: BoundarySearch, fit: BoundaryFit) -> float:
    """How far the networks expect the boundary to be from the surface, in steps, on average over the levels."""
    levels = (search.image_evidence(fit.surface, fit.state, level) for level in range(len(search.steps)))
    errors = np.array([np.sqrt(evidence.variances + evidence.offsets**2).mean() for evidence in levels])
    return float(np.mean(errors / search.steps)) / fit.state.scale**0.5
