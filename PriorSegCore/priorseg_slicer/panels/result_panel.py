"""The latest result: its segments, and a switch for the overlay of doubt."""

from __future__ import annotations

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.panels import views
from priorseg_slicer.panels.notice import wrapping_label

_MOST_ROWS = 6  # in view at once


class ResultPanel:
    """Its controls are in `widget`, which is hidden while there is no result."""

    def __init__(self) -> None:
        self._confidence_id: str | None = None
        self.widget = qt.QWidget()
        self._title = wrapping_label(qt.Qt.PlainText)
        self.segments = slicer.qMRMLSegmentsTableView()
        self.segments.toolTip = _("The segments of the result. Correct them in the Segment Editor module.")
        self.segments.opacityColumnVisible = False
        self.segments.statusColumnVisible = False
        self.segments.headerVisible = False
        self.segments.jumpToSelectedSegmentEnabled = True
        self.segments.setMRMLScene(slicer.mrmlScene)
        self.doubt = qt.QCheckBox(_("Show where it is unsure"))
        self.doubt.toolTip = _("Colour the voxels whose confidence is below 0.9 in the slice views. Yellow is lowest.")
        self.doubt.connect("clicked(bool)", self._on_doubt)
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._title)
        self.switches = qt.QHBoxLayout()  # a module may add its own
        layout.addLayout(self.switches)
        layout.addWidget(self.doubt)
        layout.addWidget(self.segments)

    def show(self, segmentation: Any | None, confidence: Any | None) -> None:
        self.widget.visible = segmentation is not None
        self._title.text = "" if segmentation is None else segmentation.GetName()
        if self.segments.segmentationNode() is not segmentation:
            self.segments.setSegmentationNode(segmentation)
        if segmentation is not None:
            table = self.segments.tableWidget()
            rows = min(max(segmentation.GetSegmentation().GetNumberOfSegments(), 1), _MOST_ROWS)
            height = max(table.sizeHintForRow(0) + 1, table.verticalHeader().minimumSectionSize)
            self.segments.setFixedHeight(rows * height + 2 * table.frameWidth)
        self._confidence_id = None if confidence is None else confidence.GetID()
        self.doubt.visible = confidence is not None
        self.doubt.checked = confidence is not None and views.is_overlaid(confidence)

    def _on_doubt(self, shown: bool) -> None:
        views.overlay_doubt(slicer.mrmlScene.GetNodeByID(self._confidence_id), shown)
        if (display := self.segments.segmentationNode().GetDisplayNode()) is not None:
            display.SetVisibility2DFill(not shown)  # filled segments would tint the overlay
