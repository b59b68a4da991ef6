"""Scroll a module's panel to a control, and hold it in view while the panel is still being laid out."""

from __future__ import annotations

from typing import Any

import qt

from priorseg_slicer.panels.controls import scroll_area_of, single_shot_timer

_LOOK_MILLISECONDS = 30
_STILL_LOOKS = 15  # counted and not timed, as a busy computer takes longer over each step of the layout
_LAYOUT_PASSES = 6  # a change of size climbs one level of nested widgets in each


class Scroller:
    """Serves the controls inside `panel`.

    A panel grows in several steps, and Slicer's help texts only once they are painted. So each change of its height
    scrolls again, until it has been still for a moment or the user scrolls.
    """

    def __init__(self, panel: Any) -> None:
        self._panel = panel
        self._timer = single_shot_timer(panel, self._look)
        self._wanted: list[tuple[Any, bool]] = []
        self._left_at: tuple[int, int] | None = None  # the scroll bar's value and maximum
        self._still_looks = 0

    def show_soon(self, control: Any, to_top: bool) -> None:
        """Requests that are made together are met in turn, so the last one wins where they conflict."""
        if self._left_at is not None:
            self.stop()
        self._wanted.append((control, to_top))
        self._timer.start(_LOOK_MILLISECONDS)

    def stop(self) -> None:
        self._timer.stop()
        self._wanted, self._left_at = [], None

    def _look(self) -> None:
        if (area := scroll_area_of(self._panel)) is None:
            return self.stop()
        for _pass in range(_LAYOUT_PASSES):
            qt.QApplication.sendPostedEvents(None, qt.QEvent.LayoutRequest)
        bar = area.verticalScrollBar()
        if self._left_at is None or bar.maximum != self._left_at[1]:
            for control, to_top in self._wanted:
                if control.visible and to_top:
                    bar.value = control.mapTo(area.widget(), qt.QPoint()).y()
                elif control.visible:
                    area.ensureWidgetVisible(control, 0, 0)
            self._left_at, self._still_looks = (bar.value, bar.maximum), 0
        elif bar.value != self._left_at[0] or self._still_looks == _STILL_LOOKS:
            return self.stop()
        self._still_looks += 1
        return self._timer.start(_LOOK_MILLISECONDS)
