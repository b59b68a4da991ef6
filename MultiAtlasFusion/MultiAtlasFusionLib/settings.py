"""The module's settings, kept in its parameter node and so saved with the scene."""

from __future__ import annotations

import os
from typing import Any

from MultiAtlasFusionLib.logic import Library, Pair
from priorseg.fusion.parameters import FusionParameters
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import finding
from priorseg_slicer.nodes.writing import is_result
from priorseg_slicer.settings import NodeSetting, TextSetting, read_parameters, write_parameters

FOLDER, SCENE = "folder", "scene"


class FusionSettings:
    scan = NodeSetting()
    region = NodeSetting()
    source = TextSetting(FOLDER)
    folder = TextSetting()
    segmentation = NodeSetting()  # the latest result
    confidence = NodeSetting()

    def __init__(self, node: Any) -> None:
        self.node = node

    @property
    def parameters(self) -> FusionParameters:
        return read_parameters(self.node, FusionParameters)

    @parameters.setter
    def parameters(self, parameters: FusionParameters) -> None:
        write_parameters(self.node, parameters)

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

    def missing(self) -> str | None:
        """What the user has to do before Apply can work, if anything."""
        if self.scan is None:
            return _("Load the scan to segment.")
        if self.source != FOLDER:
            return None if self.library() else _("Load outlined cases, and pair each segmentation with its scan.")
        if not self.folder:
            return _("Choose the folder that holds the library.")
        exists = os.path.isdir(os.path.expanduser(self.folder))  # noqa: PTH111, PTH112 - Path raises on half-typed text
        return None if exists else _("The library folder does not exist.")

    def _chosenPairs(self) -> dict[Any, Any | None]:
        chosen = {}
        for index in range(int(self.node.GetParameter("caseCount") or 0)):
            if (segmentation := self.node.GetNodeReference(f"caseSegmentation{index}")) is not None:
                chosen[segmentation] = self.node.GetNodeReference(f"caseVolume{index}")
        return chosen
