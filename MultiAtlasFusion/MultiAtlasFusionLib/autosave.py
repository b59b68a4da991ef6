"""Save the worklist's open result at intervals, so that a crash costs little."""

from __future__ import annotations

from collections.abc import Callable

import qt

from MultiAtlasFusionLib.worklist import WorklistSession
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.panels.job_runner import JobRunner

_INTERVAL_MILLISECONDS = 60_000


class Autosave:
    """Its `runner` is not among the module's, so the user works on meanwhile.

    `session` gives the session if this is a good time to save. `ended` gets the cause of a failure, or "".
    """

    def __init__(self, session: Callable[[], WorklistSession | None], ended: Callable[[str], None]) -> None:
        self._session, self._ended = session, ended
        self.runner = JobRunner(self._job, lambda _nothing: None, self._afterChange)
        self.timer = qt.QTimer(self.runner.widget)
        self.timer.connect("timeout()", self._look)
        self.timer.start(_INTERVAL_MILLISECONDS)

    def cleanup(self) -> None:
        self.timer.stop()
        self.runner.cleanup()

    def _look(self) -> None:
        if not self.runner.running and (session := self._session()) is not None and session.hasNewWork:
            self.runner.start()

    def _job(self) -> Job[None]:
        session = self._session()
        assert session is not None
        return start(session.autosave)

    def _afterChange(self) -> None:
        if not self.runner.running:
            self._ended(self.runner.notice.text)
