"""Drop-down lists for what Slicer's node selectors cannot choose: one segment of the scene, or several volumes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import qt
import slicer

from priorseg_slicer.nodes.finding import segment_titles
from priorseg_slicer.panels.controls import signals_blocked


class SegmentChooser:
    """Every segment of the given segmentations, in one list. `changed` receives (node, segment ID), or None."""

    def __init__(self, none: str, tooltip: str, changed: Callable[[tuple[Any, str] | None], None]) -> None:
        self._none = none
        self._changed = changed
        self._items: list[tuple[str, str, str]] = []  # node ID, segment ID, text
        self.widget = qt.QComboBox()
        self.widget.toolTip = tooltip
        self.widget.addItem(none)
        self.widget.connect("currentIndexChanged(int)", self._on_choice)

    def show(self, nodes: Sequence[Any], chosen: tuple[Any, str] | None) -> None:
        items = [(node_id, key, text) for (node_id, key), text in segment_titles(nodes).items()]
        with signals_blocked(self.widget):
            if items != self._items:
                self._items = items
                self.widget.clear()
                self.widget.addItems([self._none, *(text for _node, _key, text in items)])
            wanted = chosen and (chosen[0].GetID(), chosen[1])
            self.widget.currentIndex = next((n for n, item in enumerate(items, 1) if item[:2] == wanted), 0)

    def _on_choice(self, index: int) -> None:
        node_id, key, _text = self._items[index - 1] if index > 0 else ("", "", "")
        node = slicer.mrmlScene.GetNodeByID(node_id)
        self._changed(None if node is None else (node, key))


class NodesChooser:
    """A menu of nodes to tick. `changed` receives the ticked ones, in the order in which they were ticked."""

    def __init__(self, none: str, tooltip: str, changed: Callable[[list[Any]], None]) -> None:
        self._none = none
        self._changed = changed
        self._items: list[tuple[str, str]] = []  # node ID, name
        self._chosen: list[str] = []
        self.widget = qt.QPushButton()
        self.widget.toolTip = tooltip
        self.menu = qt.QMenu(self.widget)
        self.widget.setMenu(self.menu)
        self.menu.connect("triggered(QAction*)", self._on_tick)

    def show(self, nodes: Sequence[Any], chosen: Sequence[Any]) -> None:
        items = [(node.GetID(), node.GetName()) for node in nodes]
        if items != self._items:
            self._items = items
            self.menu.clear()
            for node_id, name in items:
                action = self.menu.addAction(_literal(name))
                action.checkable = True
                action.setData(node_id)
        self._chosen = [node.GetID() for node in chosen]
        for action in self.menu.actions():
            action.checked = action.data() in self._chosen
        self.widget.enabled = bool(items)
        self.widget.text = _literal(", ".join(node.GetName() for node in chosen)) or self._none

    def _on_tick(self, action: Any) -> None:
        self._chosen = [node_id for node_id in self._chosen if node_id != action.data()]
        if action.checked:
            self._chosen.append(action.data())
        self._changed([node for node in map(slicer.mrmlScene.GetNodeByID, self._chosen) if node is not None])


def _literal(text: str) -> str:
    return text.replace("&", "&&")  # a single one would mark a shortcut
