"""The table that shows which of the library's structures each segment of a new case is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import qt
from slicer.i18n import tr as _

from priorseg.library.records import SegmentMatch, Unlisted
from priorseg_slicer.panels.list_views import fit_rows, list_view
from priorseg_slicer.panels.notice import Level


class MatchTable:
    """A row for each segment, in `widget`. While there are questions, each row has a list of answers."""

    def __init__(self) -> None:
        tooltip = _("Each segment of the case, and the library's structure that it is taken for.")
        self.widget = list_view(tooltip, [_("Segment"), _("In the library"), _("Why")])
        self.widget.selectionMode = qt.QAbstractItemView.NoSelection
        self._answers: list[str | Unlisted] = []
        self.boxes: dict[str, Any] = {}
        self.clear()

    def clear(self) -> None:
        self.boxes = {}
        self.widget.clear()
        self.widget.hide()

    def show(self, matches: Sequence[SegmentMatch], structures: Sequence[str] | None = None) -> None:
        """With the library's `structures`, the user can change each match. The questions come first."""
        self.clear()
        self._answers = [*(structures or ()), Unlisted.NEW, Unlisted.LEFT_OUT]
        warning = self.widget.style().standardIcon(Level.WARNING.value)
        rows: dict[str, SegmentMatch] = {}
        for match in sorted(matches, key=lambda match: not match.is_question):
            rows.setdefault(match.segment, match)  # the two sides of a head may share a segment
        for match in rows.values():
            item = qt.QTreeWidgetItem(self.widget)
            item.setText(0, match.segment)
            item.setText(2, match.reason)
            item.setToolTip(2, qt.Qt.convertFromPlainText(match.reason))
            if structures is None or match.structure is Unlisted.DROPPED:
                item.setText(1, _text(match.structure))
                continue
            if match.is_question:
                item.setIcon(0, warning)
            box = self.boxes[match.segment] = qt.QComboBox()
            box.addItems([_text(answer) for answer in self._answers])
            box.currentIndex = self._answers.index(match.structure)
            self.widget.setItemWidget(item, 1, box)
        for column in (0, 1):
            self.widget.resizeColumnToContents(column)
        fit_rows(self.widget)
        self.widget.show()

    def answers(self) -> dict[str, str | Unlisted]:
        """What each segment is, as the lists stand."""
        return {segment: self._answers[box.currentIndex] for segment, box in self.boxes.items()}


def _text(answer: str | Unlisted) -> str:
    if isinstance(answer, str):
        return answer
    return {Unlisted.NEW: _("(new structure)"), Unlisted.LEFT_OUT: _("(left out)"), Unlisted.DROPPED: _("(dropped)")}[
        answer
    ]
