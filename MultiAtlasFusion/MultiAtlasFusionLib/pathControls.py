"""The bar at the foot of the panel, which says what to do next and has the buttons for it."""

from __future__ import annotations

import html
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import path
from MultiAtlasFusionLib.path import Step
from MultiAtlasFusionLib.sections import SectionedWidget
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from MultiAtlasFusionLib.worklistControls import WorklistControls
from priorseg.io.formats import extension
from priorseg_slicer.nodes import readers, tags
from priorseg_slicer.nodes.inputs import is_presegmented
from priorseg_slicer.panels.case_adder import CaseAdder
from priorseg_slicer.panels.controls import push_button, scroll_area_of
from priorseg_slicer.panels.notice import Level, wrapping_label
from priorseg_slicer.panels.segment_table import NAME

_MARGINS = (4, 3, 4, 4)  # pixels
_FIRST_TOOL = "Paint"


class PathBar:
    """`widget` lies under the scrolling part of Slicer's module panel, so it is in view however tall the review is.

    It also holds the buttons of the `adder` and the `worklist`. `folderSection` is the one that segments a folder.
    """

    def __init__(
        self, owner: SectionedWidget, adder: CaseAdder, worklist: WorklistControls, folderSection: Any
    ) -> None:
        self._owner, self._adder, self._worklist, self._folderSection = owner, adder, worklist, folderSection
        self.step = Step.SCAN
        self.steps = wrapping_label(qt.Qt.RichText)
        self.hint = wrapping_label(qt.Qt.PlainText)
        tooltip = _("Start an outline of this scan by hand. It becomes the first case of a new library.")
        self.outlineButton = push_button(_("Outline the first case"), tooltip, self._outline)
        tooltip = _("Tick Completed for every segment, to say that you have checked them all.")
        self.completeButton = push_button(_("Complete all"), tooltip, self._completeAll)
        tooltip = _("Go to the next loaded scan that has no outline, or else choose a file. This one stays loaded.")
        self.scanButton = push_button(_("Next scan…"), tooltip, self._nextScan)
        tooltip = _("Segment many scans in one run, and then review the results one by one.")
        self.folderButton = push_button(_("Segment a folder…"), tooltip, self._showFolderSection)

        self.widget = qt.QFrame()
        self.widget.frameShape = qt.QFrame.StyledPanel
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(*_MARGINS)
        layout.setSpacing(_MARGINS[1])
        for line in (self.steps, worklist.heading, self.hint):
            layout.addWidget(line)
        buttons = qt.QHBoxLayout()
        buttons.setSpacing(_MARGINS[1])
        layout.addLayout(buttons)
        self._buttons = (
            *(worklist.previousButton, self.outlineButton, self.completeButton, adder.button),
            *(self.scanButton, self.folderButton, worklist.chooseButton, worklist.nextButton),
        )
        for button in self._buttons:
            buttons.addWidget(button)
        layout.addWidget(worklist.continueButton)
        owner.layout.addWidget(self.widget)  # its place while the module is not shown, or is shown somewhere else

    def pin(self) -> None:
        area = scroll_area_of(self._owner.parent)
        if area is not None and isinstance(grid := area.parent().layout(), qt.QGridLayout):
            grid.addWidget(self.widget, 1, 0)

    def unpin(self) -> None:
        self._owner.layout.addWidget(self.widget)

    def show(self, settings: FusionSettings) -> None:
        """Call it after the adder and the worklist have shown themselves."""
        self.widget.visible = settings.method is SEGMENT
        if settings.method is not SEGMENT:
            return
        self.step = step = path.currentStep(settings)
        outline, inWorklist = settings.outlineToAdd(), self._worklist.isActive
        done, count = (0, 0) if outline is None else path.completion(outline)
        isUnderReview = outline is not None and outline is settings.segmentation
        self.steps.text = _stepsText(step, settings.hasLibrary)
        self.hint.text = _hint(step, settings, isUnderReview, done, count)
        self.steps.visible = not inWorklist
        self.hint.visible = not inWorklist and bool(self.hint.text)
        self.outlineButton.visible = not (inWorklist or settings.hasLibrary or isUnderReview or step is Step.SCAN)
        isOver = step is Step.NEXT and not inWorklist and (done == count or not is_presegmented(outline))
        self.completeButton.visible = isUnderReview and (settings.hasLibrary or inWorklist) and not isOver
        self.scanButton.visible = not inWorklist
        self.scanButton.text = _("Load a scan…") if step is Step.SCAN else _("Next scan…")
        isBeginning = not inWorklist and outline is None and step is not Step.OUTLINE
        self.folderButton.visible = (isBeginning or isOver) and settings.hasLibrary
        self._worklist.chooseButton.visible = isBeginning
        self._worklist.continueButton.visible = self._worklist.canContinue and settings.segmentation is None
        self.outlineButton.enabled = self.scanButton.enabled = not self._owner.busy
        self.completeButton.enabled = not self._owner.busy and isUnderReview and not _isAllCompleted(outline)
        if self._owner.review.correcting.has_preview:
            self._awaitPreview()
        self._emphasise(step, inWorklist, isUnderReview and done == count)

    def _awaitPreview(self) -> None:
        """The views show more than the segments hold, so the user would vouch for, or leave, what is not there."""
        for button in self.completeButton, self.scanButton, self._worklist.previousButton, self._worklist.nextButton:
            button.enabled = False
        self.hint.text = _("To go on, apply or cancel the tool's preview.")
        self.hint.show()

    def _emphasise(self, step: Step, inWorklist: bool, isCompleted: bool) -> None:
        """The button of the present step, if the bar has it, is bold."""
        own = {Step.OUTLINE: self.outlineButton, Step.ADD: self._adder.button}
        due = self.scanButton if step in (Step.SCAN, Step.NEXT) else own.get(step)
        if inWorklist:
            due = self._worklist.nextButton if isCompleted else None
        for button in self._buttons:
            font = qt.QFont(button.font)
            font.setBold(button is due)
            button.font = font

    def _outline(self) -> None:
        """An outline that the scan has already is taken up again."""
        owner, settings = self._owner, self._owner.settings
        earlier = settings.outlineToAdd()
        settings.segmentation = node = earlier or path.newOutline(settings.scan)
        node.CreateDefaultDisplayNodes()
        node.SetDisplayVisibility(True)
        owner.showScan()
        owner.refreshNow()
        owner.review.correctButton.click()
        owner.review.correcting.editor.setActiveEffectByName(_FIRST_TOOL)
        if earlier is None:
            table = owner.review.table.widget
            table.setCurrentCell(0, NAME)
            table.setFocus()
            table.editItem(table.item(0, NAME))

    def _completeAll(self) -> None:
        review = self._owner.review
        review.correcting.save_for_undo()
        with slicer.util.NodeModify(review.node):
            for segment in readers.segments_of(review.node).values():
                tags.set_completed(segment, True)
        self._owner.refreshSoon()

    def _nextScan(self) -> None:
        owner, settings = self._owner, self._owner.settings
        passed = [node for node in settings.volumes if node is not None]
        if (scan := path.waitingScan(settings) or self._askForScan()) is not None:
            settings.passedScans = list(dict.fromkeys([*settings.passedScans, *passed]))
            owner.chooseScan(scan)
            owner.scrollToSoon(owner.jobPanel.widget)

    def _askForScan(self) -> Any | None:
        """A scan that came from Slicer's DICOM database is followed by another from there."""
        settings = self._owner.settings
        if settings.scan is not None and settings.scan.GetAttribute("DICOM.instanceUIDs"):
            slicer.util.selectModule("DICOM")
            return None
        proposal = path.followingFile(settings.volumes) or Path(slicer.app.defaultScenePath)
        file = qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("Choose the scan"), str(proposal))
        if not file:
            return None
        try:  # numbered files are taken for the slices of one scan, which only in DICOM they are
            return slicer.util.loadVolume(file, {"singleFile": extension(file) not in ("", ".dcm"), "show": False})
        except RuntimeError:
            self._owner.jobPanel.notice.show(Level.ERROR, _("Slicer cannot read {file} as a scan.").format(file=file))
            self._owner.scrollToSoon(self._owner.jobPanel.widget)
            return None

    def _showFolderSection(self) -> None:
        self._folderSection.collapsed = False
        self._owner.scrollToSoon(self._folderSection, toTop=True)


def _isAllCompleted(outline: Any) -> bool:
    return all(map(tags.is_completed, readers.segments_of(outline).values()))


def _stepsText(current: Step, hasLibrary: bool) -> str:
    middle = {Step.APPLY: _("Apply"), Step.CORRECT: _("Correct")} if hasLibrary else {Step.OUTLINE: _("Outline")}
    titles = {Step.SCAN: _("Scan"), **middle, Step.ADD: _("Add"), Step.NEXT: _("Next scan")}
    return " &rarr; ".join(
        f"<b>{html.escape(title)}</b>" if step is current else html.escape(title) for step, title in titles.items()
    )


def _hint(step: Step, settings: FusionSettings, isUnderReview: bool, done: int, count: int) -> str:
    """It is empty where the button or the panel says enough."""
    if step is Step.OUTLINE and not isUnderReview:
        return _("Choose a library above. If you have none, outline this scan to start one.")
    if step is Step.OUTLINE:
        return _("Name the structure, draw it on a few slices, and use the tool Complete from slices.")
    if step is Step.CORRECT:
        return _("Correct what is wrong. Completed: {done} of {count}.").format(done=done, count=count)
    return ""
