"""The module's panel."""

from __future__ import annotations

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib.logic import FusionResult
from MultiAtlasFusionLib.settings import FOLDER, SCENE, FusionSettings
from priorseg.fusion.parameters import FusionParameters
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes import finding
from priorseg_slicer.panels import selectors, views
from priorseg_slicer.panels.job_panel import JobPanel
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.pair_table import PairTable
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.result_panel import ResultPanel

_LAST_FOLDER = "PriorSeg/LibraryFolder"  # in the application's settings, so that a new scene starts with it


class FusionWidget(ModuleWidget):
    _noticeIsOfResult = False  # such a notice goes when the result is deleted

    @property
    def settings(self) -> FusionSettings:
        return FusionSettings(self.logic.getParameterNode())

    def createControls(self) -> None:
        self.scanSelector = selectors.scan_selector(_("The volume to segment."))
        self.scanSelector.connect("currentNodeChanged(vtkMRMLNode*)", self.store("scan"))

        self.folderButton = qt.QRadioButton(_("Folder"))
        self.folderButton.toolTip = _("Take the outlined cases from a folder.")
        self.sceneButton = qt.QRadioButton(_("Cases in the scene"))
        self.sceneButton.toolTip = _("Take the outlined cases from volumes and segmentations that are loaded.")
        self.sceneButton.connect("toggled(bool)", lambda on: self.store("source")(SCENE if on else FOLDER))
        sources = qt.QHBoxLayout()
        sources.addWidget(self.folderButton)
        sources.addWidget(self.sceneButton, 1)

        self.folderEdit = ctk.ctkPathLineEdit()
        self.folderEdit.filters = ctk.ctkPathLineEdit.Dirs
        self.folderEdit.showHistoryButton = False
        self.folderEdit.sizeAdjustPolicy = ctk.ctkPathLineEdit.AdjustToMinimumContentsLength
        self.folderEdit.toolTip = _(
            "A folder that holds 'images' and 'labels' with matching file names, "
            "a Decathlon or nnU-Net dataset, or a built library. It is only read."
        )
        self.folderEdit.connect("currentPathChanged(QString)", self.store("folder"))
        self.pairTable = PairTable(self.edit(lambda pair: self.settings.pair(*pair)))
        library = qt.QVBoxLayout()
        library.addLayout(sources)
        library.addWidget(self.folderEdit)
        library.addWidget(self.pairTable.widget)

        self.regionSelector = selectors.region_selector(
            _("Optional: a box round the structure, for a scan that shows much more than the library's cases do.")
        )
        self.regionSelector.connect("currentNodeChanged(vtkMRMLNode*)", self.store("region"))

        inputs = qt.QWidget()
        form = qt.QFormLayout(inputs)
        form.addRow(_("Scan:"), self.scanSelector)
        form.addRow(_("Library:"), library)
        form.addRow(_("Region:"), self.regionSelector)
        self.advanced = ParameterForm(FusionParameters, self.store("parameters"))
        self.jobPanel = JobPanel(
            self._startJob,
            self._showResult,
            tooltip=_("Segment the scan. The result is a new segmentation; nothing is overwritten."),
            inputs=[inputs, self.advanced.widget],
        )
        self.resultPanel = ResultPanel()
        for section in (inputs, self.advanced.widget, self.jobPanel.widget, self.resultPanel.widget):
            self.layout.addWidget(section)

    def refresh(self) -> None:
        settings = self.settings
        scans = finding.scans(slicer.mrmlScene)
        if settings.scan is None:
            settings.scan = selectors.likely_scan(scans)
        if not settings.node.HasParameter("folder"):
            settings.folder = slicer.util.settingsValue(_LAST_FOLDER, "")
        fromFolder = settings.source == FOLDER
        self.scanSelector.setCurrentNode(settings.scan)
        (self.folderButton if fromFolder else self.sceneButton).checked = True
        if self.folderEdit.currentPath != settings.folder:
            self.folderEdit.currentPath = settings.folder
        self.folderEdit.visible = fromFolder
        self.pairTable.widget.visible = not fromFolder
        if not fromFolder:
            self.pairTable.show(settings.pairings(), scans)
        self.regionSelector.setCurrentNode(settings.region)
        self.advanced.show(settings.parameters)
        self.jobPanel.set_missing(settings.missing())
        self.resultPanel.show(settings.segmentation, settings.confidence)
        if self._noticeIsOfResult and settings.segmentation is None:
            self._noticeIsOfResult = False
            self.jobPanel.notice.clear()

    def cleanup(self) -> None:
        self.jobPanel.cleanup()
        super().cleanup()

    def _startJob(self) -> Job[FusionResult]:
        self._noticeIsOfResult = False
        settings = self.settings
        return self.logic.start(settings.scan, settings.library(), settings.region, settings.parameters)

    def _showResult(self, result: FusionResult) -> None:
        settings = self.settings
        settings.segmentation, settings.confidence = result.segmentationNode, result.confidenceNode
        if settings.source == FOLDER:
            qt.QSettings().setValue(_LAST_FOLDER, settings.folder)
        views.show_segmentation(result.segmentationNode)

        details = [_("Left out {case}: {reason}").format(case=case, reason=why) for case, why in result.leftOut.items()]
        details += result.notes
        if result.failure is not None:
            level, text = Level.ERROR, _("Do not use this result: {reason}").format(reason=result.failure)
        else:
            level = Level.WARNING if result.leftOut else Level.INFO
            text = _("Done. Cases used: {count}.").format(count=len(result.used))
        self.jobPanel.notice.show(level, text, details)
        self._noticeIsOfResult = True
