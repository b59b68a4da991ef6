"""Build a library, and change a built one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from priorseg import threads
from priorseg.compilation import ensure_compiled
from priorseg.errors import InputError
from priorseg.io import write_image, write_segmentation
from priorseg.io.outputs import check_new_folder, new_folder
from priorseg.library.atlas import Atlas, prepare_atlas
from priorseg.library.cases import Library, open_library
from priorseg.library.knowledge import Knowledge
from priorseg.library.learning import learn
from priorseg.library.mirroring import find_mirror, place_mirrored
from priorseg.library.store import Entry, Store
from priorseg.library.structures import Structures
from priorseg.library.template import align, make_template
from priorseg.progress import SILENT, Progress
from priorseg.registration.anatomy import Anatomy, check_comparable
from priorseg.registration.metrics import LocalCorrelation
from priorseg.registration.placement import Target, place
from priorseg.segmentation import Case

_SAMPLED = 6  # cases that are tried in mirror image


def build_library(library: Library, folder: str | Path, learning: bool = True, progress: Progress = SILENT) -> Library:
    """Copy a library into a new folder with a template, each case's alignment to it, and what its cases teach.

    Cases also serve in mirror image where that is safe. With `learning`, which takes most of the time, cases are
    segmented from one another and a corrector of the errors is trained.

    The folder appears whole or not at all. One in use is never replaced, as it may hold the only copy of a case.
    """
    folder = Path(folder)
    check_new_folder(folder, library.folder)
    ensure_compiled(progress)
    sketches = library.sketches(progress.part(0, 0.05))
    if empty := [name for name in library.names if name not in sketches]:
        raise InputError(f"case {empty[0]} has nothing outlined; outline it or take it out of the folder")
    template = make_template(library, sketches, progress.part(0.05, 0.15))
    structures = Structures({name: sketch.segments for name, sketch in sketches.items()})
    sample = [library.outlined_atlas(name) for name in library.sample(_SAMPLED)]
    mirror = find_mirror(template, sample, structures, progress.part(0.15, 0.2))
    classes = tuple(tuple(sorted(group)) for group in structures.classes(sample))
    starts = _starts([sketch.anatomy for sketch in sketches.values()], template, bool(mirror), progress.part(0.2, 0.25))
    with new_folder(folder) as temporary:
        store = Store.create(temporary, template)
        store.write_knowledge(Knowledge(structures.segments, tuple(mirror.items()), classes))

        def add(index: int) -> None:
            name = library.names[index]
            case, atlas = library.case(name), library.outlined_atlas(name)
            _store(store, case, atlas, starts[index], name in library.presegmented, progress.silent())

        threads.map_in_order(add, range(len(starts)), progress.part(0.25, 0.35), "Aligning the cases")
        if learning:
            store.write_knowledge(learn(library.stored_in(store), store, progress.part(0.35, 1)))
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
    (starts,) = _starts([atlas.anatomy], store.template, bool(store.knowledge.mirror), progress.part(0, 0.3))
    _store(store, case, atlas, starts, presegmented, progress.part(0.3, 1))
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
    check_new_folder(Path(folder), library.folder)
    with new_folder(Path(folder)) as temporary:
        for index, name in enumerate(library.names):
            progress.update(index / len(library.names), "Writing the cases")
            case, stem = library.case(name), quote(name, " ()+,", errors="surrogatepass").replace(".", "%2E")
            if (temporary / "images" / f"{stem}.nrrd").exists():
                raise InputError(f"case {name}: its name differs from another's only in letter case")
            write_image(case.image, temporary / "images" / f"{stem}.nrrd")
            write_segmentation(case.segmentation, temporary / "labels" / f"{stem}.seg.nrrd")


def _built(library: Library) -> Store:
    if library.store is None:
        raise library.error("is not a built library, and only those are changed; build it first")
    return Store(library.store.folder)


def _starts(
    anatomies: Sequence[Anatomy], template: Anatomy, mirror: bool, progress: Progress
) -> list[list[np.ndarray]]:
    """For each anatomy, the matrix from the template into it, and with `mirror` also into its mirror image."""
    placed, _ = place(anatomies, Target.of(template), LocalCorrelation, progress)

    def sides(index: int) -> list[np.ndarray]:
        matrix = placed[index].matrix
        matrices = [matrix, place_mirrored(anatomies[index], matrix, template)] if mirror else [matrix]
        return list(map(np.linalg.inv, matrices))

    return threads.map_in_order(sides, range(len(placed)), progress.silent())


def _store(
    store: Store, case: Case, atlas: Atlas, starts: list[np.ndarray], presegmented: bool, progress: Progress
) -> None:
    alignments = []
    for side, start in enumerate(starts):
        detail = atlas.anatomy.detail if side == 0 else atlas.anatomy.detail.mirrored()
        share = progress.part(side / len(starts), (side + 1) / len(starts))
        alignments.append(align(store.template, detail, start, share))
    segments = case.segmentation.segments
    outlined = tuple(index for index, segment in enumerate(segments) if segment in atlas.segments)
    entry = Entry(case.name, segments, outlined, len(case.segmentation.layers), alignments[0].score, presegmented)
    store.add(case, entry, alignments)
