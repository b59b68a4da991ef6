"""Register the chosen atlases to a scan, and resample their images and labels onto it for label fusion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.fusion.rules import FusionRule
from priorseg.fusion.stack import AtlasStack
from priorseg.library import quality_control
from priorseg.library.atlas import Atlas, Member
from priorseg.library.atlas_registration import MovingAtlas, register_atlases
from priorseg.library.atlas_selection import AtlasSelection, held_structures, lacking_structures, structures_of_member
from priorseg.library.cases import Library
from priorseg.library.extents import StructureExtents
from priorseg.library.library_fit import LibraryFit, find_failure
from priorseg.library.missing_labels import abstain_where_guessed, complete_labels
from priorseg.library.partial_outlines import EXTRAPOLATED
from priorseg.library.structure_list import StructureList
from priorseg.library.witnesses import COMPARED, Witnesses
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.registration.contrast import match_contrast
from priorseg.registration.header_faults import turn_against_headers
from priorseg.registration.metrics import LocalCorrelation
from priorseg.result import Failure
from priorseg.runtime import threads
from priorseg.sampling import Warp
from priorseg.sampling.grid import MIN_LENGTH
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.sampling.matrices import pyramid_step

_CHECK_ONLY = (12, 12, 1)  # iterations; an affine method is deformed briefly, as only that shows a failed alignment


@dataclass(frozen=True)
class WarpedAtlases:
    """Atlas images and labels resampled onto the scan, after failed registrations were dropped.

    Attributes
    ----------
    stack, members
        The resampled voxels, and the case that each atlas in them came from.
    structures, classes
        The library's structures, and those that each class of the stack stands for.
    lacking
        The structures that each member was not outlined for.
    notes
        What is special about each case.
    left_out
        The reason for each case that could not vote.
    extents, matrices
        Those of each member's classes in its own scan, and the affine map from there into this scan.
    witnesses, fit
        What judges a result, and what it says of the library's fit to the scan.
    turn
        Most members are turned against the headers by at least so many degrees.
    failure
        Why their vote must not be trusted, if so.
    """

    stack: AtlasStack
    members: list[Member]
    structures: StructureList
    classes: list[frozenset[int]]
    lacking: list[frozenset[int]]
    notes: dict[str, tuple[str, ...]]
    left_out: dict[str, str]
    extents: list[StructureExtents]
    matrices: list[np.ndarray]
    witnesses: Witnesses
    fit: LibraryFit
    turn: float
    failure: Failure | None


def warp_atlases(selection: AtlasSelection, library: Library, method: FusionRule, progress: Progress) -> WarpedAtlases:
    """Register each chosen atlas to the workspace as `method` needs it, and drop those that fail."""
    structures, members = selection.structures, list(selection.starts)
    names = list(dict.fromkeys(member.name for member in members))
    read = threads.map_in_order(library.outlined_atlas, names, progress.part(0, 0.05), "Reading the library")
    atlases = dict(zip(names, read, strict=True))
    partners = dict(library.store.learned_state.mirror) if library.store else {}
    classes = structures.classes(read)
    numbers = {group: number for number, group in enumerate(classes)}
    stack = AtlasStack.around(selection.workspace.volume, len(members), len(classes))

    fixed, frame = selection.workspace.volume, selection.workspace.frame
    flat, turns = min(frame.grid.shape) < MIN_LENGTH, np.zeros(len(members))

    def prepare(index: int) -> tuple[Atlas, MovingAtlas]:
        member = members[index]
        atlas = atlases[member.name].mirrored() if member.mirrored else atlases[member.name]
        groups = [structures_of_member(member, group, structures, partners) for group in atlas.classes]
        labels = atlas.labels_as([numbers.get(group, ABSTAIN) for group in groups])
        start = selection.starts[member].warp()
        turns[index] = turn_against_headers(start.matrix, frame.to_patient, atlas.image.to_patient, flat)
        iterations = selection.starts[member].iterations if method.deformable else _CHECK_ONLY
        return atlas, MovingAtlas(atlas.image.detail, labels, atlas.label_grid, start, iterations)

    oriented, moving = zip(*threads.map_in_order(prepare, range(len(members)), progress.silent()), strict=True)
    registered = register_atlases(fixed, moving, selection.metric, progress.part(0.05, 0.9), thorough=method.deformable)
    warps, scores = zip(*registered, strict=True)
    guessed: dict[int, np.ndarray] = {}

    def warp_one(index: int) -> np.ndarray | None:
        atlas, warp = oriented[index], warps[index] if method.deformable else Warp(moving[index].start.matrix)
        stack.labels[index] = warp.resample_labels(moving[index].labels, atlas.label_grid, stack.grid)
        if atlas.status is not None:
            guessed[index] = warp.resample_labels(atlas.status, atlas.label_grid, stack.grid) == EXTRAPOLATED
        return _warp_image(stack, index, atlas, warp, selection, method)

    cues = threads.map_in_order(warp_one, range(len(members)), progress.part(0.9, 1), "Aligning atlases")
    stack.cues.extend(cue for cue in cues if cue is not None)
    lacking = [lacking_structures(member, structures, partners) for member in members]
    abstain_where_guessed(stack, guessed)
    stack, classes = complete_labels(stack, classes, lacking)
    is_selection = bool(library.wanted) or structures.has_dropped  # then a sound case may have none of them
    held = [held_structures(member, structures, partners) for member in members] if is_selection else None
    agreement = quality_control.agreements(stack, held)
    has_sides = len(structures.segments) > 1
    if flat and not has_sides:  # a picture of one structure may lie any way round
        turns[:] = 0
    outliers = quality_control.outlier_atlases(scores, agreement)
    if has_sides and not flat:
        outliers = quality_control.turned_atlases(turns, outliers) | outliers
    kept = [index for index in range(len(members)) if index not in outliers]
    nothing = "it has none of the chosen structures" if library.wanted else "nothing in it is outlined"
    left_out = {name: nothing for name in library.names if name not in structures.cases}
    left_out |= {members[index].title: reason for index, reason in sorted(outliers.items())}
    score, turn = float(np.median(np.take(scores, kept))), float(np.quantile(turns[kept], 0.25))
    judged = stack = stack.keep(kept)
    if not method.deformable:  # the witnesses know only what is usual after deformation
        few = [kept[index] for index in evenly_spaced(len(kept), COMPARED)]
        judged = AtlasStack.around(fixed, len(few), stack.classes)
        for place, index in enumerate(few):
            judged.labels[place] = warps[index].resample_labels(
                moving[index].labels, moving[index].label_grid, stack.grid
            )
            _warp_image(judged, place, oriented[index], warps[index], selection, method)
    witnesses = Witnesses.of(judged)
    fit = LibraryFit.of(
        selection,
        witnesses,
        classes,
        score=score,
        agreement=quality_control.typical(agreement[kept]),
        progress=progress.silent(),
    )
    extents = [
        StructureExtents.of_atlas(moving[index].labels, moving[index].label_grid, len(numbers)) for index in kept
    ]
    members, lacking = [members[index] for index in kept], [lacking[index] for index in kept]
    notes = {name: atlas.notes for name, atlas in atlases.items()}
    return WarpedAtlases(
        stack=stack,
        members=members,
        structures=structures,
        classes=classes,
        lacking=lacking,
        notes=notes,
        left_out=left_out,
        extents=extents,
        matrices=[np.linalg.inv(moving[index].start.matrix) for index in kept],
        witnesses=witnesses,
        fit=fit,
        turn=turn,
        failure=find_failure(selection, fit, turn, library.store.yardstick if library.store else None),
    )


def _warp_image(
    stack: AtlasStack, index: int, atlas: Atlas, warp: Warp, selection: AtlasSelection, method: FusionRule
) -> np.ndarray | None:
    """Put one atlas's image in the stack. Returns the cue that the method asks for."""
    fixed, detail = selection.workspace.volume, atlas.image.detail

    def image(warp: Warp) -> np.ndarray:
        values = warp.resample(detail.at(fixed.grid.finest * pyramid_step(warp.matrix)), stack.grid).values
        if selection.metric is not LocalCorrelation:  # patches can be compared only within one contrast
            values = np.array([match_contrast(*pair) for pair in zip(values, stack.target, strict=True)])
        return stack.match_intensities(values)

    stack.images[index] = image(warp)
    if method.cue == "jacobian":
        return Warp().resample(warp.jacobian_determinant(), stack.grid).values
    return image(Warp(warp.matrix)) if method.cue else None
