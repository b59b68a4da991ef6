"""The earlier and later positions of a fit's points, for undo and redo."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from priorseg_slicer.payload import Coordinates

_MOST_STEPS = 100


class FitStep(NamedTuple):
    """The points, and whether they had a surface."""

    seeds: Coordinates
    boundary: Coordinates
    fitted: bool


class FitHistory:
    """The steps on one scan."""

    def __init__(self) -> None:
        self._scanId: str | None = None
        self._now: FitStep | None = None
        self._earlier: deque[FitStep] = deque(maxlen=_MOST_STEPS)
        self._later: deque[FitStep] = deque()

    @property
    def canUndo(self) -> bool:
        return bool(self._earlier)

    def follow(self, scan: Any | None, step: FitStep) -> None:
        """Take note of how things stand. Other points make a new step, and another scan a new history."""
        if (scanId := scan and scan.GetID()) != self._scanId:
            self._scanId = scanId
            self._earlier.clear()
            self._later.clear()
        elif self._now is not None and (step.seeds, step.boundary) != (self._now.seeds, self._now.boundary):
            self._earlier.append(self._now)
            self._later.clear()
        self._now = step

    def undo(self) -> FitStep | None:
        """The step to go back to, if there is one."""
        return self._move(self._earlier, self._later)

    def redo(self) -> FitStep | None:
        """The step that was last undone, unless the points have changed since."""
        return self._move(self._later, self._earlier)

    def _move(self, source: deque[FitStep], target: deque[FitStep]) -> FitStep | None:
        if not source or self._now is None:
            return None
        target.append(self._now)
        self._now = source.pop()
        return self._now
