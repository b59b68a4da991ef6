"""Small Qt controls, and ways to arrange them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import qt


def push_button(text: str, tooltip: str, clicked: Callable[[], object]) -> Any:
    button = qt.QPushButton(text)
    button.toolTip = tooltip
    button.connect("clicked()", clicked)
    return button


def side_by_side(*buttons: Any) -> Any:
    """A row of controls, of which the last takes the spare width. Its radio buttons exclude only one another."""
    widget = qt.QWidget()
    layout = qt.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for button in buttons:
        layout.addWidget(button, int(button is buttons[-1]))
    return widget


def column(*controls: Any) -> Any:
    widget = qt.QWidget()
    layout = qt.QVBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for control in controls:
        layout.addWidget(control)
    return widget


def choice_box(choices: Iterable[tuple[str, str]], chosen: Callable[[int], None]) -> Any:
    """A drop-down list of (text, tooltip). `chosen` receives an index."""
    box = qt.QComboBox()
    for index, (text, tooltip) in enumerate(choices):
        box.addItem(text)
        box.setItemData(index, tooltip, qt.Qt.ToolTipRole)
    box.connect("currentIndexChanged(int)", chosen)
    return box


def single_shot_timer(parent: Any, timeout: Callable[[], None]) -> Any:
    """Starting it again before it has fired puts the one call off."""
    timer = qt.QTimer(parent)
    timer.setSingleShot(True)
    timer.connect("timeout()", timeout)
    return timer


@contextlib.contextmanager
def signals_blocked(control: Any) -> Iterator[None]:
    was_blocked = control.blockSignals(True)
    try:
        yield
    finally:
        control.blockSignals(was_blocked)
