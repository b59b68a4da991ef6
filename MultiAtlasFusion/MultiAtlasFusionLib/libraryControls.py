"""The controls that build a library."""

from __future__ import annotations

from functools import partial
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import libraries, reports
from MultiAtlasFusionLib.records import BuildResult
from MultiAtlasFusionLib.sections import SectionedWidget
from MultiAtlasFusionLib.settings import FusionSettings
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.jobs import Job, Steps
from priorseg_slicer.nodes.inputs import absolute, check_cases
from priorseg_slicer.panels.controls import Rows, path_edit, show_path
from priorseg_slicer.panels.dialogs import has_refused_pytorch
from priorseg_slicer.panels.job_runner import AnswerNeeded
from priorseg_slicer.panels.notice import wrapping_label

_LEARNING = "PriorSeg/Learning"  # in the application's settings, so that a new scene starts with it


def learningBox(owner: SectionedWidget) -> Any:
    """A box that shows the `learning` of the settings."""

    def choose(learning: bool) -> None:
        owner.settings.learning = learning
        qt.QSettings().setValue(_LEARNING, learning)

    box = qt.QCheckBox(_("Learn from the cases"))
    box.toolTip = _("Train a small network in the background, after building and whenever the cases change.")
    box.connect("toggled(bool)", owner.edit(choose))
    return box


class LibraryBuilder:
    """A collapsed section, `widget`. Its job runs under Apply, and leaves the networks to the background."""

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._hasAsked = False  # for PyTorch, since the button was pressed
        self.widget = ctk.ctkCollapsibleButton()
        self.widget.text = _("Build the library for better results")
        self.widget.toolTip = _(
            "Optional, and needed only once: prepare a copy of the cases, which segments faster and more accurately."
        )
        rows = Rows(margins=False)
        tooltip = _("A new or empty folder for the built library. The cases are copied into it.")
        self.folderEdit = rows.add(_("Save in:"), path_edit(tooltip, owner.store("buildFolder")))
        self.seriesEdit = rows.add(_("DICOM series:"), qt.QLineEdit())
        self.seriesEdit.placeholderText = _("All")
        self.seriesEdit.toolTip = _(
            "In a DICOM export whose patients have several: the number or description of the scans or outlines to take."
        )
        self.seriesEdit.connect("textChanged(QString)", owner.store("casesSeries"))
        self.learning = rows.add("", learningBox(owner))
        self.button = qt.QPushButton(_("Build"))
        self.button.connect("clicked()", self._build)
        self.status = wrapping_label(qt.Qt.PlainText)
        layout = qt.QVBoxLayout(self.widget)
        for control in (rows.widget, self.button, self.status):
            layout.addWidget(control)
        self.widget.collapsed = True

    def show(self, settings: FusionSettings) -> None:
        show_path(self.folderEdit, settings.buildFolder)
        if self.seriesEdit.text != settings.casesSeries:
            self.seriesEdit.text = settings.casesSeries
        if not settings.node.HasParameter("learning"):
            settings.learning = slicer.util.settingsValue(_LEARNING, True, converter=slicer.util.toBool)
        self.learning.checked = settings.learning
        missing = settings.missingToBuild()
        self.button.enabled = missing is None
        self.button.toolTip = missing or _("Build the library, and then use it in place of the chosen cases.")
        self.status.text = missing or ""
        self.status.visible = missing is not None

    def _build(self) -> None:
        self._hasAsked = False
        self._owner.scrollToSoon(self._owner.jobPanel.widget)
        self._owner.jobPanel.run(self._start, self._built)

    def _start(self) -> Job[BuildResult]:
        settings = self._owner.settings
        build = partial(
            libraries.build,
            check_cases(settings.library()),
            absolute(settings.buildFolder),
            keepNames=False,
            minutes=None,
            copyLinked=self._owner.jobPanel.copy_linked,
            structures=settings.parameters.structures,
            series=settings.casesSeries.strip() or None,
        )
        wantsToLearn = settings.learning

        def work(progress: Progress) -> Steps[BuildResult]:
            withCorrector = wantsToLearn and not (yield from self._willHavePyTorch(progress))
            return (yield from build(progress=progress, learning=withCorrector))

        return Job(work)

    def _willHavePyTorch(self, progress: Progress) -> Steps[bool]:
        if self._owner.learner.isGettingPyTorch or (yield from engine.find_pytorch(progress)):
            return True
        if not self._hasAsked and not has_refused_pytorch():
            raise AnswerNeeded(self._ask)
        return False

    def _ask(self) -> None:
        self._hasAsked = True
        self._owner.learner.askForPyTorch()
        self._owner.jobPanel.start()

    def _built(self, result: BuildResult) -> None:
        owner = self._owner
        owner.useLibrary(result.folder)
        owner.settings.buildFolder = owner.settings.casesSeries = ""
        self.widget.collapsed = True
        owner.jobPanel.notice.show(*reports.built(result))
        owner.learnAfterChange(result.folder)
