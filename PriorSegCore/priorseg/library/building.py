"""Build a library, and change a built one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np

from priorseg import threads
from priorseg.compilation import ensure_compiled
from priorseg.errors import InputError
from priorseg.io import atomic_path, write_image, write_segmentation
from priorseg.library.atlas import Atlas, prepare_atlas
from priorseg.library.cases import Library, open_library
from priorseg.library.placement import Target, place
from priorseg.library.store import Entry, Store
from priorseg.library.template import align, make_template
from priorseg.progress import SILENT, Progress
from priorseg.registration.anatomy import check_comparable
from priorseg.registration.metrics import LocalCorrelation
from priorseg.segmentation import Case


def build_library(library: Library, folder: str | Path, progress: Progress = SILENT) -> Library:
    """Copy a library into a new folder with a template and each case's alignment to it, so that scans take less time.

    The folder appears whole or not at all. One in use is never replaced, as it may hold the only copy of a case.
    """
    folder = Path(folder)
    _check_new(folder, library)
    ensure_compiled(progress)
    sketches = threads.map_in_order(library.sketch, library.names, progress.part(0, 0.1), "Reading the cases")
    anatomies = []
    for name, sketch in zip(library.names, sketches, strict=True):
        if sketch is None:
            raise InputError(f"case {name} has nothing outlined; outline it or take it out of the folder")
        anatomies.append(sketch.anatomy)
        check_comparable(sketch.anatomy.overview, f"case {name}", anatomies[0].overview, f"case {library.names[0]}")
    template = make_template(library, anatomies, progress.part(0.1, 0.45))
    placed, _ = place(anatomies, Target.of(template), LocalCorrelation, progress.part(0.45, 0.55))
    with _new_folder(folder) as temporary:
        store = Store.create(temporary, template)

        def add(index: int) -> None:
            name = library.names[index]
            presegmented = name in library.presegmented
            _store(
                store,
                library.case(name),
                library.outlined_atlas(name),
                placed[index].matrix,
                presegmented,
                progress.silent(),
            )

        threads.map_in_order(add, range(len(placed)), progress.part(0.55, 1), "Aligning the cases")
    return open_library(folder)


def add_case(library: Library, case: Case, presegmented: bool = False, progress: Progress = SILENT) -> Library:
    """Add a case to a built library, and return the library reopened. The other cases are not touched.

    `presegmented` records that the outlines began as this product's own result.
    """
    store = _built(library)
    if case.name in store.entries:
        raise InputError(f"{store.folder}: already has a case called {case.name}; remove it or choose another name")
    ensure_compiled(progress)
    if (atlas := prepare_atlas(case)) is None:
        raise InputError(f"case {case.name} has nothing outlined")
    check_comparable(atlas.anatomy.overview, f"case {case.name}", store.template.overview, "the library")
    (placed,), _ = place([atlas.anatomy], Target.of(store.template), LocalCorrelation, progress.part(0, 0.3))
    _store(store, case, atlas, placed.matrix, presegmented, progress.part(0.3, 1))
    return open_library(store.folder)


def remove_cases(library: Library, names: Sequence[str]) -> Library:
    """Delete a built library's copies of some cases, and return the library reopened. Originals are never deleted."""
    store = _built(library)
    if unknown := [name for name in names if name not in store.entries]:
        raise InputError(f"{store.folder}: has no case called {unknown[0]}")
    if set(names) == set(store.entries):
        raise InputError(f"{store.folder}: a library must keep at least one case")
    for name in set(names):
        store.remove(name)
    return open_library(store.folder)


def export_cases(library: Library, folder: str | Path, progress: Progress = SILENT) -> None:
    """Write the cases as `images/*.nrrd` and `labels/*.seg.nrrd` in a new folder, which is itself a library."""
    _check_new(Path(folder), library)
    with _new_folder(Path(folder)) as temporary:
        for index, name in enumerate(library.names):
            progress.update(index / len(library.names), "Writing the cases")
            case, stem = library.case(name), quote(name, safe=" ()+,").replace(".", "%2E")
            if (temporary / "images" / f"{stem}.nrrd").exists():
                raise InputError(f"case {name}: its name differs from another's only in letter case")
            write_image(case.image, temporary / "images" / f"{stem}.nrrd")
            write_segmentation(case.segmentation, temporary / "labels" / f"{stem}.seg.nrrd")


def _check_new(folder: Path, library: Library) -> None:
    if library.folder is not None and folder.resolve().is_relative_to(library.folder.resolve()):
        raise InputError(f"{folder}: lies in the input folder {library.folder}; choose another place")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists; choose a new or empty folder")


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    with atomic_path(folder.resolve()) as temporary:
        yield temporary
        if folder.exists():
            folder.resolve().rmdir()  # Windows cannot rename over an empty folder


def _built(library: Library) -> Store:
    if library.store is None:
        raise InputError(
            f"{library.folder or 'the library'}: is not a built library, and only those are changed; build it first"
        )
    return Store(library.store.folder)


def _store(store: Store, case: Case, atlas: Atlas, matrix: np.ndarray, presegmented: bool, progress: Progress) -> None:
    alignment = align(store.template, atlas.anatomy.detail, np.linalg.inv(matrix), progress)
    segments = case.segmentation.segments
    outlined = tuple(index for index, segment in enumerate(segments) if segment in atlas.segments)
    entry = Entry(case.name, segments, outlined, len(case.segmentation.layers), alignment.score, presegmented)
    store.add(case, entry, alignment)
