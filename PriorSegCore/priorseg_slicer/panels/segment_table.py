"""The review's table of segments."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.nodes import tags
from priorseg_slicer.panels.choosers import outline_boxes
from priorseg_slicer.panels.controls import signals_blocked
from priorseg_slicer.review import ReviewRow

EYE, NAME, VOLUME, RELIABILITY, COMPLETED = range(5)
_MOST_ROWS = 5  # in view at once
_MOST_CONCERNS = 3  # lines under the table
_PADDING = 5  # pixels round a row's text
_EYES = {True: ":/Icons/Small/SlicerVisible.png", False: ":/Icons/Small/SlicerInvisible.png"}
_SWATCH = 12  # pixels
LOW_RELIABILITY = 0.7  # anything below this gets a warning sign


class SegmentTable:
    """`chosen` receives the ID of a segment that was clicked. `changing` is called before the table changes one."""

    def __init__(self, chosen: Callable[[str], None], changing: Callable[[], None]) -> None:
        self._chosen, self._changing = chosen, changing
        self._node_id = ""
        self._shown: list[tuple[ReviewRow, tuple[float, ...], bool]] = []  # with the colour and the visibility
        self.widget = table = qt.QTableWidget(0, 5)
        table.toolTip = _("Click a segment to go to it and to choose it for correcting. Double-click to rename it.")
        titles = (
            ("", _("Show or hide the segment.")),
            (_("Segment"), table.toolTip),
            (_("mL"), _("The volume, or in a 2D image the area. It follows your corrections.")),
            (_("Reliability"), _("An estimate of the overlap (Dice) with a correct outline, from 0 to 1.")),
            (_("Completed"), _("Tick a segment that you have checked. Running again keeps it as it is.")),
        )
        header = table.horizontalHeader()
        header.minimumSectionSize = 2 * _SWATCH
        header.highlightSections = False
        for column, (title, tooltip) in enumerate(titles):
            item = qt.QTableWidgetItem(title)
            item.setToolTip(tooltip)
            table.setHorizontalHeaderItem(column, item)
            header.setSectionResizeMode(column, header.Stretch if column == NAME else header.ResizeToContents)
        self._row_pixels = qt.QFontMetrics(table.font).height() + _PADDING
        table.verticalHeader().hide()
        table.verticalHeader().minimumSectionSize = table.verticalHeader().defaultSectionSize = self._row_pixels
        table.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        table.selectionBehavior = qt.QAbstractItemView.SelectRows
        table.selectionMode = qt.QAbstractItemView.SingleSelection
        table.editTriggers = qt.QAbstractItemView.DoubleClicked | qt.QAbstractItemView.EditKeyPressed
        table.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
        table.wordWrap = False
        outline_boxes(table)
        table.textElideMode = qt.Qt.ElideMiddle  # names differ at their ends
        table.connect("cellClicked(int,int)", self._on_click)
        table.connect("cellChanged(int,int)", self._on_change)

    @property
    def current(self) -> str | None:
        """The ID of the selected segment."""
        index = self.widget.currentRow()
        return self._shown[index][0].segment_id if 0 <= index < len(self._shown) else None

    def select(self, segment_id: str) -> None:
        keys = [row.segment_id for row, _color, _visible in self._shown]
        if segment_id in keys and segment_id != self.current:
            self.widget.setCurrentCell(keys.index(segment_id), NAME)

    def show(self, node: Any, rows: Sequence[ReviewRow]) -> None:
        display, find = node.GetDisplayNode(), node.GetSegmentation().GetSegment
        shown = [
            (row, find(row.segment_id).GetColor(), bool(display and display.GetSegmentVisibility(row.segment_id)))
            for row in rows
        ]
        table = self.widget
        with signals_blocked(table):
            if node.GetID() != self._node_id:
                table.rowCount, self._shown = 0, []
            table.rowCount = len(shown)
            for index, entry in enumerate(shown):
                if [entry] != self._shown[index : index + 1]:
                    self._fill(index, *entry)
        self._node_id, self._shown = node.GetID(), shown
        if rows:
            table.horizontalHeaderItem(VOLUME).setText(rows[0].unit.symbol)
        table.setColumnHidden(RELIABILITY, all(row.reliability is None and not is_doubted(row) for row in rows))
        edges = table.horizontalHeader().sizeHint.height() + 2 * table.frameWidth
        table.setFixedHeight(min(max(len(rows), 1), _MOST_ROWS) * self._row_pixels + edges)

    def _fill(self, index: int, row: ReviewRow, color: Sequence[float], visible: bool) -> None:
        estimate, meaning = _estimate(row)
        answer = _("yes") if row.completed else _("no")
        size = size_text(row.unit.convert(row.millilitres))
        items = [qt.QTableWidgetItem(text) for text in ("", row.name, size, estimate, answer)]
        items[EYE].setIcon(qt.QIcon(_EYES[visible]))
        swatch = qt.QPixmap(_SWATCH, _SWATCH)
        swatch.fill(qt.QColor.fromRgbF(*color))
        items[NAME].setIcon(qt.QIcon(swatch))
        items[NAME].setToolTip(f"<qt>{html.escape(row.name)}</qt>")
        items[VOLUME].setToolTip(row.unit.text(row.millilitres, 6))
        items[RELIABILITY].setToolTip(qt.Qt.convertFromPlainText("\n".join(filter(None, (meaning, row.concerns)))))
        if not row.completed and is_doubted(row):
            items[RELIABILITY].setIcon(self.widget.style().standardIcon(qt.QStyle.SP_MessageBoxWarning))
        items[COMPLETED].setCheckState(qt.Qt.Checked if row.completed else qt.Qt.Unchecked)
        extras = {NAME: qt.Qt.ItemIsEditable, COMPLETED: qt.Qt.ItemIsUserCheckable}
        for column, item in enumerate(items):
            item.setFlags(qt.Qt.ItemIsEnabled | qt.Qt.ItemIsSelectable | extras.get(column, 0))
            if column in (VOLUME, RELIABILITY):
                item.setTextAlignment(qt.Qt.AlignRight | qt.Qt.AlignVCenter)
            self.widget.setItem(index, column, item)

    def _on_click(self, index: int, column: int) -> None:
        row, _color, visible = self._shown[index]
        node = slicer.mrmlScene.GetNodeByID(self._node_id)
        if node is None or column == COMPLETED:
            return
        if column != EYE:
            self._chosen(row.segment_id)
        elif (display := node.GetDisplayNode()) is not None:
            display.SetSegmentVisibility(row.segment_id, not visible)

    def _on_change(self, index: int, column: int) -> None:
        node, item = slicer.mrmlScene.GetNodeByID(self._node_id), self.widget.item(index, column)
        if (segment := node and node.GetSegmentation().GetSegment(self._shown[index][0].segment_id)) is None:
            return
        self._changing()
        if column == NAME:
            segment.SetName(item.text())
        elif column == COMPLETED:
            tags.set_completed(segment, item.checkState() == qt.Qt.Checked)


def is_doubted(row: ReviewRow) -> bool:
    return row.failed or bool(row.concerns) or (row.reliability is not None and row.reliability < LOW_RELIABILITY)


def assessment_text(rows: Sequence[ReviewRow], current: str | None) -> str:
    """The range of the `current` segment, and why the first few that are not yet completed are doubted."""
    lines = [f"{row.name}: {row.concerns}" for row in rows if row.concerns and not row.completed]
    if len(lines) > _MOST_CONCERNS:
        more = _("{count} more; point at a warning sign for its reason").format(count=len(lines) - _MOST_CONCERNS + 1)
        lines[_MOST_CONCERNS - 1 :] = [more]
    chosen = next((row for row in rows if row.segment_id == current), rows[0] if rows else None)
    if chosen is not None and not (chosen.edited or chosen.completed) and (span := _range_text(chosen)):
        lines.insert(0, f"{chosen.name}: {span}")
    return "\n".join(lines)


def _range_text(row: ReviewRow) -> str:
    if row.range is None or row.range[1] == 0:
        return ""
    return _("Dice {low:.2f} to {high:.2f}, nine times in ten").format(low=row.range[0], high=row.range[1])


def size_text(size: float) -> str:
    return f"{size:.{1 if size >= 100 else 2 if size >= 1 else 3}f}"


def _estimate(row: ReviewRow) -> tuple[str, str]:
    """A cell's text and its tooltip."""
    if row.failed:
        return _("failed"), _("The method judged its own result a failure.")
    if row.reliability is None:
        return "", _("There is no estimate for this segment.")
    if row.edited:
        return f"({row.reliability:.2f})", _("The estimate is from before your corrections.")
    meaning = _("The expected overlap (Dice) with a correct outline, from 0 to 1.")
    return f"{row.reliability:.2f}", "\n".join(filter(None, (meaning, _range_text(row))))
