"""The settings that choose outlined cases: a folder, or pairs of nodes in the scene."""

from __future__ import annotations

import os
from typing import Any

from priorseg_slicer.cases import Library, Pair, absolute
from priorseg_slicer.nodes import finding
from priorseg_slicer.nodes.writing import is_result
from priorseg_slicer.settings import TextSetting

FOLDER, SCENE = "folder", "scene"


class CaseSettings:
    source = TextSetting(FOLDER)
    folder = TextSetting()

    def __init__(self, node: Any) -> None:
        self.node = node

    @property
    def folder_exists(self) -> bool:
        return os.path.isdir(absolute(self.folder))  # noqa: PTH112 - Path raises on half-typed text

    def guess_scan(self, segmentation: Any, scans: list[Any]) -> Any | None:
        """What a segmentation is paired with until the user says otherwise."""
        raise NotImplementedError

    def pairings(self) -> list[Pair]:
        """Every segmentation of the scene, after the volume with which it forms a case, or after None.

        PriorSeg's own results are left out until the user pairs them.
        """
        scene = self.node.GetScene()
        scans, chosen = finding.scans(scene), self._chosen_pairs()
        return [
            (chosen.get(node, None if is_result(node) else self.guess_scan(node, scans)), node)
            for node in finding.segmentations(scene)
        ]

    def pair(self, volume: Any | None, segmentation: Any) -> None:
        """Make the two a case of the library, or with None leave the segmentation out."""
        chosen = {**self._chosen_pairs(), segmentation: volume}
        was_modifying = self.node.StartModify()
        # One role a node: Slicer closes the gap that a deleted node leaves in a list, which would shift the pairs.
        for index, (key, value) in enumerate(chosen.items()):
            self.node.SetNodeReferenceID(f"caseSegmentation{index}", key.GetID())
            self.node.SetNodeReferenceID(f"caseVolume{index}", value and value.GetID())
        self.node.SetParameter("caseCount", str(len(chosen)))
        self.node.EndModify(was_modifying)

    def library(self) -> Library:
        return self.folder if self.source == FOLDER else [pair for pair in self.pairings() if pair[0] is not None]

    def _chosen_pairs(self) -> dict[Any, Any | None]:
        chosen = {}
        for index in range(int(self.node.GetParameter("caseCount") or 0)):
            if (segmentation := self.node.GetNodeReference(f"caseSegmentation{index}")) is not None:
                chosen[segmentation] = self.node.GetNodeReference(f"caseVolume{index}")
        return chosen
