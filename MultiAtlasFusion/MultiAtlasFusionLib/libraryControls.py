"""The controls that choose a library, and those that build one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ctk
import qt
from slicer.i18n import tr as _

from MultiAtlasFusionLib.settings import FOLDER, SCENE, FusionSettings
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import wrapping_label
from priorseg_slicer.panels.pair_table import PairTable
from priorseg_slicer.panels.rows import Rows

_ROWS, _ROWS_IN_ATLAS = 5, 3  # of cases in view; any more would push Apply off a small screen


class LibraryChooser:
    """A folder or the scene's cases, as further `rows` of the module's form."""

    def __init__(self, owner: ModuleWidget, rows: Rows) -> None:
        self._rows = rows
        self.folderButton = qt.QRadioButton(_("Folder"))
        self.folderButton.toolTip = _("Take the outlined cases from a folder.")
        self.sceneButton = qt.QRadioButton(_("In the scene"))
        self.sceneButton.toolTip = _("Take the outlined cases from volumes and segmentations that are loaded.")
        self.sceneButton.connect("toggled(bool)", lambda on: owner.store("source")(SCENE if on else FOLDER))
        self._sources = rows.add(_("Library:"), sideBySide(self.folderButton, self.sceneButton))
        tooltip = _(
            "A folder that holds 'images' and 'labels' with matching file names, "
            "a Decathlon or nnU-Net dataset, or a built library. It is only read."
        )
        self.folderEdit = rows.add("", _folderEdit(tooltip, owner.store("folder")))
        self.pairTable = PairTable(owner.edit(lambda pair: owner.settings.pair(*pair)))
        rows.add_wide(self.pairTable.widget)

    def show(self, settings: FusionSettings, scans: Sequence[Any]) -> None:
        fromFolder = settings.source == FOLDER
        (self.folderButton if fromFolder else self.sceneButton).checked = True
        _showFolder(self.folderEdit, settings.folder)
        self._rows.set_visible(self._sources, settings.usesLibrary)
        self._rows.set_visible(self.folderEdit, settings.usesLibrary and fromFolder)
        self.pairTable.widget.visible = settings.usesLibrary and not fromFolder
        if settings.usesLibrary and not fromFolder:
            self.pairTable.show(settings.pairings(), scans, _ROWS if settings.atlasKind is None else _ROWS_IN_ATLAS)


class LibraryBuilder:
    """A collapsed section, `widget`, whose button calls `build`."""

    def __init__(self, owner: ModuleWidget, build: Callable[[], None]) -> None:
        self.widget = ctk.ctkCollapsibleButton()
        self.widget.text = _("Build the library for better results")
        self.widget.toolTip = _(
            "Optional, and needed only once: prepare a copy of the cases, which segments faster and more accurately."
        )
        rows = Rows(qt.QWidget())
        rows.widget.layout().setContentsMargins(0, 0, 0, 0)
        tooltip = _("A new or empty folder for the built library. The cases are copied into it.")
        self.folderEdit = rows.add(_("Save in:"), _folderEdit(tooltip, owner.store("buildFolder")))
        self.learning = rows.add("", qt.QCheckBox(_("Learn from the cases")))
        self.learning.toolTip = _(
            "Segment the cases from one another, and learn to correct the errors. This takes most of the time."
        )
        self.learning.connect("toggled(bool)", owner.store("learning"))
        self.button = qt.QPushButton(_("Build"))
        self.button.connect("clicked()", build)
        self.status = wrapping_label(qt.Qt.PlainText)
        layout = qt.QVBoxLayout(self.widget)
        for control in (rows.widget, self.button, self.status):
            layout.addWidget(control)
        self.widget.collapsed = True

    def show(self, settings: FusionSettings) -> None:
        _showFolder(self.folderEdit, settings.buildFolder)
        self.learning.checked = settings.learning
        missing = settings.missingToBuild()
        self.button.enabled = missing is None
        self.button.toolTip = missing or _("Build the library, and then use it in place of the chosen cases.")
        self.status.text = missing or ""
        self.status.visible = missing is not None


def sideBySide(*buttons: Any) -> Any:
    """A row of radio buttons that exclude only one another."""
    widget = qt.QWidget()
    layout = qt.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for button in buttons:
        layout.addWidget(button, int(button is buttons[-1]))
    return widget


def _folderEdit(tooltip: str, changed: Callable[[str], None]) -> Any:
    edit = ctk.ctkPathLineEdit()
    edit.filters = ctk.ctkPathLineEdit.Dirs
    edit.showHistoryButton = False
    edit.sizeAdjustPolicy = ctk.ctkPathLineEdit.AdjustToMinimumContentsLength
    edit.toolTip = tooltip
    edit.connect("currentPathChanged(QString)", changed)
    return edit


def _showFolder(edit: Any, folder: str) -> None:
    if edit.currentPath != folder:  # setting it would move the cursor of a user who is typing
        edit.currentPath = folder
