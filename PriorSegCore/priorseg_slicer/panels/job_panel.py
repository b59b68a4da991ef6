"""The Apply button that becomes Cancel, with its progress bar and its messages."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from priorseg.errors import Cancelled, InputError
from priorseg_slicer.errors import SetupNeeded, WorkerError
from priorseg_slicer.jobs import POLL_SECONDS, Job, Pause
from priorseg_slicer.panels.notice import Level, Notice, wrapping_label
from priorseg_slicer.panels.setup_dialog import ask_to_install

_BAR_STEPS = 1000
_log = logging.getLogger(__name__)


class JobPanel:
    """Runs a module's job from a timer, and sets numba up first if the user agrees. Its controls are in `widget`.

    Apply calls `make_job`. `succeeded` receives the job's result and may report on it in `notice`. The `inputs` widgets
    are disabled while the job runs.
    """

    def __init__(
        self, make_job: Callable[[], Job[Any]], succeeded: Callable[[Any], None], *, tooltip: str, inputs: list[Any]
    ) -> None:
        self._make_job = make_job
        self._succeeded = succeeded
        self._tooltip = tooltip
        self._inputs = inputs
        self._missing: str | None = None
        self._job: Job[Any] | None = None
        self._then = succeeded
        self._cancelling = False

        self.widget = qt.QWidget()
        self.button = qt.QPushButton()
        self.bar = qt.QProgressBar()
        self.bar.setRange(0, _BAR_STEPS)
        self.status = wrapping_label(qt.Qt.PlainText)
        self.notice = Notice()
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        for control in (self.button, self.bar, self.status, self.notice.widget):
            layout.addWidget(control)
        self._timer = qt.QTimer(self.widget)
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._take_turn)
        self.button.connect("clicked()", self._on_click)
        self._refresh()

    @property
    def running(self) -> bool:
        return self._job is not None

    def set_missing(self, missing: str | None) -> None:
        """Disable Apply with a sentence that says what the user has to do first, or enable it with None."""
        self._missing = missing
        self._refresh()

    def cleanup(self) -> None:
        self._timer.stop()
        if self._job is not None:
            self._job.abandon()
            self._job = None

    def _on_click(self) -> None:
        if self._job is None:
            self._apply()
        else:
            self._cancelling = True
            self._job.cancel()
            self._refresh()

    def _apply(self, _installed: None = None) -> None:
        self.notice.clear()
        try:
            self._run(self._make_job(), self._succeeded)
        except Exception as error:
            self._explain(error)

    def _run(self, job: Job[Any], then: Callable[[Any], None]) -> None:
        self._job, self._then, self._cancelling = job, then, False
        self._refresh()
        self._timer.start(0)

    def _take_turn(self) -> None:
        job = self._job
        if job is None:
            return
        pause = job.advance()
        if not job.done:
            self._refresh()
            self._timer.start(0 if pause is Pause.BUSY else round(1000 * POLL_SECONDS))
            return
        self._job = None
        self._refresh()
        try:
            self._then(job.result())
        except SetupNeeded:
            self._offer_setup()
        except Exception as error:
            self._explain(error)

    def _offer_setup(self) -> None:
        if (installation := ask_to_install()) is not None:
            self._run(Job(installation), self._apply)
        else:
            self.notice.show(Level.INFO, _("Nothing was installed. PriorSeg needs numba; press Apply to set it up."))

    def _explain(self, error: Exception) -> None:
        if isinstance(error, Cancelled):
            self.notice.show(Level.INFO, str(error) or _("Cancelled. The scene is unchanged."))
        elif isinstance(error, InputError):
            self.notice.show(Level.ERROR, str(error))
        elif isinstance(error, WorkerError):
            _log.info("%s\n%s", error, error.details)
            self.notice.show(Level.ERROR, str(error))
        else:
            _log.error("PriorSeg failed", exc_info=error)
            text = _("The job failed unexpectedly. {cause}").format(cause=f"{type(error).__name__}: {error}")
            self.notice.show(Level.ERROR, text)

    def _refresh(self) -> None:
        for control in self._inputs:
            control.enabled = self._job is None
        self.bar.visible = self._job is not None
        if self._job is None:
            self.button.text = _("Apply")
            self.button.enabled = self._missing is None
            self.button.toolTip = self._missing or self._tooltip
            self.status.text = self._missing or ""
        else:
            self.button.text = _("Cancel")
            self.button.enabled = not self._cancelling
            self.button.toolTip = _("Stop the job. The scene stays as it is.")
            self.bar.value = round(_BAR_STEPS * self._job.fraction)
            self.status.text = _("Cancelling") if self._cancelling else self._job.message
        self.status.visible = bool(self.status.text)
