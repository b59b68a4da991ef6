"""The controls that show a result's maps, charts and table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.nodes.doubt_map import doubt_map, existing_doubt_map, remove_doubt_maps
from priorseg_slicer.panels import views
from priorseg_slicer.panels.controls import signals_blocked

_MOST_ROWS = 6  # in view at once
_MOST_CHARACTERS = 14  # the width of a column, so that long names leave room for figures
_PADDING = 4  # pixels round a row's text
_NARROWEST_SLICE_VIEW = 270  # pixels; three as wide as they ask would push the window off a small screen


class MapSwitch:
    """`widget` is hidden while there are no maps."""

    def __init__(self) -> None:
        self._items: list[tuple[str, str]] | None = None  # text, node ID
        self._segmentation_id = ""
        self._confidence_id = ""
        self.widget = qt.QComboBox()
        self.widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)  # a long name would widen the panel
        self.widget.toolTip = _(
            "Colour one of the result's maps in the slice views. Yellow is the most. "
            "Doubt is shown where it is thicker than along the rest of the outline."
        )
        self.widget.connect("currentIndexChanged(int)", self._on_choice)

    def show(self, segmentation: Any | None, maps: Sequence[tuple[str, Any]], confidence: Any | None = None) -> None:
        """`maps` are (text, volume node). A `confidence` map comes first, and is shown by its `doubt_map`."""
        maps = [(text, node) for text, node in ((_("where it is unsure"), confidence), *maps) if node is not None]
        self._segmentation_id = "" if segmentation is None else segmentation.GetID()
        self._confidence_id = "" if confidence is None else confidence.GetID()
        items = [(text, node.GetID()) for text, node in maps]
        remove_doubt_maps(slicer.mrmlScene, but_of=confidence)
        overlays = [existing_doubt_map(node) if node is confidence else node for _text, node in maps]
        with signals_blocked(self.widget):
            if items != self._items:
                self._items = items
                self.widget.clear()
                self.widget.addItems([_("Overlay: {map}").format(map=text) for text, _id in ((_("none"), ""), *items)])
            self.widget.currentIndex = next(
                (n for n, node in enumerate(overlays, 1) if node is not None and views.is_overlaid(node)), 0
            )
        if segmentation is not None and self.widget.currentIndex == 0:
            views.draw_without_overlay(segmentation)  # it may have gone by other ways, as when a scene is reopened
        elif confidence is not None and self.widget.currentIndex == 1:
            doubt_map(segmentation, confidence)  # it follows a confidence map that has been changed or moved
        self.widget.visible = bool(maps)

    def _on_choice(self, index: int) -> None:
        find = slicer.mrmlScene.GetNodeByID
        node = find(self._items[index - 1][1]) if self._items and index > 0 else None
        if (segmentation := find(self._segmentation_id)) is None:
            return
        if node is None:
            slicer.util.setSliceViewerLayers(foreground=None)
        elif node.GetID() == self._confidence_id:
            views.overlay_doubt(doubt_map(segmentation, node))
        else:
            views.overlay_map(node)
        (views.draw_without_overlay if node is None else views.draw_over_overlay)(segmentation)


class ChartSwitch:
    """Puts a plot beside the 3D view while there is a chart and `widget` is ticked, and then gives the layout back."""

    def __init__(self, text: str, tooltip: str) -> None:
        self._chart_id: str | None = None
        self._shown_id: str | None = None
        self._layouts: tuple[int, int] | None = None  # the user's, and the one that replaced it
        self.widget = qt.QCheckBox(text)
        self.widget.toolTip = tooltip
        self.widget.checked = True
        self.widget.connect("toggled(bool)", self._update)

    def show(self, chart: Any | None) -> None:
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
            for name in manager.sliceViewNames():
                manager.sliceWidget(name).minimumWidth = _NARROWEST_SLICE_VIEW
            if not _shows_plot_and_3d(manager):  # Slicer's own choice of layout gives the 3D view's place to the plot
                manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutConventionalPlotView)
                self._layouts = (before, manager.layout)
            application = slicer.app.applicationLogic()
            application.GetSelectionNode().SetActivePlotChartID(wanted)
            application.PropagatePlotChartSelection()
        elif self._layouts is not None:
            (users, ours), self._layouts = self._layouts, None
            if before == ours:
                manager.setLayout(users)


def _shows_plot_and_3d(manager: Any) -> bool:
    plots = (manager.plotWidget(index).mrmlPlotViewNode() for index in range(manager.plotViewCount))
    scenes = (manager.threeDWidget(index).mrmlViewNode() for index in range(manager.threeDViewCount))
    return all(any(view.IsMappedInLayout() for view in group) for group in (plots, scenes))


class TableView:
    """`widget` is hidden while there is no table."""

    def __init__(self) -> None:
        self.widget = slicer.qMRMLTableView()
        self.widget.toolTip = _("Select cells to copy them. The table is in the scene too, and can be saved as CSV.")
        self.widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.widget.verticalHeader().hide()
        self.widget.horizontalHeader().stretchLastSection = True
        self.widget.horizontalScrollMode = qt.QAbstractItemView.ScrollPerPixel
        self.widget.wordWrap = False
        self.widget.textElideMode = qt.Qt.ElideMiddle
        self._row_pixels = qt.QFontMetrics(self.widget.font).height() + _PADDING
        self.widget.verticalHeader().minimumSectionSize = self._row_pixels
        self.widget.verticalHeader().defaultSectionSize = self._row_pixels

    def show(self, node: Any | None) -> None:
        self.widget.visible = node is not None
        if self.widget.mrmlTableNode() is node:
            return
        self.widget.setMRMLTableNode(node)
        if node is None:
            return
        rows = node.GetNumberOfRows()
        self.widget.setColumnHidden(0, False)
        self.widget.resizeColumnsToContents()
        widest = _MOST_CHARACTERS * qt.QFontMetrics(self.widget.font).averageCharWidth()
        for column in range(node.GetNumberOfColumns()):
            self.widget.setColumnWidth(column, min(self.widget.columnWidth(column), widest))
        # A first column that only repeats one name would push the figures out of view.
        self.widget.setColumnHidden(0, rows > 1 and len({node.GetCellText(row, 0) for row in range(rows)}) == 1)
        edges = self.widget.horizontalHeader().sizeHint.height() + self.widget.horizontalScrollBar().sizeHint.height()
        self.widget.setFixedHeight(min(rows, _MOST_ROWS) * self._row_pixels + edges + 2 * self.widget.frameWidth)
