"""The base of every module's widget."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from priorseg.parameters import Parameters
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.jobs import Job, Steps, start
from priorseg_slicer.nodes import lookup
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.nodes.writers import is_result, method_of, scan_of
from priorseg_slicer.panels import views
from priorseg_slicer.panels.choosers import likely_scan
from priorseg_slicer.panels.controls import FullHeight, single_shot_timer
from priorseg_slicer.panels.job_runner import JobPanel, JobRunner
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.review_panel import ReviewPanel
from priorseg_slicer.panels.scan_follower import ScanFollower
from priorseg_slicer.panels.scroller import Scroller

_FIRST, _LAST = 100.0, -100.0  # observer priorities on either side of those of Slicer's node selectors


class ModuleWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """Follows the module's parameter node through closing and loading scenes.

    The node is the only state: controls write to it through `edit`, and `refresh` sets the controls from it. While the
    module is shown, `refresh` runs soon after the node changes and after nodes enter or leave the scene. The chosen
    scan follows the one in view.
    """

    jobPanel: JobPanel
    review: ReviewPanel
    forms: dict[str, ParameterForm[Any]]  # by the name of the task or method

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)
        self.runners: list[JobRunner] = []  # of the buttons other than Apply
        self._scanFollower = ScanFollower(self.refreshSoon)
        self._justLoaded = False
        self._followed: dict[str, Any] = {}
        self._ignoringControls = False
        self._resultNotice: str | None = None
        ScriptedLoadableModuleWidget.__init__(self, parent)

    @property
    def settings(self) -> Any:
        """A view of the parameter node."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        return any(runner.running for runner in (self.jobPanel, *self.runners))

    def createLogic(self) -> Any:
        """The module's `ScriptedLoadableModuleLogic`, which becomes `self.logic`."""
        raise NotImplementedError

    def createControls(self) -> None:
        """Add the controls to `self.layout`, among them `self.jobPanel`, `self.review` and `self.forms`."""
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

    def startMethod(self) -> Job[NodeResult]:
        """The job of Apply, for the method and the inputs of the `settings`."""
        self.showScan()
        return start(self.logic.run, **self.settings.runArguments())

    def showScan(self) -> None:
        """Bring the chosen scan back into view, if the user was looking at another."""
        if self.settings.worksOnScan:
            self._scanFollower.bring_back(self.settings.scan)

    def chooseScan(self, scan: Any | None) -> None:
        """The views and the review follow, so that one patient's figures are never shown under another's name."""
        settings = self.settings
        if (before := settings.scan) is scan:
            return
        if scan is None or (before is not None and (scan_of(before) or before) is (scan_of(scan) or scan)):
            settings.scan = scan  # a filtered copy shows the same anatomy
            views.show_scan(scan)
            return
        own = [
            node
            for node in lookup.segmentations(slicer.mrmlScene)
            if scan_of(node) is scan and (not is_result(node) or settings.methodNamed(method_of(node)))
        ]
        self.turnTo(scan, settings.segmentation if settings.segmentation in own else next(reversed(own), None))

    def turnTo(self, scan: Any, outline: Any | None = None) -> None:
        """Go on to another scan, without the outlines and inputs of the last, which would not fit it."""
        settings = self.settings
        for node in settings.outlines():
            node.SetDisplayVisibility(False)
        settings.turnTo(scan)
        settings.segmentation = outline
        self.jobPanel.notice.clear()
        views.stop_pointing()
        views.show_scan(scan)
        if outline is not None:
            outline.CreateDefaultDisplayNodes()
            outline.SetDisplayVisibility(True)
            views.show_segmentation(outline)

    def isCorrecting(self) -> bool:
        """Whether the user is at work on the chosen scan's outline."""
        return bool(self.review.correctButton.checked)

    def hasResult(self) -> bool:
        """Whether the latest result is still in the scene."""
        raise NotImplementedError

    def makeExample(self, progress: Progress) -> Steps[Any]:
        """The job of the Load example button, which may use `phantoms`. `showExample` receives what it returns."""
        raise NotImplementedError

    def showExample(self, example: Any) -> str:
        """Change the settings so that Apply works on the example, and return a sentence that says what it will do."""
        raise NotImplementedError

    def _loadExample(self) -> None:
        def done(example: Any) -> None:
            self.jobPanel.notice.show(Level.INFO, self.showExample(example))
            self.refreshNow()
            self.scrollToSoon(self.jobPanel.widget)

        self.jobPanel.run(lambda: Job(self.makeExample), done)

    def reportResult(self, level: Level, text: str, details: Sequence[str] = ()) -> None:
        """Show a notice that goes when the result is deleted."""
        self.jobPanel.notice.show(level, text, details)
        self._resultNotice = self.jobPanel.notice.text

    def dropReport(self) -> None:
        """Take that notice away, unless another has replaced it."""
        if self.jobPanel.notice.text == self._resultNotice:
            self.jobPanel.notice.clear()

    def edit(self, write: Callable[[Any], None]) -> Callable[[Any], None]:
        """A slot that hands a control's new value to `write`, unless the change is not the user's.

        A node selector moves to another node by itself when its own is deleted, and that is no choice of the user's.
        """

        def slot(value: Any) -> None:
            if not (self._ignoringControls or self._justLoaded or slicer.mrmlScene.IsBatchProcessing()):
                write(value)

        return slot

    def store(self, name: str) -> Callable[[Any], None]:
        """As `edit`, for one attribute of `settings`."""
        return self.edit(lambda value: setattr(self.settings, name, value))

    def storeParameters(self, parameters: Parameters) -> None:
        self.settings.parameters = parameters
        self.refreshSoon()  # text that is not allowed leaves the node as it was

    def showForm(self, key: str) -> None:
        """Show only that one of the `forms`, without the parameters that have no effect as things stand."""
        for name, form in self.forms.items():
            form.widget.visible = name == key
            if name == key:
                form.hide(self.settings.unusedParameters())
                form.show(self.settings.parameters)
            else:
                form.hide(form.controls)  # its main parameters lie outside its widget

    def setup(self) -> None:
        self._scroller = Scroller(self.parent)
        ScriptedLoadableModuleWidget.setup(self)
        self.logic = self.createLogic()
        self._ignoringControls = True
        self.createControls()
        tooltip = _("Add a generated scan to the scene, and set the module up for it. Nothing is downloaded.")
        self.exampleButton = self.jobPanel.add_button(_("Load example"), tooltip, self._loadExample)
        self._ignoringControls = False
        self.layout.addStretch(1)
        self._fullHeight = FullHeight(self.parent)
        self._refreshTimer = single_shot_timer(self.parent, self.refreshNow)
        scene = slicer.mrmlScene
        for event in (scene.NodeAboutToBeAddedEvent, scene.NodeAboutToBeRemovedEvent):
            self.addObserver(scene, event, self._beforeSceneChange, priority=_FIRST)
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            self.addObserver(scene, event, self._afterSceneChange, priority=_LAST)
        self.addObserver(scene, scene.StartBatchProcessEvent, self._beforeSceneChange, priority=_FIRST)
        self.addObserver(scene, scene.StartImportEvent, self._beforeLoading, priority=_FIRST)
        self.addObserver(scene, scene.StartCloseEvent, self._beforeClosing, priority=_FIRST)
        if self.parent.isEntered:  # after Reload
            self.enter()

    def enter(self) -> None:
        self.refreshNow()
        engine.warm_up()

    def exit(self) -> None:
        self.review.leave()

    def cleanup(self) -> None:
        for runner in (self.jobPanel, *self.runners):
            runner.cleanup()
        self.review.cleanup()
        self.removeObservers()
        self._stopFollowing()
        self._refreshTimer.stop()
        self._scroller.stop()
        self._ignoringControls = True

    def beforeClosing(self) -> None:
        """The scene is being closed, and still has its nodes."""

    def onReload(self) -> None:
        """Slicer reloads only `<Name>.py`. Forget `<Name>Lib` too, and have a new worker import the core afresh."""
        engine.shared_worker().stop()
        for name in [name for name in sys.modules if name.partition(".")[0] == f"{self.moduleName}Lib"]:
            del sys.modules[name]
        ScriptedLoadableModuleWidget.onReload(self)

    def refreshSoon(self, _caller: Any = None, _event: str = "") -> None:
        if self.parent.isEntered:
            self._refreshTimer.start(0)

    def scrollToSoon(self, control: Any, toTop: bool = False) -> None:
        """Bring a control into view, or as near the top as it can go, once the panel has been laid out."""
        self._scroller.show_soon(control, toTop)

    def followSegments(self, segmentations: Iterable[Any]) -> None:
        """Also refresh when a segment of these nodes, and of no earlier ones, is added, removed or renamed."""
        kinds = slicer.vtkSegmentation
        events = (kinds.SegmentAdded, kinds.SegmentRemoved, kinds.SegmentModified)
        self.follow("segments", ((node, event) for node in segmentations for event in events))

    def follow(self, group: str, events: Iterable[tuple[Any, int]]) -> None:
        """Also refresh on these (node, event), in place of the earlier ones of the `group`."""
        observer = self.observer(group)
        observer.removeObservers()
        for node, event in events:
            observer.addObserver(node, event, self.refreshSoon)

    def observer(self, group: str) -> Any:
        """A `VTKObservationMixin` for one group of nodes. One keeps its nodes alive until all its observers go."""
        return self._followed.setdefault(group, VTKObservationMixin())

    def _stopFollowing(self) -> None:
        for observer in (*self._followed.values(), self._scanFollower):
            observer.removeObservers()

    def _followScanInView(self) -> None:
        settings = self.settings
        if settings.worksOnScan and not self.busy:
            scan = self._scanFollower.scan_to_follow(settings, self.isCorrecting())
            if scan is not None:
                self.chooseScan(scan)
        if settings.scan is None:
            settings.scan = likely_scan(lookup.scans(slicer.mrmlScene))

    def _beforeLoading(self, _caller: Any, _event: str) -> None:
        """Selectors still move by themselves after the import has ended, so they do not count until a refresh."""
        self._justLoaded = True

    def _beforeClosing(self, _caller: Any, _event: str) -> None:
        self.beforeClosing()
        self._stopFollowing()
        self._scanFollower.forget()
        self.review.show(None)  # an editing tool would outlive its settings
        # As each segmentation goes, the slice controllers touch the display of the next. The subject hierarchy, which
        # has gone first, logs that as an error.
        for display in slicer.util.getNodesByClass("vtkMRMLSegmentationDisplayNode"):
            display.DisableModifiedEventOn()

    def _beforeSceneChange(self, _caller: Any, _event: str) -> None:
        self._ignoringControls = True

    def _afterSceneChange(self, _caller: Any, _event: str) -> None:
        self._ignoringControls = False
        self.refreshSoon()

    def refreshNow(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return  # the end of the batch asks again
        self.follow("settings", [(self.logic.getParameterNode(), vtk.vtkCommand.ModifiedEvent)])
        self._ignoringControls = True
        try:
            self._followScanInView()
            self.refresh()
        finally:
            self._ignoringControls = self._justLoaded = False
        if not self.hasResult():
            self.dropReport()
