"""What the sections below Apply share: the panel as they see it, a runner for their jobs, and kinds of control."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctk
import qt
from slicer.i18n import tr as _

from MultiAtlasFusionLib.backgroundLearning import BackgroundLearner, LearningRequest
from MultiAtlasFusionLib.settings import FusionSettings
from priorseg.library.records import AlreadyInLibrary, OpenQuestions
from priorseg_slicer.jobs import Job
from priorseg_slicer.panels import views
from priorseg_slicer.panels.controls import column, push_button, side_by_side
from priorseg_slicer.panels.job_runner import JobRunner
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.settings import FOLDER

LAST_FOLDER = "PriorSeg/LibraryFolder"  # in the application's settings, so that a new scene starts with it
_ROWS = 6  # of a list in view


class SectionedWidget(ModuleWidget):
    """The part of the module's widget that its sections use.

    Each section adds its `SectionJobRunner` to `runners`, and to `libraryViews` what makes it read the library anew.
    The `learner` is not among the runners, so it never makes the panel `busy`.
    """

    learner: BackgroundLearner

    def __init__(self, parent: Any = None) -> None:
        self.runners: list[SectionJobRunner] = []
        self.libraryViews: list[Callable[[], None]] = []
        self._knownScans: set[str] = set()
        super().__init__(parent)

    @property
    def settings(self) -> FusionSettings:
        return FusionSettings(self.logic.getParameterNode())

    @property
    def busy(self) -> bool:
        return self.jobPanel.running or any(runner.running for runner in self.runners)

    def cleanup(self) -> None:
        for runner in (*self.runners, self.learner):
            runner.cleanup()
        super().cleanup()

    def turnTo(self, scan: Any, outline: Any | None = None) -> None:
        """Go on to another scan, without the outlines and inputs of the last, which would not fit it."""
        settings = self.settings
        for node in settings.outlines():
            node.SetDisplayVisibility(False)
        settings.scan, settings.region, settings.mask, settings.channels = scan, None, None, []
        settings.segmentation = outline
        self._knownScans.add(scan.GetID())
        self.jobPanel.notice.clear()
        views.stop_pointing()
        views.show_scan(scan)
        if outline is not None:
            outline.CreateDefaultDisplayNodes()
            outline.SetDisplayVisibility(True)
            views.show_segmentation(outline)

    def useLibrary(self, folder: Path) -> None:
        """Choose a library that has just been made or changed."""
        self.settings.source, self.settings.folder = FOLDER, str(folder)
        qt.QSettings().setValue(LAST_FOLDER, str(folder))
        self.libraryChanged()

    def libraryChanged(self, spared: Callable[[], None] | None = None) -> None:
        """Have the `libraryViews` read it anew, but for one that is up to date."""
        for forget in self.libraryViews:
            if forget != spared:
                forget()

    def learnAfterChange(self, folder: Path, interrupts: bool = False) -> None:
        """Have a library learn what is new, if the user wants that. With `interrupts`, a job on it begins again."""
        request = LearningRequest(folder, self.settings.learningParameters.minutes)
        self.learner.outcomes.pop(folder, None)
        if interrupts:
            self.learner.restart(request)
        elif self.settings.learning:
            self.learner.request(request)


class SectionJobRunner(JobRunner):
    """Runs the jobs of some buttons, with their progress and messages beside those buttons and not under Apply."""

    def __init__(self, owner: SectionedWidget) -> None:
        super().__init__(self._begin, self._end, self._announce)
        self._makeJob: Callable[[], Job[Any]]
        self._done: Callable[[Any], None]
        self._owner = owner
        self._stopped = ""
        self.error: Exception | None = None
        self.cancelButton = push_button(_("Cancel"), _("Stop. Nothing is left half written."), self.cancel)
        self.cancelButton.hide()
        self._layout.insertWidget(1, self.cancelButton)
        owner.runners.append(self)

    def run(self, makeJob: Callable[[], Job[Any]], succeeded: Callable[[Any], None], stopped: str = "") -> None:
        """`stopped` is what to say if the user cancels."""
        self._makeJob, self._done, self._stopped, self.copy_linked = makeJob, succeeded, stopped, False
        self.start()

    def start(self) -> None:
        self.error = None
        super().start()

    def cancel(self) -> None:
        if self.job is not None:
            self.job.cancel(self._stopped)
        super().cancel()

    def offer(self, starter: Any, missing: str | None, tooltip: str) -> None:
        """Enable the button that starts the job, or disable it and say what the user has to do first."""
        starter.enabled = missing is None and not self._owner.busy
        starter.toolTip = missing or tooltip
        starter.visible = not self.running
        self._idle_text = missing or ""
        self._show_progress()

    def _begin(self) -> Job[Any]:
        return self._makeJob()

    def _end(self, result: Any) -> None:
        self._done(result)

    def _announce(self) -> None:
        self.cancelButton.visible = self.running
        self._owner.refreshSoon()

    def _explain(self, error: Exception) -> None:
        self.error = error
        if isinstance(error, AlreadyInLibrary):
            text = _("This scan is in the library already, as {cases}. Nothing was changed.")
            self.notice.show(Level.WARNING, text.format(cases=", ".join(error.cases)))
        elif isinstance(error, OpenQuestions):
            self.notice.show(Level.WARNING, _("The case is not added yet. Check this first:"), error.review.questions)
        else:
            super()._explain(error)


def equalButtons(*buttons: Any) -> Any:
    row = side_by_side(*buttons)
    for index in range(len(buttons)):
        row.layout().setStretch(index, 1)
    return row


def section(owner: SectionedWidget, title: str, tooltip: str, *controls: Any) -> Any:
    """A collapsed section, which scrolls into view when it is opened."""

    def toggled(collapsed: bool) -> None:
        owner.refreshSoon()
        if not collapsed:
            owner.scrollToSoon(widget, toTop=True)

    widget = ctk.ctkCollapsibleButton()
    widget.text, widget.toolTip = title, tooltip
    qt.QVBoxLayout(widget).addWidget(column(*controls))
    widget.collapsed = True
    widget.connect("contentsCollapsed(bool)", toggled)
    return widget


def listView(tooltip: str, titles: Sequence[str]) -> Any:
    view = qt.QTreeWidget()
    view.toolTip = tooltip
    view.setHeaderLabels(list(titles))
    view.rootIsDecorated = False
    view.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
    view.setFixedHeight((_ROWS + 2) * (qt.QFontMetrics(view.font).height() + 1))
    return view


def fitRows(view: Any) -> None:
    """Make a `listView` as high as its rows, or as the first few."""
    rows = min(view.topLevelItemCount, _ROWS)
    view.setFixedHeight(view.header().sizeHint.height() + rows * view.sizeHintForRow(0) + 2 * view.frameWidth + 2)
    view.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
