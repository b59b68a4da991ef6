"""The jobs that list a library's cases, and add, load and remove them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib import libraries
from MultiAtlasFusionLib.exchange import Added, Addition, CaseInfo
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.cases import Checked, Pair, is_presegmented
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes import reading, tags
from priorseg_slicer.nodes.cases import add_case_nodes
from priorseg_slicer.nodes.writing import SCAN_ROLE
from priorseg_slicer.subject import Subject


class AlreadyInLibrary(InputError):
    """The library has cases of this scan, and was left as it is."""


@dataclass(frozen=True)
class AddResult:
    """`names` are now in the library at `folder`, among its `cases` and in place of those `replaced`.

    There are several where a library of crops is given both sides of a head. `isNew` says that the
    library was made by this addition, and `problems` how the new cases differ from the rest.
    """

    folder: Path
    names: tuple[str, ...]
    cases: tuple[str, ...]
    replaced: tuple[str, ...]
    isNew: bool
    notes: tuple[str, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    """The arguments of `FusionLogic.addCase`, checked."""

    subject: Subject
    outline: Any
    library: Checked
    copyFolder: Path | None
    name: str | None
    replace: bool


def add(request: Request, progress: Progress) -> Steps[AddResult]:
    worker = yield from engine.prepare(progress)
    progress.update(0.0, _("Reading the scene"))
    target = yield from request.subject.read()
    segments = reading.segments_of(request.outline).values()
    firstNames = tuple(tags.read(segment, "Structure") or segment.GetName() for segment in segments)
    labels = yield from reading.read_labels(request.outline, request.subject.node)
    addition = Addition(target, labels, firstNames, is_presegmented(request.outline), request.name, request.replace)

    def store(cases: Any, folder: Path, staged: Path | None) -> Steps[AddResult]:
        copying = cases is not None and staged is not None
        told = progress.saying(_("Copying the library once; later additions are quick")) if copying else progress
        added: Added = yield from worker.call(
            "MultiAtlasFusionLib.libraryTask:addCase", told, addition=addition, cases=cases, newFolder=staged
        )
        if not added.names:
            text = _("This scan is in the library already, as {cases}. Nothing was changed.")
            raise AlreadyInLibrary(text.format(cases=", ".join(added.twins)))
        return AddResult(folder, added.names, added.cases, added.twins, staged is not None, added.notes, added.problems)

    library = request.library
    if isinstance(library, Path) and libraries.isBuilt(library):
        return (yield from store(library, library, None))
    if isinstance(library, Path) and libraries.isUnused(library):
        cases, folder = None, library
    elif request.copyFolder is None:
        raise InputError(_("Only a built library is changed. Give a new or empty folder for a built copy."))
    elif (reason := libraries.unfitForBuilding(request.copyFolder, library)) is not None:
        raise InputError(reason)
    else:
        cases, folder = (yield from libraries.readCases(library, keepNames=False)), request.copyFolder
    with libraries.staged(folder.resolve()) as staged:
        return (yield from store(cases, folder, staged))


def listCases(folder: Path, check: bool, progress: Progress) -> Steps[tuple[CaseInfo, ...]]:
    return (yield from _call("listCases", progress, folder=folder, check=check))


def remove(folder: Path, names: Sequence[str], progress: Progress) -> Steps[tuple[str, ...]]:
    return (yield from _call("removeCases", progress, folder=folder, names=names))


def load(folder: Path, name: str, scene: Any, progress: Progress) -> Steps[Pair]:
    case = yield from _call("readCase", progress, folder=folder, name=name)
    volume, outline = yield from add_case_nodes(scene, case)
    outline.SetNodeReferenceID(SCAN_ROLE, volume.GetID())
    return volume, outline


def _call(function: str, progress: Progress, **arguments: object) -> Steps[Any]:
    return engine.call(f"MultiAtlasFusionLib.libraryTask:{function}", progress, **arguments)
