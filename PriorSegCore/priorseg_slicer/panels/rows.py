"""A form whose rows can be hidden."""

from __future__ import annotations

from typing import Any

import qt

_LEAST_CHARACTERS = 24  # the width of a control


class Rows:
    """Labelled controls in `widget`. Unlike Qt 5's form layout, it leaves no gap where a row is hidden."""

    def __init__(self, margins: bool = True) -> None:
        self.widget = qt.QWidget()
        self._grid = qt.QGridLayout(self.widget)
        if not margins:
            self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setColumnStretch(1, 1)
        self._grid.setColumnMinimumWidth(1, _LEAST_CHARACTERS * qt.QFontMetrics(self.widget.font).averageCharWidth())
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
