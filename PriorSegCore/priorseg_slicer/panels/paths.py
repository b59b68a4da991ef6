"""A line for the path of a folder or a file, with a button to browse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer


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
