"""The module's panel."""

from __future__ import annotations

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import examples
from MultiAtlasFusionLib.backgroundLearning import BackgroundLearner
from MultiAtlasFusionLib.caseControls import CaseList
from MultiAtlasFusionLib.cohortControls import FolderSegmenter
from MultiAtlasFusionLib.learningControls import LearningSection
from MultiAtlasFusionLib.libraryControls import LibraryBuilder
from MultiAtlasFusionLib.pathControls import PathBar
from MultiAtlasFusionLib.sections import SectionedWidget
from MultiAtlasFusionLib.settings import PRIORS, SEGMENT, FusionSettings
from MultiAtlasFusionLib.structureControls import StructureSection
from MultiAtlasFusionLib.taskControls import AtlasChooser, OutlineChooser, RaterChooser
from MultiAtlasFusionLib.validationControls import LibraryValidator
from MultiAtlasFusionLib.worklistControls import WorklistControls
from priorseg.methods import Family, InputKind, methods_of
from priorseg.progress import Progress
from priorseg_slicer.i18n import tr_core
from priorseg_slicer.jobs import Job, Steps
from priorseg_slicer.nodes import lookup
from priorseg_slicer.nodes.inputs import Pair
from priorseg_slicer.nodes.rater_colors import remember_raters
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.panels import choosers, current_library, views
from priorseg_slicer.panels.case_adder import CaseAdder
from priorseg_slicer.panels.choosers import NodesChooser, SegmentChooser
from priorseg_slicer.panels.controls import Rows
from priorseg_slicer.panels.input_controls import CaseChooser, PointButtons
from priorseg_slicer.panels.job_runner import JobPanel
from priorseg_slicer.panels.notice import Level, report_on
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.result_controls import TableView
from priorseg_slicer.panels.review_panel import ReviewPanel

_ROWS, _ROWS_IN_ATLAS = 5, 3  # of cases in view; any more would push Apply off a small screen
_GREEN = (0.2, 0.9, 0.3)


def _styleMargin() -> int:
    """Return the margin that the application's style leaves at the side of a layout."""
    return int(slicer.app.style().pixelMetric(qt.QStyle.PM_LayoutLeftMargin))


