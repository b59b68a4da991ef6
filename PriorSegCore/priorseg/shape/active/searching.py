"""The search for the boundary in one scan, by learned profiles or by gradients."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.progress import Progress
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.sampling import Volume, Warp
from priorseg.sampling.grid import MIN_LENGTH
from priorseg.shape.active.edges import search_edges
from priorseg.shape.active.levels import steps_for
from priorseg.shape.active.profiles import Evidence, Profiles
from priorseg.shape.active.settling import settled
from priorseg.shape.active.state import State
from priorseg.shape.geometry import Surface
from priorseg.shape.model import ShapeModel
from priorseg.shape.parameters import FitParameters

_ITERATIONS, _STIFFNESS = (8, 8, 5), 0.8  # of the mean image's registration
_GUIDE_FOR_EDGES = 1.0  # steps; a gradient alone is far less sure than a learned profile
_FIRST_STEPS = 3  # toward the guide or, without one, of the pose alone
_STEPS_A_LEVEL = 4  # twice as many without a guide
_FREE_STEPS = 3  # in which the surface leaves the model


@dataclass(frozen=True, eq=False)
class Search:
    """The scan round a structure, and the ways to read it.

    `start` is the 4x4 matrix that places the mean shape. `guide` is that shape carried on by deforming the mean image
    onto the scan, with the score `match`. It holds the surface where the boundary cannot be seen. Without `profiles`,
    the boundary is the largest gradient. `familiar` says that the scan has the training cases' contrast.
    """

    model: ShapeModel
    volume: Volume
    start: np.ndarray
    profiles: Profiles | None
    familiar: bool
    guide: Surface | None = None
    match: float | None = None

    @classmethod
    def of(
        cls, model: ShapeModel, volume: Volume, start: np.ndarray, metric: type[Metric], way: str, progress: Progress
    ) -> Search:
        """The search that `way`, a choice of `FitParameters.search`, asks for."""
        if model.template is None:
            return cls(model, volume, start, None, False)
        familiar, mean = metric is LocalCorrelation, model.points.mean
        profiles = model.profiles if way == "profiles" or (way == "auto" and familiar) else None
        detail = model.template.detail.at(model.template.detail.grid.width / 64)
        warp, match = deform(detail, volume, metric, Warp(start), _ITERATIONS, progress, _STIFFNESS, far=True)
        return cls(model, volume, start, profiles, familiar, mean.moved(warp.apply(mean.points)), match)

    @property
    def steps(self) -> np.ndarray:
        """The distance between samples at each level, in mm."""
        if self.profiles:
            return self.profiles.steps
        return steps_for(self.model.points, max(self.model.voxel, self.volume.grid.finest))

    def fit(self, parameters: FitParameters, progress: Progress) -> tuple[State, Surface]:
        """Pose and modes from coarse to fine, and the final surface."""
        steps, limit, in_slab = self.steps, parameters.limit, self.volume.grid.shape[0] < MIN_LENGTH
        state = State(self.model.points, self.start, np.zeros(len(self.model.points.deviations)), in_slab)
        for _ in range(_FIRST_STEPS):
            if self.guide is None:
                state = state.fitted(self.evidence(state.surface, state, 0), limit, steps[0] / 3, rigid=True)
            else:
                offsets = ((self.guide.points - state.surface.points) * state.surface.normals()).sum(axis=1)
                state = state.fitted(Evidence(offsets, np.zeros(len(offsets))), limit, steps[-1])
        for level, step in enumerate(steps):
            progress.update(level / len(steps), "Fitting the shape")
            for _ in range(_STEPS_A_LEVEL * (1 if self.guide else 2)):
                state = state.fitted(self.evidence(state.surface, state, level), limit, step / 3)
        surface = state.surface
        for _ in range(_FREE_STEPS if parameters.settle else 0):
            surface = settled(surface, state.surface, self.evidence(surface, state), steps[-1])
        return state, surface

    def evidence(self, surface: Surface, state: State, level: int = -1) -> Evidence:
        """What `reading` finds, weighed against the guide."""
        found = self.reading(surface, state, level)
        if self.guide is None:
            return found
        steps = self.steps
        own = 1 / (found.variances + (steps[level] / 4) ** 2)
        guide = ((self.profiles.slack if self.profiles else _GUIDE_FOR_EDGES) * steps[-1]) ** -2
        offsets = ((self.guide.closest(surface.points) - surface.points) * surface.normals()).sum(axis=1)
        return Evidence((own * found.offsets + guide * offsets) / (own + guide), 1 / (own + guide))

    def reading(self, surface: Surface, state: State, level: int = -1) -> Evidence:
        """Where the boundary seems to be from a surface near that of `state`. Beyond the scan, nothing is known."""
        step = float(self.steps[level]) * state.scale**0.5
        if self.profiles:
            found = self.profiles.search(self.volume, surface, state.matrix[:3, :3], step, level)
        else:
            known = self.model.profiles if self.familiar else None
            found = search_edges(self.volume, surface, step, known.rises if known else None)
        seen = self.volume.grid.holds(surface.points)
        return Evidence(found.offsets * seen, np.where(seen, found.variances, (4 * step) ** 2))

    def doubt(self, surface: Surface, state: State) -> np.ndarray:
        """The expected error at each point, in mm."""
        found = self.reading(surface, state)
        return np.sqrt(found.variances + found.offsets**2) * (self.profiles.error if self.profiles else 1)

    def likeness(self, surface: Surface) -> float | None:
        """How much the image round a surface is like the training cases', as a share of what is typical, if known."""
        if not self.familiar or (known := self.model.profiles) is None:
            return None
        pattern = known.reader.pattern(self.volume, surface, known.steps[-1])
        return float((pattern * known.pattern).sum()) / max(known.likeness, 0.1)
