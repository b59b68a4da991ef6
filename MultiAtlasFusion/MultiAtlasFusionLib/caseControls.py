"""The controls that list, check, load and remove a library's cases."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import libraries, reports
from MultiAtlasFusionLib.records import CaseInfo, RemovalResult
from MultiAtlasFusionLib.sections import SectionedWidget, section
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.libraries import is_built
from priorseg_slicer.nodes.inputs import absolute
from priorseg_slicer.panels.controls import equal_buttons, push_button
from priorseg_slicer.panels.dialogs import confirm
from priorseg_slicer.panels.list_views import list_view
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.section_runner import SectionJobRunner


class CaseList:
    """A collapsed section, `widget`. The library is read only while the section is open."""

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._folder: Path | None = None  # that which the table shows
        self._cases: Sequence[CaseInfo] = ()
        tooltip = _("The library's cases. Double-click one to load it.")
        self.table = list_view(tooltip, [_("Case"), _("Remarks")])
        self.table.selectionMode = qt.QAbstractItemView.ExtendedSelection
        self.table.connect("itemSelectionChanged()", owner.refreshSoon)
        self.table.connect("doubleClicked(QModelIndex)", lambda _index: self.loadButton.click())
        self.checkButton = push_button(
            _("Check labels"), _("Compare the cases, and list first those whose labels look wrong."), self._check
        )
        self.loadButton: Any = push_button(
            _("Load"), _("Put the selected case in the scene, to see or correct it."), self._load
        )
        self.removeButton = push_button(_("Remove"), _("Remove the selected cases."), self._remove)
        self.runner = SectionJobRunner(owner)
        buttons = equal_buttons(self.checkButton, self.loadButton, self.removeButton)
        tooltip = _("List the library's cases, check their labels, look at one, or remove some.")
        self.widget = section(owner, _("Cases in the library"), tooltip, self.table, buttons, self.runner.widget)
        self.widget.connect("contentsCollapsed(bool)", lambda _collapsed: self.forget())
        owner.libraryViews.append(self.forget)

    @property
    def selected(self) -> list[str]:
        return [item.text(0) for item in self.table.selectedItems()]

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
            self.table.clear()
            self.runner.run(lambda: start(self._owner.logic.listCases, folder), self._fill)
        free, built = not self._owner.busy, is_built(folder)
        self.checkButton.enabled = free and self.table.topLevelItemCount > 0
        self.loadButton.enabled = free and len(self.selected) == 1
        self.removeButton.enabled = free and built and bool(self.selected)
        self.removeButton.toolTip = (
            _("Delete the library's copy of the selected cases.")
            if built
            else _("This folder holds your own files, and is never changed. Build the library to remove cases.")
        )

    def _fill(self, cases: Sequence[CaseInfo]) -> None:
        self._cases = cases
        self.table.clear()
        warning = self.table.style().standardIcon(Level.WARNING.value)
        for case in sorted(cases, key=lambda case: not case.problems):
            remarks = list(case.problems)
            if case.presegmented:
                remarks.append(_("pre-segmented, completed") if case.completed else _("not completed: does not teach"))
            if case.link is not None:
                remarks.append(_("comes from outside the folder: {file}").format(file=case.link))
            item = qt.QTreeWidgetItem(self.table)
            item.setText(0, case.name)
            item.setText(1, "; ".join(remarks))
            item.setToolTip(1, qt.Qt.convertFromPlainText("\n".join(remarks)) if remarks else "")
            if case.problems:
                item.setIcon(0, warning)
        self.table.headerItem().setText(0, _("Cases ({count})").format(count=len(cases)))
        self.table.resizeColumnToContents(0)

    def _check(self) -> None:
        def checked(cases: Sequence[CaseInfo]) -> None:
            self._fill(cases)
            self.runner.notice.show(*reports.checked(cases))
            self._owner.scrollToSoon(self.widget)

        self.runner.run(lambda: start(self._owner.logic.listCases, self._folder, check=True), checked)

    def _load(self) -> None:
        name = self.selected[0]
        self.runner.run(
            lambda: start(self._owner.logic.loadCase, self._folder, name, slicer.mrmlScene),
            lambda pair: self._owner.turnTo(*pair),
        )

    def _remove(self) -> None:
        def removed(result: RemovalResult) -> None:
            self._fill([case for case in self._cases if case.name in result.cases])
            self._owner.libraryChanged(spared=self.forget)  # this list keeps the findings of Check labels
            self.runner.notice.show(*reports.removed(names, result))
            if wasLearning or result.isRetired:
                self._owner.learnAfterChange(folder, interrupts=wasLearning)

        names, folder = self.selected, absolute(self._owner.settings.folder)
        text = _("Remove {cases} from the library?\n\nThe library may hold the only copy. This cannot be undone.")
        if confirm(text.format(cases=", ".join(names)), _("Remove")):
            wasLearning = self._owner.learner.isAtWorkOn(folder)  # it may fail once the files go, before `removed` runs
            self.runner.run(lambda: Job(partial(libraries.remove, folder, names)), removed)
