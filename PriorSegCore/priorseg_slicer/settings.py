"""Keep a module's settings in its parameter node, so that they are saved with the scene.

Slicer's `parameterNodeWrapper` does the same, but imports Qt.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from priorseg.errors import InputError
from priorseg.methods import Family, Input, InputKind, Method, methods_of
from priorseg.parameters import Parameters
from priorseg_slicer.nodes import lookup
from priorseg_slicer.nodes.inputs import CaseSource, P, Pair, absolute
from priorseg_slicer.nodes.writers import is_result, method_name, scan_of

FOLDER, SCENE = "folder", "scene"


class _Setting:
    """An attribute of a class whose `node` is the parameter node. It is stored under its own name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name


class NodeSetting(_Setting):
    def __get__(self, settings: Any, owner: type) -> Any | None:
        return settings.node.GetNodeReference(self._name)

    def __set__(self, settings: Any, node: Any | None) -> None:
        settings.node.SetNodeReferenceID(self._name, None if node is None else node.GetID())


class TextSetting(_Setting):
    def __init__(self, default: str = "") -> None:
        self._default = default

    def __get__(self, settings: Any, owner: type) -> str:
        return settings.node.GetParameter(self._name) if settings.node.HasParameter(self._name) else self._default

    def __set__(self, settings: Any, text: str) -> None:
        settings.node.SetParameter(self._name, text)


class FlagSetting(_Setting):
    def __init__(self, default: bool) -> None:
        self._default = default

    def __get__(self, settings: Any, owner: type) -> bool:
        return {"true": True, "false": False}.get(settings.node.GetParameter(self._name), self._default)

    def __set__(self, settings: Any, on: bool) -> None:
        settings.node.SetParameter(self._name, "true" if on else "false")


class SegmentSetting(_Setting):
    """(segmentation node, segment ID), or None once that segment is gone."""

    def __get__(self, settings: Any, owner: type) -> tuple[Any, str] | None:
        node, key = settings.node.GetNodeReference(self._name), settings.node.GetParameter(self._name)
        return (node, key) if node is not None and node.GetSegmentation().GetSegment(key) else None

    def __set__(self, settings: Any, segment: tuple[Any, str] | None) -> None:
        settings.node.SetNodeReferenceID(self._name, segment and segment[0].GetID())
        settings.node.SetParameter(self._name, segment[1] if segment else "")


class NodeListSetting(_Setting):
    def __get__(self, settings: Any, owner: type) -> list[Any]:
        count = settings.node.GetNumberOfNodeReferences(self._name)
        nodes = (settings.node.GetNthNodeReference(self._name, index) for index in range(count))
        return [node for node in nodes if node is not None]

    def __set__(self, settings: Any, nodes: Sequence[Any]) -> None:
        was_modifying = settings.node.StartModify()
        settings.node.RemoveNodeReferenceIDs(self._name)
        for node in nodes:
            settings.node.AddNodeReferenceID(self._name, node.GetID())
        settings.node.EndModify(was_modifying)


class ParametersSetting:
    """The parameters of whichever class `kind(settings)` gives. Those of each class are kept."""

    def __init__(self, kind: Callable[[Any], type[Parameters]]) -> None:
        self._kind = kind

    def __get__(self, settings: Any, owner: type) -> Any:
        return read_parameters(settings.node, self._kind(settings))

    def __set__(self, settings: Any, parameters: Parameters) -> None:
        write_parameters(settings.node, parameters)


def to_json(parameters: Parameters) -> str:
    return json.dumps(asdict(parameters), default=lambda number: number.item())  # numpy's numbers


def write_parameters(node: Any, parameters: Parameters) -> None:
    node.SetParameter(type(parameters).__name__, to_json(parameters))


def read_parameters(node: Any, kind: type[P]) -> P:
    return from_json(node.GetParameter(kind.__name__), kind)


