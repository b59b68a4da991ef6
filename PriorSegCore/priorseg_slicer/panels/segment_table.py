"""The review's table of segments."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.nodes import tags
from priorseg_slicer.panels.choosers import outline_boxes
from priorseg_slicer.panels.controls import signals_blocked, swatch
from priorseg_slicer.review import ReviewRow

EYE, NAME, VOLUME, RELIABILITY, COMPLETED = range(5)
_FEWEST_ROWS = 5  # in view at once, however little room there is; more than these can be searched
_MOST_CONCERNS = 3  # lines under the table
_PADDING = 5  # pixels round a row's text
_EYES = {True: ":/Icons/Small/SlicerVisible.png", False: ":/Icons/Small/SlicerInvisible.png"}
_NARROWEST = 24  # pixels of a column
LOW_RELIABILITY = 0.7  # anything below this gets a warning sign


class _ShownSegment(NamedTuple):
    row: ReviewRow
    color: tuple[float, ...]
    visible: bool


class SegmentTable:
    """The table is `widget`, and the line that narrows it down is `search`.

    `highlighted` receives the ID of a segment to which the user moves the highlight in any way, and `clicked` that of
    one to go to. `changing` is called before the table changes a segment.

    Rows are sorted when a heading is clicked, and for a new result. They do not move under the mouse as edits go on.
    """

    def __init__(
        self, highlighted: Callable[[str], None], clicked: Callable[[str], None], changing: Callable[[], None]
    ) -> None:
        self._highlighted, self._clicked, self._changing = highlighted, clicked, changing
        self._node_id = ""
        self._entries: list[_ShownSegment] = []  # in the segmentation's order
        self._shown: list[_ShownSegment] = []
        self._current: str | None = None
        self._sorting: tuple[int, bool] | None = None  # the column, and whether it descends
        self._ranks: dict[str, int] = {}  # by segment ID
        self.search = qt.QLineEdit()
        self.search.placeholderText = _("Search segments")
        self.search.toolTip = _("List only the segments whose names hold all these words. Enter goes to the first.")
        self.search.clearButtonEnabled = True
        self.search.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.search.connect("textChanged(QString)", lambda _text: self._filter())
        self.search.connect("returnPressed()", self._go_to_first_match)
        self.widget = table = qt.QTableWidget(0, 5)
        table.toolTip = _("Click a segment to go to it and to choose it for correcting. Double-click to rename it.")
        titles = (
            ("", _("Show or hide the segment.")),
            (_("Segment"), table.toolTip),
            (_("mL"), _("The volume, or in a 2D image the area. It follows your corrections.")),
            (_("Reliability"), _("An estimate of the overlap (Dice) with a correct outline, from 0 to 1.")),
            (_("Completed"), _("Tick a segment that you have checked. Running again keeps it as it is.")),
        )
        self._headings = [title for title, _tooltip in titles]
        header = table.horizontalHeader()
        header.minimumSectionSize = _NARROWEST
        header.highlightSections = False
        for column, (title, tooltip) in enumerate(titles):
            item = qt.QTableWidgetItem(title)
            item.setToolTip(tooltip + "\n" + _("Click this heading to sort, to reverse, and to stop sorting."))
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
        header.connect("sectionClicked(int)", self._sort_by)
        table.connect("itemSelectionChanged()", self._on_highlight)
        table.connect("cellClicked(int,int)", self._on_click)
        table.connect("cellChanged(int,int)", self._on_change)

    @property
    def current(self) -> str | None:
        """The ID of the highlighted segment."""
        return None if self._index_of(self._current) is None else self._current

    def select(self, segment_id: str | None) -> None:
        """Highlight a segment, or none. One that has just been added is highlighted as soon as it is shown."""
        if segment_id != self._current:
            self._current = segment_id
            self._filter()
            self._highlight()

    def show(self, node: Any, rows: Sequence[ReviewRow]) -> None:
        display, find = node.GetDisplayNode(), node.GetSegmentation().GetSegment
        self._entries = [
            _ShownSegment(
                row, find(row.segment_id).GetColor(), bool(display and display.GetSegmentVisibility(row.segment_id))
            )
            for row in rows
        ]
        if node.GetID() != self._node_id:
            self._node_id, self._current = node.GetID(), None
            self._rank()
        self.search.visible = len(rows) > _FEWEST_ROWS
        if len(rows) <= _FEWEST_ROWS:
            self.search.clear()
        self._arrange()
        table = self.widget
        if rows:
            self._headings[VOLUME] = rows[0].unit.symbol
        self._show_headings()
        table.setColumnHidden(RELIABILITY, all(row.reliability is None and not is_doubted(row) for row in rows))

    def fit_into(self, pixels: int, spare_rows: int) -> None:
        """Show as many rows as leave the height of `spare_rows` free, out of so many `pixels`."""
        table = self.widget
        rows = min(max(len(self._shown), 1), max(pixels // self._row_pixels - spare_rows, _FEWEST_ROWS))
        height = rows * self._row_pixels + table.horizontalHeader().sizeHint.height() + 2 * table.frameWidth
        if height != table.maximumHeight:
            table.setFixedHeight(height)
            self._scroll_to_current()

    def _index_of(self, segment_id: str | None) -> int | None:
        return next((index for index, entry in enumerate(self._shown) if entry.row.segment_id == segment_id), None)

    def _sort_by(self, column: int) -> None:
        following = {(column, False): (column, True), (column, True): None}
        self._sorting = following.get(self._sorting or (-1, False), (column, False))
        self._show_headings()
        self._rank()
        self._arrange()
        self.widget.scrollToTop()

    def _show_headings(self) -> None:
        """Qt's own mark of sorting takes room in every column, and so from the names."""
        marks = {} if self._sorting is None else {self._sorting[0]: "▾" if self._sorting[1] else "▴"}
        for column, title in enumerate(self._headings):
            self.widget.horizontalHeaderItem(column).setText(title + marks.get(column, ""))

    def _rank(self) -> None:
        self._ranks = {}
        if self._sorting is not None:
            column, descends = self._sorting
            entries = sorted(self._entries, key=lambda entry: _sort_key(entry, column), reverse=descends)
            self._ranks = {entry.row.segment_id: rank for rank, entry in enumerate(entries)}

    def _arrange(self) -> None:
        """Fill the rows that have changed. A segment that was added since the rows were sorted comes last."""
        before = self._shown
        self._shown = sorted(self._entries, key=lambda entry: self._ranks.get(entry.row.segment_id, math.inf))
        with signals_blocked(self.widget):
            self.widget.rowCount = len(self._shown)
            for index, entry in enumerate(self._shown):
                if [entry] != before[index : index + 1]:
                    self._fill(index, *entry)
        self._filter()
        self._highlight()

    def _matches(self, row: ReviewRow) -> bool:
        return all(word in row.name.casefold() for word in self.search.text.casefold().split())

    def _filter(self) -> None:
        """The highlighted row always stays, since it is the one that the tools act on."""
        for index, (row, _color, _visible) in enumerate(self._shown):
            self.widget.setRowHidden(index, row.segment_id != self._current and not self._matches(row))

    def _go_to_first_match(self) -> None:
        if first := next((entry.row for entry in self._shown if self._matches(entry.row)), None):
            self._clicked(first.segment_id)

    def _selected_index(self) -> int | None:
        return next((item.row() for item in self.widget.selectedItems()), None)

    def _highlight(self) -> None:
        if (index := self._index_of(self._current)) != self._selected_index():
            with signals_blocked(self.widget):
                self.widget.clearSelection()
                if index is not None:
                    self.widget.setCurrentCell(index, NAME, qt.QItemSelectionModel.Select | qt.QItemSelectionModel.Rows)

    def _scroll_to_current(self) -> None:
        if (index := self._index_of(self._current)) is not None:
            self.widget.scrollToItem(self.widget.item(index, NAME))

    def _on_highlight(self) -> None:
        if (index := self._selected_index()) is None:  # as after a click with Ctrl, which the tools would not follow
            self._highlight()
        else:
            self._current = self._shown[index].row.segment_id
            self._highlighted(self._current)

    def _fill(self, index: int, row: ReviewRow, color: Sequence[float], visible: bool) -> None:
        estimate, meaning = _estimate(row)
        answer = _("yes") if row.completed else _("no")
        size = size_text(row.unit.convert(row.millilitres))
        items = [qt.QTableWidgetItem(text) for text in ("", row.name, size, estimate, answer)]
        items[EYE].setIcon(qt.QIcon(_EYES[visible]))
        items[NAME].setIcon(swatch(color))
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
            self._clicked(row.segment_id)
        elif (display := node.GetDisplayNode()) is not None:
            display.SetSegmentVisibility(row.segment_id, not visible)

    def _on_change(self, index: int, column: int) -> None:
        node, item = slicer.mrmlScene.GetNodeByID(self._node_id), self.widget.item(index, column)
        if (segment := node and node.GetSegmentation().GetSegment(self._shown[index].row.segment_id)) is None:
            return
        self._changing()
        if column == NAME:
            segment.SetName(item.text())
        elif column == COMPLETED:
            tags.set_completed(segment, item.checkState() == qt.Qt.Checked)


def _sort_key(entry: _ShownSegment, column: int) -> Any:
    """What needs the user's eye comes first: shown, least reliable, not completed. Numbers in names count as such."""
    row = entry.row
    if column == NAME:
        parts = re.split(r"(\d+)", row.name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]
    if column == RELIABILITY:
        return not row.failed, math.inf if row.reliability is None else row.reliability
    return {EYE: not entry.visible, VOLUME: row.millilitres, COMPLETED: row.completed}[column]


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
