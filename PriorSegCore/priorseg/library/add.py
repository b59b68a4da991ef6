"""Add an outlined scan to a library, by the same rules from the command line, Python and Slicer."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, count
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.geometry.grids import map_indices
from priorseg.io.outputs import check_new_folder
from priorseg.library import sides
from priorseg.library.build import build_library, store_cases
from priorseg.library.case_review import CaseReviewer
from priorseg.library.cases import Library, open_library, readers_in_memory
from priorseg.library.crops import CasePart, as_crops
from priorseg.library.diagnostics import stored_remarks
from priorseg.library.outlines import outlined_box
from priorseg.library.partial_outlines import complete_outlines
from priorseg.library.records import (
    AdditionReport,
    AddOptions,
    AlreadyInLibrary,
    OpenQuestions,
    Origin,
    Unlisted,
    numbered,
)
from priorseg.library.store import Store, case_id
from priorseg.library.structure_discovery import structures_of
from priorseg.library.structure_list import StructureList
from priorseg.library.transactions import built_folder, changing
from priorseg.progress import SILENT, Progress
from priorseg.registration.registration_image import check_comparable
from priorseg.runtime import threads
from priorseg.runtime.compilation import ensure_compiled
from priorseg.sampling import Scan
from priorseg.segments.segmentation import Case


def find_duplicates(library: Library, image: sitk.Image, box: np.ndarray | None, progress: Progress) -> tuple[str, ...]:
    """The cases with this image's voxels. With an (i, j, k) `box`, those too that are a crop of it round its middle."""
    voxels = sitk.GetArrayViewFromImage(image)

    def is_duplicate(name: str) -> bool:
        if box is None and library.store is not None and library.store.read_shape(name) != voxels.shape[:3]:
            return False
        other = library.case(name).image
        return is_part(other) or (box is not None and is_part(sides.mirrored(other)))

    def is_part(other: sitk.Image) -> bool:
        stored, part = sitk.GetArrayViewFromImage(other), voxels
        if box is not None and stored.shape != voxels.shape:
            ends = map_indices(np.array([(0, 0, 0), other.GetSize()]) - 0.5, other, image)
            low, high = np.sort(ends + 0.5, axis=0).round().astype(int)
            if not ((low >= 0) & (low <= box.mean(axis=0)) & (box.mean(axis=0) < high)).all():
                return False
            part = voxels[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
        # Slicer reverses the slices of a left-handed volume when it loads one.
        return stored.shape == part.shape and any(_same(stored[::step], part) for step in (1, -1))

    found = threads.map_in_order(is_duplicate, library.names, progress, "Looking for the same scan")
    return tuple(compress(library.names, found))


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    """Readers round a file's scaled values differently. Slice by slice, two scans part at once."""
    return all(np.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True) for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class _PreparedAddition:
    """What is decided before a case is written.

    The `cases` to store, the library's `structures` with them, and the `report` but for its problems.
    """

    cases: list[Case]
    structures: StructureList
    report: AdditionReport


def add_case(
    library: Library, case: Case, *, presegmented: bool = False, completed: bool = False, progress: Progress = SILENT
) -> Library:
    """Add an outlined scan to a built library. This is `add_to_library` with its default answers.

    Parameters
    ----------
    library
        A built library, whose folder is changed.
    case
        The scan and its outlines, such as from `read_case`. If its name is empty, it is numbered.
    presegmented
        Record that the outlines began as PriorSeg's own result.
    completed
        Record that the user has checked those, so that the case counts when the library next learns.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Library
        The library, opened again with the change.

    Examples
    --------
    >>> import priorseg
    >>> library = priorseg.build_library(priorseg.open_library("cases"), "built", learning=False)
    >>> case = priorseg.io.read_case(priorseg.io.CaseFiles("new", ("scan.nii.gz",), "labels.seg.nrrd"))
    >>> priorseg.add_case(library, case).names
    ('case-1', 'case-2', 'case-3', 'new')
    """
    return add_to_library(library, case, AddOptions(presegmented, completed=completed), progress=progress)[0]


def add_to_library(
    library: Library | None,
    case: Case,
    options: AddOptions | None = None,
    *,
    new_folder: str | Path | None = None,
    learning: bool = False,
    progress: Progress = SILENT,
) -> tuple[Library, AdditionReport]:
    """Add an outlined scan to a library. Its segments are matched to the library's structures by code, name and place.

    For a library of crops, only the part round the outlines is stored, and each side of the body becomes a case.

    Parameters
    ----------
    library
        A built library. With `new_folder` it may be any library, or None to start one.
    case
        If its name is empty, it is numbered.
    options
        The user's answers, and whether the outlines began as this product's own result.
    new_folder
        If given, `library` stays as it is, and a copy with the new case is built here.
    learning
        Whether that copy learns, as in `build_library`. After an addition to a library itself, call `learn`.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Library, AdditionReport
        The library with the case in it, and what was done.

    Raises
    ------
    OpenQuestions
        If a name and a place conflict, or the scan is unlike the library's. Its `review` has the proposed matches.
    AlreadyInLibrary
        If the library has this scan, unless `options.same_scan` says what to do.

    Examples
    --------
    >>> from priorseg.io import CaseFiles, read_case
    >>> from priorseg.library import add_to_library, open_library
    >>> case = read_case(CaseFiles("", ("scan.nii.gz",), "labels.seg.nrrd"))
    >>> library, report = add_to_library(open_library("cases"), case, new_folder="built")
    >>> report.names
    ('case-004',)
    """
    options = options or AddOptions()
    ensure_compiled(progress)
    if new_folder is not None:
        check_new_folder(Path(new_folder), library.folder if library else None)
        if library is not None:
            library.check_may_copy()
        addition = _prepare(library, case, options, progress.part(0, 0.3))
        enlarged = _in_memory(library, addition, options.origin)
        library = build_library(enlarged, new_folder, learning=learning, progress=progress.part(0.3, 1))
    elif library is None:
        raise InputError("a new library needs a folder")
    elif library.wanted:
        raise library.error("structures can be chosen only for a new copy; drop them to change this library itself")
    else:
        with changing(built_folder(library), progress) as store:
            addition = _prepare(Library.in_store(store), case, options, progress.part(0, 0.6))
            store_cases(store, addition.cases, addition.structures, options.origin, progress.part(0.6, 1))
            if addition.report.replaced:  # last, so that an interruption leaves both outlines and never neither
                _remove_replaced(store, addition.structures, addition.report)
        library = open_library(store.folder)
    structures, remarks = structures_of(library, SILENT), stored_remarks(library)
    problems = (
        f"{name} {problem}"
        for name in addition.report.names
        for problem in (structures.describe_lacking(name), *remarks[name])
        if problem
    )
    return library, replace(addition.report, problems=tuple(problems))


def _prepare(library: Library | None, case: Case, options: AddOptions, progress: Progress) -> _PreparedAddition:
    """All that is decided before anything is written."""
    progress.update(0, "Preparing the case")
    taken, given = list(library.names if library else ()), case.name
    if library is not None and given in taken and options.same_scan != "replace":
        raise library.error(f"already has a case called {given}; remove it or choose another name")
    structures = structures_of(library, progress.part(0, 0.2)) if library else StructureList((), {})
    if library is not None and not structures.cases:
        raise library.error("none of its cases has anything outlined")
    reviewer, whole = CaseReviewer(library, structures, options), case
    case = reviewer.without_unwanted(replace(case, name=given or _free_name("", taken, ())))
    if outlined_box(case.segmentation) is None:
        raise InputError(f"case {case.name} has nothing outlined")
    parts = [CasePart(case)] if library is None else _parts(case, library, structures, progress.silent())
    duplicates = [_duplicates(library, case, part, options, progress.part(0.2, 0.3)) for part in parts]

    cases, known, notes = [], dict(structures.cases), []
    for index, (part, own_duplicates) in enumerate(zip(parts, duplicates, strict=True)):
        wanted = f"{given} {index + 1}" if given and len(parts) > 1 else given
        name = _free_name(wanted, taken, own_duplicates)
        share = progress.part(0.3, 1).part(index / len(parts), (index + 1) / len(parts))
        stored, known[name] = reviewer.match(replace(part, case=replace(part.case, name=name)), share)
        if not known[name].outlined:
            raise InputError(f"case {name} has nothing outlined but what is left out")
        cases.append(stored)
        taken.append(name)
        partial = complete_outlines(stored.segmentation)
        notes += [f"{name} {note}" for note in (*stored.notes, *([partial.note] if partial else []))]
        if part.box is not None:
            how = "mirrored to the side of the other cases" if part.mirrored else "as in the other cases"
            notes.append(f"{name}: only the part round the outlines is stored, {how}")
    review = reviewer.review()
    new = [match.segment for match in review.matches if match.structure is Unlisted.NEW]
    if library is not None and options.only_listed and (unlisted := reviewer.unasked_for(new)):
        matches = {**options.matches, **dict.fromkeys(unlisted, Unlisted.LEFT_OUT)}
        addition = _prepare(library, whole, replace(options, matches=matches, only_listed=False), progress.silent())
        note = f"{addition.report.names[0]}: left out {', '.join(unlisted)}, which the library does not list"
        shown = tuple(
            replace(match, reason="not in the library's list") if match.segment in unlisted else match
            for match in addition.report.matches
        )
        return replace(addition, report=replace(addition.report, matches=shown, notes=(*addition.report.notes, note)))
    if library is not None and new:
        notes.append(
            f"{cases[0].name}: {', '.join(new)} will be sought in every scan. "
            "If only some patients have it, mark it as absent where it is not outlined"
        )
    if review.questions and not options.accept:
        raise OpenQuestions(f"the case was not added: {'; '.join(review.questions)}", review)
    names, replaced = tuple(stored.name for stored in cases), tuple(dict.fromkeys(chain(*duplicates)))
    report = AdditionReport(names, replaced, review.matches, tuple(notes), ())
    return _PreparedAddition(cases, StructureList(reviewer.listed, known), report)


def _parts(case: Case, library: Library, structures: StructureList, progress: Progress) -> list[CasePart]:
    first = library.store.template if library.store else library.outlined_atlas(min(structures.cases)).image
    name = f"case {case.name}"
    check_comparable(Scan(case.image, f"the image of {name}").overview, name, first.overview, "the library")
    samples = sides.samples_if_crops(case.image, library)
    return as_crops(case, samples, structures.segments, progress) if samples else [CasePart(case)]


def _duplicates(
    library: Library | None, case: Case, part: CasePart, options: AddOptions, progress: Progress
) -> tuple[str, ...]:
    """The cases that a part of `case` is to replace."""
    if library is None or options.same_scan == "keep":
        return ()
    found = find_duplicates(library, case.image, part.box, progress)
    if found and options.same_scan != "replace":
        raise AlreadyInLibrary(
            f"this scan is in the library already, as {', '.join(found)}. Nothing was changed", found
        )
    return found


def _free_name(given: str, taken: Collection[str], replaced: Sequence[str]) -> str:
    """The name given, or else a number, which tells nothing of the patient. A replacement is a version of the old."""
    if given and given not in replaced:
        if given in taken:
            raise InputError(f"the library already has another scan called {given}; choose another name")
        return given
    if replaced:
        versioned = re.fullmatch(r"(.*) v(\d+)", replaced[-1])
        stem, version = versioned.groups() if versioned else (replaced[-1], "1")
        names = (f"{stem} v{number}" for number in count(int(version) + 1))
    else:
        names = (numbered(number) for number in count(len(taken) + 1))
    return next(name for name in names if name not in taken)


def _in_memory(library: Library | None, addition: _PreparedAddition, origin: Origin) -> Library:
    start = library or Library(readers_in_memory(addition.cases))
    enlarged = start.with_cases(addition.cases, addition.structures, origin)
    return enlarged.only(set(enlarged.names) - set(addition.report.replaced))


def _remove_replaced(store: Store, structures: StructureList, report: AdditionReport) -> None:
    """The same scan stays in the library under a new name, so the template may keep it."""
    record, replaced = store.manifest.template, set(map(case_id, report.replaced))
    if record.cases is not None and replaced & set(record.cases):
        in_template = {*record.cases, *map(case_id, report.names)} - replaced
        record = replace(record, cases=tuple(sorted(in_template)))
    store.commit(structures, record, report.replaced)
