"""The controls that step through a folder's results."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib.autosave import Autosave
from MultiAtlasFusionLib.sections import SectionedWidget
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from MultiAtlasFusionLib.worklist import WorklistSession
from priorseg.cohort.records import NOTES_FOLDER, TABLE, Status
from priorseg.cohort.worklist import Worklist
from priorseg.errors import InputError
from priorseg.io.formats import result_stem
from priorseg_slicer.jobs import SetupNeeded, WorkerError, start
from priorseg_slicer.nodes.inputs import Pair, absolute
from priorseg_slicer.panels.controls import column, push_button
from priorseg_slicer.panels.current_library import spare_document
from priorseg_slicer.panels.notice import Level, failed, wrapping_label
from priorseg_slicer.panels.section_runner import SectionJobRunner

_UNFINISHED = "PriorSeg/Worklist"  # in the application's settings: the folder whose review is to be continued
_LONGEST_NAME = 28  # characters of a folder's name on a button


class WorklistControls:
    """The path bar takes the buttons and the `heading`. `widget` has the progress and the messages.

    An open result is also saved every minute, when the scene is closed, and when Slicer quits.
    """

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self.session: WorklistSession | None = None
        self._isStranded = False  # at a result that could not be loaded
        self._isArriving = False  # a result has taken the open one's place, and may yet get the user's marks
        self._warning: str | None = None  # the notice's text, if that is about an autosave
        self._retry: Callable[[], None] = lambda: None
        tooltip = _("Step through the results in a folder, from Slicer or the command line, the least reliable first.")
        self.chooseButton = push_button(_("Review results…"), tooltip, self._askForFolder)
        self.continueButton = push_button("", _("Go on where you were."), lambda: self.open(Path(_unfinished())))
        tooltip = _("Save this result, and go back to the one before it.")
        self.previousButton = push_button(_("Previous"), tooltip, lambda: self._step("previous"))
        tooltip = _("Save this result, and open the next that is not completed.")
        self.nextButton = push_button(_("Save and next"), tooltip, lambda: self._step("next"))
        tooltip = _("Save the corrections and the Completed marks in the folder, and update its table.")
        self.saveButton = _smallButton(_("Save"), tooltip, lambda: self._step("save"))
        tooltip = _("Save this result and take it out of the scene. You can go on from here later.")
        self.closeButton = _smallButton(_("Close"), tooltip, self.close)
        self.position = wrapping_label(qt.Qt.PlainText)
        self.heading = qt.QWidget()
        layout = qt.QHBoxLayout(self.heading)
        layout.setContentsMargins(0, 0, 0, 0)
        for control in (self.position, self.saveButton, self.closeButton):
            layout.addWidget(control, int(control is self.position))
        tooltip = _("The folder keeps its earlier file. Your work stays in the scene, to be saved with File > Save.")
        self.leaveButton = push_button(_("Go on, and leave it in the scene"), tooltip, self._leave)
        self.runner = SectionJobRunner(owner, self._afterChange)
        self.widget = column(self.runner.widget, self.leaveButton)
        self.autosave = Autosave(lambda: None if owner.busy or self._isArriving else self.session, self._autosaved)

    @property
    def isActive(self) -> bool:
        """Whether the chosen scan is the worklist's."""
        if self.session is None:
            return False
        scan = self.session.scan
        return self.runner.running or (self._isStranded if scan is None else scan is self._owner.settings.scan)

    @property
    def canContinue(self) -> bool:
        folder = _unfinished()
        return bool(folder) and not self.isActive and os.path.isdir(Path(folder, NOTES_FOLDER))  # noqa: PTH112

    def show(self, settings: FusionSettings) -> None:
        session, isActive, isFree = self.session, self.isActive, not self._owner.busy
        if session is not None and isActive and settings.segmentation is not None and not self.runner.running:
            self._follow(session, settings.segmentation)
        for control in (self.heading, self.previousButton, self.nextButton):
            control.visible = isActive
        for control in (self.chooseButton, self.continueButton, self.nextButton, self.closeButton, self.leaveButton):
            control.enabled = isFree
        metrics = qt.QFontMetrics(self.widget.font)
        name = metrics.elidedText(
            Path(_unfinished()).name, qt.Qt.ElideMiddle, _LONGEST_NAME * metrics.averageCharWidth()
        )
        self.continueButton.text = _("Continue the review of {folder}").format(folder=name.replace("&", "&&"))
        self.leaveButton.visible = self.runner.error is not None and session is not None and session.isChanged
        self.widget.visible = settings.method is SEGMENT and (self.runner.running or bool(self.runner.notice.text))
        if session is not None and isActive:
            self.position.text = _positionText(session.worklist)
            self.previousButton.enabled = isFree and bool(session.worklist.position)
            self.saveButton.enabled = isFree and session.result is not None

    def open(self, folder: Path, name: str | None = None) -> None:
        """Go to the result with this file name, or else to where the user was."""

        def listed(session: WorklistSession) -> None:
            self.session = session
            self._step("open", name)

        def read() -> None:
            self.session = None
            self.runner.run(lambda: start(self._owner.logic.worklist, folder, slicer.mrmlScene), listed)

        session = self.session
        isOpen = session is not None and session.result is not None and session.worklist.folder == folder
        if session is not None and isOpen and (name is None or session.worklist.index_of(name) is not None):
            self._step("open", name)
        else:
            self.close(read)

    def close(self, then: Callable[[], None] = lambda: None) -> None:
        """Save the open result, if there is one, and take it out of the scene. Only after that call `then`."""

        def closed(_nothing: None) -> None:
            self._say(_("The review is closed, and all of it is saved."))
            self._isStranded = False
            then()

        if (session := self.session) is None or session.result is None:
            self._isStranded = False
            self._owner.refreshSoon()
            then()
        else:
            self._retry = lambda: self.close(then)
            self._owner.review.leave()
            self.runner.run(lambda: start(session.close), closed)

    def offer(self, worklist: Worklist) -> None:
        """Have Continue lead to this folder, now and after a restart, until all its results are completed."""
        if worklist.completed < len(worklist.records):
            qt.QSettings().setValue(_UNFINISHED, str(worklist.folder))
        elif _unfinished() == str(worklist.folder):
            qt.QSettings().remove(_UNFINISHED)

    def turnedAway(self) -> None:
        """The user has chosen a scan."""
        self._isStranded = False
        self.runner.notice.clear()
        self.runner.error = None

    def saveAtOnce(self) -> None:
        """The scene is about to go, and that cannot be stopped."""
        if (session := self.session) is None:
            return
        if (job := self.runner.job) is not None:
            if not session.isChanged:  # it is only loading
                job.cancel()
            job.finish()
            self.runner.cleanup()
        try:
            session.save()
        except (InputError, WorkerError, SetupNeeded) as error:
            self._rescue(session.result, error)
        self.offer(session.worklist)
        self.session, self._isStranded, self._isArriving = None, False, False

    def cleanup(self) -> None:
        self.saveAtOnce()
        self.autosave.cleanup()

    def _follow(self, session: WorklistSession, result: Any) -> None:
        """The result under review is the one to save, as after Apply."""
        if result is not session.result and session.replaceResult(result):
            self._isArriving = True
        if self._isArriving and not self._owner.review.keeper.running:
            self._isArriving = False
            session.markUntouched()

    def _autosaved(self, problem: str) -> None:
        notice = self.runner.notice
        if self.session is None or self.runner.running:  # a step saves too, and speaks for itself
            return
        if problem:
            isNew = notice.text != self._warning
            notice.show(Level.WARNING, _("Your latest corrections are not saved."), [problem])
            self._warning = notice.text
            if isNew:
                self._owner.scrollToSoon(self.widget)
        elif notice.text == self._warning:
            notice.clear()
        self.offer(self.session.worklist)
        self._owner.refreshSoon()

    def _rescue(self, result: Any, error: Exception) -> None:
        file = spare_document("PriorSeg unsaved corrections", result.GetName(), ".seg.nrrd")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            isSaved = slicer.util.saveNode(result, str(file))
        except OSError:
            isSaved = False
        text = _("The corrections could not be saved in their folder, and are in {file} instead.")
        text = text.format(file=file) if isSaved else _("The corrections could not be saved.")
        logging.getLogger(__name__).warning("%s %s", text, error)
        slicer.util.warningDisplay(text, detailedText=str(error), textFormat=qt.Qt.PlainText)

    def _step(self, name: str, *arguments: object) -> None:
        """Call a method of the session."""
        if (session := self.session) is None:
            return
        self._retry = lambda: self._step(name, *arguments)
        if name != "save":
            self._owner.review.leave()
        stay = self._sayWhyNoNext if name == "next" else self._saved
        self.runner.run(
            lambda: start(getattr(session, name), *arguments),
            lambda outcome: self._turnTo(outcome) if isinstance(outcome, tuple) else stay(session.worklist),
        )

    def _turnTo(self, pair: Pair) -> None:
        owner, session = self._owner, self.session
        assert session is not None
        owner.settings.taskKey = SEGMENT.name
        owner.turnTo(*pair)
        if (record := session.worklist.current) is not None and record.status is Status.FAILED:
            owner.reportResult(*failed(record.message, ()))
        if session.notes:
            self.runner.notice.show(Level.WARNING, session.notes[0], session.notes[1:])
        owner.refreshNow()
        owner.scrollToSoon(owner.review.widget)
        owner.scrollToSoon(owner.jobPanel.notice.widget)  # if there is a failure, that matters more than the figures

    def _saved(self, worklist: Worklist) -> None:
        record = worklist.current
        stillFailed = _("It counts as failed until all its segments are completed.")
        if record is not None:
            details = [stillFailed] if record.status is Status.FAILED else []
            self._say(_("{file} is saved.").format(file=Path(record.output).name), *details)

    def _sayWhyNoNext(self, worklist: Worklist) -> None:
        if worklist.completed == len(worklist.records):
            text = _("Every result is completed and saved. The volumes are in {table}.")
            lacking = _("Scans that have no result: {count}. The table says why.").format(count=len(worklist.errors))
            self._say(text.format(table=worklist.folder / TABLE), *([lacking] if worklist.errors else []))
        else:
            self._say(_("This is the last result that is not completed. It is saved."))

    def _say(self, text: str, *warnings: str) -> None:
        details = [*warnings, *(self.session.notes if self.session else ())]
        self.runner.notice.show(Level.WARNING if details else Level.INFO, text, details)

    def _afterChange(self) -> None:
        self.runner.cancelButton.hide()  # half-way through saving, nobody would know which file the folder has
        if (session := self.session) is not None and not self.runner.running:
            self.offer(session.worklist)
            if self.runner.error is not None:
                self._isStranded = session.result is None and session.worklist.current is not None
        if self.runner.running or self.runner.notice.text:
            self._owner.scrollToSoon(self.widget)

    def _leave(self) -> None:
        if self.session is not None:
            self.session.release()
        self._retry()

    def _askForFolder(self) -> None:
        begin = self._owner.settings.resultsFolder or _unfinished()
        if folder := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("The folder of results"), begin):
            self.open(absolute(folder))


def _unfinished() -> str:
    return str(slicer.util.settingsValue(_UNFINISHED, ""))


def _smallButton(text: str, tooltip: str, clicked: Callable[[], None]) -> Any:
    button = qt.QToolButton()
    button.text, button.toolTip = text, tooltip
    button.connect("clicked()", clicked)
    return button


def _positionText(worklist: Worklist) -> str:
    if worklist.current is None or worklist.position is None:
        return ""
    return _("{number} of {count}: {name} ({done} done)").format(
        number=worklist.position + 1,
        count=len(worklist.records),
        name=result_stem(Path(worklist.current.output)),
        done=worklist.completed,
    )
