"""The controls that add a case to the library, and those that list, check, load and remove its cases."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import libraries, reports
from MultiAtlasFusionLib.matchTable import MatchTable
from MultiAtlasFusionLib.records import AddResult, CaseInfo, RemovalResult
from MultiAtlasFusionLib.sections import SectionedWidget, SectionJobRunner, equalButtons, listView, section
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from priorseg.library.records import AlreadyInLibrary, CaseReview, OpenQuestions
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.nodes.inputs import absolute
from priorseg_slicer.nodes.writers import is_failure
from priorseg_slicer.panels.controls import column, push_button, side_by_side
from priorseg_slicer.panels.dialogs import confirm
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.settings import FOLDER


class CaseAdder:
    """One button adds the scan and its outline. Others answer what that may ask: which segment is which structure,
    and whether to replace an earlier outline of the scan.
    """

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._offered: list[tuple[str, str]] = []  # node ID, name
        self._subject: tuple[str | None, ...] = ()  # what the notice is about
        self.button = push_button(_("Add to library"), _("Store the scan and its outline."), self._add)
        self.nameEdit = qt.QLineEdit()
        self.nameEdit.placeholderText = _("Case name (optional)")
        self.nameEdit.toolTip = _("Stored in the library, so use no patient's name. Left empty, the case is numbered.")
        self.outlineBox = qt.QComboBox()
        self.outlineBox.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.outlineBox.toolTip = _("The scan has several segmentations. This one is added to the library.")
        self.outlineBox.connect("currentIndexChanged(int)", owner.edit(self._choose))
        self.replaceButton = push_button(
            _("Replace it with this outline"),
            _("Store this outline, and only then delete the library's earlier one."),
            lambda: self._again(replace=True),
        )
        self.matchTable = MatchTable()
        self.acceptButton = push_button(
            _("Add it as shown"),
            _("Store the case, with each segment as the structure that is chosen beside it."),
            lambda: self._again(matches=self.matchTable.answers(), accept=True),
        )
        self.declineButton = push_button(_("Do not add it"), _("Leave the library as it is."), self._forget)
        self._answers = equalButtons(self.acceptButton, self.declineButton)
        self._answered: dict[str, Any] = {}  # the arguments of `addCase` that answer its questions
        self._review: CaseReview | None = None  # that which the table asks about
        self.runner = SectionJobRunner(owner)
        self.widget = column(
            self.outlineBox,
            side_by_side(self.button, self.nameEdit),
            self.runner.widget,
            self.matchTable.widget,
            self._answers,
            self.replaceButton,
        )

    def show(self, settings: FusionSettings) -> None:
        outlines, outline = settings.outlinesToOffer(), settings.outlineToAdd()
        self.widget.visible = settings.method is SEGMENT and (outline is not None or self.runner.running)
        if (offered := [(node.GetID(), node.GetName()) for node in outlines]) != self._offered:
            self._offered = offered
            self.outlineBox.clear()
            self.outlineBox.addItems([name for _nodeId, name in offered])
        self.outlineBox.visible = len(outlines) > 1
        if outline is not None:
            self.outlineBox.currentIndex = outlines.index(outline)
            text = _("Store {outline} and a copy of its scan in the library, to improve later results.")
            self.button.toolTip = text.format(outline=outline.GetName())
        if self._subject != self._current() and not self.runner.running:
            self._forget()
        error = self.runner.error
        if isinstance(error, OpenQuestions) and error.review is not self._review:
            self._review = error.review
            self.matchTable.show(error.review.matches, error.review.structures)
            self._owner.scrollToSoon(self.widget)
        self._answers.visible = isinstance(error, OpenQuestions)
        self.replaceButton.visible = isinstance(error, AlreadyInLibrary)
        self.button.enabled = self._answers.enabled = self.replaceButton.enabled = not self._owner.busy

    def _forget(self) -> None:
        self.runner.notice.clear()
        self.runner.error = None
        self.matchTable.clear()
        self._answers.hide()

    def _current(self) -> tuple[str | None, ...]:
        settings = self._owner.settings
        outline = settings.outlineToAdd()
        return outline and outline.GetID(), settings.source, settings.folder

    def _choose(self, index: int) -> None:
        self._owner.settings.addedOutline = slicer.mrmlScene.GetNodeByID(self._offered[index][0])

    def _add(self) -> None:
        outline = self._owner.settings.outlineToAdd()
        if outline is not None and is_failure(outline):
            text = _("{name} was judged a failure. A wrong outline in the library spoils later results.")
            if not confirm(text.format(name=outline.GetName()), _("I have corrected it. Add it")):
                return
        self._subject, self._answered = self._current(), {}
        self.matchTable.clear()
        self.runner.run(self._start, self._added)
        self._owner.scrollToSoon(self.widget)

    def _again(self, **answers: Any) -> None:
        self._answered |= answers
        self.matchTable.clear()
        self.runner.start()

    def _start(self) -> Job[AddResult]:
        settings = self._owner.settings
        outline = settings.outlineToAdd()
        name = absolute(settings.folder).name if settings.source == FOLDER and settings.folder else "library"
        spare = libraries.spareFolder(Path(slicer.app.defaultScenePath, "PriorSeg libraries"), name)
        library: Any = settings.library()
        if settings.source != FOLDER:
            library = [pair for pair in library if pair[1] is not outline]
        return start(
            self._owner.logic.addCase,
            settings.volumes,
            outline,
            library or spare,
            copyFolder=spare,
            name=self.nameEdit.text.strip(),
            copyLinked=self.runner.copy_linked,
            **self._answered,
        )

    def _added(self, result: AddResult) -> None:
        self._owner.useLibrary(result.folder)
        self._subject = self._current()
        self.nameEdit.clear()
        self.runner.notice.show(*reports.added(result))
        if not reports.isPlainMatch(result):
            self.matchTable.show(result.matches)
        interrupts = result.replacesTeacher and self._owner.learner.isAtWorkOn(result.folder)
        self._owner.learnAfterChange(result.folder, interrupts)
        self._owner.scrollToSoon(self.widget)


class CaseList:
    """A collapsed section, `widget`. The library is read only while the section is open."""

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._folder: Path | None = None  # that which the table shows
        self._cases: Sequence[CaseInfo] = ()
        tooltip = _("The library's cases. Double-click one to load it.")
        self.table = listView(tooltip, [_("Case"), _("Remarks")])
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
        buttons = equalButtons(self.checkButton, self.loadButton, self.removeButton)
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
        free, built = not self._owner.busy, libraries.isBuilt(folder)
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
