"""The search for the boundary in one scan, by learned profiles or by gradients."""

from __future__ import annotations

import numpy as np

from priorseg.errors import InputError
from priorseg.registration.metrics import LocalCorrelation
from priorseg.shape.active.edges import edge_support, search_edges
from priorseg.shape.active.levels import steps_for
from priorseg.shape.active.profiles import Evidence
from priorseg.shape.active.state import State
from priorseg.shape.geometry import Surface
from priorseg.shape.locating import Located
from priorseg.shape.model import ShapeModel

_REFLECTION = np.diag([1.0, 1, -1, 1])


class Search:
    """Reads the scan round the located structure. `start` maps model space to where the search works.

    A structure that is the model's mirror image is sought in the scan's mirror image, so the model stays as it is.
    """

    def __init__(self, model: ShapeModel, located: Located, way: str) -> None:
        if way == "profiles" and model.profiles is None:
            raise InputError("the model was trained without images, so it has no profiles; search by gradient")
        self.model, self.located, self._mirrored = model, located, located.mirrored
        self.volume = located.nearby.mirrored() if located.mirrored else located.nearby
        self.start = _REFLECTION @ located.matrix @ _REFLECTION if located.mirrored else located.matrix
        self._known = model.profiles if located.metric is LocalCorrelation else None
        self._profiles = {"auto": self._known, "profiles": model.profiles, "gradient": None}[way]
        voxel = max(model.voxel, self.volume.grid.finest)
        self.steps = self._profiles.steps if self._profiles else steps_for(model.points, voxel)
        self.notes: tuple[str, ...] = ("the model was fitted in mirror image",) * located.mirrored
        if model.profiles and not self._known:
            self.notes += ("the scan's contrast differs from the model's, so the result is less exact than usual",)

    def evidence(self, surface: Surface, state: State, level: int = -1) -> Evidence:
        """Where the boundary seems to be from a surface near that of `state`. Beyond the scan, nothing is known."""
        step = float(self.steps[level]) * state.scale**0.5
        if self._profiles:
            found = self._profiles.search(self.volume, surface, state.matrix[:3, :3], step, level)
        else:
            found = search_edges(self.volume, surface, step, self._known.rises if self._known else None)
        seen = self.volume.grid.holds(surface.points)
        return Evidence(found.offsets * seen, np.where(seen, found.variances, (10 * step) ** 2))

    def likeness(self, surface: Surface) -> float | None:
        """How much the image round a surface is like the training cases', as a share of what is typical, if known."""
        if self._known is None:
            return None
        pattern = self._known.reader.pattern(self.volume, surface, self._known.steps[-1])
        return float((pattern * self._known.pattern).sum()) / max(self._known.likeness, 0.1)

    def support(self, surface: Surface) -> float:
        """How well an edge runs along the surface, up to 1."""
        return edge_support(self.volume, surface, float(self.steps[-1]))

    def in_frame(self, surface: Surface) -> Surface:
        """A surface from where the search works, in the scan's frame."""
        return surface.mirrored() if self._mirrored else surface

    def from_frame(self, points: np.ndarray) -> np.ndarray:
        """Points of the scan's frame, where the search works."""
        return points * (1, 1, -1) if self._mirrored else points
