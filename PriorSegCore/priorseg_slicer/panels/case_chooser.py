"""The controls that choose outlined cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import qt
from slicer.i18n import tr as _

from priorseg_slicer.case_settings import FOLDER, SCENE, CaseSettings
from priorseg_slicer.panels.controls import side_by_side
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.pair_table import PairTable
from priorseg_slicer.panels.paths import path_edit, show_path
from priorseg_slicer.panels.rows import Rows


class CaseChooser:
    """A folder or the scene's cases, as further `rows` of a module's form. `alone` is as in `PairTable`."""

    def __init__(self, owner: ModuleWidget, rows: Rows, label: str, folder_tooltip: str, alone: bool = False) -> None:
        self._rows = rows
        self.folder_button = qt.QRadioButton(_("Folder"))
        self.folder_button.toolTip = _("Take the outlined cases from a folder.")
        self.scene_button = qt.QRadioButton(_("In the scene"))
        self.scene_button.toolTip = _("Take the outlined cases from volumes and segmentations that are loaded.")
        self.scene_button.connect("toggled(bool)", lambda on: owner.store("source")(SCENE if on else FOLDER))
        self._sources = rows.add(label, side_by_side(self.folder_button, self.scene_button))
        self.folder_edit = rows.add("", path_edit(folder_tooltip, owner.store("folder")))
        self.pair_table = PairTable(owner.edit(lambda pair: owner.settings.pair(*pair)), alone)
        rows.add_wide(self.pair_table.widget)

    def show(self, settings: CaseSettings, scans: Sequence[Any], visible: bool, most_rows: int) -> None:
        """`most_rows` of cases are in view at once."""
        from_folder = settings.source == FOLDER
        (self.folder_button if from_folder else self.scene_button).checked = True
        show_path(self.folder_edit, settings.folder)
        self._rows.set_visible(self._sources, visible)
        self._rows.set_visible(self.folder_edit, visible and from_folder)
        self.pair_table.widget.visible = visible and not from_folder
        if visible and not from_folder:
            self.pair_table.show(settings.pairings(), scans, most_rows)