def from_json(text: str, kind: type[P]) -> P:
    """Stored parameters. One that is missing or not allowed, as from another version, takes its default."""
    try:
        stored = dict(json.loads(text))
    except (ValueError, TypeError):
        stored = {}
    values = {}
    for name, declaration in kind.declarations().items():
        try:
            declaration.check(stored[name])
        except (KeyError, ValueError):
            continue
        values[name] = stored[name]
    try:
        return kind(**values)
    except InputError:  # a rule of the class's own
        return kind()


class MethodSettings:
    """The base of a module's settings. It offers the methods of one `family`, and gives each the inputs it declares."""

    family: Family
    scan = NodeSetting()
    channels = NodeListSetting()
    region = NodeSetting()
    segmentation = NodeSetting()  # the result under review
    parameters = ParametersSetting(lambda settings: settings.method.parameters)

    def __init__(self, node: Any) -> None:
        self.node = node

    @property
    def method(self) -> Method:
        """The chosen one."""
        raise NotImplementedError

    @property
    def worksOnScan(self) -> bool:
        return self.method.subject.kind is InputKind.SCAN

    @property
    def awaitsVolume(self) -> bool:
        """Whether an input other than the scan still lacks a volume, so that one that is loaded is likely for that."""
        return False

    @property
    def takesChannels(self) -> bool:
        return self.worksOnScan and not self.method.gives_image

    @property
    def volumes(self) -> list[Any]:
        """The scan, and then its further channels."""
        further = self.channels if self.takesChannels else []
        return [self.scan, *(node for node in further if node is not self.scan)]

    def otherVolumes(self) -> list[Any]:
        """The volumes that are inputs, apart from the scan."""
        return self.volumes[1:]

    def outlines(self) -> list[Any]:
        """The segmentations that belong to the scan, in the order made."""
        nodes = lookup.segmentations(self.node.GetScene())
        return [node for node in nodes if self.scan is not None and scan_of(node) is self.scan]

    def turnTo(self, scan: Any) -> None:
        """Choose another scan, and drop the choices that were made for the last."""
        self.scan, self.channels, self.region = scan, [], None

    def methodNamed(self, stored: str) -> Method | None:
        """The module's method of a name that the scene has stored, if there is one."""
        return next((method for method in methods_of(self.family) if method.name == method_name(stored)), None)

    def valueOf(self, declared: Input) -> Any:
        """What the user has chosen for a method's subject or input, or None. A module adds the kinds that it offers."""
        if declared is self.method.subject and declared.kind is InputKind.SCAN:
            return self.volumes
        return self.region if declared.kind is InputKind.REGION else None

    def unusedParameters(self) -> set[str]:
        """The parameters that have no effect as things stand."""
        return {name for name, used in self.parameters.applies().items() if not used}

    def runArguments(self) -> dict[str, Any]:
        """Those of `MethodLogic.run`. A hidden parameter keeps its value for later, but the run gets its default."""
        method, declarations = self.method, self.method.parameters.declarations()
        defaults = {name: declarations[name].default for name in self.unusedParameters() if name in declarations}
        return {
            "method": method.name,
            "subject": self.valueOf(method.subject),
            "parameters": replace(self.parameters, **defaults),
            **{declared.name: self.valueOf(declared) for declared in method.inputs if declared.in_panel},
        }


class CaseSettings(MethodSettings):
    """The settings of a module that takes outlined cases, from a folder or from the scene."""

    source = TextSetting(FOLDER)
    folder = TextSetting()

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
        scans, chosen = lookup.scans(scene), self._chosen_pairs()
        return [
            (chosen.get(node, None if is_result(node) else self.guess_scan(node, scans)), node)
            for node in lookup.segmentations(scene)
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

    def library(self) -> CaseSource:
        return self.folder if self.source == FOLDER else [pair for pair in self.pairings() if pair[0] is not None]

    def _chosen_pairs(self) -> dict[Any, Any | None]:
        chosen = {}
        for index in range(int(self.node.GetParameter("caseCount") or 0)):
            if (segmentation := self.node.GetNodeReference(f"caseSegmentation{index}")) is not None:
                chosen[segmentation] = self.node.GetNodeReference(f"caseVolume{index}")
        return chosen
