"""The worker that all modules share, and others for long jobs, with packages installed and kernels compiled."""

from __future__ import annotations

import atexit
import contextlib
import functools
from pathlib import Path
from typing import Any

from priorseg.io.staging import remove_abandoned
from priorseg.progress import Progress
from priorseg_slicer import installation
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Job, SetupNeeded, Steps, WorkerError
from priorseg_slicer.worker.client import Worker


@functools.cache
def shared_worker() -> Worker:
    remove_abandoned(installation.package_folder().parent)
    worker = Worker(installation.worker_folders())
    atexit.register(worker.stop)
    return worker


def warm_up() -> None:
    """Let the worker do its imports while the user picks inputs. Nothing is asked, installed or compiled."""
    with contextlib.suppress(WorkerError):  # the first job reports it
        shared_worker().start("priorseg_slicer.worker_side.run")


def prepare(progress: Progress, worker: Worker | None = None) -> Steps[Worker]:
    """That worker or the shared one, ready to run the core. Compiling, the first time, fills the bar on its own.

    Raises `SetupNeeded` if packages have to be installed first.
    """
    worker = worker or shared_worker()
    progress.update(0.0, _("Starting"))
    problem = yield from worker.call("priorseg_slicer.worker_side.environment:package_problem")
    if problem is not None:
        worker.stop()  # a failed import leaves a process in no state to try again
        text = _(
            "PriorSeg needs Python packages ({problem}). Press Apply in a PriorSeg module to install them, "
            "or run: from priorseg_slicer.engine import install_numba; install_numba()"
        )
        raise SetupNeeded(text.format(problem=problem))

    def report(fraction: float, message: str) -> None:
        progress.update(fraction, _("Setting up. {step}").format(step=message))

    yield from worker.call("priorseg_slicer.worker_side.environment:compile_kernels", Progress(report))
    return worker


def call(function: str, progress: Progress, /, **arguments: object) -> Steps[Any]:
    """`prepare` the worker, and then run one function in it as `Worker.call` does."""
    worker = yield from prepare(progress)
    return (yield from worker.call(function, progress, **arguments))


def call_apart(function: str, progress: Progress, background: bool, /, **arguments: object) -> Steps[Any]:
    """As `call`, but in a process of its own, which keeps no other job waiting and gives its memory back at the end."""
    worker = Worker(installation.worker_folders(), background)
    try:
        yield from prepare(progress, worker)
        return (yield from worker.call(function, progress, **arguments))
    finally:
        worker.stop()


def find_pytorch(progress: Progress) -> Steps[bool]:
    """Whether workers have a PyTorch to train with: the private one, or else Slicer's own."""
    return call("priorseg_slicer.worker_side.environment:find_pytorch", progress)


def install_steps(wheels: Path | None, progress: Progress) -> Steps[None]:
    """Install the shared worker's packages, from a folder of `wheels` or else from pip's package index."""
    shared_worker().stop()  # Windows cannot replace packages that a process has loaded
    yield from installation.install(installation.numba_packages(), wheels, progress)
    shared_worker().stop()


def install_numba(wheels: str | Path | None = None) -> None:
    """The blocking form of `install_steps`, for the Python console. Calling it is the consent."""
    Job(functools.partial(install_steps, None if wheels is None else Path(wheels))).wait()


def install_pytorch_steps(wheels: Path | None, progress: Progress) -> Steps[None]:
    """Install a PyTorch for the processor alone, from a folder of `wheels` or else from the internet."""
    if installation.pytorch_folder().exists():
        shared_worker().stop()  # it may have loaded the PyTorch that is to be replaced
    yield from installation.install(installation.pytorch_packages(), wheels, progress)


def install_pytorch(wheels: str | Path | None = None) -> None:
    """The blocking form of `install_pytorch_steps`, for the Python console. Calling it is the consent."""
    Job(functools.partial(install_pytorch_steps, None if wheels is None else Path(wheels))).wait()
