"""The controls that segment a folder of scans, and list its results."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

import qt
from slicer.i18n import tr as _

from MultiAtlasFusionLib import cohorts, reports
from MultiAtlasFusionLib.records import FolderResult
from MultiAtlasFusionLib.sections import SectionedWidget, section
from MultiAtlasFusionLib.settings import SEGMENT, FusionSettings
from MultiAtlasFusionLib.worklistControls import WorklistControls
from priorseg.cohort.records import NOTES_FOLDER, Record, Status
from priorseg.cohort.worklist import Worklist
from priorseg.io.formats import ResultFormat, result_stem
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.nodes.inputs import absolute
from priorseg_slicer.panels.controls import Rows, choice_box, path_edit, push_button, show_path
from priorseg_slicer.panels.dialogs import confirm
from priorseg_slicer.panels.list_views import list_view
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.section_runner import SectionJobRunner
from priorseg_slicer.panels.segment_table import LOW_RELIABILITY, size_text

SCAN, STRUCTURE, VOLUME, RELIABILITY = range(4)
_MOST_STRUCTURES = 5  # with more, a scan has one row: their sum, and the lowest reliability


class FolderSegmenter:
    """A collapsed section, `widget`. Its table shows what the folder of results holds, from this or any earlier run."""

    def __init__(self, owner: SectionedWidget, worklist: WorklistControls) -> None:
        self._owner, self._worklist = owner, worklist
        self._seen: Worklist | None = None  # the worklist's records, when the table last followed them
        self._folder: Path | None = None  # that which the table shows
        self.records: list[Record] = []
        self._rows = rows = Rows(margins=False)
        tooltip = _("A folder of image files and DICOM series, with any sub-folders. It is only read.")
        self.scansEdit = rows.add(_("Scans:"), path_edit(tooltip, owner.store("scansFolder")))
        self.seriesEdit = rows.add(_("DICOM series:"), qt.QLineEdit())
        self.seriesEdit.placeholderText = _("All")
        self.seriesEdit.toolTip = _(
            "Where a patient has several series: the number, description or UID of the one to segment. "
            "* stands for any letters, as in *mprage*. Add an echo or a time point as in 3,echo=2."
        )
        self.seriesEdit.connect("textChanged(QString)", owner.store("series"))
        tooltip = _("The folder for the results and their table, volumes.csv. Choose it again later to go on.")
        self.resultsEdit = rows.add(_("Save in:"), path_edit(tooltip, owner.store("resultsFolder")))
        self._formats = formats = {
            "": (_("Slicer segmentation (.seg.nrrd)"), _("For any scan.")),
            ResultFormat.DICOM_SEG.value: (
                _("DICOM SEG"),
                _("For a PACS. It needs DICOM scans, and names the patient."),
            ),
            ResultFormat.RTSTRUCT.value: (
                _("RT Structure Set"),
                _("For a planning system. It needs DICOM scans, and names the patient."),
            ),
            ResultFormat.MASKS.value: (_("One mask for each structure"), _("A folder of NIfTI files for each scan.")),
        }
        store = owner.store("resultFormat")
        self.formatBox = rows.add(
            _("Save as:"), choice_box(formats.values(), lambda index: store(list(formats)[index]))
        )
        self.formatBox.toolTip = _("The format of the results.")
        self.resume = rows.add("", qt.QCheckBox(_("Skip scans that have a result")))
        self.resume.toolTip = _(
            "Go on where an earlier run stopped. A result whose scan or library has changed is made again."
        )
        self.resume.connect("toggled(bool)", owner.store("resume"))
        self.overwrite = rows.add("", qt.QCheckBox(_("Replace corrected results")))
        self.overwrite.toolTip = _(
            "For the next run only: also replace results that were reviewed, are read-only, or belong to another scan."
        )
        self.button = push_button(_("Segment the folder"), _("Segment every scan."), self._segment)
        self.runner, self.viewing = SectionJobRunner(owner), SectionJobRunner(owner)
        tooltip = _("Volumes in mL or areas, and the expected overlap (Dice). Double-click a row to review that scan.")
        self.table = list_view(tooltip, [_("Scan"), _("Structure"), _("mL"), _("Reliability")])
        self.table.textElideMode = qt.Qt.ElideMiddle  # names differ at their ends
        self.table.uniformRowHeights = True
        header = self.table.header()
        header.stretchLastSection = False
        for index in range(self.table.columnCount):
            header.setSectionResizeMode(index, header.Stretch if index < VOLUME else header.ResizeToContents)
        self.table.connect("itemSelectionChanged()", owner.refreshSoon)
        self.table.connect("doubleClicked(QModelIndex)", lambda _index: self._open())
        tooltip = _("Step through the results, the least reliable first. It begins at the selected one, if any.")
        self.openButton = push_button(_("Review the results"), tooltip, self._open)
        self.widget = section(
            owner,
            _("Segment a folder of scans"),
            _("Segment many scans from the chosen library, with one table of volumes and reliability."),
            *(rows.widget, self.button, self.runner.widget, self.table, self.openButton, self.viewing.widget),
        )

    @property
    def selected(self) -> Record | None:
        return next((self.records[item.data(SCAN, qt.Qt.UserRole)] for item in self.table.selectedItems()), None)

    def show(self, settings: FusionSettings) -> None:
        self.widget.visible = settings.method is SEGMENT or self.runner.running
        show_path(self.scansEdit, settings.scansFolder)
        if self.seriesEdit.text != settings.series:
            self.seriesEdit.text = settings.series
        show_path(self.resultsEdit, settings.resultsFolder)
        if settings.resultFormat in self._formats:
            self.formatBox.currentIndex = list(self._formats).index(settings.resultFormat)
        self.resume.checked = settings.resume
        self._rows.widget.enabled = not self.runner.running
        if not self.widget.collapsed and not self._owner.busy:
            self._list(absolute(settings.resultsFolder) if settings.resultsFolder else None)
        missing = settings.missingForFolder() or self._owner.forms[SEGMENT.name].problem
        self.runner.offer(self.button, missing, _("Segment every scan, with the library and the method chosen above."))
        session = self._worklist.session
        if session is not None and session.worklist is not self._seen:
            self._seen = session.worklist
            if session.worklist.folder == self._folder:
                self._fill(session.worklist)
        self.table.visible = self.openButton.visible = bool(self.records)
        self.openButton.enabled = not self._owner.busy

    def _list(self, folder: Path | None) -> None:
        if folder != self._folder:
            self._folder = folder
            self._fill(None)
            self.viewing.notice.clear()
            if folder is not None and os.path.isdir(folder / NOTES_FOLDER):  # noqa: PTH112 - half-typed text
                self.viewing.run(lambda: Job(partial(cohorts.readWorklist, folder)), self._fill)

    def _segment(self) -> None:
        def done(result: FolderResult) -> None:
            self._folder = output
            self._fill(result.worklist)
            self._worklist.offer(result.worklist)
            self.runner.notice.show(*reports.segmentedFolder(result))
            self._owner.scrollToSoon(self.openButton)

        def run() -> None:
            self._list(None)  # so that a run that stops is followed by a list of what it finished
            self.runner.run(job, done, _("Stopped. The finished results are kept. Run again to go on with the rest."))
            self._owner.scrollToSoon(self.runner.widget)

        settings = self._owner.settings
        output = absolute(settings.resultsFolder)
        text = _("Corrections to the results in {folder} will be lost.").format(folder=output)
        overwrite = self.overwrite.checked
        if not overwrite or confirm(text, _("Replace them")):
            self.overwrite.checked = False
            job = partial(
                start,
                self._owner.logic.segmentFolder,
                settings.scansFolder,
                settings.library(),
                output,
                settings.parameters,
                resume=settings.resume,
                overwrite=overwrite,
                series=settings.series.strip() or None,
                format=settings.resultFormat or None,
            )
            self._worklist.close(run)  # the run keeps only the corrections that are saved

    def _fill(self, worklist: Worklist | None) -> None:
        self.records = records = [] if worklist is None else [*worklist.errors, *worklist.records]
        self.table.clear()
        in_millilitres = all(record.unit.is_millilitres for record in records)
        self.table.headerItem().setText(VOLUME, _("mL") if in_millilitres else _("Size"))
        warning = self.table.style().standardIcon(Level.WARNING.value)
        tick = self.table.style().standardIcon(qt.QStyle.SP_DialogApplyButton)
        for index, record in enumerate(self.records):
            name = result_stem(Path(record.output))
            concerns = (f"{item.name}: {own.reasons}" for item, own in record.assessed_measures if own.concerns)
            lines = (record.scan, record.message, *(record.notes or concerns))  # an earlier run keeps no notes
            tooltip = qt.Qt.convertFromPlainText("\n".join(filter(None, lines)))
            for *texts, doubtful in _rows(record):
                item = qt.QTreeWidgetItem(self.table)
                item.setData(SCAN, qt.Qt.UserRole, index)
                for column, text in enumerate((name, *texts)):
                    item.setText(column, text)
                    item.setToolTip(column, tooltip)
                    if column >= VOLUME:
                        item.setTextAlignment(column, qt.Qt.AlignRight | qt.Qt.AlignVCenter)
                if record.is_completed:
                    item.setIcon(SCAN, tick)
                elif doubtful:
                    item.setIcon(RELIABILITY, warning)

    def _open(self) -> None:
        if self._folder is not None and not self._owner.busy:
            record = self.selected
            if record is not None and record.status is Status.ERROR:
                self.viewing.notice.show(
                    Level.ERROR, _("This scan has no result. {cause}").format(cause=record.message)
                )
                self._owner.scrollToSoon(self.viewing.widget)
            else:
                self.viewing.notice.clear()
                self._worklist.open(self._folder, None if record is None else Path(record.output).name)


def _rows(record: Record) -> list[tuple[str, str, str, bool]]:
    """The structure, volume and reliability of each of a scan's rows, and whether it needs a warning sign."""
    if record.status is not Status.OK:
        return [("", "", _("failed") if record.status is Status.FAILED else _("no result"), True)]
    figures = [
        (item.name, item.volume_ml, item.reliability, bool(own.concerns)) for item, own in record.assessed_measures
    ]
    if not 0 < len(figures) <= _MOST_STRUCTURES:
        lowest = min((item.reliability for item in record.measures if item.reliability is not None), default=None)
        name = _("{count} structures").format(count=len(figures))
        figures = [(name, sum(item.volume_ml for item in record.measures), lowest, any(own[3] for own in figures))]
    return [
        (
            name,
            size_text(volume) if record.unit.is_millilitres else record.unit.text(volume, 5),
            "" if value is None else f"{value:.2f}",
            isDoubted or (value is not None and value < LOW_RELIABILITY),
        )
        for name, volume, value, isDoubted in figures
    ]
