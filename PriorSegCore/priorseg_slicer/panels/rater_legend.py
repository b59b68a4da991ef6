"""The key to the colours of a consensus's raters."""

from __future__ import annotations

import html
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.nodes.rater_colors import Rater, color_raters, raters_of
from priorseg_slicer.panels.controls import side_by_side
from priorseg_slicer.panels.notice import wrapping_label


class RaterLegend:
    """`widget` shows for a consensus. While it does and `switch` is ticked, each rater is drawn in another colour."""

    def __init__(self) -> None:
        self._node_id = ""
        self.switch = qt.QCheckBox(_("Colour raters:"))
        self.switch.toolTip = _("Draw each rater in another colour while you are here. Their own colours are kept.")
        self.switch.checked = True
        self.switch.connect("toggled(bool)", lambda _checked: self.show(self._node()))
        self.names = wrapping_label(qt.Qt.RichText)
        self.names.toolTip = _("Click a rater to hide or show that outline.")
        self.names.connect("linkActivated(QString)", self._toggle)
        self.widget = side_by_side(self.switch, self.names)
        self.widget.hide()

    def show(self, node: Any | None) -> None:
        """With any other node than a consensus, or with None, the raters get their own colours back."""
        self._node_id = "" if node is None else node.GetID()
        raters = [] if node is None else raters_of(node)
        color_raters(slicer.mrmlScene, raters if self.switch.checked else [])
        self.names.text = "&nbsp; ".join(self._entry(index, rater) for index, rater in enumerate(raters))
        self.widget.visible = bool(raters)

    def _node(self) -> Any | None:
        return slicer.mrmlScene.GetNodeByID(self._node_id) if self._node_id else None

    def _entry(self, index: int, rater: Rater) -> str:
        text_color = self.names.palette.color(qt.QPalette.WindowText).name()
        style = f"color: {text_color}; text-decoration: {'none' if _is_visible(rater) else 'line-through'}"
        color = qt.QColor.fromRgbF(*rater.color).name()
        square = f'<span style="color: {color}">■</span>&nbsp;' if self.switch.checked else ""
        # A line break within a name would put it beside the next one's square.
        name = html.escape(rater.name).replace(" ", "&nbsp;").replace("-", "-&#8288;")
        return f'<a href="{index}" style="{style}">{square}{name}</a>'

    def _toggle(self, link: str) -> None:
        node = self._node()
        for rater in ([] if node is None else raters_of(node))[int(link) : int(link) + 1]:
            visible = not _is_visible(rater)
            rater.node.CreateDefaultDisplayNodes()
            if visible:
                rater.node.SetDisplayVisibility(True)
            for key in rater.segment_ids:
                rater.node.GetDisplayNode().SetSegmentVisibility(key, visible)
        self.show(node)


def _is_visible(rater: Rater) -> bool:
    display = rater.node.GetDisplayNode()
    return bool(display and display.GetVisibility() and any(map(display.GetSegmentVisibility, rater.segment_ids)))
