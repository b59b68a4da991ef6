"""A result's table, small enough for a module's panel."""

from __future__ import annotations

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

_MOST_ROWS = 6  # in view at once
_MOST_CHARACTERS = 14  # the width of a column, so that long names leave room for figures
_PADDING = 4  # pixels round a row's text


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
