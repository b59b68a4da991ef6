"""A library: outlined cases that are read when first needed."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from pathlib import Path

from priorseg.errors import InputError
from priorseg.io import CaseFiles, find_cases, read_case, read_label_names
from priorseg.io.confinement import outside
from priorseg.io.manifests import LIBRARY
from priorseg.io.mask_folders import mask_files, number_structures
from priorseg.io.segmentations import list_segments
from priorseg.library.atlas import Atlas, CoarseAtlas, prepare_atlas
from priorseg.library.outlines import Named, outlined_box, without_background
from priorseg.library.records import LinkedCases, Origin
from priorseg.library.store import Store
from priorseg.library.structure_list import StructureChoice, StructureList, StructureNames, as_choice, wanted_names
from priorseg.library.transactions import finish_interrupted
from priorseg.progress import Progress
from priorseg.runtime import threads
from priorseg.segments.matching import find_segment, is_ignore
from priorseg.segments.segmentation import Case, Segment

MAX_CASES = 5000
_NAMED_LINKS = 5  # in a message
_KEPT_BYTES = 800_000_000  # of prepared atlases; the rest of a larger library is read again when needed


class Library:
    """Outlined cases by name. `store` is the folder's prepared content if the library is built, and None if not.

    `structures` is its list, which for plain cases is None until `structures_of` has read them. `links` gives, for each
    case that is a link to files outside the folder, where it leads. Only the structures that are `wanted`
    serve, if any are named.
    """

    def __init__(
        self, readers: Mapping[str, Callable[[], Case]], folder: Path | None = None, store: Store | None = None
    ) -> None:
        self.folder = folder
        if not 1 <= len(readers) <= MAX_CASES:
            raise self.error(f"has {len(readers)} cases; a library holds from 1 to {MAX_CASES}")
        self.names = tuple(sorted(readers))
        self.store = store
        self.structures = store.structure_list() if store else None
        self.presegmented = {name for name, entry in store.entries.items() if entry.presegmented} if store else set()
        self.completed = {name for name, entry in store.entries.items() if entry.completed} if store else set()
        self.links: dict[str, str] = {}
        self.may_copy_links = False
        self.series: str | None = None  # the choice in a DICOM export
        self.wanted: StructureChoice = ()
        self.named_files: NamedFiles | None = None
        self._selections: dict[StructureChoice, Library] = {}
        self._readers = readers
        self._atlases: dict[str, Atlas | None] = {}
        self._coarse_atlases: dict[str, CoarseAtlas | None] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    @classmethod
    def in_store(cls, store: Store) -> Library:
        """The built library that has this store."""
        return cls({name: partial(store.read_case, name) for name in store.entries}, store.folder, store)

    def case(self, name: str) -> Case:
        """Read one case, with its segments as they were given."""
        return self._readers[name]()

    def with_cases(self, cases: Sequence[Case], structures: StructureList, origin: Origin) -> Library:
        """These cases and some more, in memory, with a list of `structures` for all. The folder is not changed."""
        library = self._copy()
        library._readers = {**self._readers, **readers_in_memory(cases)}
        library.names = tuple(sorted({*self.names, *(case.name for case in cases)}))
        library.store, library.structures = None, structures
        if self.wanted:  # the choice is in `structures` by now, and must not drop what the new cases bring
            library.wanted, library.names = (), tuple(sorted(structures.cases))
        library._atlases, library._coarse_atlases = dict(self._atlases), dict(self._coarse_atlases)
        library.presegmented = self.presegmented | {case.name for case in cases if origin.presegmented}
        library.completed = self.completed | {case.name for case in cases if origin.completed}
        return library

    def origin(self, name: str) -> Origin:
        """Where a case's outlines come from."""
        return Origin(name in self.presegmented, name in self.completed)

    @property
    def unreviewed(self) -> set[str]:
        """The pre-segmented cases that were not completed. They vote, but teach nothing."""
        return (self.presegmented - self.completed) & set(self.names)

    def check_may_copy(self) -> None:
        """Raise `LinkedCases` unless the scans may go into something that the user could pass on."""
        if not self.may_copy_links:
            refuse_links(self.folder, {name: self.links[name] for name in self.names if name in self.links})

    def only(self, names: Collection[str]) -> Library:
        """Some of these cases, without what a build has learned from all. The prepared atlases are shared."""
        library = self._copy()
        library.names, library.store = tuple(name for name in self.names if name in names), None
        library.structures = self.structures and self.structures.only(library.names)
        return library

    def stored_in(self, store: Store) -> Library:
        """This library with a store of the same cases. The two share the atlases that have been prepared."""
        library = self._copy()
        library.store = store
        return library

    def with_structures(self, names: str | Sequence[str | int]) -> Library:
        """This library for only some of its structures, by name or value; or for all, if none is given.

        Text may list them with commas between. `Spinal cord=Myelon` is one structure that cases call by either name.
        """
        if not (wanted := as_choice(names)):
            return self
        if wanted not in self._selections:
            self._selections[wanted] = library = self._copy()
            library.wanted = wanted
            if self.named_files is not None:  # the others need not even be read
                library._readers = {**self._readers, **self.named_files.readers(wanted)}
                library._atlases, library._coarse_atlases, library._bytes, library.structures = {}, {}, 0, None
        return self._selections[wanted]

    def _copy(self) -> Library:
        library = copy(self)
        library._selections = {}
        return library

    def channels(self) -> int:
        """The number of channels in the first case's image."""
        return self.case(self.names[0]).image.GetNumberOfComponentsPerPixel()

    def atlas(self, name: str) -> Atlas | None:
        """One case ready for alignment, or None if nothing in it is outlined. It is kept for later scans."""
        if name in self._atlases:
            return self._atlases[name]
        atlas = prepare_atlas(self.case(name))
        with self._lock:
            if self._bytes < _KEPT_BYTES:
                self._atlases[name] = atlas
                self._bytes += atlas.nbytes if atlas else 0
        return atlas

    def outlined_atlas(self, name: str) -> Atlas:
        """The atlas of a case that is known to have outlines."""
        if (atlas := self.atlas(name)) is None:
            raise InputError(f"case {name} has nothing outlined")
        return atlas

    def coarse_atlas(self, name: str) -> CoarseAtlas | None:
        """The coarse form of `atlas(name)`. It is always kept."""
        if name not in self._coarse_atlases:
            atlas = self.atlas(name)
            self._coarse_atlases[name] = CoarseAtlas.of(atlas) if atlas else None
        return self._coarse_atlases[name]

    def coarse_atlases(self, progress: Progress) -> dict[str, CoarseAtlas]:
        """The coarse atlas of each case that has anything outlined. Cases are read as needed."""
        read = threads.map_in_order(self.coarse_atlas, self.names, progress, "Reading the library")
        return {
            name: coarse_atlas for name, coarse_atlas in zip(self.names, read, strict=True) if coarse_atlas is not None
        }

    def sample(self, most: int) -> tuple[str, ...]:
        """Up to `most` of the names, at even steps from the first."""
        return self.names[:: ceil(len(self.names) / most)]

    def error(self, problem: str) -> InputError:
        """The error to raise about the library as a whole."""
        return InputError(f"{self.folder or 'the library'}: {problem}")


