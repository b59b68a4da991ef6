"""What the effects that preview their result share. Buttons and their slots are named as in Grow from seeds."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from MRFSegmentLib.preview import EffectPreview
from priorseg.parameters import Parameters
from priorseg_slicer import engine
from priorseg_slicer.jobs import Job
from priorseg_slicer.panels.controls import Rows, single_shot_timer
from priorseg_slicer.panels.job_runner import JobRunner
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.settings import from_json, to_json

_SETTLE_MILLISECONDS = 20  # one stroke raises several events
_STATUS_MILLISECONDS = 8000
_PREVIEW_OPACITY = 0.6


class PreviewEffect(VTKObservationMixin):
    """The preview outlives the effect's activation, because the user draws with other effects.

    A subclass gives the `file` that defines it, its icon's name, the types of its preview and parameters, and the
    `mainParameters` that are shown outside Advanced.
    """

    file: str
    iconName: str
    previewType: type[EffectPreview]
    parametersType: type[Parameters]
    mainParameters: tuple[str, ...] = ()

    def __init__(self, scriptedEffect: Any) -> None:
        super().__init__()
        self.scriptedEffect = scriptedEffect
        scriptedEffect.perSegment = False
        self.preview: Any = None
        self._hasControls = False

    def clone(self) -> Any:
        effect = slicer.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(Path(self.file).as_posix())
        return effect

    def icon(self) -> Any:
        return qt.QIcon(str(Path(__file__).parents[1] / "Resources" / "Icons" / self.iconName))

    def createCursor(self, _widget: Any) -> Any:
        return qt.QCursor(qt.Qt.ArrowCursor)

    def setupOptionsFrame(self) -> None:
        self.previewButton = _button(_("Initialize"), _("Show a preview, which then follows what you draw."))
        self.cancelButton = _button(_("Cancel"), _("Remove the preview. What you drew stays as it is."))
        self.applyButton = _button(_("Apply"), _("Fill the segments as previewed. This can be undone."))
        self.previewShow3DButton = _button(_("Show 3D"), _("Show the preview in 3D too. Updates then take longer."))
        self.previewShow3DButton.checkable = True
        self.previewOpacitySlider = ctk.ctkSliderWidget()
        self.previewOpacitySlider.toolTip = _("The opacity of the preview.")
        self.previewOpacitySlider.spinBoxVisible = False
        self.previewOpacitySlider.singleStep = 0.05
        self.previewOpacitySlider.maximum = 1.0
        self.previewOpacitySlider.value = _PREVIEW_OPACITY
        self.rows = Rows(margins=False)
        self.advanced = ParameterForm(self.parametersType, self._storeParameters, self.mainParameters, self.rows)
        self.runner = JobRunner(self._update, self._showNotes, self._onJobChanged)
        self._settleTimer = single_shot_timer(self.runner.widget, self._follow)

        self.scriptedEffect.addOptionsWidget(evenRow(self.previewButton, self.cancelButton, self.applyButton))
        self.addControls()
        self.scriptedEffect.addOptionsWidget(self.rows.widget)
        self.scriptedEffect.addOptionsWidget(self.runner.widget)
        self.scriptedEffect.addLabeledOptionsWidget(
            _("Preview:"), evenRow(self.previewOpacitySlider, self.previewShow3DButton)
        )
        self.scriptedEffect.addOptionsWidget(self.advanced.widget)
        self.previewButton.connect("clicked()", self.onPreview)
        self.cancelButton.connect("clicked()", self.onCancel)
        self.applyButton.connect("clicked()", self.onApply)
        self.previewOpacitySlider.connect("valueChanged(double)", self._setDisplay)
        self.previewShow3DButton.connect("toggled(bool)", self._setDisplay)
        self._hasControls = True
        self.enableButtons()

    def addControls(self) -> None:
        """Add the effect's own controls under the buttons."""

    def activate(self) -> None:
        engine.warm_up()

    def cleanup(self) -> None:
        self.removeObservers()
        if self._hasControls:
            self._hasControls = False
            self._settleTimer.stop()
            self.runner.cleanup()
        if self.preview is not None:
            self.preview.close()
            self.preview = None

    def updateGUIFromMRML(self) -> None:
        self.advanced.show(self._parameters())

    def getPreviewNode(self) -> Any | None:
        return self.preview and self.preview.node

    def onPreview(self) -> None:
        """Start previewing, and return at once."""
        if self.preview is not None and self.preview.orphaned:
            self.onCancel()
        if self.preview is None:
            self.runner.finish()  # a cancelled job may still be stopping
            self._begin()
        if not self.runner.running:
            self.runner.start()

    def onCancel(self) -> None:
        self.removeObservers()
        self._settleTimer.stop()
        preview, self.preview = self.preview, None
        self.runner.cancel()
        if preview is not None:
            preview.close()
        self.runner.notice.clear()
        self.enableButtons()

    def onApply(self) -> None:
        """Fill the segments, in one undo step. First waits for the preview of the latest drawing."""
        self._follow()
        self.runner.finish()
        preview = self.preview
        if preview is None or preview.orphaned or not preview.current:
            return
        self.removeObservers()
        node = preview.segmentationNode
        self.scriptedEffect.saveStateForUndo()
        with slicer.util.RenderBlocker():
            for key, labelmap, isBackground in preview.labelmaps():
                # The preview keeps to the editable area. Segments drawn to overlap must not erase each other.
                self.scriptedEffect.modifySegmentByLabelmap(
                    node, key, labelmap, self.scriptedEffect.ModificationModeAdd, preview.overlapping
                )
                if isBackground and node.GetDisplayNode() is not None:
                    node.GetDisplayNode().SetSegmentVisibility3D(key, False)
            if self.previewShow3DButton.checked:
                node.CreateClosedSurfaceRepresentation()
            self.onCancel()

    def _begin(self) -> None:
        editorNode = self.scriptedEffect.parameterSetNode()
        self.preview = self.previewType(editorNode, self.scriptedEffect.sourceVolumeImageData, self._parameters)
        self._setDisplay()
        node, scene, events = self.preview.segmentationNode, editorNode.GetScene(), slicer.vtkSegmentation
        for subject, event in (
            (node, events.SourceRepresentationModified),
            (node, events.SegmentAdded),
            (node, events.SegmentRemoved),
            (node, events.SegmentModified),
            (node, node.DisplayModifiedEvent),
            (node, node.TransformModifiedEvent),
            (editorNode, vtk.vtkCommand.ModifiedEvent),
            (editorNode, editorNode.EffectParameterModified),
            (scene, scene.NodeRemovedEvent),
            (scene, scene.EndCloseEvent),
        ):
            self.addObserver(subject, event, self._onChange)

    def _onChange(self, _caller: Any, _event: str) -> None:
        self._settleTimer.start(_SETTLE_MILLISECONDS)

    def _follow(self) -> None:
        if self.preview is None:
            return
        if self.preview.orphaned:
            self.onCancel()
        elif self.runner.running:
            self.preview.dropStaleWork()
        elif self.preview.outdated:
            self.runner.start()

    def _update(self) -> Job[None]:
        assert self.preview is not None
        return self.preview.update()

    def _showNotes(self, _nothing: None) -> None:
        if self.preview is not None and self.preview.notes:
            self.runner.notice.show(Level.INFO, _("Check the preview."), self.preview.notes)

    def _onJobChanged(self) -> None:
        notice = self.runner.notice
        if self.preview is not None and not self.runner.running and notice.level is not None:
            if not self.preview.hasBeenShown:  # nothing to follow, so the next stroke must not start a job or a dialog
                level, text = notice.level, notice.text
                self.onCancel()
                notice.show(level, text)
            elif notice.level is Level.ERROR and not self.scriptedEffect.active():
                slicer.util.showStatusMessage(f"{self.scriptedEffect.title}: {notice.text}", _STATUS_MILLISECONDS)
        self.enableButtons()

    def enableButtons(self) -> None:
        running = self.runner.running
        self.previewButton.text = _("Initialize") if self.preview is None else _("Update")
        self.previewButton.enabled = not running
        self.cancelButton.enabled = self.preview is not None
        self.applyButton.enabled = not running and self.preview is not None and self.preview.current

    def _setDisplay(self, _value: object = None) -> None:
        if self.preview is not None:
            self.preview.setDisplay(self.previewOpacitySlider.value, self.previewShow3DButton.checked)

    def _parameters(self) -> Parameters:
        stored = self.scriptedEffect.parameterSetNode() and self.scriptedEffect.parameterDefined("Parameters")
        return from_json(self.scriptedEffect.parameter("Parameters") if stored else "", self.parametersType)

    def _storeParameters(self, parameters: Parameters) -> None:
        self.scriptedEffect.setParameter("Parameters", to_json(parameters))
        self.advanced.show(parameters)


def _button(text: str, tooltip: str) -> Any:
    button = qt.QPushButton(text)
    button.toolTip = tooltip
    return button


def evenRow(*controls: Any) -> Any:
    """A layout in which the controls share the width."""
    row = qt.QHBoxLayout()
    for control in controls:
        row.addWidget(control)
    return row
