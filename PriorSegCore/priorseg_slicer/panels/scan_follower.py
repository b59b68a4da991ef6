"""Keep the scan that a module works on and the one in the slice views the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slicer
import vtk
from slicer.util import VTKObservationMixin

from priorseg_slicer.nodes import lookup
from priorseg_slicer.nodes.writers import is_result
from priorseg_slicer.panels import views
from priorseg_slicer.settings import MethodSettings


class ScanFollower(VTKObservationMixin):
    """Notices that the user has loaded another scan, or has put one in view. It then calls `changed`."""

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__()
        self._changed = changed
        self._seen: list[str] = []  # the IDs of the scans that were in view
        self._known: set[str] = set()  # and of all

    def forget(self) -> None:
        """The scene is closing, and the next one will use the same IDs."""
        self._seen, self._known = [], set()

    def scan_to_follow(self, settings: MethodSettings, is_correcting: bool) -> Any | None:
        """The scan that has come into view in place of the chosen one since the last call, if the module should follow.

        It should not if that volume is another of its inputs, or is likely to become one. A user who `is_correcting`
        may also look at any scan that was there already, such as another contrast.
        """
        self._observe()
        scans, shown = lookup.scans(slicer.mrmlScene), _scans_in_view()
        new = [node for node in shown if node.GetID() not in self._seen]
        if is_correcting:
            new = [node for node in new if node.GetID() not in self._known]
        self._seen, self._known = [node.GetID() for node in shown], {node.GetID() for node in scans}
        if not new or settings.scan in shown or (settings.scan is not None and settings.awaitsVolume):
            return None
        others = settings.otherVolumes()
        return next((node for node in new if node not in others), None)

    def bring_back(self, scan: Any | None) -> None:
        """Show the scan that a job is about to work on, if the user was looking at another."""
        if (shown := _scans_in_view()) and scan not in shown:
            views.show_scan(scan)

    def _observe(self) -> None:
        self.removeObservers()
        for view in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
            self.addObserver(view, vtk.vtkCommand.ModifiedEvent, self._after_change)

    def _after_change(self, view: Any, _event: str) -> None:
        if self._seen != [view.GetBackgroundVolumeID()]:
            self._changed()


def _scans_in_view() -> list[Any]:
    """The backgrounds of the layout's slice views. A filter's result is shown in place of its scan, and is left out."""
    manager = slicer.app.layoutManager()
    widgets = [] if manager is None else map(manager.sliceWidget, manager.sliceViewNames())
    shown = {
        widget.mrmlSliceCompositeNode().GetBackgroundVolumeID()
        for widget in widgets
        if widget.mrmlSliceNode().IsMappedInLayout()
    }
    return [node for node in lookup.scans(slicer.mrmlScene) if node.GetID() in shown and not is_result(node)]
