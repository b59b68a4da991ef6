"""A form whose rows can be hidden."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt

_LEAST_CHARACTERS = 24  # the width of a control


class Rows:
    """Labelled controls in `widget`. Unlike Qt 5's form layout, it leaves no gap where a row is hidden."""

    def __init__(self, widget: Any) -> None:
        self.widget = widget
        self._grid = qt.QGridLayout(widget)
        self._grid.setColumnStretch(1, 1)
        self._grid.setColumnMinimumWidth(1, _LEAST_CHARACTERS * qt.QFontMetrics(widget.font).averageCharWidth())
        self._labels: dict[Any, Any] = {}

    def add(self, label: str, control: Any) -> Any:
        """Add a row, and return its control."""
        row = self._grid.rowCount()
        self._labels[control] = qt.QLabel(label)
        # Slicer widens the panel, for good, to suit a long node name or a spin box's largest number.
        control.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self._grid.addWidget(self._labels[control], row, 0)
        self._grid.addWidget(control, row, 1)
        return control

    def add_wide(self, control: Any) -> None:
        """Add a control that has no label and takes the whole width."""
        control.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self._grid.addWidget(control, self._grid.rowCount(), 0, 1, 2)

    def set_label(self, control: Any, label: str) -> None:
        self._labels[control].text = label

    def set_visible(self, control: Any, visible: bool) -> None:
        control.visible = self._labels[control].visible = visible


def push_button(text: str, tooltip: str, clicked: Callable[[], None]) -> Any:
    button = qt.QPushButton(text)
    button.toolTip = tooltip
    button.connect("clicked()", clicked)
    return button


def side_by_side(*buttons: Any) -> Any:
    """A row of controls, of which the last takes the spare width. Its radio buttons exclude only one another."""
    widget = qt.QWidget()
    layout = qt.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for button in buttons:
        layout.addWidget(button, int(button is buttons[-1]))
    return widget
