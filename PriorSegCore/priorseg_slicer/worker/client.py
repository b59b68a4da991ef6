"""Slicer's end of the pipes: start a worker process, and call functions in it."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from priorseg.errors import Cancelled
from priorseg.progress import SILENT, Progress
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import OutOfMemory, Pause, Steps, Superseded, WorkerError
from priorseg_slicer.worker import wire
from priorseg_slicer.worker.wire import Message, MessageKind

_GRACE_SECONDS = 0.5  # how long a cancelled function may take to stop before its process is killed
_SUPERSEDED_GRACE_SECONDS = 3.0  # about what a new process costs the next job
_LOG_TAIL_BYTES = 8000


class Worker:
    """A Python process that starts when needed, stays warm between calls, and is replaced if it dies.

    Packages in `folders` take precedence in it over Slicer's own. One in the `background` has a low priority.
    """

    def __init__(self, folders: Sequence[Path] = (), background: bool = False) -> None:
        self._background = background
        self._folders = (*folders, _import_folder("priorseg_slicer"))
        self._process: WorkerProcess | None = None
        self._busy = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self, *preload: str) -> WorkerProcess:
        """Start the process unless it is running, without waiting. A new process imports the `preload` modules."""
        if self._process is not None and not self._process.alive and not self._busy:
            self.stop()
        if self._process is None:
            try:
                folders = (*self._folders, *map(_import_folder, preload))
                self._process = WorkerProcess(folders, preload, self._background)
            except OSError as error:
                raise WorkerError(_("The worker process could not be started: {cause}").format(cause=error)) from error
        return self._process

    def stop(self) -> None:
        """Kill the process. A call that is under way raises `Cancelled`."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()

    def call(self, function: str, progress: Progress = SILENT, /, **arguments: object) -> Steps[Any]:
        """Run `function(**arguments, progress=...)` in the worker, after any earlier call, and return its result.

        `function` is "package.module:name", so that Slicer need not import the module. Arguments and result are
        pickled. Raises the function's `InputError`, and `WorkerError` for any other failure.
        """
        while self._busy:
            yield Pause.WAITING
        process = self.start()
        self._busy = True
        in_step = False  # whether the process is known to be waiting for the next call
        try:
            process.send(MessageKind.IMPORT_FROM, str(_import_folder(function.partition(":")[0])))
            process.send(MessageKind.CALL, (function, arguments))
            try:
                reply = yield from self._await_reply(process, progress)
            except Cancelled as stop:
                process.send(MessageKind.CANCEL)
                grace = _SUPERSEDED_GRACE_SECONDS if isinstance(stop, Superseded) else _GRACE_SECONDS
                in_step = yield from self._await_stop(process, grace)
                raise
            in_step = reply.kind is not MessageKind.OUT_OF_MEMORY
            return _result(reply)
        finally:
            self._busy = False
            if not in_step and process is self._process:
                self.stop()

    def _await_reply(self, process: WorkerProcess, progress: Progress) -> Steps[Message]:
        while process is self._process:
            try:
                message = process.receive()
            except EOFError:
                text = _(
                    "The worker process ended unexpectedly, most likely because memory ran out. "
                    "The scene is unchanged. Close other programs or use a smaller region, and try again."
                )
                raise OutOfMemory(text, process.output()) from None
            if message is None:
                yield Pause.BUSY if process.transferring else Pause.WAITING
            elif message.kind is MessageKind.PROGRESS:
                progress.update(*message.unpack())
                yield Pause.BUSY
            else:
                return message
        raise Cancelled

    def _await_stop(self, process: WorkerProcess, grace: float) -> Steps[bool]:
        """Whether the cancelled function stopped by itself in time, which keeps the process warm."""
        deadline = time.monotonic() + grace
        while process is self._process and time.monotonic() < deadline:
            try:
                message = process.receive()
            except EOFError:
                break
            if message is not None and message.kind is not MessageKind.PROGRESS:
                return message.kind is not MessageKind.OUT_OF_MEMORY
            yield Pause.WAITING if message is None else Pause.BUSY
        return False


