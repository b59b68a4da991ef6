"""The jobs that build a library, remove cases from it or have it learn."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib.records import BuildResult, LearningState, RemovalResult
from priorseg.io.outputs import new_folder
from priorseg.library.records import LearningReport
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import OutOfMemory, Steps
from priorseg_slicer.libraries import check_destination, read_for_copy
from priorseg_slicer.nodes.inputs import CheckedCases

_TASKS = "MultiAtlasFusionLib.libraryTask"


def call(function: str, progress: Progress, /, **arguments: object) -> Steps[Any]:
    """Run a function of `libraryTask` in the worker."""
    return engine.call(f"{_TASKS}:{function}", progress, **arguments)


def build(
    library: CheckedCases, folder: Path, keepNames: bool, progress: Progress, *, learning: bool, **options: object
) -> Steps[BuildResult]:
    """The `options` are those of `libraryTask.buildLibrary`."""
    check_destination(folder, library)
    yield from engine.prepare(progress)
    lacking = (yield from notesOnPyTorch(progress)) if learning else ()
    progress.update(0.0, _("Reading the scene"))
    cases = yield from read_for_copy(library, keepNames)
    with new_folder(folder) as hidden:  # a worker that is killed cannot clear away its own copies of cases
        names, notes = yield from call(
            "buildLibrary", progress, cases=cases, folder=hidden, learning=learning, **options
        )
    return BuildResult(folder, names, (*notes, *lacking))


def notesOnPyTorch(progress: Progress) -> Steps[tuple[str, ...]]:
    """One line if a job that would train networks has to do without."""
    if (yield from engine.find_pytorch(progress)):
        return ()
    return (_("No network was trained, as PyTorch is missing. Learn now, under Learning, installs it."),)


def learn(
    folder: Path, minutes: float | None, seed: int, progress: Progress, background: bool = False
) -> Steps[LearningReport]:
    """In the `background` it has a low priority, and leaves a core free."""
    try:
        arguments = {"folder": folder, "minutes": minutes, "seed": seed, "sparesCore": background}
        return (yield from engine.call_apart(f"{_TASKS}:learn", progress, background, **arguments))
    except OutOfMemory as error:
        text = _(
            "Learning ended unexpectedly, most likely because memory ran out. "
            "The library is as it was. Close other programs, and press Learn now."
        )
        raise OutOfMemory(text, error.details) from None


def learningState(folder: Path, progress: Progress) -> Steps[LearningState]:
    report = yield from call("describeLearning", progress, folder=folder)
    return LearningState(report, (yield from engine.find_pytorch(progress)))


def remove(folder: Path, names: Sequence[str], progress: Progress) -> Steps[RemovalResult]:
    return call("removeCases", progress, folder=folder, names=names)
