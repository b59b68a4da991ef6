"""Long work cut into short steps, so that one piece of code serves both the event loop and a blocking call.

Work is written as a generator that yields a `Pause` every few milliseconds and returns its result. Threads cannot do
this job: an idle Slicer holds the GIL, and MRML belongs to the main thread.
"""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, ParamSpec, TypeVar

from priorseg.errors import Cancelled
from priorseg.progress import SILENT, Progress
from priorseg_slicer.i18n import tr as _

TURN_SECONDS = 0.03  # how long a busy job keeps the main thread
POLL_SECONDS = 0.01  # how long to leave a waiting job alone


class Superseded(Cancelled):
    """A job was stopped because its inputs have changed, and another is to follow."""


class WorkerError(RuntimeError):
    """A job failed for a reason other than its input. `details` is the traceback or output, for the log."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


class OutOfMemory(WorkerError):
    """The worker lacked memory, or ended without a word, as it does when the system kills it for that reason."""


class SetupNeeded(RuntimeError):
    """The worker lacks a package, and the user has yet to agree to installing it."""


class Pause(Enum):
    BUSY = auto()  # more can be done at once
    WAITING = auto()  # nothing can be done until the worker answers


@dataclass(frozen=True)
class Needs:
    """Work yields this to have its job cancelled when one of the nodes leaves the scene, or the scene is closed."""

    nodes: Sequence[Any]


T = TypeVar("T")
Arguments = ParamSpec("Arguments")
Steps = Generator[Pause | Needs, None, T]
Work = Callable[[Progress], Steps[T]]

_unfinished: list[Job[Any]] = []


def is_gone(node: Any) -> bool:
    """Whether the node has been deleted, or its scene is being closed."""
    return node.GetScene() is None or node.GetScene().IsClosing()


class Job(Generic[T]):
    """One run of `work`. Either call `wait`, or call `advance` from a timer until `done` and then `result`.

    Cancelling raises `Cancelled` inside the work, at the step where it paused.
    """

    def __init__(self, work: Work[T]) -> None:
        self.fraction = 0.0
        self.message = ""
        self._steps = work(Progress(report=self._report))
        self._needs: list[Any] = []
        self._cancellation: Cancelled | None = None
        self._told_to_stop = False
        self._stepping = False
        self._value: T
        self._error: BaseException | None = None
        _unfinished.append(self)

    @property
    def done(self) -> bool:
        return self not in _unfinished

    def advance(self) -> Pause:
        """Work for one short turn."""
        # A step that changes the scene may make Slicer process events, and with them the timer that calls this.
        if self.done or self._stepping:
            return Pause.WAITING
        deadline = time.monotonic() + TURN_SECONDS
        self._stepping = True
        try:
            while (pause := self._step()) is Pause.BUSY and time.monotonic() < deadline:
                pass
            return pause
        except StopIteration as end:
            self._value = end.value
        except Exception as error:
            self._error = error
        finally:
            self._stepping = False
        _unfinished.remove(self)
        return Pause.WAITING

    def cancel(self, reason: str = "") -> None:
        """Ask the job to stop. It is `done` after less than a second of further turns."""
        self._cancellation = self._cancellation or Cancelled(reason)

    def supersede(self) -> None:
        """As `cancel`, but the worker gets longer to stop, since the job that follows needs it warm."""
        self._cancellation = self._cancellation or Superseded()

    def abandon(self) -> None:
        """Stop at once, for a caller that will give no further turns. A computing worker is killed."""
        if self._stepping:
            self.cancel()
        elif not self.done:
            _unfinished.remove(self)
            self._error = Cancelled()
            self._steps.close()

    def result(self) -> T:
        """What the finished work returned. Raises what it raised."""
        if not self.done:
            raise RuntimeError("The job is still running")
        if self._error is not None:
            raise self._error
        return self._value

    def wait(self, progress: Progress = SILENT) -> T:
        """Block until the job is done, and return its result."""
        self.finish(progress)
        return self.result()

    def finish(self, progress: Progress = SILENT) -> None:
        """Block until the job is done."""
        reported = (0.0, "")
        try:
            while not self.done:
                if progress.cancelled is not None and progress.cancelled():  # before a quick job changes the scene
                    self.cancel()
                # An earlier job, whose timer cannot fire meanwhile, may be holding the worker.
                pauses = [job.advance() for job in tuple(_unfinished)]
                try:
                    if reported != (self.fraction, self.message):
                        reported = (self.fraction, self.message)
                        progress.update(*reported)
                except Cancelled:
                    self.cancel()
                if not self.done and Pause.BUSY not in pauses:
                    time.sleep(POLL_SECONDS)
        finally:
            self.abandon()

    def _step(self) -> Pause:
        for node in self._needs:
            if is_gone(node):
                self.cancel(_("Stopped, because {name} was removed from the scene.").format(name=node.GetName()))
        if self._cancellation is not None and not self._told_to_stop:
            self._told_to_stop = True
            step = self._steps.throw(self._cancellation)
        else:
            step = next(self._steps)
        if isinstance(step, Needs):
            self._needs += step.nodes
            return Pause.BUSY
        return step

    def _report(self, fraction: float, message: str) -> None:
        self.fraction, self.message = fraction, message


def blocking(steps: Callable[Arguments, Steps[T]]) -> Callable[Arguments, T]:
    """Make a method that is written as steps, and takes `progress`, into a call that returns when all are done.

    `start` gives the same call as a job for the event loop.
    """

    @functools.wraps(steps)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        given = inspect.signature(steps).bind(*args, **kwargs)
        progress = given.arguments.get("progress", SILENT)
        return _job(steps, given).wait(progress)

    return call


def start(call: Callable[Arguments, T], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Job[T]:
    """A job for the event loop, in place of the `blocking` call: `start(logic.listCases, folder)`."""
    steps = functools.partial(inspect.unwrap(call), call.__self__)  # type: ignore[attr-defined]
    return _job(steps, inspect.signature(steps).bind(*args, **kwargs))


def _job(steps: Callable[..., Steps[T]], given: inspect.BoundArguments) -> Job[T]:
    def work(progress: Progress) -> Steps[T]:
        given.arguments["progress"] = progress
        return steps(*given.args, **given.kwargs)

    return Job(work)