def _result(reply: Message) -> Any:
    content = reply.unpack()
    if reply.kind is MessageKind.RETURNED:
        return content
    if reply.kind is MessageKind.REFUSED:
        raise content
    if reply.kind is MessageKind.CANCELLED:
        raise Cancelled
    if reply.kind is MessageKind.OUT_OF_MEMORY:
        text = _("There is not enough memory for this job. Close other programs or use a smaller region.")
        raise OutOfMemory(text, content)
    line, details = content
    raise WorkerError(_("The job failed unexpectedly. {cause}").format(cause=line), details)


def _import_folder(module: str) -> Path:
    """The folder from which Slicer imports the top package of `module`."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"{module} is not in a package")
    return Path(spec.submodule_search_locations[0]).parent


class WorkerProcess:
    """Two threads serve the pipes. In Slicer they run only while the main thread waits in `receive`."""

    def __init__(self, folders: Sequence[Path], preload: Sequence[str], background: bool) -> None:
        self.pid: int | None = None  # the interpreter's own: what Slicer starts is only a launcher
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - open for as long as the process lives
        # A process that is killed cannot clear away its temporary copies of scans, so all go into one folder.
        self._scratch = tempfile.TemporaryDirectory(prefix="priorseg-worker-", ignore_cleanup_errors=True)
        script = Path(__file__).with_name("main.py")
        priority = "background" if background else "normal"
        windows_priority = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0) if background else 0
        self._popen = subprocess.Popen(
            [sys.executable, "-P", script, self._scratch.name, ",".join(preload) or ",", priority, *folders],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0) | windows_priority,
        )
        self._outbox: queue.Queue[Message | None] = queue.Queue()
        self._inbox: queue.SimpleQueue[Message | EOFError] = queue.SimpleQueue()
        self._receiving = False
        self._threads = (
            threading.Thread(target=self._write_requests, args=(self._popen.stdin,), daemon=True),
            threading.Thread(target=self._read_replies, args=(self._popen.stdout,), daemon=True),
        )
        for thread in self._threads:
            thread.start()

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    @property
    def transferring(self) -> bool:
        """Whether a message is on its way, so that waiting in `receive` makes progress."""
        return self._receiving or self._outbox.unfinished_tasks > 0

    def send(self, kind: MessageKind, content: object = None) -> None:
        self._outbox.put(Message.pack(kind, content))

    def receive(self) -> Message | None:
        """The next message, or None after a few milliseconds. Raises `EOFError` if the process has ended."""
        try:
            message = self._inbox.get(timeout=0.005 if self.transferring else 0.001)
        except queue.Empty:
            return None
        if isinstance(message, EOFError):
            raise message
        return message

    def output(self) -> str:
        """The end of what the process has printed."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")

    def kill(self) -> None:
        """End the process, whatever it is doing. One that has not greeted yet leaves on finding its input closed."""
        if self.alive and self.pid is not None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._outbox.put(None)
        for thread in self._threads:
            thread.join(0.05)
        self._log.close()
        self._scratch.cleanup()

    def _write_requests(self, pipe: io.FileIO) -> None:
        with pipe, contextlib.suppress(OSError):  # the reading thread reports a process that has gone
            while (message := self._outbox.get()) is not None:
                wire.write(pipe, message)
                del message  # it holds on to the voxels of nodes that the user may delete
                self._outbox.task_done()

    def _read_replies(self, pipe: io.FileIO) -> None:
        with pipe:
            try:
                # Start-up scripts of the Python installation may print before the worker owns the pipe.
                greeting = next((line for line in pipe if line.startswith(wire.GREETING)), None)
                if greeting is not None:
                    self.pid = int(greeting.removeprefix(wire.GREETING))
                while True:
                    header = wire.read_header(pipe)
                    self._receiving = True
                    self._inbox.put(wire.read_body(pipe, *header))
                    self._receiving = False
            except MemoryError:
                self._inbox.put(Message.pack(MessageKind.OUT_OF_MEMORY, "The result does not fit in Slicer's memory"))
            except (EOFError, OSError):
                self._inbox.put(EOFError())
        self._popen.wait()
