"""Build a library, put cases into a built one, and take them out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from priorseg.errors import InputError
from priorseg.io import write_image, write_segmentation
from priorseg.io.outputs import check_new_folder, new_folder
from priorseg.learning.budget import LearningParameters, has_pytorch
from priorseg.library.atlas import Atlas, CoarseAtlas, prepare_atlas
from priorseg.library.cases import Library, open_library
from priorseg.library.corrector_training import train_corrector
from priorseg.library.learning import trained_model
from priorseg.library.outlines import as_listed
from priorseg.library.records import Origin
from priorseg.library.store import Alignment, LearnedState, Store, StoredCase, TemplateRecord, case_id
from priorseg.library.structure_discovery import structures_of
from priorseg.library.structure_list import StructureList
from priorseg.library.symmetry import find_mirror, place_mirrored
from priorseg.library.template import align_to_template, make_template, place_cases, template_cases
from priorseg.library.transactions import LOCK, built_folder, changing
from priorseg.progress import SILENT, Progress
from priorseg.registration.registration_image import RegistrationImage
from priorseg.runtime import threads
from priorseg.runtime.compilation import ensure_compiled
from priorseg.segments.segmentation import Case

_SAMPLED = 6  # cases that are tried in mirror image


def build_library(
    library: Library,
    folder: str | Path,
    *,
    learning: bool = True,
    minutes: float | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Library:
    """Prepare a library for quicker and more accurate results, in a new folder.

    The folder gets a copy of each case, a template, each case's alignment to that, and what was learned from them.
    Cases also serve in mirror image where that is safe.

    Parameters
    ----------
    library
        The cases, which are not changed.
    folder
        It must be new or empty, and appears whole or not at all. One in use is never replaced, as it may hold the only
        copy of a case.
    learning
        Also train networks on the cases, or without PyTorch a corrector of fusion's errors. This takes most of the
        time, and needs four cases.
    minutes, seed
        For the networks, as in `learn`.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Library
        The built library.

    Examples
    --------
    >>> import priorseg
    >>> library = priorseg.build_library(priorseg.open_library("cases"), "built", learning=False)
    >>> library.names
    ('case-1', 'case-2', 'case-3')
    """
    folder, parameters = Path(folder), LearningParameters.of(minutes, seed)
    check_new_folder(folder, library.folder)
    library.check_may_copy()
    ensure_compiled(progress)
    trains_networks = learning and has_pytorch()
    prepared = 0.1 if trains_networks else 0.35 if learning else 1
    progress, for_learning = progress.part(0, prepared), progress.part(prepared, 1)
    coarse_atlases = library.coarse_atlases(progress.part(0, 0.15))
    if library.wanted and coarse_atlases:  # some cases may have none of those structures
        library = library.only(coarse_atlases)
    if empty := [name for name in library.names if name not in coarse_atlases]:
        raise InputError(f"case {empty[0]} has nothing outlined; outline it or take it out of the folder")
    structures = structures_of(library, progress.silent())
    template = make_template(library, coarse_atlases, progress.part(0.15, 0.45))
    sample = [library.outlined_atlas(name) for name in library.sample(_SAMPLED)]
    mirror, ids = find_mirror(template, sample, structures, progress.part(0.45, 0.6)), structures.ids
    learned_state = LearnedState(
        tuple((ids[own], ids[partner]) for own, partner in mirror.items()),
        tuple(tuple(ids[index] for index in sorted(group)) for group in structures.classes(sample)),
    )
    starts = _starts(list(coarse_atlases.values()), template, bool(mirror), progress.part(0.6, 0.7))
    with new_folder(folder) as temporary:
        store = Store.create(temporary, template, _template_record(0, library.names, structures), structures.listed)
        (temporary / LOCK).touch()
        store.write_learned_state(learned_state)

        def add(index: int) -> None:
            name = library.names[index]
            case, atlas = library.case(name), library.outlined_atlas(name)
            alignments = _alignments(template, atlas, starts[index], progress.silent())
            store.add(case, _entry(case, structures, alignments, library.origin(name)), alignments)

        threads.map_in_order(add, range(len(starts)), progress.part(0.7, 1), "Aligning the cases")
        if trains_networks:
            if trained := trained_model(library.stored_in(store), store, None, parameters, for_learning):
                store.write_model(trained[0])
                store.write_yardstick(trained[1])
        elif learning:
            train_corrector(library.stored_in(store), structures, store, for_learning)
    return open_library(folder)


def store_cases(
    store: Store, cases: Sequence[Case], structures: StructureList, origin: Origin, progress: Progress
) -> None:
    """Put new cases into a store that is `changing`, with a list of `structures` that has them too."""
    aligned = []
    for index, case in enumerate(cases):
        share, atlas = progress.part(index / len(cases), (index + 1) / len(cases)), prepare_atlas(case)
        if atlas is None:
            raise InputError(f"case {case.name} has nothing outlined")
        in_detail = replace(CoarseAtlas.of(atlas), image=atlas.image)
        (starts,) = _starts([in_detail], store.template, bool(store.learned_state.mirror), share.part(0, 0.3))
        aligned.append(_alignments(store.template, atlas, starts, share.part(0.3, 1)))
    if structures.listed != store.manifest.structures:  # first, as a structure that no case has yet does no harm
        store.commit(structures)
    for case, alignments in zip(cases, aligned, strict=True):
        store.add(case, _entry(case, structures, alignments, origin), alignments)


def remove_cases(library: Library, names: Sequence[str], *, progress: Progress = SILENT) -> Library:
    """Delete a built library's copies of some cases. Originals are never deleted.

    If one of their scans is in the template, that is made again from the other cases, which are aligned with it anew.
    The networks and the corrector that learned from them are deleted too; `learn` trains new networks.

    Parameters
    ----------
    library
        A built library, whose folder is changed.
    names
        The cases to remove. At least one other must stay.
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
    >>> priorseg.library.remove_cases(library, ["case-2"]).names
    ('case-1', 'case-3')
    """
    with changing(built_folder(library), progress) as store:
        if unknown := [name for name in names if name not in store.entries]:
            raise InputError(f"{store.folder}: has no case called {unknown[0]}")
        if set(names) == set(store.entries):
            raise InputError(f"{store.folder}: a library must keep at least one case")
        ensure_compiled(progress)
        structures = structures_of(Library.in_store(store), progress).only(set(store.entries) - set(names))
        record = store.manifest.template
        if not structures.segments:
            raise InputError(f"{store.folder}: the other cases have only dropped structures; restore one first")
        if record.cases is not None and not set(record.cases) & set(map(case_id, names)):
            store.commit(structures, removed=set(names))
        else:
            record, scores = _prepare_template(store, structures, progress)
            store.commit(structures, record, set(names), scores)
    return open_library(store.folder)


def export_cases(library: Library, folder: str | Path, *, progress: Progress = SILENT) -> None:
    """Write a library's cases as ordinary files, with its present names for the structures.

    Parameters
    ----------
    library
        Any library.
    folder
        A new folder. It gets `images/*.nrrd` and `labels/*.seg.nrrd`, and so is itself a library.
    progress
        Reports on the work, and can cancel it.

    Examples
    --------
    >>> from priorseg.library import export_cases, open_library
    >>> export_cases(open_library("cases"), "exported")
    >>> open_library("exported").names
    ('case-1', 'case-2', 'case-3')
    """
    check_new_folder(Path(folder), library.folder)
    library.check_may_copy()
    ensure_compiled(progress)
    structures, progress = structures_of(library, progress.part(0, 0.2)), progress.part(0.2, 1)
    with new_folder(Path(folder)) as temporary:
        for index, name in enumerate(library.names):
            progress.update(index / len(library.names), "Writing the cases")
            case = as_listed(library.case(name), structures)
            if name in structures.cases and not case.segmentation.segments:  # all that it has was dropped
                continue
            stem = quote(name, " ()+,", errors="surrogatepass").replace(".", "%2E")
            if (temporary / "images" / f"{stem}.nrrd").exists():
                raise InputError(f"case {name}: its name differs from another's only in letter case")
            write_image(case.image, temporary / "images" / f"{stem}.nrrd")
            write_segmentation(case.segmentation, temporary / "labels" / f"{stem}.seg.nrrd")


def _template_record(generation: int, names: Sequence[str], structures: StructureList) -> TemplateRecord:
    common = tuple(own for index, own in enumerate(structures.ids) if structures.is_common(index))
    return TemplateRecord(generation, tuple(map(case_id, template_cases(names))), common)


def _prepare_template(
    store: Store, structures: StructureList, progress: Progress
) -> tuple[TemplateRecord, dict[str, float]]:
    """Write a template of the cases in `structures` beside the present one. Returns its record, and their scores."""
    library = Library.in_store(store).only(structures.cases)
    coarse_atlases = library.coarse_atlases(progress.part(0, 0.1))
    template, names = make_template(library, coarse_atlases, progress.part(0.1, 0.4)), list(coarse_atlases)
    record = _template_record(store.manifest.template.generation + 1, names, structures)
    starts = _starts(
        list(coarse_atlases.values()), template, bool(store.learned_state.mirror), progress.part(0.4, 0.55)
    )
    store.prepare_template(template, record)

    def realign(index: int) -> float:
        alignments = _alignments(template, library.outlined_atlas(names[index]), starts[index], progress.silent())
        store.prepare_alignments(names[index], record, alignments)
        return alignments[0].score

    scores = threads.map_in_order(realign, range(len(names)), progress.part(0.55, 1), "Aligning the other cases")
    return record, dict(zip(names, scores, strict=True))


def _starts(
    atlases: Sequence[CoarseAtlas], template: RegistrationImage, mirror: bool, progress: Progress
) -> list[list[np.ndarray]]:
    """For each anatomy, the matrix from the template into it, and with `mirror` also into its mirror image."""
    placed = place_cases(atlases, template, progress)

    def sides(index: int) -> list[np.ndarray]:
        matrix = placed[index].matrix
        matrices = [matrix, place_mirrored(atlases[index].image, matrix, template)] if mirror else [matrix]
        return list(map(np.linalg.inv, matrices))

    return threads.map_in_order(sides, range(len(placed)), progress.silent())


def _alignments(
    template: RegistrationImage, atlas: Atlas, starts: list[np.ndarray], progress: Progress
) -> list[Alignment]:
    alignments = []
    for side, start in enumerate(starts):
        detail = atlas.image.detail if side == 0 else atlas.image.detail.mirrored()
        alignments.append(
            align_to_template(template, detail, start, progress.part(side / len(starts), (side + 1) / len(starts)))
        )
    return alignments


def _entry(case: Case, structures: StructureList, alignments: list[Alignment], origin: Origin) -> StoredCase:
    segments, own = case.segmentation.segments, structures.cases[case.name]
    outlined = tuple(index for index, segment in enumerate(segments) if segment in own.outlined)
    entry = StoredCase(case.name, segments, outlined, len(case.segmentation.layers), alignments[0].score)
    return replace(entry, presegmented=origin.presegmented, completed=origin.completed).with_structures(own)
