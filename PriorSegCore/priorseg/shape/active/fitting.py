"""Fit a shape model to a scan, and refit it through the user's points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.progress import SILENT, Progress
from priorseg.sampling import Scan
from priorseg.shape.active import verdict
from priorseg.shape.active.searching import Search
from priorseg.shape.active.settling import pulled_through, settled
from priorseg.shape.active.state import State
from priorseg.shape.active.voxels import on_scan
from priorseg.shape.geometry import Surface
from priorseg.shape.locating import Points, locate, points_in_frame
from priorseg.shape.model import ShapeModel
from priorseg.shape.parameters import FitParameters
from priorseg.shape.results import Fitted, Pose

_DEFAULTS = FitParameters()
_RIGID_STEPS, _STEPS_A_LEVEL, _FREE_STEPS = 2, 5, 3


@dataclass(frozen=True, eq=False)
class _Placed:
    search: Search
    state: State
    surface: Surface
    pose: Pose


class Fitter:
    """One scan and one model: `place` the shape, `refit` it as often as needed, and take the `result`."""

    def __init__(self, image: sitk.Image, model: ShapeModel, parameters: FitParameters = _DEFAULTS) -> None:
        self._scan, self._model, self._parameters = Scan(image), model, parameters
        self._placed: _Placed | None = None
        self._latest: _Placed | None = None

    def place(self, seeds: Points = (), progress: Progress = SILENT) -> Pose:
        """Find the structure, near the LPS points `seeds` if any, and fit pose and modes from coarse to fine."""
        parameters = self._parameters
        located = locate(self._scan, self._model, seeds, parameters.start, parameters.seed, progress.part(0, 0.6))
        search = Search(self._model, located, parameters.search)
        state = State(self._model.points, search.start, np.zeros(len(self._model.points.deviations)))
        for level, step in enumerate(search.steps):
            progress.update(0.6 + 0.4 * level / len(search.steps), "Fitting the shape")
            rigid = _RIGID_STEPS if level == 0 else 0
            for turn in range(rigid + _STEPS_A_LEVEL):
                evidence = search.evidence(state.surface, state, level)
                state = state.fitted(evidence, parameters.limit, step / 3, rigid=turn < rigid)
        surface = state.surface
        for _ in range(_FREE_STEPS * parameters.settle):
            surface = settled(surface, state.surface, search.evidence(surface, state), search.steps[-1])
        evidence = search.evidence(surface, state)
        used = points_in_frame(seeds if parameters.start in ("auto", "seed") else (), self._scan.frame, "seed")
        failure = located.failure or verdict.failure(search, state, surface, used)
        doubt = np.sqrt(evidence.variances + evidence.offsets**2)
        pose = Pose(
            search.in_frame(surface).mesh(self._scan.frame.to_patient), state.scores, doubt, failure, search.notes
        )
        self._placed = self._latest = _Placed(search, state, surface, pose)
        return pose

    def refit(self, boundary: Points) -> Pose:
        """The placed fit, changed so that it passes through the LPS points `boundary`. Give all of them each time."""
        if (placed := self._placed) is None:
            raise InputError("the shape has not been placed yet")
        points = points_in_frame(boundary, self._scan.frame, "boundary point")
        self._latest = placed
        if len(points):
            search, state = placed.search, placed.state
            points = search.from_frame(points)
            voxel = max(self._model.voxel, self._scan.frame.grid.finest)
            surface = pulled_through(placed.surface, points, state.variety(), voxel)
            nearest = np.sqrt(((surface.points[:, None] - points) ** 2).sum(axis=-1).min(axis=1))
            pose = replace(
                placed.pose,
                mesh=search.in_frame(surface).mesh(self._scan.frame.to_patient),
                doubt=np.minimum(placed.pose.doubt, voxel / 4 + nearest / 4),
                failure=placed.pose.failure
                or verdict.failure_of_points(placed.surface, surface, points, self._scan.frame.grid),
            )
            self._latest = replace(placed, surface=surface, pose=pose)
        return self._latest.pose

    def result(self) -> Fitted:
        """The latest fit as a segment on the scan's grid."""
        if (latest := self._latest) is None:
            raise InputError("the shape has not been placed yet")
        return on_scan(latest.search.in_frame(latest.surface), latest.pose, self._model.segment, self._scan.frame)


def fit_shape(
    image: sitk.Image,
    model: ShapeModel,
    parameters: FitParameters = _DEFAULTS,
    seeds: Points = (),
    boundary: Points = (),
    progress: Progress = SILENT,
) -> Fitted:
    """Segment a model's structure by active shape fitting.

    Parameters
    ----------
    image
        A 3D image, or a 2D one that is one voxel deep, with as many channels as the model's cases.
    seeds
        LPS points in or near the structure. Without any, the whole scan is searched.
    boundary
        LPS points that the surface must pass through.

    Returns
    -------
    Fitted
        Check its `failure`: a scan that the model does not fit still gives a shape, but it is marked as failed.
    """
    fitter = Fitter(image, model, parameters)
    fitter.place(seeds, progress)
    fitter.refit(boundary)
    return fitter.result()
