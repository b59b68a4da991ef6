"""The part of building, reading, changing, teaching and validating a library that runs in the worker."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from MultiAtlasFusionLib.records import CaseInfo, Headline, RemovalResult, ValidationResult
from priorseg import library as libraries
from priorseg.errors import InputError
from priorseg.io import check_writable
from priorseg.library import (
    build_library,
    describe_learning,
    find_suspects,
    list_structures,
    open_library,
    remove_cases,
)
from priorseg.library.outlines import as_listed
from priorseg.library.records import LearningReport, StructureInfo
from priorseg.library.store import NETWORK
from priorseg.library.structure_discovery import structures_of
from priorseg.progress import Progress
from priorseg.runtime import resources, threads
from priorseg.validation import ValidationParameters, people_by_pattern, read_people, validate, write_report
from priorseg.validation.report import groups, mean_dice
from priorseg_slicer.payload import CaseData, Cases
from priorseg_slicer.worker_side.cases import from_case
from priorseg_slicer.worker_side.run import to_library


def buildLibrary(
    cases: Cases,
    folder: Path,
    *,
    learning: bool,
    minutes: float | None,
    copyLinked: bool,
    structures: str | Sequence[str],
    series: str | None,
    progress: Progress,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the built library's cases, and notes on them."""
    library, notes = to_library(cases, progress, copyLinked, series)
    library = library.with_structures(structures)
    built = build_library(library, folder, learning=learning, minutes=minutes, progress=progress)
    return built.names, tuple(notes)


def learn(folder: Path, minutes: float | None, seed: int, sparesCore: bool, progress: Progress) -> LearningReport:
    if sparesCore:
        threads.set_threads(min(max(resources.usable_cores() - 1, 1), threads.MAX_THREADS))
    return describe_learning(libraries.learn(open_library(folder), minutes=minutes, seed=seed, progress=progress))


def describeLearning(folder: Path, progress: Progress) -> LearningReport:
    return describe_learning(open_library(folder))


def listCases(folder: Path, check: bool, progress: Progress) -> tuple[CaseInfo, ...]:
    library = open_library(folder)
    problems = find_suspects(library, progress=progress) if check else {}
    return tuple(
        CaseInfo(
            name,
            presegmented=name in library.presegmented,
            problems=tuple(problems.get(name, ())),
            link=library.links.get(name),
            completed=name in library.completed,
        )
        for name in library.names
    )


def readCase(folder: Path, name: str, progress: Progress) -> CaseData:
    library = open_library(folder)
    if name not in library.names:
        raise InputError(f"{folder}: has no case called {name}")
    case = library.case(name)
    if library.store is not None:
        case = as_listed(case, structures_of(library, progress))
    return CaseData(*from_case(case, progress), name in library.presegmented, completed=name in library.completed)


def removeCases(folder: Path, names: Sequence[str], progress: Progress) -> RemovalResult:
    progress.update(0.0, "Removing")
    network = folder / NETWORK
    hadLearned = network.exists()
    remaining = remove_cases(open_library(folder), names, progress=progress).names
    return RemovalResult(remaining, hadLearned and not network.exists())


def changeStructures(folder: Path, change: str, progress: Progress, **arguments: Any) -> tuple[StructureInfo, ...]:
    """`change` names the function of `priorseg.library` to call."""
    return list_structures(getattr(libraries, change)(open_library(folder), **arguments, progress=progress))


def validateLibrary(
    cases: Cases,
    report: Path,
    *,
    methods: Sequence[str],
    parameters: ValidationParameters,
    peopleFile: Path | None,
    personPattern: str | None,
    copyLinked: bool,
    progress: Progress,
) -> ValidationResult:
    library, notes = to_library(cases, progress, copyLinked)
    inputs = [path for path in (cases, peopleFile) if isinstance(path, Path)]
    check_writable(report, inputs, [".html", ".htm"] if report.suffix else [""])
    people = None if peopleFile is None else read_people(library.names, peopleFile)
    people = people_by_pattern(library.names, personPattern) if personPattern else people
    found = validate(library, methods, parameters, people=people, progress=progress)
    write_report(found, report)
    headlines = []
    for method, trials in groups(found):
        mean, low, high = np.clip(mean_dice(trials), 0, 1).tolist()  # the limits may reach beyond Dice's range
        headlines.append(Headline(method, len(trials), mean, low, high, worst=min(trial.dice for trial in trials)))
    troubles = tuple(f"{trial.case}, by {trial.method}: {trial.failure}" for trial in found.trials if trial.failure)
    return ValidationResult(report, found.cases, found.people, tuple(headlines), troubles, (*notes, *found.notes))
