"""A check box that shows a chart among the views."""

from __future__ import annotations

from typing import Any

import qt
import slicer


class ChartSwitch:
    """Takes a layout with a plot view while there is a chart and `widget` is ticked, and then gives it back."""

    def __init__(self, text: str, tooltip: str) -> None:
        self._beside_3d = False
        self._chart_id: str | None = None
        self._shown_id: str | None = None
        self._layouts: tuple[int, int] | None = None  # the user's, and the one that replaced it
        self.widget = qt.QCheckBox(text)
        self.widget.toolTip = tooltip
        self.widget.checked = True
        self.widget.connect("toggled(bool)", self._update)

    def show(self, chart: Any | None, beside_3d: bool = False) -> None:
        """The plot takes the place of the 3D view, unless it is to be `beside_3d`."""
        if beside_3d != self._beside_3d:
            self._chart_id, self._beside_3d = None, beside_3d
            self._update()
        self._chart_id = None if chart is None else chart.GetID()
        self.widget.visible = chart is not None
        self._update()

    def _update(self, _checked: bool = False) -> None:
        manager = slicer.app.layoutManager()
        wanted = self._chart_id if self.widget.checked else None
        if manager is None or wanted == self._shown_id:
            return
        self._shown_id, before = wanted, manager.layout
        if wanted is not None:
            if self._beside_3d and self._layouts is None:
                manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutConventionalPlotView)
            slicer.modules.plots.logic().ShowChartInLayout(slicer.mrmlScene.GetNodeByID(wanted))
            if manager.layout != before:
                self._layouts = (before, manager.layout)
        elif self._layouts is not None:
            (users, ours), self._layouts = self._layouts, None
            if before == ours:
                manager.setLayout(users)
