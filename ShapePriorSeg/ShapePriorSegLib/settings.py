"""The module's settings, kept in its parameter node and so saved with the scene."""

from __future__ import annotations

import csv
import json
import re
from dataclasses import dataclass
from typing import Any

from priorseg.methods import METHODS, Family, Input, InputKind, Method
from priorseg.parameters import Parameters
from priorseg.shape.parameters import FitParameters, TrainingParameters
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import lookup
from priorseg_slicer.nodes.inputs import absolute, volume_nodes
from priorseg_slicer.nodes.writers import scan_of
from priorseg_slicer.payload import file_stamp
from priorseg_slicer.settings import (
    FOLDER,
    CaseSettings,
    FlagSetting,
    NodeListSetting,
    NodeSetting,
    ParametersSetting,
    SegmentSetting,
    TextSetting,
    read_parameters,
)
from ShapePriorSegLib.fitting import FIT, FitRequest
from ShapePriorSegLib.models import takenName

ALIGNED, FITTED, SEGMENT = STARTS = ("aligned", "fitted", "segment")


@dataclass(frozen=True)
class ModelTask:
    """A task on a model alone, which is offered beside the methods and described as they are."""

    name: str
    title: str
    help: str
    parameters: type[Parameters]
    main: tuple[str, ...] = ()


TRAIN = ModelTask(
    "train",
    _("Train a shape model"),
    _("Learn one structure's shape from outlined cases, and save the model."),
    TrainingParameters,
)
INSPECT = ModelTask(
    "inspect", _("Inspect a model"), _("Show a model's mean shape, how it varies, and how good it is."), Parameters
)
LEVEL_SET = METHODS["levelset"]


class ShapeSettings(CaseSettings):
    family = Family.SHAPE_MODEL
    taskKey = TextSetting()
    parameters = ParametersSetting(lambda settings: settings.task.parameters)
    labelText = TextSetting()  # for a folder
    segmentNames = TextSetting("[]")  # for the scene, as JSON
    newModelFile = TextSetting()
    modelFile = TextSetting()
    seeds = NodeSetting()
    boundary = NodeSetting()
    showDoubt = FlagSetting(False)
    target = NodeSetting()
    startKey = TextSetting(ALIGNED)
    startSegment = SegmentSetting()
    libraryFolder = TextSetting()
    shape = NodeSetting()  # from here on, the model that was last shown
    shapeFile = TextSetting()
    quality = NodeSetting()
    qualityCharts = NodeListSetting()

    @property
    def task(self) -> Method | ModelTask:
        """Until the user chooses, training if there is no model yet."""
        for task in (TRAIN, INSPECT):
            if task.name == self.taskKey:
                return task
        return self.methodNamed(self.taskKey) or (FIT if self.modelFile else TRAIN)

    @property
    def method(self) -> Method:
        """Under a task on the model alone it is the fit, which goes on meanwhile."""
        return self.methodNamed(self.taskKey) or FIT

    @property
    def worksOnScan(self) -> bool:
        return self.takes(InputKind.SCAN)

    def turnTo(self, scan: Any) -> None:
        super().turnTo(scan)
        self.target = self.startSegment = None

    def outlineToAdd(self) -> Any | None:
        """The result under review, unless it is another scan's."""
        node = self.segmentation
        return node if node is not None and self.scan is not None and scan_of(node) in (None, self.scan) else None

    def libraryToGrow(self) -> str:
        return self.libraryFolder

    def takes(self, kind: InputKind) -> bool:
        """Whether the task is a method with an input of this kind."""
        return isinstance(self.task, Method) and self.task.takes(kind)

    @property
    def start(self) -> str:
        return self.startKey if self.startKey in STARTS else ALIGNED

    def valueOf(self, declared: Input) -> Any:
        match declared.kind:
            case InputKind.SHAPE_MODEL:
                return self.modelFile
            case InputKind.POINTS:
                return self.boundary if declared.name == "boundary" else self.seeds
            case InputKind.SEGMENTATION:
                return self.startSegment if self.start == SEGMENT else None
        return super().valueOf(declared)

    def guess_scan(self, segmentation: Any, scans: list[Any]) -> Any:
        """A segmentation that outlines no scan is a case by itself."""
        return lookup.outlined_scan(segmentation, scans) or segmentation

    def offeredSegments(self) -> list[str]:
        """The names of the segments in the scene's cases."""
        outlines = (node.GetSegmentation() for volume, node in self.pairings() if volume is not None)
        names = (outline.GetSegment(key).GetName() for outline in outlines for key in outline.GetSegmentIDs())
        return list(dict.fromkeys(name for name in names if name))

    @property
    def tickedSegments(self) -> list[str]:
        """A single segment needs no tick."""
        offered = self.offeredSegments()
        return offered if len(offered) == 1 else [name for name in offered if name in json.loads(self.segmentNames)]

    @tickedSegments.setter
    def tickedSegments(self, names: list[str]) -> None:
        self.segmentNames = json.dumps(names)

    def labels(self) -> list[int | str]:
        """What makes up the structure. In the text, a name that holds a comma stands in double quotes."""
        if self.source != FOLDER:
            return list(self.tickedSegments)
        words = (word.strip() for row in csv.reader(self.labelText.splitlines(), skipinitialspace=True) for word in row)
        return [int(word) if re.fullmatch(r"-?[0-9]{1,18}", word) else word for word in words if word]

    def fitRequest(self) -> FitRequest:
        parameters = read_parameters(self.node, FitParameters)
        return FitRequest(volume_nodes(self.volumes), absolute(self.modelFile), parameters, self.seeds, self.boundary)

    def unusedParameters(self) -> set[str]:
        hasStart = self.task is LEVEL_SET and self.start != ALIGNED
        return super().unusedParameters() | ({"front"} if hasStart else set())

    def missing(self) -> str | None:
        """What the user has to do before Apply can work, if anything."""
        if self.task is TRAIN:
            return self._missingToTrain()
        if not self.modelFile:
            return _("Choose a model file, or train one.")
        if file_stamp(absolute(self.modelFile)) is None:
            return _("The model file does not exist.")
        if self.task is not INSPECT and (self.scan is None or self.scan.GetImageData() is None):
            return _("Load the scan to segment.")
        if self.takes(InputKind.SEGMENTATION) and self.start == SEGMENT and self.startSegment is None:
            return _("Choose the segment to start from.")
        return None

    def _missingToTrain(self) -> str | None:
        if self.source == FOLDER:
            if not self.folder:
                return _("Choose the folder that holds the outlined cases.")
            if not self.folder_exists:
                return _("The folder of cases does not exist.")
        elif not self.offeredSegments():
            return _("Load segmentations of the structure, with their scans if you have them.")
        elif not self.tickedSegments:
            return _("Tick the segments that make up the structure.")
        if not self.newModelFile:
            return _("Choose a file to save the model in.")
        return takenName(absolute(self.newModelFile))