def open_library(folder: str | Path, *, copy_linked: bool = False, series: str | None = None) -> Library:
    """Open a library of outlined cases. Only file names and DICOM headers are read now.

    Parameters
    ----------
    folder
        A folder of cases, a DICOM export or a built library.
    copy_linked
        A folder of cases may hold links to scans elsewhere. They always serve to segment, but only with this do they go
        into a built library, an atlas, a model or a report.
    series
        In a DICOM export, the number or description of the scans or of the outlines to take.

    Returns
    -------
    Library
        It reads each case when that is first needed.

    Examples
    --------
    >>> import priorseg
    >>> priorseg.open_library("cases").names
    ('case-1', 'case-2', 'case-3')
    """
    folder = Path(folder)
    if LIBRARY.is_folder(folder):
        finish_interrupted(store := Store(folder))
        return Library.in_store(store)
    cases = find_cases(folder, series=series)
    mask_folders = [files.labels for files in cases if files.labels.is_dir()]
    names = {} if cases[0].series else read_label_names(folder)
    names = number_structures((name for own in mask_folders for name in mask_files(own)), names)
    library = Library({files.name: partial(read_plain_case, files, names) for files in cases}, folder)
    library.links = {files.name: link for files in cases if (link := outside(folder, files.paths))}
    library.may_copy_links = copy_linked
    library.series = series
    if cases[0].series or len(mask_folders) == len(cases):
        library.named_files = NamedFiles(cases, names)
    return library


