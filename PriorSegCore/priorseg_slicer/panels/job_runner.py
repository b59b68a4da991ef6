"""Run a job from the event loop, with its progress bar, its messages, and a button that cancels it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import qt
from slicer.i18n import tr as _

from priorseg.errors import Cancelled, InputError
from priorseg.library.records import LinkedCases
from priorseg_slicer.jobs import POLL_SECONDS, Job, Pause, SetupNeeded, Superseded, WorkerError
from priorseg_slicer.nodes.writers import drawing_held
from priorseg_slicer.panels.controls import push_button, single_shot_timer
from priorseg_slicer.panels.dialogs import ask_to_install, confirm_copying
from priorseg_slicer.panels.notice import Level, Notice, wrapping_label

_BAR_STEPS = 1000
_HURRIED_POLL_SECONDS = 0.001
_REDRAW_SECONDS = 0.25  # of the progress; without a graphics card, drawing each report would take a core from the job
_log = logging.getLogger(__name__)


class AnswerNeeded(Exception):
    """A job has ended so that `ask` can put a question to the user. That starts it again if need be."""

    def __init__(self, ask: Callable[[], None]) -> None:
        super().__init__()
        self.ask = ask


class JobRunner:
    """Runs one job at a time from a timer, and does the set-up first if the user agrees. Its controls are in `widget`.

    `start` calls `make_job`, and a job that ends as `Superseded` is followed by a new one. `succeeded` receives the
    result and may report on it in `notice`. `changed` is called when a job has begun or ended.

    If a job would copy linked scans and the user agrees, `copy_linked` is set for `make_job`, which is called again.
    """

    poll_seconds = POLL_SECONDS  # how long to leave a waiting job alone

    def __init__(
        self, make_job: Callable[[], Job[Any]], succeeded: Callable[[Any], None], changed: Callable[[], None]
    ) -> None:
        self.job: Job[Any] | None = None
        self._make_job = make_job
        self._succeeded = succeeded
        self._changed = changed
        self._then = succeeded
        self._cancelling = False
        self.copy_linked = False
        self._idle_text = ""
        self._next_redraw = 0.0

        self.widget = qt.QWidget()
        self.bar = qt.QProgressBar()
        self.bar.setRange(0, _BAR_STEPS)
        self.status = wrapping_label(qt.Qt.PlainText)
        self.notice = Notice()
        self._layout = qt.QVBoxLayout(self.widget)
        self._layout.setContentsMargins(0, 0, 0, 0)
        for control in (self.bar, self.status, self.notice.widget):
            self._layout.addWidget(control)
        self._timer = single_shot_timer(self.widget, self._take_turn)
        self._show_progress()

    @property
    def running(self) -> bool:
        return self.job is not None

    def start(self) -> None:
        self.notice.clear()
        try:
            self._run(self._make_job(), self._succeeded)
        except Exception as error:
            self._explain(error)
            self._changed()

    def cancel(self) -> None:
        if self.job is not None:
            self._cancelling = True
            self.job.cancel()
            self._show_progress()
            self._changed()

    def finish(self) -> None:
        """Block until no job is left."""
        while self.job is not None:
            self._timer.stop()
            self.job.finish()
            self._take_turn()

    def hurry(self, seconds: float) -> None:
        """Block until the job has ended, but no longer than this. The timer sees to the rest."""
        deadline = time.monotonic() + seconds
        while self.job is not None and time.monotonic() < deadline:
            self._take_turn()
            if self.job is not None:
                time.sleep(_HURRIED_POLL_SECONDS)

    def cleanup(self) -> None:
        self._timer.stop()
        if self.job is not None:
            self.job.abandon()
            self.job = None

    def _run(self, job: Job[Any], then: Callable[[Any], None]) -> None:
        self.job, self._then, self._next_redraw = job, then, 0.0
        self._show_progress()
        self._changed()
        self._timer.start(0)

    def _take_turn(self) -> None:
        with drawing_held():  # the views are drawn once, when a result has been added and shown
            question = None if self.job is None else self._advance(self.job)
        if question is not None:
            question()
            self._changed()

    def _advance(self, job: Job[Any]) -> Callable[[], None] | None:
        """Returns what asks the user, if the job has ended for lack of an answer."""
        pause = job.advance()
        if not job.done:
            if time.monotonic() >= self._next_redraw:
                self._next_redraw = time.monotonic() + _REDRAW_SECONDS
                self._show_progress()
            self._timer.start(0 if pause is Pause.BUSY else round(1000 * self.poll_seconds))
            return None
        was_cancelled = self._cancelling
        self.job, self._cancelling = None, False
        self._show_progress()
        try:
            self._then(job.result())
        except SetupNeeded:
            return self._offer_setup
        except AnswerNeeded as question:
            return question.ask
        except LinkedCases as error:
            return partial(self._offer_copying, error.links)
        except Superseded:
            if not was_cancelled:
                self.start()
        except Exception as error:
            self._explain(error)
        self._changed()
        return None

    def _offer_copying(self, links: Mapping[str, str]) -> None:
        self.copy_linked = confirm_copying(links)
        if self.copy_linked:
            self.start()
        else:
            self.notice.show(Level.INFO, _("Nothing was copied."))

    def _offer_setup(self) -> None:
        if (installation := ask_to_install()) is not None:
            self._run(Job(installation), lambda _installed: self.start())
        else:
            self.notice.show(
                Level.INFO, _("Nothing was installed. PriorSeg needs its packages, and will ask again next time.")
            )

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

    def _show_progress(self) -> None:
        self.bar.visible = self.job is not None
        if self.job is None:
            self.status.text = self._idle_text
        else:
            self.bar.value = round(_BAR_STEPS * self.job.fraction)
            self.status.text = _("Cancelling") if self._cancelling else self.job.message
        self.status.visible = bool(self.status.text)


class JobPanel(JobRunner):
    """A `JobRunner` under a button. The `inputs` widgets are disabled while the job runs."""

    def __init__(
        self,
        make_job: Callable[[], Job[Any]],
        succeeded: Callable[[Any], None],
        *,
        tooltip: str,
        inputs: list[Any],
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        def announce() -> None:
            self._refresh()
            changed()

        super().__init__(make_job, succeeded, announce)
        self._tooltip = tooltip
        self._inputs = inputs
        self.button = qt.QPushButton()
        self.button.connect("clicked()", lambda: self.cancel() if self.running else self.run(make_job, succeeded))
        self._buttons = qt.QHBoxLayout()
        self._buttons.addWidget(self.button, 1)
        self._layout.insertLayout(0, self._buttons)
        self._refresh()

    def add_button(self, text: str, tooltip: str, clicked: Callable[[], None]) -> Any:
        """Add a lesser button beside Apply, which is disabled while a job runs."""
        button = push_button(text, tooltip, clicked)
        self._buttons.addWidget(button)
        self._inputs = [*self._inputs, button]
        return button

    def run(self, make_job: Callable[[], Job[Any]], succeeded: Callable[[Any], None]) -> None:
        """Start a job, which need not be Apply's own. The button cancels it all the same."""
        self._make_job, self._succeeded, self.copy_linked = make_job, succeeded, False
        self.start()

    def wait(self) -> None:
        """Keep the application responding until no job is left."""
        while self.running:
            qt.QApplication.processEvents()
            time.sleep(POLL_SECONDS)

    def set_missing(self, missing: str | None) -> None:
        """Disable Apply with a sentence that says what the user has to do first, or enable it with None."""
        self._idle_text = missing or ""
        self._show_progress()
        self._refresh()

    def _refresh(self) -> None:
        for control in self._inputs:
            control.enabled = not self.running
        if self.running:
            self.button.text = _("Cancel")
            self.button.enabled = not self._cancelling
            self.button.toolTip = _("Stop the job. The scene stays as it is.")
        else:
            self.button.text = _("Apply")
            self.button.enabled = not self._idle_text
            self.button.toolTip = self._idle_text or self._tooltip
