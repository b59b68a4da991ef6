"""The module's panel."""

from __future__ import annotations

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import reports
from MultiAtlasFusionLib.choices import CLASSIFY, COMBINE, SEGMENT, TASKS
from MultiAtlasFusionLib.classifying import AtlasResult
from MultiAtlasFusionLib.combining import ConsensusResult
from MultiAtlasFusionLib.libraries import BuildResult
from MultiAtlasFusionLib.libraryControls import LibraryBuilder
from MultiAtlasFusionLib.segmenting import FusionResult
from MultiAtlasFusionLib.settings import PRIORS, FusionSettings
from MultiAtlasFusionLib.taskControls import NODE_CHANGED, AtlasChooser, RaterChooser
from priorseg.parameters import Parameters
from priorseg_slicer.case_settings import FOLDER
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes import finding
from priorseg_slicer.panels import selectors, views
from priorseg_slicer.panels.case_chooser import CaseChooser
from priorseg_slicer.panels.choosers import NodesChooser, SegmentChooser
from priorseg_slicer.panels.job_panel import JobPanel
from priorseg_slicer.panels.map_switch import MapSwitch
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.result_panel import ResultPanel
from priorseg_slicer.panels.rows import Rows
from priorseg_slicer.panels.table_view import TableView

_ROWS, _ROWS_IN_ATLAS = 5, 3  # of cases in view; any more would push Apply off a small screen
_LAST_FOLDER = "PriorSeg/LibraryFolder"  # in the application's settings, so that a new scene starts with it


