"""Show and change a library's list of structures. The cases' own outlines are never touched, so all can be undone."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from priorseg.errors import InputError
from priorseg.library.cases import Library, open_library
from priorseg.library.records import StructureInfo
from priorseg.library.sides import side_in_case
from priorseg.library.structure_discovery import structures_of
from priorseg.library.structure_list import ListedStructure, StructureList
from priorseg.library.transactions import built_folder, changing
from priorseg.progress import SILENT, Progress
from priorseg.runtime.compilation import ensure_compiled
from priorseg.segments.laterality import side_of, with_coded_side
from priorseg.segments.matching import find_segment, spelling_key
from priorseg.segments.segmentation import Segment, default_color
from priorseg.segments.terminology import Code, Terminology

Name = str | int  # a structure's name in any spelling, or its label value

_SIDE_CASES = 3  # cases that are looked at until one shows the side of a structure
_CODE = re.compile(r"([^:^~|]+):([^:^~|]+)(?::([^^~|]+))?")


def list_structures(library: Library, *, progress: Progress = SILENT) -> tuple[StructureInfo, ...]:
    """List a library's structures.

    Parameters
    ----------
    library
        Any library. The cases of a plain folder are all read for it.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    tuple of StructureInfo
        The structures in use, and then those that were merged or dropped. Each has its `name`, `value`, `color`, `code`
        and `side`, and the number of `cases` that have it.

    Examples
    --------
    >>> from priorseg.library import list_structures, open_library
    >>> [(row.name, row.cases) for row in list_structures(open_library("cases"))]
    [('Ventricle', 3), ('Right nucleus', 3), ('Left nucleus', 3)]
    """
    if library.named_files and library.named_files.is_export and not library.wanted:
        structures = library.named_files.exported
    else:
        structures = structures_of(library, progress)
    rows = [_row(structures.listed[own], len(structures.holders(index))) for index, own in enumerate(structures.ids)]
    for own, entry in _retired(structures).items():
        target = None if entry.merged_into is None else structures.listed[entry.merged_into].segment.title
        holders = sum(own in case.outlined.values() for case in structures.cases.values())
        rows.append(replace(_row(entry, holders), retired=f"merged into {target}" if target else "dropped"))
    return tuple(rows)


def edit_structure(
    library: Library,
    structure: Name,
    *,
    name: str | None = None,
    color: Sequence[float] | None = None,
    code: str | None = None,
    absent_if_missing: bool | None = None,
    progress: Progress = SILENT,
) -> Library:
    """Change what a built library calls a structure. An argument that is None leaves that thing as it is.

    Parameters
    ----------
    library
        A built library, whose folder is changed.
    structure
        Its present name, or its label value.
    name
        A side in it, such as in `Parotid_L`, becomes the structure's side and goes into its code too.
    color
        Red, green and blue, from 0 to 1.
    code
        "scheme:value:meaning", such as "SCT:45289007:Parotid gland"; or Slicer's TerminologyEntry text; or "" for none.
    absent_if_missing
        Whether a case without the structure votes against it, as suits a lesion. Otherwise it has no say on it.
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
    >>> library = priorseg.library.edit_structure(library, "Ventricle", name="Third ventricle")
    >>> priorseg.library.list_structures(library)[0].name
    'Third ventricle'
    """

    def change(current: Library, structures: StructureList, listed: list[ListedStructure]) -> None:
        own = structures.ids[index := structures.find(structure)]
        entry, segment = listed[own], listed[own].segment
        if name is not None:
            segment = replace(segment, name=" ".join(name.split()) or None)
            if side_of(replace(entry.segment, terminology=None)):  # the side in its code came with its old name
                segment = with_coded_side(segment, None)
        if color is not None:
            segment = replace(segment, color=_checked_color(color))
        if code is not None:
            segment = replace(segment, terminology=_terminology(code, segment))
        if (name is not None or code is not None) and side_of(segment):
            segment = with_coded_side(segment, side_of(segment))
        missing = entry.absent_if_missing if absent_if_missing is None else bool(absent_if_missing)
        listed[own] = replace(entry, segment=segment, absent_if_missing=missing)
        if name is not None:
            _check_name_is_free(segment, [listed[other].segment for other in structures.ids if other != own])
        _check_side(current, structures, index, segment, progress)

    return _changed(library, change, progress)


def merge_structures(library: Library, merged: Sequence[Name], into: Name, *, progress: Progress = SILENT) -> Library:
    """Have some structures of a built library count as another from now on. `restore_structures` undoes this.

    Parameters
    ----------
    library
        A built library, whose folder is changed.
    merged
        The structures that go out of use, by name or label value.
    into
        The structure that they become part of. If it is named for one side, they must lie on that side.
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
    >>> library = priorseg.library.edit_structure(library, "Right nucleus", name="Nuclei")
    >>> library = priorseg.library.merge_structures(library, ["Left nucleus"], into="Nuclei")
    >>> priorseg.library.list_structures(library)[-1].retired
    'merged into Nuclei'
    """

    def change(current: Library, structures: StructureList, listed: list[ListedStructure]) -> None:
        target = structures.find(into)
        if not (others := set(map(structures.find, merged)) - {target}):
            raise InputError("merging takes at least two different structures")
        kept = structures.segments[target]
        if (side := side_of(kept)) and any(side_of(structures.segments[index]) is side.opposite for index in others):
            raise InputError(f"{kept.title} would lie on both sides; first give it a name without a side")
        for index in others:
            _check_side(current, structures, index, kept, progress)
            listed[structures.ids[index]] = replace(listed[structures.ids[index]], merged_into=structures.ids[target])

    return _changed(library, change, progress)


def drop_structures(library: Library, dropped: Sequence[Name], *, progress: Progress = SILENT) -> Library:
    """Leave some structures of a built library out of every later result. `restore_structures` undoes this.

    Parameters
    ----------
    library
        A built library, whose folder is changed.
    dropped
        The structures, by name or label value. At least one other must stay.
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
    >>> library = priorseg.library.drop_structures(library, ["Ventricle"])
    >>> [row.name for row in priorseg.library.list_structures(library) if not row.retired]
    ['Right nucleus', 'Left nucleus']
    """

    def change(current: Library, structures: StructureList, listed: list[ListedStructure]) -> None:
        ids = {structures.ids[structures.find(name)] for name in dropped}
        if ids == set(structures.ids):
            raise InputError("a library must keep at least one structure")
        for own in ids:
            listed[own] = replace(listed[own], dropped=True)

    return _changed(library, change, progress)


def restore_structures(library: Library, restored: Sequence[Name], *, progress: Progress = SILENT) -> Library:
    """Undo the merging or dropping of some structures.

    Parameters
    ----------
    library
        A built library, whose folder is changed.
    restored
        The structures, by name or label value. One whose name has been taken meanwhile gets "(restored)" after it.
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
    >>> library = priorseg.library.drop_structures(library, ["Ventricle"])
    >>> library = priorseg.library.restore_structures(library, ["Ventricle"])
    >>> [row.name for row in priorseg.library.list_structures(library) if row.retired]
    []
    """

    def change(current: Library, structures: StructureList, listed: list[ListedStructure]) -> None:
        retired = {entry.segment: own for own, entry in _retired(structures).items()}
        for name in restored:
            if (segment := find_segment(list(retired), name)) is None:
                raise InputError(f"the library has no merged or dropped structure called {name}")
            is_taken = any(other.title == segment.title for other in structures.segments)
            renamed = replace(segment, name=f"{segment.title} (restored)") if is_taken else segment
            listed[retired[segment]] = ListedStructure(renamed, listed[retired[segment]].absent_if_missing)

    return _changed(library, change, progress)


def _changed(
    library: Library, change: Callable[[Library, StructureList, list[ListedStructure]], None], progress: Progress
) -> Library:
    with changing(built_folder(library), progress) as store:
        current = Library.in_store(store)
        structures = structures_of(current, progress)
        listed = list(structures.listed)
        change(current, structures, listed)
        store.commit(StructureList(listed, structures.cases))
    return open_library(store.folder)


def _check_side(
    library: Library, structures: StructureList, structure: int, named: Segment, progress: Progress
) -> None:
    """Refuse to have a structure called `named` if that states a side, and a case shows it on the other."""
    if (side := side_of(named)) is None or side_of(structures.segments[structure]) is side:
        return
    ensure_compiled(progress)
    for name in structures.holders(structure)[:_SIDE_CASES]:
        own = next(segment for segment, index in structures.groups()[name].items() if index == structure)
        if (seen := side_in_case(library.case(name), own)) is side:
            return
        if seen is not None:
            title = structures.segments[structure].title
            raise InputError(f"{title} lies on the patient's {seen} in case {name}, so it is not {named.title}")


def _retired(structures: StructureList) -> dict[int, ListedStructure]:
    return {own: entry for own, entry in enumerate(structures.listed) if entry.dropped or entry.merged_into is not None}


def _row(entry: ListedStructure, cases: int) -> StructureInfo:
    segment, terminology = entry.segment, Terminology.parse(entry.segment.terminology)
    return StructureInfo(
        name=segment.title,
        value=segment.value,
        color=segment.color or default_color(segment.value),
        code=":".join(terminology.type) if terminology else "",
        side=str(side_of(segment) or ""),
        cases=cases,
        absent_if_missing=entry.absent_if_missing,
    )


def _check_name_is_free(segment: Segment, others: Sequence[Segment]) -> None:
    for other in others:
        if (spelling_key(other.title), side_of(other)) == (spelling_key(segment.title), side_of(segment)):
            raise InputError(f"the library has {other.title} already; if the two are one structure, merge them")


def _checked_color(color: Sequence[float]) -> tuple[float, float, float]:
    if len(color) != 3 or not all(0 <= part <= 1 for part in color):
        raise InputError("a colour needs red, green and blue, each from 0 to 1")
    return float(color[0]), float(color[1]), float(color[2])


def _terminology(code: str, segment: Segment) -> str | None:
    if not code.strip():
        return None
    if Terminology.parse(code) is not None:
        return code
    if (parts := _CODE.fullmatch(code)) is None:
        raise InputError(f"{code!r} is not a code; write it like SCT:45289007:Parotid gland")
    return Terminology.of_anatomy(Code(parts[1].strip(), parts[2].strip(), (parts[3] or segment.title).strip())).text()
