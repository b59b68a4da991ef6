"""A small plot, inside the panel, of the held-out Dice as a library grows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import qt
from slicer.i18n import tr as _

from priorseg_slicer.nodes.charts import GREY, ORANGE

_LINES_HIGH = 8  # of text
_DICE_STEP = 0.05  # the axis ends at a multiple of this
_GAP, _DOT = 6, 3  # pixels


class LearningPlot(qt.QWidget):
    """`history` has rows of the number of cases, and the Dice without and with the network."""

    def __init__(self) -> None:
        super().__init__()
        self.history: Sequence[tuple[int, float, float]] = ()
        self.toolTip = _("The mean Dice on cases that the network did not learn from, for each time that it learned.")
        self.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.setFixedHeight(_LINES_HIGH * qt.QFontMetrics(self.font).height())

    def plot(self, history: Sequence[tuple[int, float, float]]) -> None:
        self.history = history
        self.visible = bool(history)
        self.update()

    def paintEvent(self, _event: Any) -> None:
        if not self.history:
            return
        painter = qt.QPainter(self)
        try:
            painter.setRenderHint(qt.QPainter.Antialiasing)
            self._draw(painter, qt.QFontMetrics(self.font))
        finally:
            painter.end()

    def _draw(self, painter: Any, metrics: Any) -> None:
        cases, alone, together = zip(*self.history, strict=True)
        high = max(math.ceil(max(*alone, *together) / _DICE_STEP), 1) * _DICE_STEP
        low = min(math.floor(min(*alone, *together) / _DICE_STEP) * _DICE_STEP, high - _DICE_STEP)
        line, left = metrics.height(), metrics.horizontalAdvance("0.00") + _GAP
        frame = qt.QRectF(left, line + _GAP, self.width - left - 1, self.height - 2 * (line + _GAP))
        text = self.palette.color(qt.QPalette.WindowText)

        def x(count: int) -> float:
            return frame.left() + frame.width() * (count - cases[0] + 0.5) / (cases[-1] - cases[0] + 1)

        def y(dice: float) -> float:
            return frame.bottom() - frame.height() * (dice - low) / (high - low)

        def write(words: str, middle: float, top: float) -> None:
            half = metrics.horizontalAdvance(words) / 2
            painter.drawText(qt.QPointF(min(middle, self.width - half) - half, top + metrics.ascent()), words)

        painter.fillRect(frame, self.palette.color(qt.QPalette.Base))
        painter.setPen(text)
        write(_("Dice"), (left - _GAP) / 2, 0)
        for dice in (low, high):
            write(f"{dice:.2f}", (left - _GAP) / 2, y(dice) - (line if dice == low else 0))
        for count in {cases[0], cases[-1]}:
            label = _("{count} cases").format(count=count) if count == cases[-1] else str(count)
            write(label, x(count), frame.bottom() + _GAP / 2)

        legend = left + _GAP
        for title, values, color in ((_("Atlases alone"), alone, GREY), (_("With the network"), together, ORANGE)):
            ink = qt.QColor.fromRgbF(*color)
            painter.setPen(qt.QPen(qt.QBrush(ink), 2))
            painter.setBrush(qt.QBrush(ink))
            points = [qt.QPointF(x(count), y(dice)) for count, dice in zip(cases, values, strict=True)]
            for start, end in itertools.pairwise(points):
                painter.drawLine(start, end)
            for point in (*points, qt.QPointF(legend, line / 2)):
                painter.drawEllipse(point, _DOT, _DOT)
            painter.setPen(text)
            width = metrics.horizontalAdvance(title)
            write(title, legend + _GAP + _DOT + width / 2, 0)
            legend += width + 4 * _GAP
