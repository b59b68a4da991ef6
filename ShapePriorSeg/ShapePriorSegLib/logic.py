"""Shape models, active shape fitting and the level set on MRML nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import slicer

from priorseg.errors import InputError
from priorseg.progress import SILENT, Progress
from priorseg.shape.parameters import UNFITTED_START, FitParameters, LevelSetParameters, TrainingParameters
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps, blocking
from priorseg_slicer.libraries import LibraryLogic
from priorseg_slicer.nodes.inputs import (
    Folder as File,
    Points,
    Volumes,
    check_cases,
    checked_path,
    parameters_or_defaults,
    volume_nodes,
)
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.run import run_method
from ShapePriorSegLib import models
from ShapePriorSegLib.fitting import FitRequest, FitSession
from ShapePriorSegLib.models import ModelResult

Cases = Any  # a folder, or (volume node, segmentation node) pairs, or segmentation nodes alone
_FITTING = 0.3  # the share of the progress bar for a fit to start the level set from
Labels = int | str | Sequence[int | str]


class ShapeLogic(LibraryLogic):
    """One blocking call for each task. In the Python console:

    from ShapePriorSeg import ShapePriorSegLogic
    logic = ShapePriorSegLogic()
    logic.train("/data/cases", "/data/hippocampus.npz", labels=17)
    result = logic.fit(getNode("scan"), "/data/hippocampus.npz", seeds=(-27, -20, -15))

    `volumes` is a volume node, or a list of channels. `parameters` None means the defaults. `seeds` and `boundary` are
    a markups node, or (R, A, S) points in the world.
    """

    def __init__(self, scene: Any) -> None:
        self._scene = scene

    @blocking
    def train(
        self,
        cases: Cases,
        modelFile: File,
        labels: Labels = (),
        parameters: TrainingParameters | None = None,
        progress: Progress = SILENT,
        *,
        copyLinked: bool = False,
    ) -> Steps[ModelResult]:
        """Learn a model, save it in a new file, and show it. `labels` are values or segment names; none means all.

        A folder's cases that are links to files outside it are used only with `copyLinked`.
        """
        if isinstance(cases, Iterable) and not isinstance(cases, str):
            cases = [(item, item) if isinstance(item, slicer.vtkMRMLSegmentationNode) else item for item in cases]
        return models.train(
            self._scene,
            check_cases(cases),
            labels=_labels(labels),
            modelFile=checked_path(modelFile),
            parameters=parameters_or_defaults(parameters, TrainingParameters),
            copyLinked=copyLinked,
            progress=progress,
        )

    @blocking
    def inspect(self, modelFile: File, progress: Progress = SILENT) -> Steps[ModelResult]:
        """Add a saved model's mean shape, quality and scores to the scene."""
        return models.inspect(self._scene, checked_path(modelFile), progress)

    def deform(self, shapeNode: Any, scores: Sequence[float]) -> None:
        """Move a mean shape along its first modes, in standard deviations. No scores give the mean again."""
        models.deform(shapeNode, scores)

    @blocking
    def export(self, modelFile: File, folder: File, progress: Progress = SILENT) -> Steps[Path]:
        """Write the corresponding meshes and the cases' scores into a new or empty folder."""
        return models.export(checked_path(modelFile), checked_path(folder), progress)

    def fit(
        self,
        volumes: Volumes,
        modelFile: File,
        parameters: FitParameters | None = None,
        seeds: Points = None,
        boundary: Points = None,
        segmentationNode: Any | None = None,
        progress: Progress = SILENT,
    ) -> NodeResult:
        """Fit the model through the `boundary` points, and add it to `segmentationNode` or to a new one."""
        return self.session(volumes, modelFile, parameters, seeds, boundary).accept(segmentationNode, progress)

    def session(
        self,
        volumes: Volumes,
        modelFile: File,
        parameters: FitParameters | None = None,
        seeds: Points = None,
        boundary: Points = None,
    ) -> FitSession:
        """A fit to `update` as its points change, and then to `accept` or `close`."""
        given = parameters_or_defaults(parameters, FitParameters)
        return FitSession(FitRequest(volume_nodes(volumes), checked_path(modelFile), given, seeds, boundary))

    @blocking
    def levelSet(
        self,
        volumes: Volumes,
        modelFile: File,
        parameters: LevelSetParameters | None = None,
        seeds: Points = None,
        start: Any | None = None,
        progress: Progress = SILENT,
    ) -> Steps[NodeResult]:
        """Run the level set. `start` is a `FitSession`, a segmentation node, or (that, a segment's ID or name).

        Of a node's segments, the start is the one with the model's name, or else its label value, or else all together.
        """
        parameters, notes = parameters_or_defaults(parameters, LevelSetParameters), []
        if isinstance(start, FitSession):
            if start.request.volumes[0] is not volume_nodes(volumes)[0]:
                raise InputError(_("The fit to start from belongs to another scan."))
            fitted = yield from FitSession(start.request).voxels(progress.part(0.0, _FITTING))
            start, progress = fitted.output, progress.part(_FITTING, 1.0)
            if fitted.failure is not None:  # as the core does when its own fit fails
                start, parameters, notes = None, replace(parameters, front="mean"), [UNFITTED_START]
        inputs = {"model": modelFile, "seeds": seeds, "start": start}
        result = yield from run_method("levelset", volumes, parameters, inputs, progress)
        return replace(result, notes=(*notes, *result.notes))


def _labels(labels: Labels) -> tuple[int | str, ...]:
    items = tuple(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else (labels,)
    if not all(isinstance(item, Integral | str) for item in items):
        raise InputError(
            _("Labels are whole numbers or the names of segments, not {value}.").format(value=repr(labels))
        )
    return tuple(item if isinstance(item, str) else int(item) for item in items)
