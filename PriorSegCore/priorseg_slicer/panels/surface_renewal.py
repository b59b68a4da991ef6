"""Let the 3D surfaces follow corrections, in the pauses between them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import slicer
from slicer.util import VTKObservationMixin

from priorseg_slicer.correcting import spreading
from priorseg_slicer.jobs import Job, is_gone
from priorseg_slicer.panels.controls import single_shot_timer
from priorseg_slicer.panels.job_runner import JobRunner

_PAUSE_MILLISECONDS = 400


class SurfaceRenewal(VTKObservationMixin):
    """Watches the nodes that it is told to `follow`, since undo can bring back a surface that was out of date.

    It waits while `is_busy` says that the user needs the worker.
    """

    def __init__(self, parent: Any, is_busy: Callable[[], bool]) -> None:
        super().__init__()
        self._is_busy = is_busy
        self._nodes: list[Any] = []
        self._timer = single_shot_timer(parent, self._look)
        self.runner = JobRunner(self._job, self._look_soon, lambda: None)

    def follow(self, node: Any) -> None:
        self.removeObservers()
        self._nodes = [node, *(other for other in self._stale() if other is not node)]
        self.addObserver(node, slicer.vtkSegmentation.SegmentModified, self._look_soon)
        self._look_soon()

    def cleanup(self) -> None:
        self.removeObservers()
        self._timer.stop()
        self.runner.cleanup()

    def _stale(self) -> list[Any]:
        return [node for node in self._nodes if not is_gone(node) and spreading.has_stale_surfaces(node)]

    def _look_soon(self, *_unused: object) -> None:
        self._timer.start(_PAUSE_MILLISECONDS)

    def _look(self) -> None:
        if all(map(is_gone, self._nodes)):
            self.removeObservers()
            self._nodes = []
        elif self._is_busy():
            self._look_soon()
        elif self._stale() and not self.runner.running:
            self.runner.start()

    def _job(self) -> Job[None]:
        return Job(partial(spreading.renew_surfaces, self._stale()[0]))
