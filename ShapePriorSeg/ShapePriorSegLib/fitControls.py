"""The interactive fit: its points, the refits that follow them, Accept, and undoing each of these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import qt
from slicer.i18n import tr as _

from priorseg.methods import InputKind
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.nodes.inputs import placed_points
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.nodes.transforms import transform_between
from priorseg_slicer.panels import choosers, views
from priorseg_slicer.panels.controls import Rows, push_button, side_by_side
from priorseg_slicer.panels.input_controls import PointButtons
from priorseg_slicer.panels.job_runner import JobRunner
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level, failed
from priorseg_slicer.payload import Coordinates
from ShapePriorSegLib.fitting import FIT, FitSession
from ShapePriorSegLib.history import FitHistory, FitStep
from ShapePriorSegLib.records import FittedSurface
from ShapePriorSegLib.settings import FITTED, LEVEL_SET, ShapeSettings

_SAME_FRAME_SECONDS = 0.04  # a refit this quick is awaited, so that the views draw a point and its surface together
_GREEN, _CYAN = (0.3, 1.0, 0.3), (0.2, 0.85, 1.0)


@dataclass(frozen=True)
class _Accepted:
    """What Undo needs."""

    result: NodeResult
    scan: Any
    seeds: Coordinates
    boundary: Coordinates


class FitControls:
    """The seed is a further one of the module's `rows`. The rest is in `widget`, which shows while there is a fit.

    Placing the shape is a job of the module's panel. A refit is too short for a progress bar, and has a runner of its
    own that is never shown. It starts from the points as they are then, so positions passed meanwhile are skipped.
    """

    def __init__(self, owner: ModuleWidget, rows: Rows, showResult: Callable[[NodeResult], None]) -> None:
        self.session: FitSession | None = None
        self._owner, self._rows, self._showResult = owner, rows, showResult
        self._accepted: _Accepted | None = None
        self._history = FitHistory()
        self._wanted = False  # whether to start a fit without Apply
        self.refitter = JobRunner(lambda: start(self._session().update), self._report, self._afterRefit)

        tooltip = _("Optional: then click inside the structure in a slice view. The point can be dragged.")
        texts = (_("Shape seeds"), _("Click in the structure"), tooltip)
        self.seeds = PointButtons(owner, "seeds", texts, _GREEN, False, self._afterMove)
        rows.add(_("Seed:"), self.seeds.widget)

        self._own = Rows()
        self.widget = self._own.widget
        tooltip = _("Then click on the true boundary, or drag a point there. The surface follows. Right-click to stop.")
        texts = (_("Shape boundary points"), _("Add boundary points"), tooltip)
        self.boundary = PointButtons(owner, "boundary", texts, _CYAN, True, self._afterMove)
        self._own.add(_("Correct:"), self.boundary.widget)
        self.doubt = self._own.add("", qt.QCheckBox(_("Colour by expected error")))
        self.doubt.toolTip = _("Yellow is where the surface is most likely to be wrong, and a point helps most.")
        self.doubt.connect("toggled(bool)", owner.store("showDoubt"))
        self.targetSelector = self._own.add(
            _("Add to:"), choosers.output_selector(_("The segmentation that gets the segment. Its others stay as is."))
        )
        self.targetSelector.connect(choosers.NODE_CHANGED, owner.store("target"))
        self.acceptButton = push_button(_("Accept"), _("Make the surface a segment."), self._accept)
        self.discardButton = push_button(_("Discard"), _("Remove the surface and its points."), self.discard)
        tooltip = _("Take back the last change to the points, as Ctrl+Z does. Ctrl+Shift+Z makes it again.")
        self.undoPointButton = push_button(_("Undo"), tooltip, self._undoPoints)
        self._own.add_wide(side_by_side(self.undoPointButton, self.discardButton, self.acceptButton))
        self.undoButton = push_button(
            _("Undo accept"), _("Remove the segment, and bring the surface and its points back."), self._undo
        )
        self._shortcuts = []
        for keys, act in ((qt.QKeySequence.Undo, self._undoLast), (qt.QKeySequence.Redo, self._redoPoints)):
            self._shortcuts.append(qt.QShortcut(qt.QKeySequence(keys), owner.parent))
            self._shortcuts[-1].connect("activated()", act)

    @property
    def busy(self) -> bool:
        return self.refitter.running or self._owner.jobPanel.running

    @property
    def _dragging(self) -> bool:
        return self.seeds.dragging or self.boundary.dragging

    def show(self, settings: ShapeSettings) -> None:
        """Also start whatever job brings the surface up to date."""
        idle = not self._owner.jobPanel.running  # a job ends by itself when its scan is deleted
        if idle and self.session is not None and self.session.request.volumes[0] is not settings.scan:
            self._endFit()
        if self._accepted and (not self._accepted.result.present or self._accepted.scan is not settings.scan):
            self._keepAccepted()
        if correcting := self._owner.review.correctButton.checked:  # Undo would take the corrections too
            self._keepAccepted()
        fitting, ready = settings.task is FIT, settings.missing() is None
        if idle and self.session is not None and fitting and ready:
            self.session.request = settings.fitRequest()
        if idle and self.session is not None and fitting and self.session.orphaned:
            self._endFit()
        seeded = settings.takes(InputKind.POINTS)
        self.seeds.show(seeded, ready)
        self.boundary.show(fitting or (settings.task is LEVEL_SET and settings.start == FITTED), ready and fitting)
        self._recordPoints()
        for shortcut in self._shortcuts:
            shortcut.enabled = seeded and not correcting  # Qt ignores a key that the editor claims too
        self.undoPointButton.enabled = self._history.canUndo
        self._rows.set_visible(self.seeds.widget, seeded)
        self.doubt.checked = settings.showDoubt
        self.targetSelector.setCurrentNode(settings.target)
        surface = self.session and self.session.surface
        self.widget.visible = fitting and bool(surface or placed_points(settings.boundary))
        self.acceptButton.enabled = ready and surface is not None
        self.undoButton.visible = fitting and self._accepted is not None
        if self.session is not None:
            self.session.preview.setDisplay(fitting, settings.showDoubt)
            self.acceptButton.text = _("Accept anyway") if surface and surface.failure else _("Accept")
        self._wanted &= fitting and ready
        if fitting and ready:
            self._catchUp()

    def startPlacing(self) -> Job[FittedSurface]:
        self._wanted = False
        self.refitter.finish()
        self._session().request = self._owner.settings.fitRequest()
        return start(self._session().update)

    def showPlaced(self, surface: FittedSurface) -> None:
        """Turn the views to the surface. With a seed, the slice that was clicked stays where it is."""
        session, scan = self._session(), self._owner.settings.scan
        views.show_scan(scan)
        bounds, seeds = views.world_bounds(session.preview.node), session.request.inputs().seeds
        toWorld = transform_between(scan, None)
        views.jump_slices(np.array(toWorld.TransformDoublePoint(*seeds[-1])) if seeds else bounds.mean(axis=0))
        views.frame_box(bounds)
        self._report(surface)
        self._owner.refreshSoon()

    def report(self) -> None:
        """Say how the fit stands, if there is one."""
        if self.session is not None and self.session.surface is not None:
            self._report(self.session.surface)

    def discard(self) -> tuple[Coordinates, Coordinates]:
        """End the fit, and return its seeds and boundary points."""
        self._endFit()
        return self.seeds.take(), self.boundary.take()

    def _endFit(self) -> None:
        """Remove the surface, but not its points."""
        self.refitter.cancel()
        self.refitter.finish()
        self.refitter.notice.clear()
        self._owner.dropReport()
        if self.session is not None:
            self.session.close()
        self.session, self._wanted = None, False
        self._owner.refreshSoon()

    def leave(self) -> None:
        """Undo ends here, since it would also take away what the user does to the segment in another module."""
        self._keepAccepted()
        self.seeds.stopPlacing()
        self.boundary.stopPlacing()

    def cleanup(self) -> None:
        for shortcut in self._shortcuts:
            shortcut.enabled = False
        self.refitter.cleanup()
        if self.session is not None:
            self.session.close()

    def _session(self) -> FitSession:
        if self.session is None:
            self._keepAccepted()
            self.session = FitSession(self._owner.settings.fitRequest())
        return self.session

    def _keepAccepted(self) -> None:
        """End the chance to undo Accept, and with it the changes to the points that led there."""
        if self._accepted is not None:
            self._accepted, self._history = None, FitHistory()

    def _step(self) -> FitStep:
        return FitStep(placed_points(self.seeds.node), placed_points(self.boundary.node), self.session is not None)

    def _recordPoints(self) -> None:
        """A drag is one step, however many positions it passes. Accept is none, as it has its own undo."""
        if self._accepted is not None and any(self._step()[:2]):  # the points of the next structure
            self._keepAccepted()
            self._history.follow(self._owner.settings.scan, FitStep((), (), False))
        if not self._dragging and self._accepted is None:
            self._history.follow(self._owner.settings.scan, self._step())

    def _undoLast(self) -> None:
        if self._accepted is None:
            self._undoPoints()
        elif self.undoButton.visible and self.undoButton.enabled:
            self._undo()

    def _undoPoints(self) -> None:
        self._travel(self._history.undo)

    def _redoPoints(self) -> None:
        self._travel(self._history.redo)

    def _travel(self, move: Callable[[], FitStep | None]) -> None:
        """Go to another step of the history. The surface depends only on the points, so the refit brings it back."""
        self._recordPoints()
        panel = self._owner.jobPanel
        isOtherJob = panel.running and self._owner.settings.task is not FIT
        if self._dragging or self._accepted or isOtherJob or (step := move()) is None:
            return
        if not step.fitted:
            panel.cancel()  # it may still be placing the shape
            panel.finish()
            panel.notice.clear()
            self._endFit()
        self._putPoints(step.seeds, step.boundary)
        self._wanted = step.fitted
        self._owner.refreshNow()

    def _putPoints(self, seeds: Coordinates, boundary: Coordinates) -> None:
        for buttons, points in ((self.seeds, seeds), (self.boundary, boundary)):
            if points != placed_points(buttons.node):
                buttons.put(points)

    def _catchUp(self) -> None:
        session = self.session
        if self.busy:
            if session is not None and session.placingFromOutdatedInputs:
                job: Any = self.refitter.job or self._owner.jobPanel.job
                job.supersede()
        elif session is not None and session.outdated and session.placed:
            self.refitter.start()
        elif self._wanted if session is None else session.outdated:
            self._owner.jobPanel.run(self.startPlacing, self.showPlaced)

    def _afterMove(self) -> None:
        self._wanted = self._owner.parent.isEntered and any(map(placed_points, (self.seeds.node, self.boundary.node)))
        self._owner.refreshSoon()
        session = self.session
        if self.widget.visible and session and not (self.busy or session.orphaned) and session.placed:
            self.refitter.start()
            self.refitter.hurry(_SAME_FRAME_SECONDS)

    def _afterRefit(self) -> None:
        notice = self.refitter.notice
        if not self.refitter.running:
            if notice.level is Level.ERROR:
                self._owner.reportResult(notice.level, notice.text)
            self._owner.refreshSoon()

    def _report(self, surface: FittedSurface) -> None:
        if surface.failure is None:
            level, text = Level.INFO, _("Fitted. Add boundary points where it is wrong, then accept it.")
        else:
            level, text = Level.ERROR, _("The fit has failed: {reason}").format(reason=surface.failure)
        self._owner.reportResult(level, text, surface.notes)

    def _accept(self) -> None:
        self.refitter.finish()
        self._owner.jobPanel.run(lambda: start(self._session().accept, self._owner.settings.target), self._showAccepted)

    def _showAccepted(self, result: NodeResult) -> None:
        settings = self._owner.settings
        self._accepted = _Accepted(result, settings.scan, *self.discard())
        if result.failure is None:
            settings.target = result.segmentationNode  # the next structure of this scan goes there too
        node: Any = result.segmentationNode
        node.CreateDefaultDisplayNodes()
        node.SetDisplayVisibility(True)
        self._showResult(result)
        if result.failure is None:
            text = _("Added the segment to {name}.").format(name=node.GetName())
            self._owner.reportResult(Level.INFO, text, result.notes)
        else:
            self._owner.reportResult(*failed(result.failure, result.notes))

    def _undo(self) -> None:
        accepted, self._accepted = self._accepted, None
        if accepted is not None:
            accepted.result.undo()
            self._putPoints(accepted.seeds, accepted.boundary)
            self._wanted = True
            self._owner.refreshSoon()
