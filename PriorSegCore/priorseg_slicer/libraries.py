"""What kind of folder a library is, and the calls on one that more than one module has."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from priorseg.errors import InputError
from priorseg.io.manifests import LIBRARY
from priorseg.io.outputs import check_new_folder, new_folder
from priorseg.library.records import AddOptions, SegmentMatch, StructureInfo, Unlisted, numbered
from priorseg.progress import SILENT, Progress
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps, blocking
from priorseg_slicer.nodes import readers
from priorseg_slicer.nodes.inputs import (
    CaseSource,
    CheckedCases,
    Folder,
    Volumes,
    absolute,
    check_cases,
    is_completed,
    is_presegmented,
    read_cases,
    read_channels,
    volume_nodes,
)
from priorseg_slicer.payload import CaseData, Cases
from priorseg_slicer.run import MethodLogic

_TASKS = "priorseg_slicer.worker_side.libraries"
Structures = tuple[StructureInfo, ...]


@dataclass(frozen=True)
class AddResult:
    """`names` are now in the library at `folder`, among its `cases` and in place of those `replaced`.

    There are several where a library of crops is given both sides of a head. `isNew` says that the
    library was made by this addition, and `problems` how the new cases differ from the rest. `matches` says which
    structure each segment was taken for. A result whose segments were not all completed never `teaches`.
    `replacesTeacher` says that a case is gone that the library may have learned from.
    """

    folder: Path
    names: tuple[str, ...]
    cases: tuple[str, ...]
    replaced: tuple[str, ...]
    isNew: bool
    notes: tuple[str, ...]
    problems: tuple[str, ...]
    matches: tuple[SegmentMatch, ...]
    teaches: bool
    replacesTeacher: bool


class LibraryLogic(MethodLogic):
    """The base of the logic of a module whose results can go into a library."""

    @blocking
    def addCase(
        self,
        volumes: Volumes,
        segmentationNode: Any,
        library: CaseSource,
        copyFolder: Folder | None = None,
        name: str | None = None,
        replace: bool = False,
        progress: Progress = SILENT,
        *,
        matches: Mapping[str, str | Unlisted] | None = None,
        accept: bool = False,
        copyLinked: bool = False,
    ) -> Steps[AddResult]:
        """Add an outlined scan to a built library, or start one in a new or empty folder.

        Any other library stays as it is, and is built together with the new case in `copyFolder`. Without a `name` the
        case is numbered. If the library has this scan already, `replace` must be set or `AlreadyInLibrary` is raised.

        Segments are matched to the library's structures by code, name and place. A conflict raises `OpenQuestions`,
        whose `review` has the proposals. Then give `matches` from segments' names to structures', or `accept` those.

        A result of PriorSeg's teaches only if all its segments that are not empty are completed. Call `learn` next.
        """
        readers.require_segmentation(segmentationNode)
        return _add(
            volume_nodes(volumes),
            segmentationNode,
            check_cases(library),
            copy_folder=None if copyFolder is None else absolute(copyFolder),
            name=name or "",
            options=AddOptions(matches=matches or {}, accept=accept, same_scan="replace" if replace else "refuse"),
            copy_linked=copyLinked,
            progress=progress,
        )

    @blocking
    def listStructures(self, folder: Folder, progress: Progress = SILENT) -> Steps[Structures]:
        """A library's structures, and then those that were merged or dropped."""
        return engine.call(f"{_TASKS}:list_structures", progress, folder=absolute(folder))


def is_built(folder: Path) -> bool:
    return LIBRARY.is_folder(folder)


def is_unused(folder: Path) -> bool:
    """Whether the folder is empty, or does not exist yet. It may be half-typed text."""
    try:
        return not any(folder.iterdir())
    except FileNotFoundError:
        return True
    except (OSError, ValueError):
        return False


def spare_path(parent: Path, name: str, suffix: str = "") -> Path:
    """A path of that name that does not exist yet, with a number after the name if need be."""
    stems = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    return next(path for stem in stems if not os.path.lexists(path := parent / f"{stem}{suffix}"))


def _add(
    volumes: Sequence[Any],
    outline: Any,
    library: CheckedCases,
    *,
    copy_folder: Path | None,
    name: str,
    options: AddOptions,
    copy_linked: bool,
    progress: Progress,
) -> Steps[AddResult]:
    """The steps of `LibraryLogic.addCase`."""
    yield from engine.prepare(progress)
    progress.update(0.0, _("Reading the scene"))
    scan = yield from read_channels(volumes)
    case = CaseData(scan, (yield from readers.read_labels(outline, volumes[0])))
    options = replace(options, presegmented=is_presegmented(outline), completed=is_completed(outline))

    def store(cases: Cases | None, folder: Path, hidden: Path | None) -> Steps[AddResult]:
        copying = cases is not None and hidden is not None
        report, names, notes, replaces_teacher = yield from engine.call(
            f"{_TASKS}:add_case",
            progress.saying(_("Copying the library once; later additions are quick")) if copying else progress,
            case=case,
            name=name,
            options=options,
            cases=cases,
            new_folder=hidden,
            copy_linked=copy_linked,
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
            replacesTeacher=replaces_teacher,
        )

    if isinstance(library, Path) and is_built(library):
        return (yield from store(library, library, None))
    if isinstance(library, Path) and is_unused(library):
        cases, folder = None, library
    elif copy_folder is None:
        raise InputError(_("Only a built library is changed. Give a new or empty folder for a built copy."))
    else:
        check_destination(copy_folder, library)
        cases, folder = (yield from read_for_copy(library, keep_names=False)), copy_folder
    with new_folder(folder) as hidden:
        return (yield from store(cases, folder, hidden))


def check_destination(folder: Path, library: CheckedCases) -> None:
    """Refuse a folder in which a built copy of the library cannot be made."""
    check_new_folder(folder, library if isinstance(library, Path) else None)


def read_for_copy(library: CheckedCases, keep_names: bool) -> Steps[Cases]:
    """Unless `keep_names`, the scene's cases are numbered: a volume's name is often the patient's."""
    cases = yield from read_cases(library)
    if keep_names or isinstance(cases, Path):
        return cases
    return [replace(case, scan=replace(case.scan, name=numbered(number))) for number, case in enumerate(cases, 1)]
