"""A table that pairs the scene's segmentations with the scans that they outline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.panels.controls import signals_blocked

_PADDING = 6  # pixels round a row's text


class PairTable:
    """`paired` is called with the (volume, segmentation) that the user chose; the volume is None for "not used".

    With `alone` there is also the choice "no scan", which pairs a segmentation with itself.
    """

    def __init__(self, paired: Callable[[tuple[Any, Any]], None], alone: bool = False) -> None:
        self._alone = alone
        self._paired = paired
        self._shown: object = None
        self.widget = qt.QTableWidget(0, 2)
        self.widget.toolTip = _("Each segmentation that is paired with the scan it outlines is one case.")
        self.widget.setHorizontalHeaderLabels([_("Segmentation"), _("Its scan")])
        self.widget.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        self.widget.verticalHeader().hide()
        self.widget.verticalHeader().defaultSectionSize = qt.QFontMetrics(self.widget.font).height() + _PADDING
        self.widget.wordWrap = False
        self.widget.textElideMode = qt.Qt.ElideMiddle  # names of cases differ at their ends
        self.widget.selectionMode = qt.QAbstractItemView.NoSelection
        self.widget.editTriggers = qt.QAbstractItemView.NoEditTriggers

    def show(self, pairs: Sequence[tuple[Any, Any]], volumes: Sequence[Any], most_rows: int) -> None:
        """`most_rows` are in view at once."""
        nodes = [*(segmentation for _volume, segmentation in pairs), *volumes]
        content = [(node.GetID(), node.GetName()) for node in nodes]
        if content != self._shown:
            self._shown = content
            self._fill([segmentation for _volume, segmentation in pairs], volumes)
        for row, (volume, segmentation) in enumerate(pairs):
            offered = self._offered(segmentation, volumes)
            choice = self.widget.cellWidget(row, 1)
            with signals_blocked(choice):
                choice.currentIndex = offered.index(volume) + 1 if volume in offered else 0
        rows = min(max(len(pairs), 1), most_rows)
        header = self.widget.horizontalHeader().sizeHint.height() + 2 * self.widget.frameWidth
        self.widget.setFixedHeight(header + rows * self.widget.verticalHeader().defaultSectionSize)

    def _offered(self, segmentation: Any, volumes: Sequence[Any]) -> list[Any]:
        return [segmentation, *volumes] if self._alone else list(volumes)

    def _fill(self, segmentations: Sequence[Any], volumes: Sequence[Any]) -> None:
        self.widget.rowCount = len(segmentations)
        for row, segmentation in enumerate(segmentations):
            item = qt.QTableWidgetItem(segmentation.GetName())
            item.setToolTip(segmentation.GetName())
            self.widget.setItem(row, 0, item)
            choice = ctk.ctkComboBox()
            choice.scrollWheelEffect = ctk.ctkComboBox.NeverScroll  # scrolling the table must not change a pair
            choice.toolTip = _("The scan that this segmentation outlines.")
            offered = self._offered(segmentation, volumes)
            names = (_("(no scan)") if node is segmentation else node.GetName() for node in offered)
            choice.addItems([_("(not used)"), *names])
            volume_ids = [None, *(node.GetID() for node in offered)]  # the nodes would be kept alive after deletion
            choice.connect("currentIndexChanged(int)", self._slot(volume_ids, segmentation.GetID()))
            self.widget.setCellWidget(row, 1, choice)

    def _slot(self, volume_ids: Sequence[str | None], segmentation_id: str) -> Callable[[int], None]:
        find = slicer.mrmlScene.GetNodeByID
        return lambda index: self._paired((find(volume_ids[index]) if index > 0 else None, find(segmentation_id)))
