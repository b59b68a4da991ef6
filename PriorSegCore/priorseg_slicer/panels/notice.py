"""A message inside the panel, in place of a pop-up."""

from __future__ import annotations

import html
from collections.abc import Sequence
from enum import Enum
from typing import Any

import qt
from slicer.i18n import tr as _

_ICON_PIXELS = 20
_MOST_DETAILS = 6
_BREAK = "\u200b"  # lets a Windows path wrap


class Level(Enum):
    INFO = qt.QStyle.SP_MessageBoxInformation
    WARNING = qt.QStyle.SP_MessageBoxWarning
    ERROR = qt.QStyle.SP_MessageBoxCritical


Report = tuple[Level, str, Sequence[str]]  # the arguments of `Notice.show`


def failed(reason: str, details: Sequence[str]) -> Report:
    return Level.ERROR, _("Do not use this result: {reason}").format(reason=reason), details


def wrapping_label(text_format: Any) -> Any:
    """A label that takes the width it is given. Slicer would widen the panel, for good, to suit a long line."""
    label = qt.QLabel()
    label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)
    label.wordWrap = True
    label.textFormat = text_format
    return label


class Notice:
    """An icon, a sentence and a list of details, in `widget`, which is hidden while there is nothing to say."""

    def __init__(self) -> None:
        self.level: Level | None = None
        self.text = ""
        self.widget = qt.QWidget()
        self._icon = qt.QLabel()
        self._label = wrapping_label(qt.Qt.RichText)
        self._label.textInteractionFlags = qt.Qt.TextSelectableByMouse
        layout = qt.QHBoxLayout(self.widget)
        layout.setContentsMargins(0, 4, 0, 4)
        layout.addWidget(self._icon, 0, qt.Qt.AlignTop)
        layout.addWidget(self._label, 1)
        self.clear()

    def clear(self) -> None:
        self.level, self.text = None, ""
        self.widget.hide()

    def show(self, level: Level, text: str, details: Sequence[str] = ()) -> None:
        """Show plain `text`. Details beyond the first few are in the tooltip."""
        self.level, self.text = level, "\n".join([text, *details])
        shown = [*details[:_MOST_DETAILS], "…"] if len(details) > _MOST_DETAILS else details
        self._icon.pixmap = self.widget.style().standardIcon(level.value).pixmap(_ICON_PIXELS, _ICON_PIXELS)
        self._label.text = _rich(text, shown)
        self._label.toolTip = _rich(text, details) if len(details) > _MOST_DETAILS else ""
        self.widget.show()


def _rich(text: str, details: Sequence[str]) -> str:
    lines = [html.escape(line).replace("\\", "\\" + _BREAK) for line in (text, *(f"• {line}" for line in details))]
    return "<qt>" + "<br>".join(lines) + "</qt>"
