"""Keep a module's settings in its parameter node, so that they are saved with the scene.

Slicer's `parameterNodeWrapper` does the same, but imports Qt.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from priorseg.errors import InputError
from priorseg.parameters import Parameters

P = TypeVar("P", bound=Parameters)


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
