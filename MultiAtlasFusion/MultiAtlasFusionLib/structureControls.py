"""The controls that show a library's structures, and rename, recolour, code, merge and drop them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib.sections import SectionedWidget, section
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from priorseg.library.records import StructureInfo
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.libraries import is_built
from priorseg_slicer.panels.controls import Rows, equal_buttons, push_button, side_by_side
from priorseg_slicer.panels.list_views import list_view
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.section_runner import SectionJobRunner

_SWATCH_PIXELS = 12


class StructureSection:
    """A collapsed section, `widget`. The library is read only while the section is open."""

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._folder: Path | None = None  # that which the table shows
        self._rows: Sequence[StructureInfo] = ()
        self._chosenCode: tuple[str, str] | None = None  # as it is shown, and as Slicer's terminology text
        tooltip = _("The structures that results get. Select one to change it, or several to merge them.")
        self.table = list_view(tooltip, [_("Structure"), _("Side"), _("Cases"), _("Code")])
        self.table.selectionMode = qt.QAbstractItemView.ExtendedSelection
        self.table.connect("itemSelectionChanged()", self._select)
        self._createForm()
        self.saveButton = push_button(_("Save"), _("Store these changes in the library."), self._save)
        self.mergeButton = qt.QPushButton(_("Merge into"))
        self.mergeButton.toolTip = _("Have the selected structures count as one of them from now on.")
        self.mergeMenu = qt.QMenu(self.mergeButton)
        self.mergeButton.setMenu(self.mergeMenu)
        tooltip = _("Leave the selected structures out of later results. The cases keep their outlines.")
        self.dropButton = push_button(_("Drop"), tooltip, self._drop)
        self.restoreButton = push_button(_("Restore"), _("Undo the merging or dropping."), self._restore)
        tooltip = _("Segment only the selected structures, and build a library of only those. With none selected, all.")
        self.pickButton = push_button(_("Use only the selected"), tooltip, self._pick)
        self.runner = SectionJobRunner(owner)
        buttons = equal_buttons(self.saveButton, self.mergeButton, self.dropButton, self.restoreButton)
        tooltip = _("List the library's structures, and rename, recolour, code, merge or drop them.")
        controls = (self.table, self.pickButton, self.form.widget, buttons, self.runner.widget)
        self.widget = section(owner, _("Structures in the library"), tooltip, *controls)
        self.widget.connect("contentsCollapsed(bool)", lambda _collapsed: self.forget())
        owner.libraryViews.append(self.forget)

    def _createForm(self) -> None:
        self.form = Rows(margins=False)
        self.nameEdit = qt.QLineEdit()
        self.nameEdit.toolTip = _("A side in the name, as in 'Left parotid' or 'Parotid_L', is the structure's side.")
        self.colorButton = ctk.ctkColorPickerButton()
        self.colorButton.displayColorName = False
        self.colorButton.toolTip = _("The structure's colour in results.")
        self.form.add(_("Name:"), side_by_side(self.colorButton, self.nameEdit))
        self.codeEdit = qt.QLineEdit()
        self.codeEdit.placeholderText = _("Scheme:code:meaning")
        self.codeEdit.toolTip = _("With colons between its parts, as in SCT:45289007:Parotid gland.")
        self.codeButton = push_button(_("Choose…"), _("Pick a code from Slicer's terminologies."), self._chooseCode)
        self.form.add(_("Code:"), side_by_side(self.codeButton, self.codeEdit))
        self.absentBox = self.form.add("", qt.QCheckBox(_("Absent where it is not outlined")))
        self.absentBox.toolTip = _(
            "Ticked, a case without it votes against it, as suits a lesion. Unticked, such a case has no say on it."
        )

    @property
    def selected(self) -> list[StructureInfo]:
        return [self._rows[self.table.indexOfTopLevelItem(item)] for item in self.table.selectedItems()]

    def forget(self) -> None:
        """The library has changed."""
        self._folder = None
        self._owner.refreshSoon()

    def show(self, settings: FusionSettings) -> None:
        folder = settings.libraryFolder() if settings.method is SEGMENT else None
        self.widget.visible = folder is not None
        if folder is None or self.widget.collapsed:
            return
        if folder != self._folder and not self.runner.running:
            self._folder = folder
            self._fill(())
            self.runner.run(lambda: start(self._owner.logic.listStructures, folder), self._listed)
        canChange, selected = not self._owner.busy and is_built(folder), self.selected
        inUse = bool(selected) and not any(row.retired for row in selected)
        self.form.widget.enabled = self.saveButton.enabled = canChange and inUse and len(selected) == 1
        self.mergeButton.enabled = canChange and inUse and len(selected) > 1
        self.pickButton.text = _("Use only the selected") if selected else _("Use all structures")
        self.pickButton.enabled = not self._owner.busy and (
            inUse or bool(not selected and settings.parameters.structures)
        )
        self.dropButton.enabled = canChange and inUse
        self.restoreButton.enabled = canChange and bool(selected) and all(row.retired for row in selected)

    def _listed(self, rows: Sequence[StructureInfo]) -> None:
        self._fill(rows)
        if self._folder is not None and not is_built(self._folder):
            text = _("This folder holds your own files, and is never changed. Build the library to change its list.")
            self.runner.notice.show(Level.INFO, text)

    def _fill(self, rows: Sequence[StructureInfo]) -> None:
        self.table.clear()
        self._rows = rows
        for row in rows:
            item = qt.QTreeWidgetItem(self.table)
            name = f"{row.name} ({row.retired})" if row.retired else row.name
            for column, text in enumerate((name, row.side, str(row.cases), row.code)):
                item.setText(column, text)
                item.setToolTip(column, qt.Qt.convertFromPlainText(text) if text else "")
                if row.retired:
                    item.setForeground(column, self.table.palette.brush(qt.QPalette.Disabled, qt.QPalette.Text))
            swatch = qt.QPixmap(_SWATCH_PIXELS, _SWATCH_PIXELS)
            swatch.fill(_color(row))
            item.setIcon(0, qt.QIcon(swatch))
        for column in range(3):
            self.table.resizeColumnToContents(column)
        self._select()

    def _select(self) -> None:
        selected = self.selected
        row = selected[0] if len(selected) == 1 else None
        self.nameEdit.text, self.codeEdit.text = (row.name, row.code) if row else ("", "")
        self.colorButton.color = _color(row) if row else qt.QColor(qt.Qt.gray)
        self.absentBox.checked = row is not None and row.absent_if_missing
        self._chosenCode = None
        self.mergeMenu.clear()
        for target in selected:
            self.mergeMenu.addAction(target.name.replace("&", "&&")).connect(
                "triggered()", partial(self._merge, target)
            )
        self._owner.refreshSoon()

    def _chooseCode(self) -> None:
        if (entry := _askForTerminology(self.widget)) is not None:
            kind = entry.GetTypeObject()
            self.codeEdit.text = f"{kind.GetCodingSchemeDesignator()}:{kind.GetCodeValue()}:{kind.GetCodeMeaning()}"
            self._chosenCode = self.codeEdit.text, slicer.modules.terminologies.logic().SerializeTerminologyEntry(entry)

    def _save(self) -> None:
        (row,), color, code = self.selected, self.colorButton.color, self.codeEdit.text
        changes: dict[str, Any] = {"absentIfMissing": self.absentBox.checked}
        if self.nameEdit.text != row.name:
            changes["name"] = self.nameEdit.text
        if color.name() != _color(row).name():
            changes["color"] = color.redF(), color.greenF(), color.blueF()
        if self._chosenCode is not None and self._chosenCode[0] == code:
            changes["code"] = self._chosenCode[1]
        elif code != row.code:
            changes["code"] = code
        self._change(partial(start, self._owner.logic.editStructure, self._folder, row.name, **changes))

    def _pick(self) -> None:
        settings = self._owner.settings
        settings.parameters = replace(settings.parameters, structures=[row.name for row in self.selected])
        text = _("Apply and Build now use only {names}.").format(names=", ".join(self._names()))
        self.runner.notice.show(Level.INFO, text if self.selected else _("Apply and Build now use all structures."))

    def _merge(self, into: StructureInfo) -> None:
        self._change(partial(start, self._owner.logic.mergeStructures, self._folder, self._names(), into.name))

    def _drop(self) -> None:
        self._change(partial(start, self._owner.logic.dropStructures, self._folder, self._names()))

    def _restore(self) -> None:
        self._change(partial(start, self._owner.logic.restoreStructures, self._folder, self._names()))

    def _names(self) -> list[str]:
        return [row.name for row in self.selected]

    def _change(self, makeJob: Callable[[], Job[Any]]) -> None:
        def changed(rows: Sequence[StructureInfo]) -> None:
            self._fill(rows)
            self._owner.libraryChanged(spared=self.forget)
            self.runner.notice.show(Level.INFO, _("Saved. The next result follows this list."))

        self.runner.run(makeJob, changed)


def _color(row: StructureInfo) -> Any:
    return qt.QColor.fromRgbF(*row.color)


def _askForTerminology(parent: Any) -> Any | None:
    """Slicer's own dialog cannot be asked from Python what was chosen, so its navigator is put in another."""
    dialog, navigator = qt.QDialog(parent), slicer.qSlicerTerminologyNavigatorWidget()
    dialog.windowTitle = _("Choose a code")
    navigator.overrideSectionVisible = False
    buttons = qt.QDialogButtonBox(qt.QDialogButtonBox.Ok | qt.QDialogButtonBox.Cancel)
    buttons.connect("accepted()", dialog.accept)
    buttons.connect("rejected()", dialog.reject)
    layout = qt.QVBoxLayout(dialog)
    layout.addWidget(navigator)
    layout.addWidget(buttons)
    entry = slicer.vtkSlicerTerminologyEntry()
    isChosen = dialog.exec_() and navigator.terminologyEntry(entry)
    dialog.deleteLater()
    return entry if isChosen else None
