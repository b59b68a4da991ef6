"""Small Qt controls, and ways to arrange them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

_LEAST_CHARACTERS = 24  # the width of a control
_SWATCH = 12  # pixels


def push_button(text: str, tooltip: str, clicked: Callable[[], object]) -> Any:
    button = qt.QPushButton(text)
    button.toolTip = tooltip
    button.connect("clicked()", clicked)
    return button


def swatch(color: Sequence[float]) -> Any:
    """A square icon of an RGB colour."""
    square = qt.QPixmap(_SWATCH, _SWATCH)
    square.fill(qt.QColor.fromRgbF(*color))
    icon = qt.QIcon(square)
    icon.addPixmap(square, qt.QIcon.Selected)  # or the highlight would tint it
    return icon


def scroll_area_of(widget: Any) -> Any | None:
    """The one that the widget lies in, such as Slicer's module panel."""
    while widget is not None and not isinstance(widget, qt.QScrollArea):
        widget = widget.parent()
    return widget


def side_by_side(*buttons: Any) -> Any:
    """A row of controls, of which the last takes the spare width. Its radio buttons exclude only one another."""
    widget = qt.QWidget()
    layout = qt.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for button in buttons:
        layout.addWidget(button, int(button is buttons[-1]))
    return widget


def equal_buttons(*buttons: Any) -> Any:
    row = side_by_side(*buttons)
    for index in range(len(buttons)):
        row.layout().setStretch(index, 1)
    return row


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


class Rows:
    """Labelled controls in `widget`. Unlike Qt 5's form layout, it leaves no gap where a row is hidden."""

    def __init__(self, margins: bool = True) -> None:
        self.widget = qt.QWidget()
        self._grid = qt.QGridLayout(self.widget)
        if not margins:
            self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setColumnStretch(1, 1)
        self._grid.setColumnMinimumWidth(1, _LEAST_CHARACTERS * qt.QFontMetrics(self.widget.font).averageCharWidth())
        self._labels: dict[Any, Any] = {}

    def add(self, label: str, control: Any) -> Any:
        """Add a row, and return its control."""
        row = self._grid.rowCount()
        self._labels[control] = qt.QLabel(label)
        # Slicer widens the panel, for good, to suit a long node name or a spin box's largest number.
        control.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self._grid.addWidget(self._labels[control], row, 0)
        self._grid.addWidget(control, row, 1)
        return control

    def add_wide(self, control: Any) -> None:
        """Add a control that has no label and takes the whole width."""
        control.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self._grid.addWidget(control, self._grid.rowCount(), 0, 1, 2)

    def set_label(self, control: Any, label: str) -> None:
        self._labels[control].text = label

    def set_visible(self, control: Any, visible: bool) -> None:
        control.visible = self._labels[control].visible = visible


def path_edit(tooltip: str, changed: Callable[[str], None], files: Sequence[str] = (), saving: bool = False) -> Any:
    """It takes a folder unless there are name filters for `files`. With `saving`, the file need not exist."""
    edit, kinds = ctk.ctkPathLineEdit(), ctk.ctkPathLineEdit
    edit.filters = (kinds.Files | (kinds.Writable if saving else kinds.Readable)) if files else kinds.Dirs
    edit.nameFilters = list(files)
    edit.showHistoryButton = False
    edit.sizeAdjustPolicy = kinds.AdjustToMinimumContentsLength
    edit.toolTip = tooltip
    edit.connect("currentPathChanged(QString)", changed)
    # An empty line is not valid input, so the first signal keeps quiet about it.
    edit.connect("validInputChanged(bool)", lambda _valid: None if edit.currentPath else changed(""))
    return edit


def show_path(edit: Any, path: str) -> None:
    if edit.currentPath != path:  # setting it would move the cursor of a user who is typing
        edit.currentPath = path


def ask_where_to_save(title: str, proposal: Path, name_filter: str) -> str | None:
    """A file with the proposal's extension, or None if the user declines. The dialog asks before replacing one."""
    dialog = qt.QFileDialog(slicer.util.mainWindow(), title, str(proposal), name_filter)
    dialog.acceptMode, dialog.defaultSuffix = qt.QFileDialog.AcceptSave, proposal.suffix[1:]
    chosen = dialog.selectedFiles()[0] if dialog.exec_() else None
    dialog.deleteLater()
    return chosen


class ResizeWatcher(qt.QObject):
    """Calls `resized` when a widget that it `watch`es changes its size. It lives as long as `parent`."""

    def __init__(self, parent: Any, resized: Callable[[], None]) -> None:
        super().__init__(parent)
        self._resized = resized

    def watch(self, widget: Any) -> None:
        widget.installEventFilter(self)

    def eventFilter(self, _widget: Any, event: Any) -> bool:
        if event.type() == qt.QEvent.Resize:
            self._resized()
        return False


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
