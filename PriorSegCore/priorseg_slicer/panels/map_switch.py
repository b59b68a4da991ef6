"""A drop-down list that lays one of a result's maps over the slice views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.panels import views
from priorseg_slicer.panels.controls import signals_blocked


class MapSwitch:
    """`widget` is hidden while there are no maps."""

    def __init__(self) -> None:
        self._items: list[tuple[str, str]] | None = None  # text, node ID
        self._segmentation_id = ""
        self._confidence_id = ""
        self.widget = qt.QComboBox()
        self.widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)  # a long name would widen the panel
        self.widget.toolTip = _("Colour one of the result's maps in the slice views. Yellow is the most.")
        self.widget.connect("currentIndexChanged(int)", self._on_choice)

    def show(self, segmentation: Any | None, maps: Sequence[tuple[str, Any]], confidence: Any | None = None) -> None:
        """`maps` are (text, volume node). A `confidence` map comes first, and is coloured where it is low."""
        maps = [(text, node) for text, node in ((_("where it is unsure"), confidence), *maps) if node is not None]
        self._segmentation_id = "" if segmentation is None else segmentation.GetID()
        self._confidence_id = "" if confidence is None else confidence.GetID()
        items = [(text, node.GetID()) for text, node in maps]
        with signals_blocked(self.widget):
            if items != self._items:
                self._items = items
                self.widget.clear()
                self.widget.addItems([_("Overlay: {map}").format(map=text) for text, _id in ((_("none"), ""), *items)])
            self.widget.currentIndex = next(
                (n for n, (_text, node) in enumerate(maps, 1) if views.is_overlaid(node)), 0
            )
        self.widget.visible = bool(maps)

    def _on_choice(self, index: int) -> None:
        find = slicer.mrmlScene.GetNodeByID
        node = find(self._items[index - 1][1]) if self._items and index > 0 else None
        if node is None:
            slicer.util.setSliceViewerLayers(foreground=None)
        elif node.GetID() == self._confidence_id:
            views.overlay_doubt(node)
        else:
            views.overlay_map(node)
        if (segmentation := find(self._segmentation_id)) is not None and (display := segmentation.GetDisplayNode()):
            display.SetVisibility2DFill(node is None)  # filled segments would tint the overlay