def refuse_links(folder: Path | None, links: Mapping[str, str]) -> None:
    """Raise `LinkedCases` if there are any `links`, which give where the cases from outside a folder really lie."""
    if links:
        shown = ", ".join(f"{name} ({target})" for name, target in list(links.items())[:_NAMED_LINKS])
        more = f" and {len(links) - _NAMED_LINKS} more" if len(links) > _NAMED_LINKS else ""
        raise LinkedCases(
            f"{folder}: these cases are links to files outside it: {shown}{more}. "
            "To copy them too, give --copy-linked, or copy_linked=True in Python",
            links,
        )


def library_from_cases(cases: Sequence[Case]) -> Library:
    """Make a library of cases that are in memory.

    Parameters
    ----------
    cases
        Scans with their outlines. Their names must differ.

    Returns
    -------
    Library
        A library without a folder.

    Examples
    --------
    >>> from priorseg.io import find_cases, read_case
    >>> from priorseg.library import library_from_cases
    >>> library_from_cases([read_case(files) for files in find_cases("cases")[:2]]).names
    ('case-1', 'case-2')
    """
    return Library(readers_in_memory([without_background(case) for case in cases]))


def readers_in_memory(cases: Sequence[Named]) -> dict[str, Callable[[], Named]]:
    """For each case's name, a function that returns the case. Raises `InputError` if a name comes twice."""
    if repeated := [name for name, times in Counter(case.name for case in cases).items() if times > 1]:
        raise InputError(f"two cases are both called {repeated[0]}")
    return {case.name: partial(cases.__getitem__, index) for index, case in enumerate(cases)}


@dataclass(frozen=True)
class NamedFiles:
    """Cases whose structures are named without reading a voxel: DICOM outlines, or a mask for each structure."""

    cases: Sequence[CaseFiles]
    names: Mapping[int, Segment]

    @property
    def is_export(self) -> bool:
        """Whether they are a DICOM export, in which a structure that is missing was not needed for that patient."""
        return self.cases[0].series is not None

    def readers(self, choice: StructureChoice) -> dict[str, Callable[[], Case]]:
        """A way to read each case with only the chosen structures."""
        wanted = self.wanted(choice)

        def is_wanted(segment: Segment) -> bool:
            return is_ignore(segment) or any(find_segment([segment], name) for own in wanted for name in own)

        def read(files: CaseFiles) -> Case:
            case = read_plain_case(files, self.names, is_wanted)
            if self.is_export or outlined_box(case.segmentation) is not None:
                return case
            return read_plain_case(files, self.names)  # so that it can be aligned, and vote against them

        return {files.name: partial(read, files) for files in self.cases}

    @cached_property
    def exported(self) -> StructureList:
        """The list of a DICOM export, from the headers alone. Each structure has a value of its own."""
        named = StructureList.of_names(
            {
                files.name: [segment for path in (files.labels, *files.more_labels) for segment in list_segments(path)]
                for files in self.cases
            }
        )
        return named.with_values_of(())

    def wanted(self, choice: StructureChoice) -> StructureNames:
        """The names of each chosen structure. In an export a value is the list's, as each patient has other numbers."""
        if not self.is_export:
            return wanted_names(choice, list(self.names.values()))
        segments = self.exported.segments

        def name_for(given: str) -> str:
            listed = find_segment(segments, given) if given.isdecimal() else None
            return listed.title if listed else given

        return tuple(tuple(map(name_for, own)) for own in wanted_names(choice, segments))


def read_plain_case(
    files: CaseFiles, names: Mapping[int, Segment], wanted: Callable[[Segment], bool] | None = None
) -> Case:
    """A case of a library that is not built, without its background. The arguments are those of `read_case`."""
    return without_background(read_case(files, names, wanted=wanted))
