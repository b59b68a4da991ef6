"""Run the jobs of some buttons below Apply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slicer.i18n import tr as _

from priorseg.library.records import AlreadyInLibrary, OpenQuestions
from priorseg_slicer.jobs import Job
from priorseg_slicer.panels.controls import push_button
from priorseg_slicer.panels.job_runner import JobRunner
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level


class SectionJobRunner(JobRunner):
    """Runs the jobs of some buttons, with their progress and messages beside those buttons and not under Apply.

    `changed` is called when a job has begun or ended.
    """

    def __init__(self, owner: ModuleWidget, changed: Callable[[], None] = lambda: None) -> None:
        super().__init__(self._begin, self._end, self._announce)
        self._make_own_job: Callable[[], Job[Any]]
        self._done: Callable[[Any], None]
        self._owner, self._after_change = owner, changed
        self._stopped = ""
        self.error: Exception | None = None
        self.cancelButton = push_button(_("Cancel"), _("Stop. Nothing is left half written."), self.cancel)
        self.cancelButton.hide()
        self._layout.insertWidget(1, self.cancelButton)
        owner.runners.append(self)

    def run(self, make_job: Callable[[], Job[Any]], succeeded: Callable[[Any], None], stopped: str = "") -> None:
        """`stopped` is what to say if the user cancels."""
        self._make_own_job, self._done, self._stopped, self.copy_linked = make_job, succeeded, stopped, False
        self.start()

    def start(self) -> None:
        self.error = None
        super().start()

    def cancel(self) -> None:
        if self.job is not None:
            self.job.cancel(self._stopped)
        super().cancel()

    def offer(self, starter: Any, missing: str | None, tooltip: str) -> None:
        """Enable the button that starts the job, or disable it and say what the user has to do first."""
        starter.enabled = missing is None and not self._owner.busy
        starter.toolTip = missing or tooltip
        starter.visible = not self.running
        self._idle_text = missing or ""
        self._show_progress()

    def _begin(self) -> Job[Any]:
        return self._make_own_job()

    def _end(self, result: Any) -> None:
        self._done(result)

    def _announce(self) -> None:
        self.cancelButton.visible = self.running
        self._owner.refreshSoon()
        self._after_change()

    def _explain(self, error: Exception) -> None:
        self.error = error
        if isinstance(error, AlreadyInLibrary):
            text = _("This scan is in the library already, as {cases}. Nothing was changed.")
            self.notice.show(Level.WARNING, text.format(cases=", ".join(error.cases)))
        elif isinstance(error, OpenQuestions):
            self.notice.show(Level.WARNING, _("The case is not added yet. Check this first:"), error.review.questions)
        else:
            super()._explain(error)
