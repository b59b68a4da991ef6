"""The controls that test a library on its own cases."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import reports
from MultiAtlasFusionLib.records import ValidationResult
from MultiAtlasFusionLib.sections import SectionedWidget, section
from MultiAtlasFusionLib.settings import APART, GROUPINGS, PATTERN, SEGMENT, TABLE, FusionSettings
from priorseg.validation.parameters import FUSION_METHODS, ValidationParameters
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.panels.choosers import CheckList
from priorseg_slicer.panels.controls import Rows, ask_where_to_save, path_edit, push_button, show_path
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.section_runner import SectionJobRunner


class LibraryValidator:
    """A collapsed section, `widget`."""

    def __init__(self, owner: SectionedWidget) -> None:
        self._owner = owner
        self._report: Path | None = None
        self._tested: object = None  # the library that the notice is about
        self._rows = rows = Rows(margins=False)
        default, *others = ((name, _("Fusion: {method}").format(method=name)) for name in FUSION_METHODS)
        learned = {"built": _("Built library (slow)"), "asm": _("Shape model (asm)"), "levelset": _("Level set")}
        self._titles = dict([default, *learned.items(), *others])
        tooltip = _("The methods to test, each with its default parameters. Each one adds to the time.")
        self.methods: CheckList[str] = CheckList(tooltip, owner.edit(self._chooseMethods))
        rows.add(_("Methods:"), self.methods.widget)
        self.groupingBox = rows.add(_("People:"), qt.QComboBox())
        self.groupingBox.addItems([_("One case each"), _("Found in the cases' names"), _("Listed in a table")])
        self.groupingBox.toolTip = _("Scans of one person must not help one another, or the figures will flatter.")
        self.groupingBox.connect("currentIndexChanged(int)", owner.edit(self._chooseGrouping))
        self.patternEdit = rows.add(_("Pattern:"), qt.QLineEdit())
        self.patternEdit.toolTip = _(
            "A regular expression that finds the person in a case's name. "
            "^[^_]+ takes what comes before the first underscore, so ann_2021 and ann_2023 are one person."
        )
        self.patternEdit.connect("textChanged(QString)", owner.store("personPattern"))
        tooltip = _("A CSV file with each case in its first column, and the person in its second.")
        self.tableEdit = rows.add(_("Table:"), path_edit(tooltip, owner.store("peopleFile"), [_("Table (*.csv)")]))
        self.form = ParameterForm(ValidationParameters, owner.store("testParameters"))
        self.button = push_button(_("Test the library…"), _("Test the library."), self._validate)
        self.runner = SectionJobRunner(owner)
        self.openButton = push_button(_("Open the report"), _("Show the page in your web browser."), self._open)
        self.widget = section(
            owner,
            _("Can I trust it on my data?"),
            _("Segment each of the library's cases from the others, and compare the result with your outline."),
            *(rows.widget, self.form.widget, self.button, self.runner.widget, self.openButton),
        )

    def show(self, settings: FusionSettings) -> None:
        self.widget.visible = settings.method is SEGMENT or self.runner.running
        self._rows.widget.enabled = self.form.widget.enabled = not self.runner.running
        self.methods.show(self._titles, settings.methodsToTest())
        self.groupingBox.currentIndex = GROUPINGS.index(settings.grouping if settings.grouping in GROUPINGS else APART)
        if self.patternEdit.text != settings.personPattern:
            self.patternEdit.text = settings.personPattern
        show_path(self.tableEdit, settings.peopleFile)
        self._rows.set_visible(self.patternEdit, settings.grouping == PATTERN)
        self._rows.set_visible(self.tableEdit, settings.grouping == TABLE)
        self.form.show(settings.testParameters)
        tooltip = _("Choose where to save the report, and start. It takes a little longer than segmenting every case.")
        self.runner.offer(self.button, settings.missingToValidate(), tooltip)
        if self._tested != _identity(settings) and not self.runner.running:  # one library's figures are not another's
            self.runner.notice.clear()
            self._report = None
        self.openButton.visible = self._report is not None

    def _chooseMethods(self, names: list[str]) -> None:
        self._owner.settings.testedMethods = ",".join(names)

    def _chooseGrouping(self, index: int) -> None:
        self._owner.settings.grouping = GROUPINGS[index]

    def _validate(self) -> None:
        proposal = Path(slicer.app.defaultScenePath, _("PriorSeg validation") + ".html")
        if (report := ask_where_to_save(_("Save the report"), proposal, _("Web page (*.html)"))) is None:
            return
        settings = self._owner.settings
        job: Callable[..., Job[ValidationResult]] = partial(
            start,
            self._owner.logic.validate,
            settings.library(),
            report,
            settings.methodsToTest(),
            settings.testParameters,
            peopleFile=settings.peopleFile if settings.grouping == TABLE else None,
            personPattern=settings.personPattern if settings.grouping == PATTERN else None,
        )
        self._tested, self._report = _identity(settings), None
        stopped = _("Stopped. No report was written.")
        self.runner.run(lambda: job(copyLinked=self.runner.copy_linked), self._show, stopped)
        self._owner.scrollToSoon(self.runner.widget)

    def _show(self, result: ValidationResult) -> None:
        self._report = result.report
        self.runner.notice.show(*reports.validated(result))
        self._owner.refreshNow()
        self._owner.scrollToSoon(self.openButton)

    def _open(self) -> None:
        if not qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(self._report))):
            self.runner.notice.show(Level.WARNING, _("Open {file} in a web browser.").format(file=self._report))


def _identity(settings: FusionSettings) -> object:
    library = settings.library()
    return [(scan.GetID(), outline.GetID()) for scan, outline in library] if isinstance(library, list) else library
