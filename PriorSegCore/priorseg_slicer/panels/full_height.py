"""Keep wrapped text in a module's panel from being cut off."""

from __future__ import annotations

from typing import Any

import qt


class FullHeight(qt.QObject):
    """Holds a widget's minimum height at what its layout needs for its present width.

    Once the user has left a module and come back, Slicer's panel no longer notices that this height has changed.
    """

    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        widget.installEventFilter(self)

    def eventFilter(self, widget: Any, event: Any) -> bool:
        if event.type() in (qt.QEvent.LayoutRequest, qt.QEvent.Resize):
            widget.minimumHeight = max(widget.layout().totalHeightForWidth(widget.width), 0)
        return False
