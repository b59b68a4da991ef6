"""Keep a module's settings in its parameter node, so that they are saved with the scene.

Slicer's `parameterNodeWrapper` does the same, but imports Qt.
"""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any, TypeVar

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


def to_json(parameters: Parameters) -> str:
    return json.dumps(asdict(parameters), default=lambda number: number.item())  # numpy's numbers


def write_parameters(node: Any, parameters: Parameters) -> None:
    node.SetParameter(type(parameters).__name__, to_json(parameters))


def read_parameters(node: Any, kind: type[P]) -> P:
    """The stored parameters. One that is missing or not allowed, as from another version, takes its default."""
    try:
        stored = dict(json.loads(node.GetParameter(kind.__name__)))
    except (ValueError, TypeError):
        stored = {}
    values = {}
    for name, declaration in kind.declarations().items():
        try:
            declaration.check(stored[name])
        except (KeyError, ValueError):
            continue
        values[name] = stored[name]
    return kind(**values)
