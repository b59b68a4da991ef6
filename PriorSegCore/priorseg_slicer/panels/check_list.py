"""A list of things to tick, all in view at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Generic, TypeVar

import qt
import slicer

from priorseg_slicer.panels.controls import signals_blocked, single_shot_timer

K = TypeVar("K", bound=Hashable)
_LEAST_ROWS, _MOST_ROWS = 2, 6  # in view at once
_BOXES = "QAbstractItemView::indicator:unchecked { border: 1px solid gray; width: 11px; height: 11px }"


def outline_boxes(view: Any) -> None:
    """Give a view's unticked boxes an edge. The dark theme draws them in the colour of the list behind them."""

    def restyle() -> None:
        view.styleSheet = ""  # a styled widget keeps the colours that it had, even when the theme changes
        view.styleSheet = _BOXES

    timer = single_shot_timer(view, restyle)  # it ends with the view, and so does the connection
    slicer.app.connect("paletteChanged(QPalette)", timer, "start()")
    restyle()


class CheckList(Generic[K]):
    """`changed` receives the keys that are ticked. Keys must not be nodes, which would outlive their deletion."""

    def __init__(self, tooltip: str, changed: Callable[[list[K]], None]) -> None:
        self._changed = changed
        self._items: list[tuple[K, str]] | None = None
        self.widget = qt.QListWidget()
        self.widget.toolTip = tooltip
        outline_boxes(self.widget)
        self.widget.selectionMode = qt.QAbstractItemView.NoSelection
        self.widget.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
        self.widget.textElideMode = qt.Qt.ElideMiddle  # names differ at their ends
        self.widget.connect("itemChanged(QListWidgetItem*)", self._on_tick)

    def show(self, texts: Mapping[K, str], ticked: Collection[K]) -> None:
        with signals_blocked(self.widget):
            if list(texts.items()) != self._items:
                self._items = list(texts.items())
                self.widget.clear()
                self.widget.addItems(list(texts.values()))
            for row, key in enumerate(texts):
                self.widget.item(row).setCheckState(qt.Qt.Checked if key in ticked else qt.Qt.Unchecked)
        height = max(self.widget.sizeHintForRow(0), qt.QFontMetrics(self.widget.font).height())
        self.widget.setFixedHeight(min(max(len(texts), _LEAST_ROWS), _MOST_ROWS) * height + 2 * self.widget.frameWidth)

    def _on_tick(self, _item: object) -> None:
        items = enumerate(self._items or ())
        self._changed([key for row, (key, _text) in items if self.widget.item(row).checkState() == qt.Qt.Checked])
