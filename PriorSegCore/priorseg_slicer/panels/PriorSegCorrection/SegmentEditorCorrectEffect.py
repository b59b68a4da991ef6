"""The Correct in 3D effect of the Segment Editor."""

from __future__ import annotations

from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import qt
import slicer
import vtk
from slicer.i18n import tr as _

from priorseg_slicer import engine
from priorseg_slicer.correcting import gestures, spreading
from priorseg_slicer.correcting.spreading import Correction
from priorseg_slicer.jobs import Job, Work
from priorseg_slicer.panels.job_runner import JobRunner
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.surface_renewal import SurfaceRenewal
from priorseg_slicer.panels.traced_line import TracedLine

INSIDE, OUTSIDE, OUTLINE, PAINTED = MODES = ("inside", "outside", "outline", "painted")
_COLORS = {INSIDE: (0.2, 1.0, 0.3), OUTSIDE: (1.0, 0.25, 0.2), OUTLINE: (1.0, 1.0, 0.0), PAINTED: (1.0, 1.0, 0.0)}
_POLL_SECONDS = 0.002  # the user is waiting for the outline


class SegmentEditorCorrectEffect:
    """Each gesture is one undo step. Those that are made while another is worked out wait their turn."""

    def __init__(self, scriptedEffect: Any) -> None:
        self.scriptedEffect = scriptedEffect
        scriptedEffect.name = "Correct in 3D"  # scripts find effects by this name
        scriptedEffect.title = _("Correct in 3D")
        self._waiting: deque[Work[Correction]] = deque()
        self._line: TracedLine | None = None
        self._hasControls = False

    def clone(self) -> Any:
        effect = slicer.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(Path(__file__).as_posix())
        return effect

    def icon(self) -> Any:
        return qt.QIcon(str(Path(__file__).parents[3] / "Resources" / "Icons" / "PriorSegCorrect.png"))

    def helpText(self) -> str:
        return "<html>" + _(
            "Correct one place, and the slices round it follow<br>. What you mark is kept exactly."
            "<p><ul style='margin: 0'>"
            "<li><b>Inside</b>, <b>Outside</b>: click or draw a stroke in the middle of the error. "
            "Ctrl marks the other side.</li>"
            "<li><b>Redraw</b>: drag a line all round the segment in one slice.</li>"
            "<li><b>Painted</b>: correct a slice with any tool, and then drag over what you changed.</li></ul><p>"
            "Other segments give way unless they are completed or may overlap this one. Masking does not apply.<p>"
        )

    def setupOptionsFrame(self) -> None:
        texts = (
            (_("Inside"), _("Click or draw a stroke in a part that the segment has missed.")),
            (_("Outside"), _("Click or draw a stroke in a part that the segment has taken wrongly.")),
            (_("Redraw"), _("Drag a line all round the segment in one slice.")),
            (
                _("Painted"),
                _("Click or drag over what you have changed in this slice with other tools, to spread that."),
            ),
        )
        row, self.modeButtons = qt.QHBoxLayout(), {}
        for mode, (text, tooltip) in zip(MODES, texts, strict=True):
            self.modeButtons[mode] = button = qt.QRadioButton(text)
            button.toolTip, button.checked = tooltip, mode == INSIDE
            row.addWidget(button)
        self.runner = JobRunner(lambda: Job(self._waiting.popleft()), self._report, self._startNext)
        self.runner.poll_seconds = _POLL_SECONDS
        self.surfaces = SurfaceRenewal(self.runner.widget, lambda: self.runner.running or self._line is not None)
        self.scriptedEffect.addOptionsWidget(row)
        self.scriptedEffect.addOptionsWidget(self.runner.widget)
        self._hasControls = True

    def activate(self) -> None:
        engine.warm_up()

    def deactivate(self) -> None:
        self._dropLine()

    def cleanup(self) -> None:
        self._waiting.clear()
        if self._hasControls:
            self._hasControls = False
            self.runner.cleanup()
            self.surfaces.cleanup()

    def processInteractionEvents(self, interactor: Any, event: int, view: Any) -> bool:
        """Returns whether the event is used up."""
        if view.className() != "qMRMLSliceWidget":
            return False
        if event == vtk.vtkCommand.LeftButtonPressEvent and not (interactor.GetShiftKey() or interactor.GetAltKey()):
            self._dropLine()
            if self.scriptedEffect.confirmCurrentSegmentVisible() == self.scriptedEffect.ConfirmedWithoutDialog:
                self._mode = next(mode for mode, button in self.modeButtons.items() if button.checked)
                if interactor.GetControlKey():
                    self._mode = {INSIDE: OUTSIDE, OUTSIDE: INSIDE}.get(self._mode, self._mode)
                self._line = TracedLine(self.scriptedEffect, view, _COLORS[self._mode])
                self._line.add(interactor.GetEventPosition())
            return True
        if self._line is None or view is not self._line.view:
            return False
        if event == vtk.vtkCommand.MouseMoveEvent:
            self._line.add(interactor.GetEventPosition())
        elif event == vtk.vtkCommand.LeftButtonReleaseEvent:
            points = np.array(self._line.points)
            self._dropLine()
            if self._mode == PAINTED:
                self._correct(gestures.painted_slice(view.mrmlSliceNode(), points))
            else:
                self._correct(
                    gestures.outline(points) if self._mode == OUTLINE else gestures.stroke(points, self._mode == INSIDE)
                )
        elif event == vtk.vtkCommand.KeyPressEvent and interactor.GetKeySym() == "Escape":
            self._dropLine()
        return True  # so the slice cannot move under the line

    def _dropLine(self) -> None:
        if self._line is not None:
            self._line.remove()
            self._line = None

    def _correct(self, gesture: gestures.Gesture) -> None:
        editor = self.scriptedEffect.parameterSetNode()
        node, key, scan = editor.GetSegmentationNode(), editor.GetSelectedSegmentID(), editor.GetSourceVolumeNode()

        def saveForUndo() -> None:
            if editor.GetSegmentationNode() is node:
                self.scriptedEffect.saveStateForUndo()

        self.surfaces.follow(node)
        self._waiting.append(partial(spreading.spread, node, key, gesture, scan, before_change=saveForUndo))
        self._startNext()

    def _startNext(self) -> None:
        if self._waiting and not self.runner.running:
            self.runner.start()

    def _report(self, correction: Correction) -> None:
        if correction.notes:
            self.runner.notice.show(Level.WARNING, " ".join(correction.notes))
        elif not correction.changedVoxels:
            self.runner.notice.show(Level.INFO, _("The segment agreed with that already. It will be kept so."))
