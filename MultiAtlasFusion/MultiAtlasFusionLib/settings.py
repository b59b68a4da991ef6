"""The module's settings, kept in its parameter node and so saved with the scene."""

from __future__ import annotations

import os
from typing import Any

from MultiAtlasFusionLib import libraries
from MultiAtlasFusionLib.choices import CLASSIFY, COMBINE, SEGMENT, TASKS, Task
from MultiAtlasFusionLib.classifying import Atlas
from MultiAtlasFusionLib.libraries import Library, Pair
from MultiAtlasFusionLib.raterSettings import RaterSettings
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import finding
from priorseg_slicer.nodes.writing import is_result
from priorseg_slicer.settings import (
    FlagSetting,
    NodeListSetting,
    NodeSetting,
    SegmentSetting,
    TextSetting,
    read_parameters,
    write_parameters,
)

FOLDER, SCENE = "folder", "scene"
PRIORS, CASE, AVERAGE, VOTES = ATLAS_KINDS = ("priors", "case", "average", "votes")


class FusionSettings:
    taskKey = TextSetting(SEGMENT.key)
    scan = NodeSetting()
    channels = NodeListSetting()
    mask = SegmentSetting()
    region = NodeSetting()
    source = TextSetting(FOLDER)
    folder = TextSetting()
    buildFolder = TextSetting()
    learning = FlagSetting(True)
    atlasKey = TextSetting(PRIORS)
    template = NodeSetting()
    priors = NodeListSetting()
    outline = NodeSetting()
    segmentation = NodeSetting()  # from here on, the latest result
    confidence = NodeSetting()
    maps = NodeListSetting()
    table = NodeSetting()

    def __init__(self, node: Any) -> None:
        self.node = node
        self.raters = RaterSettings(node)

    @property
    def task(self) -> Task:
        return next((task for task in TASKS if task.key == self.taskKey), SEGMENT)

    @property
    def parameters(self) -> Any:
        """Those of the current task. Each task's are kept."""
        return read_parameters(self.node, self.task.kind)

    @parameters.setter
    def parameters(self, parameters: Any) -> None:
        write_parameters(self.node, parameters)

    @property
    def atlasKind(self) -> str | None:
        """Where the priors come from, or None in another task."""
        if self.task is not CLASSIFY:
            return None
        return self.atlasKey if self.atlasKey in ATLAS_KINDS else PRIORS

    @property
    def usesLibrary(self) -> bool:
        return self.task is SEGMENT or self.atlasKind in (AVERAGE, VOTES)

    @property
    def takesChannels(self) -> bool:
        """A case in the scene is one volume, so to be segmented from such cases the scan must be one too."""
        return self.task is CLASSIFY or (self.task is SEGMENT and self.source == FOLDER)

    @property
    def volumes(self) -> list[Any]:
        """The scan, and then its further channels."""
        return [self.scan, *(node for node in self.channels if self.takesChannels and node is not self.scan)]

    def pairings(self) -> list[Pair]:
        """Every segmentation of the scene, after the volume with which it forms a case, or after None.

        Until the user pairs it, a segmentation goes with the volume that it seems to outline. PriorSeg's own results
        and outlines of the scan to be segmented are left out, since they would only repeat themselves.
        """
        scene = self.node.GetScene()
        scans = finding.scans(scene)
        chosen = self._chosenPairs()
        pairs = []
        for segmentation in finding.segmentations(scene):
            guess = finding.outlined_scan(segmentation, scans)
            if guess is self.scan or is_result(segmentation):
                guess = None
            pairs.append((chosen.get(segmentation, guess), segmentation))
        return pairs

    def pair(self, volume: Any | None, segmentation: Any) -> None:
        """Make the two a case of the library, or with None leave the segmentation out."""
        chosen = {**self._chosenPairs(), segmentation: volume}
        wasModifying = self.node.StartModify()
        # One role a node: Slicer closes the gap that a deleted node leaves in a list, which would shift the pairs.
        for index, (key, value) in enumerate(chosen.items()):
            self.node.SetNodeReferenceID(f"caseSegmentation{index}", key.GetID())
            self.node.SetNodeReferenceID(f"caseVolume{index}", value and value.GetID())
        self.node.SetParameter("caseCount", str(len(chosen)))
        self.node.EndModify(wasModifying)

    def library(self) -> Library:
        return self.folder if self.source == FOLDER else [pair for pair in self.pairings() if pair[0] is not None]

    def atlas(self) -> Atlas:
        if self.usesLibrary:
            return Atlas(library=self.library(), votes=self.atlasKind == VOTES)
        if self.atlasKind == CASE:
            return Atlas(self.template, outline=self.outline)
        return Atlas(self.template, self.priors)

    def chooseOutline(self, outline: Any | None) -> None:
        """Make a segmentation the atlas, with the scan that it seems to outline as the template."""
        self.outline = outline
        if outline is not None:
            self.template = finding.outlined_scan(outline, finding.scans(self.node.GetScene())) or self.template

    def unusedParameters(self) -> set[str]:
        """The current task's parameters that have no effect as things stand."""
        return {name for name, used in self.task.applies(self).items() if not used}

    def missing(self) -> str | None:
        """What the user has to do before Apply can work, if anything."""
        if self.task is COMBINE:
            if len(self.raters.candidates()) < 2:
                return _("Load or draw at least two outlines of the same scan.")
            return None if len(self.raters.ticked()) > 1 else _("Tick at least two raters.")
        if self.scan is None:
            return _("Load the scan to segment.")
        if self.usesLibrary:
            return self._missingLibrary()
        if self.atlasKind == CASE and self.outline is None:
            return _("Load an outlined case, and choose its segmentation.")
        if self.template is None and (self.atlasKind == CASE or self.parameters.alignment != "none"):
            return _("Choose the template: the image that the atlas belongs to.")
        return _("Choose a prior for each class.") if self.atlasKind == PRIORS and not self.priors else None

    def missingToBuild(self) -> str | None:
        """As `missing`, for building the library."""
        if (missing := self._missingLibrary()) is not None:
            return missing
        if not self.buildFolder:
            return _("Choose a new or empty folder for the built library.")
        return libraries.unfitForBuilding(libraries.absolute(self.buildFolder), libraries.check(self.library()))

    def _missingLibrary(self) -> str | None:
        if self.source != FOLDER:
            return None if self.library() else _("Load outlined cases, and pair each segmentation with its scan.")
        if not self.folder:
            return _("Choose the folder that holds the library.")
        exists = os.path.isdir(libraries.absolute(self.folder))  # noqa: PTH112 - Path raises on half-typed text
        return None if exists else _("The library folder does not exist.")

    def _chosenPairs(self) -> dict[Any, Any | None]:
        chosen = {}
        for index in range(int(self.node.GetParameter("caseCount") or 0)):
            if (segmentation := self.node.GetNodeReference(f"caseSegmentation{index}")) is not None:
                chosen[segmentation] = self.node.GetNodeReference(f"caseVolume{index}")
        return chosen
