"""What kind of folder a library is, and the jobs that build one, add a case to it or have it learn."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib.records import AddResult, BuildResult, LearningState, RemovalResult
from priorseg.errors import InputError
from priorseg.io.manifests import LIBRARY
from priorseg.io.outputs import check_new_folder, new_folder
from priorseg.library.records import AddOptions, LearningReport, numbered
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import OutOfMemory, Steps
from priorseg_slicer.nodes import readers
from priorseg_slicer.nodes.inputs import CheckedCases, is_completed, is_presegmented, read_cases, read_channels
from priorseg_slicer.payload import CaseData, Cases

_TASKS = "MultiAtlasFusionLib.libraryTask"


def isBuilt(folder: Path) -> bool:
    return LIBRARY.is_folder(folder)


def isUnused(folder: Path) -> bool:
    """Whether the folder is empty, or does not exist yet. It may be half-typed text."""
    try:
        return not any(folder.iterdir())
    except FileNotFoundError:
        return True
    except (OSError, ValueError):
        return False


def spareFolder(parent: Path, name: str) -> Path:
    """A folder of that name that does not exist yet, with a number after the name if need be."""
    names = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    return next(parent / name for name in names if not os.path.lexists(parent / name))


def call(function: str, progress: Progress, /, **arguments: object) -> Steps[Any]:
    """Run a function of `libraryTask` in the worker."""
    return engine.call(f"{_TASKS}:{function}", progress, **arguments)


def build(
    library: CheckedCases, folder: Path, keepNames: bool, progress: Progress, *, learning: bool, **options: object
) -> Steps[BuildResult]:
    """The `options` are those of `libraryTask.buildLibrary`."""
    _checkDestination(folder, library)
    yield from engine.prepare(progress)
    lacking = (yield from notesOnPyTorch(progress)) if learning else ()
    progress.update(0.0, _("Reading the scene"))
    cases = yield from _readCases(library, keepNames)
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


def add(
    volumes: Sequence[Any],
    outline: Any,
    library: CheckedCases,
    *,
    copyFolder: Path | None,
    name: str,
    options: AddOptions,
    copyLinked: bool,
    progress: Progress,
) -> Steps[AddResult]:
    """The steps of `FusionLogic.addCase`."""
    yield from engine.prepare(progress)
    progress.update(0.0, _("Reading the scene"))
    scan = yield from read_channels(volumes)
    case = CaseData(scan, (yield from readers.read_labels(outline, volumes[0])))
    options = replace(options, presegmented=is_presegmented(outline), completed=is_completed(outline))

    def store(cases: Cases | None, folder: Path, hidden: Path | None) -> Steps[AddResult]:
        copying = cases is not None and hidden is not None
        report, names, notes, replacesTeacher = yield from call(
            "addCase",
            progress.saying(_("Copying the library once; later additions are quick")) if copying else progress,
            case=case,
            name=name,
            options=options,
            cases=cases,
            newFolder=hidden,
            copyLinked=copyLinked,
        )
        return AddResult(
            folder=folder,
            names=report.names,
            cases=names,
            replaced=report.replaced,
            isNew=hidden is not None,
            notes=(*notes, *report.notes),
            problems=report.problems,
            matches=report.matches,
            teaches=options.completed or not options.presegmented,
            replacesTeacher=replacesTeacher,
        )

    if isinstance(library, Path) and isBuilt(library):
        return (yield from store(library, library, None))
    if isinstance(library, Path) and isUnused(library):
        cases, folder = None, library
    elif copyFolder is None:
        raise InputError(_("Only a built library is changed. Give a new or empty folder for a built copy."))
    else:
        _checkDestination(copyFolder, library)
        cases, folder = (yield from _readCases(library, keepNames=False)), copyFolder
    with new_folder(folder) as hidden:
        return (yield from store(cases, folder, hidden))


def _checkDestination(folder: Path, library: CheckedCases) -> None:
    check_new_folder(folder, library if isinstance(library, Path) else None)


def _readCases(library: CheckedCases, keepNames: bool) -> Steps[Cases]:
    """Unless `keepNames`, the scene's cases are numbered: a volume's name is often the patient's."""
    cases = yield from read_cases(library)
    if keepNames or isinstance(cases, Path):
        return cases
    return [replace(case, scan=replace(case.scan, name=numbered(number))) for number, case in enumerate(cases, 1)]
