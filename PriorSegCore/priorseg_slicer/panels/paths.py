"""A line for the path of a folder or a file, with a button to browse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ctk


def path_edit(tooltip: str, changed: Callable[[str], None], files: Sequence[str] = (), saving: bool = False) -> Any:
    """It takes a folder unless there are name filters for `files`. With `saving`, the file need not exist."""
    edit, kinds = ctk.ctkPathLineEdit(), ctk.ctkPathLineEdit
    edit.filters = (kinds.Files | (kinds.Writable if saving else kinds.Readable)) if files else kinds.Dirs
    edit.nameFilters = list(files)
    edit.showHistoryButton = False
    edit.sizeAdjustPolicy = kinds.AdjustToMinimumContentsLength
    edit.toolTip = tooltip
    edit.connect("currentPathChanged(QString)", changed)
    return edit


def show_path(edit: Any, path: str) -> None:
    if edit.currentPath != path:  # setting it would move the cursor of a user who is typing
        edit.currentPath = path