class FusionWidget(ModuleWidget):
    @property
    def settings(self) -> FusionSettings:
        return FusionSettings(self.logic.getParameterNode())

    def createControls(self) -> None:
        tasks = self._createTaskButtons()
        self.rows = Rows(qt.QWidget())
        side = self.rows.widget.layout().contentsMargins().left()
        self.rows.widget.layout().setContentsMargins(side, 0, side, 0)
        self.scanSelector = self.rows.add(_("Scan:"), selectors.scan_selector(_("The volume to segment.")))
        self.scanSelector.connect(NODE_CHANGED, self.store("scan"))
        self.channels = NodesChooser(
            _("None"), _("Optional: other scans of the same patient, aligned with this one."), self.store("channels")
        )
        self.rows.add(_("More channels:"), self.channels.widget)
        self.atlas = AtlasChooser(self, self.rows)
        tooltip = _(
            "A folder that holds 'images' and 'labels' with matching file names, "
            "a Decathlon or nnU-Net dataset, or a built library. It is only read."
        )
        self.library = CaseChooser(self, self.rows, _("Library:"), tooltip)
        self.raters = RaterChooser(self, self.rows)
        self.mask = SegmentChooser(_("None"), _("Optional: work only inside this segment."), self.store("mask"))
        self.rows.add(_("Mask:"), self.mask.widget)
        tooltip = _("Optional: a box round the part to segment, for a scan that shows much more than the cases do.")
        self.regionSelector = self.rows.add(_("Region:"), selectors.region_selector(tooltip))
        self.regionSelector.connect(NODE_CHANGED, self.store("region"))
        self.forms = {
            task.key: ParameterForm(task.kind, self.edit(self._storeParameters), task.main, self.rows) for task in TASKS
        }
        self.builder = LibraryBuilder(self, lambda: self.jobPanel.run(self._startBuilding, self._showLibrary))

        inputs = [tasks, self.rows.widget, self.builder.widget, *(form.widget for form in self.forms.values())]
        self.jobPanel = JobPanel(
            self._startJob,
            self._showResult,
            tooltip=_("Run the task. The result is a new segmentation; nothing is overwritten."),
            inputs=inputs,
        )
        self.resultPanel = ResultPanel()
        self.overlay = MapSwitch()
        self.show3DButton = slicer.qMRMLSegmentationShow3DButton()
        self.resultPanel.switches.addWidget(self.overlay.widget, 1)
        self.resultPanel.switches.addWidget(self.show3DButton)
        self.table = TableView()
        for section in (*inputs, self.jobPanel.widget, self.resultPanel.widget, self.table.widget):
            self.layout.addWidget(section)

    def _createTaskButtons(self) -> Any:
        widget = qt.QWidget()
        layout = qt.QVBoxLayout(widget)
        layout.setContentsMargins(layout.contentsMargins().left(), 0, 0, 0)
        layout.setSpacing(0)
        self.taskButtons = {task.key: qt.QRadioButton(task.title) for task in TASKS}
        for task, button in zip(TASKS, self.taskButtons.values(), strict=True):
            button.toolTip = task.help
            button.connect("toggled(bool)", self.edit(self._chooseTask))
            layout.addWidget(button)
        return widget

    def refresh(self) -> None:
        settings = self.settings
        task = settings.task
        scans, segmentations = finding.scans(slicer.mrmlScene), finding.segmentations(slicer.mrmlScene)
        if settings.scan is None:
            settings.scan = selectors.likely_scan(scans)
        if not settings.node.HasParameter("folder"):
            settings.folder = slicer.util.settingsValue(_LAST_FOLDER, "")
        self.followSegments(segmentations)

        self.taskButtons[task.key].checked = True
        self.scanSelector.setCurrentNode(settings.scan)
        taken = [settings.scan, *((settings.template, *settings.priors) if settings.atlasKind == PRIORS else ())]
        others = [node for node in scans if node not in taken or node in settings.volumes[1:]]
        self.channels.show(others, settings.volumes[1:])
        self.atlas.show(settings, segmentations)
        self.library.show(settings, scans, settings.usesLibrary, _ROWS_IN_ATLAS if settings.atlasKind else _ROWS)
        self.raters.show(settings)
        if task is CLASSIFY:
            self.mask.show(segmentations, settings.mask)
        self.regionSelector.setCurrentNode(settings.region)
        for control, visible in (
            (self.scanSelector, task is not COMBINE),
            (self.channels.widget, settings.takesChannels and bool(others)),
            (self.mask.widget, task is CLASSIFY and bool(segmentations)),
            (self.regionSelector, task is not COMBINE),
        ):
            self.rows.set_visible(control, visible)
        self.builder.widget.visible = task is SEGMENT
        self.builder.show(settings)
        for key, form in self.forms.items():
            form.widget.visible = key == task.key
            form.hide(settings.unusedParameters() if key == task.key else form.controls)
        self.forms[task.key].show(settings.parameters)
        self.jobPanel.set_missing(settings.missing() or self.forms[task.key].problem)
        self._refreshResult(settings)

    def _refreshResult(self, settings: FusionSettings) -> None:
        result = settings.segmentation
        maps = [(_shortName(node, result), node) for node in settings.maps] if result else []
        several = bool(maps) or settings.table is not None
        self.resultPanel.show(result, None if several else settings.confidence)
        self.overlay.show(result, maps, settings.confidence if several else None)
        self.show3DButton.visible = several  # a fusion always comes with its surfaces
        self.show3DButton.setSegmentationNode(result)
        self.table.show(result and settings.table)

    def hasResult(self) -> bool:
        return self.settings.segmentation is not None

    def _chooseTask(self, checked: bool) -> None:
        if checked:
            self.settings.taskKey = next(key for key, button in self.taskButtons.items() if button.checked)

    def _storeParameters(self, parameters: Parameters) -> None:
        self.settings.parameters = parameters
        self.refreshSoon()  # text that is not allowed leaves the node as it was

    def _startJob(self) -> Job[Any]:
        self.scrollToSoon(self.jobPanel.widget)
        settings = self.settings
        if settings.task is COMBINE:
            return self.logic.startCombining(settings.raters.raters(), settings.parameters)
        if settings.task is CLASSIFY:
            atlas = settings.atlas()
            return self.logic.startClassifying(
                settings.volumes, atlas, settings.parameters, settings.mask, settings.region
            )
        return self.logic.startSegmenting(settings.volumes, settings.library(), settings.region, settings.parameters)

    def _startBuilding(self) -> Job[BuildResult]:
        self.scrollToSoon(self.jobPanel.widget)
        settings = self.settings
        return self.logic.startBuilding(settings.library(), settings.buildFolder, settings.learning)

    def _showLibrary(self, result: BuildResult) -> None:
        settings = self.settings
        settings.source, settings.folder, settings.buildFolder = FOLDER, str(result.folder), ""
        qt.QSettings().setValue(_LAST_FOLDER, settings.folder)
        self.builder.widget.collapsed = True
        self.jobPanel.notice.show(*reports.built(result))

    def _showResult(self, result: FusionResult | AtlasResult | ConsensusResult) -> None:
        settings = self.settings
        if isinstance(result, ConsensusResult):
            views.draw_as_outlines(settings.raters.raters())
            settings.confidence, settings.table = None, result.tableNode
            settings.maps = [result.disagreementNode, result.probabilityNode]
            report = reports.combined(result)
        elif isinstance(result, AtlasResult):
            views.draw_as_outlines([] if settings.mask is None else [settings.mask])
            settings.confidence, settings.table = result.confidenceNode, result.tableNode
            settings.maps = [*result.probabilityNodes, *result.biasFieldNodes]
            report = reports.classified(result)
        else:
            settings.confidence, settings.table, settings.maps = result.confidenceNode, None, []
            report = reports.segmented(result)
        settings.segmentation = result.segmentationNode
        if settings.usesLibrary and settings.source == FOLDER:
            qt.QSettings().setValue(_LAST_FOLDER, settings.folder)
        views.show_segmentation(result.segmentationNode)
        self.reportResult(*report)
        self.refreshNow()
        # On a small screen the figures are out of view. A warning matters more than they do.
        calm = report[0] is Level.INFO and settings.table is not None
        self.scrollToSoon(self.table.widget if calm else self.jobPanel.notice.widget)


def _shortName(node: Any, segmentation: Any) -> str:
    """A map's name without the start that it shares with the segmentation's, and without a number for uniqueness."""
    stem, separator, number = segmentation.GetName().rpartition("_")
    names = (segmentation.GetName(), stem) if separator and number.isdigit() else (segmentation.GetName(),)
    text = next((node.GetName()[len(name) :] for name in names if node.GetName().startswith(f"{name} ")), None)
    return node.GetName() if text is None else text.strip()
