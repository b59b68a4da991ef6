"""The section that shows what a library has learned, and the line that says that it is learning."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import qt
from slicer.i18n import tr as _

from MultiAtlasFusionLib import libraries, reports
from MultiAtlasFusionLib.backgroundLearning import LearningRequest, Stage
from MultiAtlasFusionLib.learningPlot import LearningPlot
from MultiAtlasFusionLib.libraryControls import learningBox
from MultiAtlasFusionLib.records import LearningState
from MultiAtlasFusionLib.sections import SectionedWidget, section
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from priorseg.learning.budget import LearningParameters
from priorseg.library.records import FEWEST_TO_LEARN, LearningReport
from priorseg_slicer.jobs import Job
from priorseg_slicer.libraries import is_built
from priorseg_slicer.panels.controls import Rows, column, push_button, side_by_side
from priorseg_slicer.panels.list_views import fit_rows, list_view
from priorseg_slicer.panels.notice import Notice, wrapping_label
from priorseg_slicer.panels.section_runner import SectionJobRunner


class LearningSection:
    """A collapsed section, `widget`, for the chosen library, which is read only while the section is open.

    `lineWidget` is for a place that stays in view. It says which library is learning, and then how that ended.
    """

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._chosen: Path | None = None
        self._folder: Path | None = None  # that which the figures are of
        self._report: LearningReport | None = None
        self._createLine()
        self.summary, self.missing, self.status = (wrapping_label(qt.Qt.PlainText) for _label in range(3))
        self.missing.text = _("Learning needs PyTorch, which is not installed. Learn now offers to install it.")
        tooltip = _("The network's share of the vote, and the Dice on held-out cases without and with the network.")
        self.table = list_view(tooltip, [_("Structure"), _("Share"), _("Atlases"), _("With network")])
        self.table.selectionMode = qt.QAbstractItemView.NoSelection
        self.table.header().stretchLastSection = False
        self.table.header().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        self.table.header().setSectionResizeMode(0, qt.QHeaderView.Stretch)
        self.plot = LearningPlot()
        self.automatic = learningBox(owner)
        self.minutesBox = qt.QDoubleSpinBox()
        self.minutesBox.decimals, self.minutesBox.specialValueText = 1, _("Automatic")
        self.minutesBox.setRange(*LearningParameters.declarations()["minutes"].limits or ())
        self.minutesBox.toolTip = _(
            "About how many minutes of processor time the library may take each time it learns."
        )
        self.minutesBox.connect("valueChanged(double)", owner.edit(self._chooseMinutes))
        rows = Rows(margins=False)
        rows.add(_("Minutes:"), self.minutesBox)
        self.button = push_button(_("Learn now"), _("Learn in the background."), self._learn)
        self.bar = qt.QProgressBar()
        self.cancelButton = push_button(_("Cancel"), self.lineCancelButton.toolTip, owner.learner.cancel)
        self.runner = SectionJobRunner(owner)
        self._progress = column(side_by_side(self.cancelButton, self.bar), self.status)
        self.widget = section(
            owner,
            _("Learning"),
            _("See what the library has learned from its cases, and have it learn more."),
            *(self.summary, self.table, self.plot, self.missing, self.runner.widget),
            *(self.automatic, rows.widget, self.button, self._progress),
        )
        self.widget.connect("contentsCollapsed(bool)", lambda _collapsed: self.forget())
        owner.libraryViews.append(self.forget)
        owner.learner.progressed, owner.learner.ended = self.showProgress, self.forget

    def _createLine(self) -> None:
        self.line = wrapping_label(qt.Qt.PlainText)
        tooltip = _("Stop learning. The library keeps what it had learned before.")
        self.lineCancelButton = push_button(_("Cancel"), tooltip, self._owner.learner.cancel)
        self._row = qt.QWidget()
        layout = qt.QHBoxLayout(self._row)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.line, 1)
        layout.addWidget(self.lineCancelButton)
        self.notice = Notice()
        self.lineWidget = column(self._row, self.notice.widget)

    def forget(self) -> None:
        """The library has changed."""
        self._folder = None
        self._owner.refreshSoon()

    def show(self, settings: FusionSettings) -> None:
        folder = settings.libraryFolder() if settings.method is SEGMENT else None
        self._chosen = folder = folder if folder is not None and is_built(folder) else None
        self.widget.visible = folder is not None
        outcome = None if folder is None else self._owner.learner.outcomes.get(folder)
        if outcome is None:
            self.notice.clear()
        else:
            self.notice.show(*outcome)
        self.showProgress()
        if folder is None or self.widget.collapsed:
            return
        if folder != self._folder and not self.runner.running:
            self._folder = folder
            self._fill(None)
            self.runner.run(lambda: Job(partial(libraries.learningState, folder)), partial(self._fillFor, folder))
        self.automatic.checked = settings.learning
        if self.minutesBox.value != settings.learningParameters.minutes:  # or a user who is typing would be disturbed
            self.minutesBox.value = settings.learningParameters.minutes
        missing = self._missing()
        self.button.enabled = missing is None
        self.button.toolTip = missing or _("Learn from the cases in the background. You can go on working meanwhile.")

    def showProgress(self) -> None:
        learner = self._owner.learner
        job, request = learner.job, learner.current
        isWorking = job is not None and learner.stage is not Stage.CHECKING
        isOwn = isWorking and learner.isAtWorkOn(self._chosen)
        self._row.visible, self._progress.visible, self.button.visible = isWorking, isOwn, not isOwn
        self.lineWidget.visible = isWorking or self.notice.level is not None
        if job is None or request is None:
            return
        if learner.cancelling:
            text = _("Cancelling")
        elif learner.stage is Stage.INSTALLING:
            text = _("Installing PyTorch in the background")
        else:
            text = _("Learning in the background: {done:.0%}") if isOwn else _("{library} is learning: {done:.0%}")
        self.line.text = text.format(library=request.folder.name, done=job.fraction)
        self.bar.value, self.status.text = round(100 * job.fraction), job.message
        self.lineCancelButton.visible = not isOwn or self.widget.collapsed
        self.lineCancelButton.enabled = self.cancelButton.enabled = not learner.cancelling

    def _missing(self) -> str | None:
        if self._owner.learner.isAtWorkOn(self._chosen) or self._owner.learner.isWaitingFor(self._chosen):
            return _("The library will learn as soon as the present job has ended.")
        if self._report is None or not self._report.can_learn:
            return _("Learning needs {count} cases that count.").format(count=FEWEST_TO_LEARN)
        return None

    def _fillFor(self, folder: Path, state: LearningState) -> None:
        if folder == self._chosen:
            self._fill(state)
        else:
            self._folder = None

    def _fill(self, state: LearningState | None) -> None:
        self._report = report = None if state is None else state.report
        self.summary.text = "" if report is None else reports.learningSummary(report)
        self.missing.visible = state is not None and not state.hasPyTorch
        self.plot.plot(report.history if report else ())
        self.table.clear()
        for row in report.structures if report else ():
            item = qt.QTreeWidgetItem(self.table)
            for index, text in enumerate((row.name, f"{row.trust:.0%}", f"{row.atlas_dice:.3f}", f"{row.dice:.3f}")):
                item.setText(index, text)
            item.setToolTip(0, qt.Qt.convertFromPlainText(row.name))
        self.table.visible = self.table.topLevelItemCount > 0
        fit_rows(self.table)

    def _chooseMinutes(self, minutes: float) -> None:
        self._owner.settings.learningParameters = LearningParameters(minutes)

    def _learn(self) -> None:
        if self._chosen is not None:
            minutes = self._owner.settings.learningParameters.minutes
            self._owner.learner.request(LearningRequest(self._chosen, minutes, isExplicit=True))