class FusionWidget(SectionedWidget):
    def createControls(self) -> None:
        self.methods = methods_of(Family.OUTLINED_CASES)
        tasks = self._createTaskButtons()
        self.rows = Rows()
        side = _styleMargin()
        self.rows.widget.layout().setContentsMargins(side, 0, side, 0)
        self.scanSelector = self.rows.add(_("Scan:"), choosers.scan_selector(_("The volume to segment.")))
        self.scanSelector.connect(choosers.NODE_CHANGED, self.edit(self.chooseScan))
        self.channels = NodesChooser(
            _("None"), _("Optional: other scans of the same patient, aligned with this one."), self.store("channels")
        )
        self.rows.add(_("More channels:"), self.channels.widget)
        self.atlas = AtlasChooser(self, self.rows)
        tooltip = _(
            "A folder that holds 'images' and 'labels' with matching file names, "
            "a Decathlon or nnU-Net dataset, a DICOM export with outlines, or a built library. It is only read. "
            "To start a new library, clear this line or choose an empty folder."
        )
        self.library = CaseChooser(self, self.rows, _("Library:"), tooltip)
        self.raters = RaterChooser(self, self.rows)
        self.mask = SegmentChooser(_("None"), _("Optional: work only inside this segment."), self.store("mask"))
        self.rows.add(_("Mask:"), self.mask.widget)
        tooltip = _(
            "Optional: for a scan that shows much more than the cases do, press this and click in a slice view."
        )
        texts = (_("Structure to segment"), _("Click in the structure"), tooltip)
        self.point = PointButtons(self, "point", texts, _GREEN, False, self._afterClick)
        self.rows.add(_("Where:"), self.point.widget)
        tooltip = _("Optional: a box round the part to segment, for a scan that shows much more than the cases do.")
        self.regionSelector = self.rows.add(_("Region:"), choosers.region_selector(tooltip))
        self.regionSelector.connect(choosers.NODE_CHANGED, self.store("region"))
        self.forms = {
            method.name: ParameterForm(method.parameters, self.edit(self.storeParameters), method.main, self.rows)
            for method in self.methods
        }
        self.learner = BackgroundLearner(self.refreshSoon)
        self.learning = LearningSection(self)
        self.builder = LibraryBuilder(self)
        self.cases = CaseList(self)
        self.structures = StructureSection(self)
        self.adder = CaseAdder(self, self._afterAdding)
        self.outlineChooser = OutlineChooser(self, self.adder.rows)
        self.worklist = WorklistControls(self)
        self.folder = FolderSegmenter(self, self.worklist)
        self.validator = LibraryValidator(self)

        above = [tasks, self.rows.widget, *(form.widget for form in self.forms.values())]
        self.jobPanel = JobPanel(
            self._startJob,
            self._showResult,
            tooltip=_("Run the task. The result is a new segmentation; nothing is overwritten."),
            inputs=[*above, self.builder.widget],
            changed=self.refreshSoon,
        )
        self.review = ReviewPanel(self)
        self.table = TableView()
        below = [
            self.worklist.widget,
            self.review.widget,
            self.table.widget,
            self.adder.widget,
            self.learning.lineWidget,
        ]
        collapsed = [
            self.learning.widget,
            self.folder.widget,
            self.validator.widget,
            self.cases.widget,
            self.structures.widget,
            self.builder.widget,
        ]
        for section in (*above, self.jobPanel.widget, *below, *collapsed):
            self.layout.addWidget(section)
        self.pathBar = PathBar(self, self.adder, self.worklist, self.folder.widget)

    def enter(self) -> None:
        self.pathBar.pin()
        super().enter()

    def exit(self) -> None:
        super().exit()
        self.point.stopPlacing()
        self.pathBar.unpin()

    def cleanup(self) -> None:
        self.worklist.cleanup()
        self.pathBar.unpin()
        super().cleanup()

    def beforeClosing(self) -> None:
        self.worklist.saveAtOnce()

    def turnTo(self, scan: Any, outline: Any | None = None) -> None:
        super().turnTo(scan, outline)
        self.worklist.turnedAway()

    def makeExample(self, progress: Progress) -> Steps[list[Pair]]:
        return examples.load(slicer.mrmlScene, self.settings.method, progress)

    def showExample(self, example: list[Pair]) -> str:
        self.turnTo(example[0][0])
        examples.choose(self.settings, example)
        return examples.invitation(self.settings.method)

    def _createTaskButtons(self) -> Any:
        widget = qt.QWidget()
        layout = qt.QVBoxLayout(widget)
        layout.setContentsMargins(_styleMargin(), 0, 0, 0)
        layout.setSpacing(0)
        self.taskButtons = {method.name: qt.QRadioButton(tr_core(method.title)) for method in self.methods}
        for method, button in zip(self.methods, self.taskButtons.values(), strict=True):
            button.toolTip = tr_core(method.help)
            button.connect("toggled(bool)", self.edit(self._chooseTask))
            layout.addWidget(button)
        return widget

    def refresh(self) -> None:
        settings = self.settings
        method = settings.method
        scans, segmentations = lookup.scans(slicer.mrmlScene), lookup.segmentations(slicer.mrmlScene)
        _rememberFolder(settings)
        self.followSegments(segmentations)

        self.taskButtons[method.name].checked = True
        self.scanSelector.setCurrentNode(settings.scan)
        taken = [settings.scan, *((settings.template, *settings.priors) if settings.atlasKind == PRIORS else ())]
        others = [node for node in scans if node not in taken or node in settings.volumes[1:]]
        self.channels.show(others, settings.volumes[1:])
        self.atlas.show(settings, segmentations)
        self.library.show(settings, scans, settings.usesLibrary, _ROWS_IN_ATLAS if settings.atlasKind else _ROWS)
        self.raters.show(settings)
        if method.takes(InputKind.MASK):
            self.mask.show(segmentations, settings.mask)
        self.regionSelector.setCurrentNode(settings.region)
        for control, visible in (
            (self.scanSelector, method.takes(InputKind.SCAN)),
            (self.channels.widget, settings.takesChannels and bool(others)),
            (self.mask.widget, method.takes(InputKind.MASK) and bool(segmentations)),
            (self.point.widget, method.takes(InputKind.POINT)),
            (self.regionSelector, method.takes(InputKind.REGION)),
        ):
            self.rows.set_visible(control, visible)
        self.point.show(method.takes(InputKind.POINT), settings.scan is not None)
        self.adder.show(method is SEGMENT)
        self.outlineChooser.show(settings)
        self.worklist.show(settings)
        self.cases.show(settings)
        self.structures.show(settings)
        self.folder.show(settings)
        self.validator.show(settings)
        self.builder.widget.visible = method is SEGMENT
        self.builder.show(settings)
        self.learning.show(settings)
        self.showForm(method.name)
        missing = settings.missing() or self.forms[method.name].problem
        if self.folder.runner.running or self.validator.runner.running:
            missing = _("Wait for the job below to end, or cancel it.")
        elif self.worklist.runner.running:
            missing = _("Wait for the next result.")
        self.jobPanel.set_missing(missing)
        self._refreshResult(settings)
        self.pathBar.show(settings)

    def _afterAdding(self) -> None:
        self.settings.lastAdded = self.settings.outlineToAdd()
        self.review.leave()

    def _afterClick(self) -> None:
        """A new click takes the place of the last."""
        if (node := self.point.node).GetNumberOfDefinedControlPoints() > 1:
            qt.QTimer.singleShot(0, lambda: node.GetNumberOfControlPoints() > 1 and node.RemoveNthControlPoint(0))
        self.refreshSoon()

    def _refreshResult(self, settings: FusionSettings) -> None:
        result = settings.segmentation
        self.review.show(result, [(_shortName(node, result), node) for node in settings.maps])
        self.table.show(settings.table)

    def hasResult(self) -> bool:
        return self.settings.segmentation is not None

    def _chooseTask(self, checked: bool) -> None:
        if checked:
            self.settings.taskKey = next(key for key, button in self.taskButtons.items() if button.checked)

    def _startJob(self) -> Job[Any]:
        self.scrollToSoon(self.jobPanel.widget)
        return self.startMethod()

    def _showResult(self, result: NodeResult) -> None:
        settings = self.settings
        if settings.takesRaters:
            views.draw_as_outlines(settings.raters.raters())
            remember_raters(result.segmentationNode, settings.raters.raters())
        if settings.method.takes(InputKind.MASK) and settings.mask is not None:
            views.draw_as_outlines([settings.mask])
        level, text, details = report_on(result)
        settings.addedOutline = None
        self.reportResult(level, text, [*details, *self.review.adopt(result.segmentationNode)])
        self.refreshNow()
        if level is not Level.INFO:  # on a small screen a warning matters more than the figures do
            self.scrollToSoon(self.jobPanel.notice.widget)
        else:
            self.scrollToSoon(self.table.widget if settings.table else self.review.widget)


def _rememberFolder(settings: FusionSettings) -> None:
    """A new scene starts with the last library folder that was chosen and existed."""
    last = current_library.folder()
    if not settings.node.HasParameter("folder"):
        settings.folder = last
    elif settings.folder and settings.folder_exists and settings.folder != last:
        current_library.remember(settings.folder)


def _shortName(node: Any, segmentation: Any) -> str:
    """A map's name without the start that it shares with the segmentation's, and without a number for uniqueness."""
    stem, separator, number = segmentation.GetName().rpartition("_")
    names = (segmentation.GetName(), stem) if separator and number.isdigit() else (segmentation.GetName(),)
    text = next((node.GetName()[len(name) :] for name in names if node.GetName().startswith(f"{name} ")), None)
    return node.GetName() if text is None else text.strip()
