"""The module's panel."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg import __version__
from priorseg.methods import Family, InputKind, Method, methods_of
from priorseg.progress import Progress
from priorseg_slicer.i18n import tr_core
from priorseg_slicer.jobs import Job, Steps, start
from priorseg_slicer.nodes import lookup, writers
from priorseg_slicer.nodes.inputs import absolute
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.panels import choosers, views
from priorseg_slicer.panels.choosers import NodesChooser, SegmentChooser
from priorseg_slicer.panels.controls import Rows, choice_box, path_edit, show_path, side_by_side
from priorseg_slicer.panels.job_runner import JobPanel
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level, Report, report_on
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.result_controls import ChartSwitch
from priorseg_slicer.panels.review_panel import ReviewPanel
from ShapePriorSegLib import models
from ShapePriorSegLib.fitControls import FitControls
from ShapePriorSegLib.fitting import FIT, FitSession
from ShapePriorSegLib.libraryControls import LibraryModeller, ShapeAdder
from ShapePriorSegLib.modelControls import MODEL_FILES, ModelView, TrainingChooser
from ShapePriorSegLib.models import ModelResult
from ShapePriorSegLib.records import FittedSurface
from ShapePriorSegLib.settings import (
    ALIGNED,
    FITTED,
    INSPECT,
    LEVEL_SET,
    SEGMENT,
    STARTS,
    TRAIN,
    ModelTask,
    ShapeSettings,
)

LAST_MODEL = "PriorSeg/ShapeModel"  # in the application's settings, so that a new scene starts with it


class ShapeWidget(ModuleWidget):
    @property
    def settings(self) -> ShapeSettings:
        return ShapeSettings(self.logic.getParameterNode())

    def createControls(self) -> None:
        self.tasks: tuple[Method | ModelTask, ...] = (TRAIN, INSPECT, *methods_of(Family.SHAPE_MODEL))
        self.rows = Rows()
        choices = [(tr_core(task.title), tr_core(task.help)) for task in self.tasks]
        self.taskBox = self.rows.add(_("Task:"), choice_box(choices, self.edit(self._chooseTask)))
        self.training = TrainingChooser(self, self.rows)
        self._addSources()
        self.fit = FitControls(self, self.rows, self._keepFit)
        self.forms = {
            task.name: ParameterForm(task.parameters, self.edit(self.storeParameters), task.main, self.rows)
            for task in self.tasks
            if task is not INSPECT
        }
        self.modelView = ModelView(self, self._askForFolder)
        inputs = [self.rows.widget, *(form.widget for form in self.forms.values())]
        self.jobPanel = JobPanel(
            self._startJob,
            self._showResult,
            tooltip=_("Run the task. Nothing is overwritten."),
            inputs=[*inputs, self.fit.widget, self.fit.undoButton, self.modelView.exportButton],
            changed=self.refreshSoon,
        )
        self.chartSwitch = ChartSwitch(_("Plot:"), _("Show the plot, in a layout with a plot view."))
        self.chartBox = qt.QComboBox()
        self.chartBox.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.chartBox.toolTip = _("What to plot.")
        self.chartBox.connect("currentIndexChanged(int)", lambda _index: self.refreshSoon())
        self._chartRow = side_by_side(self.chartSwitch.widget, self.chartBox)
        self.review = ReviewPanel(self)
        self.adding = ShapeAdder(self)
        outputs = (self.fit.widget, self.fit.undoButton, self.modelView.widget, self._chartRow, self.review.widget)
        for section in (*inputs, self.jobPanel.widget, *outputs, self.adding.widget):
            self.layout.addWidget(section)

    def _addSources(self) -> None:
        tooltip = _("A model that this module or 'priorseg shape' has trained.")
        self.modelEdit = self.rows.add(_("Model:"), path_edit(tooltip, self.edit(self._chooseModel), MODEL_FILES))
        self.modeller = LibraryModeller(self, self.rows, self._useModel)
        self.scanSelector = self.rows.add(_("Scan:"), choosers.scan_selector(_("The volume to segment.")))
        self.scanSelector.connect(choosers.NODE_CHANGED, self.edit(self.chooseScan))
        tooltip = _("Optional: further scans of this patient, such as other contrasts, aligned with the first.")
        self.channels = NodesChooser(_("None"), tooltip, self.store("channels"))
        self.rows.add(_("More channels:"), self.channels.widget)
        self.startBox = self.rows.add(_("Start from:"), qt.QComboBox())
        self.startBox.addItems([_("The aligned mean shape"), _("The fitted shape"), _("A segment")])
        self.startBox.toolTip = _("Where the front begins. The fitted shape passes through your boundary points.")
        self.startBox.connect("currentIndexChanged(int)", lambda index: self.store("startKey")(STARTS[index]))
        tooltip = _("It is only read. The result is a new segmentation.")
        self.startSegment = SegmentChooser(_("Choose"), tooltip, self.store("startSegment"))
        self.rows.add(_("Segment:"), self.startSegment.widget)

    def refresh(self) -> None:
        settings = self.settings
        scans, segmentations = lookup.scans(slicer.mrmlScene), lookup.segmentations(slicer.mrmlScene)
        if not settings.node.HasParameter("modelFile"):
            settings.modelFile = slicer.util.settingsValue(LAST_MODEL, "")
        task = settings.task
        self.followSegments(segmentations)
        self._follow(settings)

        self.taskBox.currentIndex = self.tasks.index(task)
        self.taskBox.toolTip = tr_core(task.help)
        self.training.show(settings, scans)
        show_path(self.modelEdit, settings.modelFile)
        self.modeller.show(settings)
        self.scanSelector.setCurrentNode(settings.scan)
        others = [node for node in scans if node is not settings.scan]
        self.channels.show(others, settings.volumes[1:])
        self.startBox.currentIndex = STARTS.index(settings.start)
        if settings.takes(InputKind.SEGMENTATION):
            self.startSegment.show(segmentations, settings.startSegment)
        for control, visible in (
            (self.modelEdit, task is not TRAIN),
            (self.scanSelector, settings.takes(InputKind.SCAN)),
            (self.channels.widget, settings.takes(InputKind.SCAN) and bool(others)),
            (self.startBox, settings.takes(InputKind.SEGMENTATION)),
            (self.startSegment.widget, settings.takes(InputKind.SEGMENTATION) and settings.start == SEGMENT),
        ):
            self.rows.set_visible(control, visible)
        self.showForm(task.name)
        self.jobPanel.set_missing(settings.missing())
        self.fit.show(settings)
        self._refreshResults(settings)

    def _refreshResults(self, settings: ShapeSettings) -> None:
        task = settings.task
        inspecting = task is INSPECT and settings.shapeFile == str(absolute(settings.modelFile))
        shape = settings.shape if inspecting else None
        self.modelView.show(shape, settings.quality)
        if settings.shape is not None:
            settings.shape.SetDisplayVisibility(inspecting)  # it lies at the origin, which means nothing in a scan
        segmenting = settings.takes(InputKind.SCAN) and (task is not FIT or self.fit.session is None)
        result = settings.segmentation if segmenting else None
        self.review.show(result)
        self.adding.show(settings, result is not None)

        charts = settings.qualityCharts if shape else [] if task is FIT else writers.charts_of(result)
        titles = [chart.GetTitle() or chart.GetName() for chart in charts]
        if titles != [self.chartBox.itemText(index) for index in range(self.chartBox.count)]:
            self.chartBox.clear()
            self.chartBox.addItems(titles)
        self._chartRow.visible = bool(charts)
        self.chartSwitch.show(charts[self.chartBox.currentIndex] if charts else None)

    def _follow(self, settings: ShapeSettings) -> None:
        """Also refresh when placing points ends, and when a scan or its points are changed or moved."""
        application = slicer.app.applicationLogic()
        interaction, selection = application.GetInteractionNode(), application.GetSelectionNode()
        events = [(interaction, interaction.InteractionModeChangedEvent)]
        events.append((selection, selection.ActivePlaceNodeIDChangedEvent))
        for node in filter(None, (*settings.volumes, settings.seeds, settings.boundary)):
            events.append((node, node.TransformModifiedEvent))
            if node.IsA("vtkMRMLVolumeNode"):
                events.append((node, node.ImageDataModifiedEvent))
        self.follow("inputs", events)

    def hasResult(self) -> bool:
        settings = self.settings
        if settings.task is INSPECT:
            return self.modelView.widget.isVisibleTo(self.parent)
        return self.fit.session is not None or settings.segmentation is not None

    def isCorrecting(self) -> bool:
        return super().isCorrecting() or self.fit.session is not None

    def makeExample(self, progress: Progress) -> Steps[Any]:
        return models.example(slicer.mrmlScene, _exampleModel(), progress)

    def showExample(self, example: Any) -> str:
        settings = self.settings
        self.fit.discard()
        self.turnTo(example)
        task = settings.method
        settings.taskKey, settings.modelFile, settings.startKey = task.name, str(_exampleModel()), ALIGNED
        return _("Press Apply to find the ventricle of this generated head, with a model of six others.")

    def exit(self) -> None:
        super().exit()
        self.chartSwitch.show(None)
        self.fit.leave()

    def cleanup(self) -> None:
        self.fit.cleanup()
        super().cleanup()

    def _chooseTask(self, index: int) -> None:
        self.settings.taskKey = self.tasks[index].name
        self.jobPanel.notice.clear()
        if self.tasks[index] is FIT:
            self.fit.report()

    def _chooseModel(self, path: str) -> None:
        settings = self.settings
        settings.taskKey, settings.modelFile = settings.task.name, path

    def _startJob(self) -> Job[Any]:
        self.scrollToSoon(self.jobPanel.widget)
        self.showScan()
        settings = self.settings
        if settings.task is TRAIN:
            return start(
                self.logic.train,
                settings.library(),
                settings.newModelFile,
                settings.labels(),
                settings.parameters,
                copyLinked=self.jobPanel.copy_linked,
            )
        if settings.task is INSPECT:
            return start(self.logic.inspect, settings.modelFile)
        if settings.task is FIT:
            return self.fit.startPlacing()
        if settings.task is LEVEL_SET and settings.start == FITTED:
            fit = FitSession(settings.fitRequest())
            return start(
                self.logic.levelSet, settings.volumes, settings.modelFile, settings.parameters, settings.seeds, fit
            )
        return self.startMethod()

    def _showResult(self, result: ModelResult | FittedSurface | NodeResult) -> None:
        settings = self.settings
        if isinstance(result, ModelResult):
            self._showModel(result, saved=settings.task is TRAIN)
        elif isinstance(result, FittedSurface):
            self.fit.showPlaced(result)
        else:
            if settings.start == SEGMENT and settings.startSegment is not None:
                views.draw_as_outlines([settings.startSegment])
            level, text, notes = report_on(result)
            self.reportResult(level, text, [*notes, *self.review.adopt(result.segmentationNode)])
        if settings.modelFile != str(_exampleModel()):
            qt.QSettings().setValue(LAST_MODEL, settings.modelFile)

    def _keepFit(self, result: NodeResult) -> None:
        """An accepted fit only adds a segment, so there is nothing to carry over. The level set may refine it."""
        settings = self.settings
        settings.segmentation = result.segmentationNode
        settings.startSegment = (result.segmentationNode, result.segmentId)
        self.scrollToSoon(self.adding.adder.button)

    def _useModel(self, result: ModelResult) -> None:
        """With a scan at hand, the new model is ready for Apply. Without, it is shown."""
        settings = self.settings
        method = settings.method
        self._showModel(result, saved=True)
        qt.QSettings().setValue(LAST_MODEL, settings.modelFile)
        if settings.scan is not None:
            settings.taskKey = method.name
            self.refreshNow()
            text = _("Made a model of {name} from {count} cases. Press Apply to find it in the scan.")
            model, where = result.description, _("It is saved as {file}").format(file=result.modelFile)
            text = text.format(name=model.name, count=len(model.cases))
            self.jobPanel.notice.show(Level.INFO, text, [*model.notes, where])

    def _showModel(self, result: ModelResult, saved: bool) -> None:
        settings = self.settings
        if settings.shape is not None:
            settings.shape.SetDisplayVisibility(False)
        if saved:
            settings.taskKey, settings.modelFile, settings.newModelFile = INSPECT.name, str(result.modelFile), ""
        settings.shape, settings.shapeFile = result.shapeNode, str(result.modelFile)
        settings.quality, settings.qualityCharts = result.qualityNode, result.chartNodes
        self.refreshNow()
        views.frame_box(views.world_bounds(result.shapeNode))
        self.reportResult(*_described(result, saved))

    def _askForFolder(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("An empty folder for the meshes")):
            self.export(folder)

    def export(self, folder: str) -> None:
        def done(written: Path) -> None:
            self.jobPanel.notice.show(Level.INFO, _("Wrote the meshes and scores to {folder}.").format(folder=written))

        self.jobPanel.run(lambda: start(self.logic.export, self.settings.modelFile, folder), done)


def _exampleModel() -> Path:
    return Path(slicer.app.cachePath, "PriorSeg", f"Example ventricle {__version__}.npz")


def _described(result: ModelResult, saved: bool) -> Report:
    model = result.description
    text = _("{file}: {name}, from {count} cases.")
    if saved:
        text = _("Saved {file}: {name}, from {count} cases. To use it on a scan, choose another task.")
    text = text.format(file=result.modelFile.name, name=model.name, count=len(model.cases))
    details = [] if model.hasImages else [_("It was trained without scans, so it knows the shape only.")]
    return Level.INFO, text, [*details, *model.notes]
