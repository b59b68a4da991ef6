"""List what a library holds and what is amiss in it, and point out the cases whose labels look wrong."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import mode

import numpy as np

from priorseg.consensus import vote
from priorseg.library.atlas import CoarseAtlas, Member
from priorseg.library.cases import Library
from priorseg.library.structure_discovery import structures_of
from priorseg.library.structure_list import StructureList
from priorseg.library.template import align_to_template, labels_under, make_template, place_cases, unsupported
from priorseg.numerics import dice_table
from priorseg.progress import SILENT, Progress
from priorseg.runtime import threads
from priorseg.runtime.compilation import ensure_compiled
from priorseg.runtime.wording import counted
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.segments.segmentation import Segment

_FEWEST_CASES = 3
_MOST_VOXELS = 200_000_000  # of all cases together, as they are compared
_MOST_VOXELS_EACH = 2_000_000
_CLEAR = 0.5  # the typical Dice that a structure needs for any case to stand out
_DEVIATIONS = 4.0  # how far below the typical Dice a suspect lies
_LEAST_GAP = 0.2  # and how far at the least, in Dice
_DEVIATIONS_A_MAD = 1.48  # a Gaussian's standard deviation over its median absolute deviation
_WEAK_SCORE = 0.7  # of the typical case's


def find_suspects(library: Library, *, progress: Progress = SILENT) -> dict[str, list[str]]:
    """Find the cases that are empty or incomplete, or whose structures lie elsewhere than the other cases'.

    All cases are registered to the library's mean image, and each is compared with their vote. This finds exchanged
    labels, outlines of another scan, and structures that are far too small or large. It does not find a slightly
    careless outline.

    Parameters
    ----------
    library
        Any library. Labels are compared only if it has three or more cases.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    dict
        The reasons against each suspect case, by its name.

    Examples
    --------
    >>> from priorseg.library import find_suspects, open_library
    >>> find_suspects(open_library("cases"))
    {}
    """
    ensure_compiled(progress)
    contents = check_library(library, progress=progress.part(0, 0.2))
    found = {name: list(faults) for name, faults in contents.faults.items()}
    coarse_atlases = {
        name: coarse_atlas
        for name in library.names
        if name in contents.usable and (coarse_atlas := library.coarse_atlas(name))
    }
    if len(coarse_atlases) >= _FEWEST_CASES:
        structures = structures_of(library, progress.silent()).only(coarse_atlases)
        labels, unmatched = _labels_on_template(library, coarse_atlases, structures, progress.part(0.2, 1))
        for name, reasons in zip(coarse_atlases, _reasons(labels, structures), strict=True):
            found[name] += reasons
        for name in unmatched:
            found[name].append("where it is outlined, its scan looks nothing like the other cases")
    return {name: reasons for name, reasons in found.items() if reasons}


def _labels_on_template(
    library: Library, coarse_atlases: dict[str, CoarseAtlas], structures: StructureList, progress: Progress
) -> tuple[np.ndarray, list[str]]:
    """Each case's structures, counted from 1, on one grid, and the cases whose placement the images do not bear out."""
    names, store = list(coarse_atlases), library.store
    if store is None:
        template = make_template(library, coarse_atlases, progress.part(0, 0.3))
        placed = place_cases(list(coarse_atlases.values()), template, progress.part(0.3, 0.4))
        unmatched = [names[index] for index in unsupported(placed)]
    else:
        template, unmatched = store.template, []  # `stored_remarks` has those
    grid = template.detail.grid.coarsened(min(_MOST_VOXELS / len(names), _MOST_VOXELS_EACH))

    def warp_labels(index: int) -> np.ndarray:
        atlas = library.outlined_atlas(names[index])
        if store is None:
            warp = align_to_template(
                template, atlas.image.detail, np.linalg.inv(placed[index].matrix), progress.silent()
            ).warp
        else:
            warp = store.read_warp(Member(atlas.name))
        return labels_under(warp, atlas, structures, grid)

    labels = threads.map_in_order(warp_labels, range(len(names)), progress.part(0.4, 1), "Comparing the cases")
    return np.array(labels), unmatched


def _reasons(labels: np.ndarray, structures: StructureList) -> list[list[str]]:
    titles = [segment.title for segment in structures.segments]
    usual, count = vote(labels).labels.astype(np.int64), len(titles) + 1
    dice, rivals = np.empty((len(labels), len(titles))), np.empty((len(labels), len(titles)), int)
    for index, own in enumerate(labels):
        seen = own != ABSTAIN
        joint = np.bincount(usual[seen] + count * own[seen].astype(np.int64), minlength=count**2).reshape(count, -1)
        pairs = dice_table(joint)[1:, 1:]
        dice[index] = np.where(joint[1:].any(axis=1), pairs.diagonal(), np.nan)
        rivals[index] = np.where(pairs.max(axis=1) > _CLEAR, pairs.argmax(axis=1), range(len(titles)))

    reasons: list[list[str]] = [[] for _ in labels]
    for structure, scores in enumerate(dice.T):
        if len(known := scores[np.isfinite(scores)]) < _FEWEST_CASES or (typical := np.median(known)) < _CLEAR:
            continue
        gap = max(_DEVIATIONS * _DEVIATIONS_A_MAD * np.median(np.abs(known - typical)), _LEAST_GAP)
        for index in np.flatnonzero(scores < typical - gap).tolist():
            if (rival := rivals[index, structure]) != structure:
                reasons[index].append(f"{titles[structure]} lies where the other cases have {titles[rival]}")
            else:
                figures = f"Dice {scores[index]:.2f}, where {typical:.2f} is typical"
                reasons[index].append(f"{titles[structure]} disagrees with the other cases ({figures})")
    return reasons


@dataclass(frozen=True)
class LibraryContents:
    """A library's structures, what is amiss in each case, and the cases that can vote.

    `coverage` says of each structure how many cases have it, and what it means that the others do not. `links` gives
    where each case leads that comes from outside the folder.
    """

    segments: tuple[Segment, ...]
    faults: dict[str, list[str]]
    usable: frozenset[str]
    presegmented: frozenset[str]
    coverage: tuple[str, ...]
    links: dict[str, str]

    @property
    def remarks(self) -> dict[str, list[str]]:
        """For each case, whatever there is to say of it."""
        remarks = {name: list(faults) for name, faults in self.faults.items()}
        for name, said in remarks.items():
            if name in self.presegmented:
                said.append("pre-segmented by PriorSeg")
            if name in self.links:
                said.append(f"comes from outside the folder: {self.links[name]}")
        return remarks


def check_library(library: Library, *, progress: Progress = SILENT) -> LibraryContents:
    """Read every case, so that a damaged file is named, and find the empty, incomplete and unusual ones.

    Parameters
    ----------
    library
        Any library.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    LibraryContents
        The structures as `segments`, each case's `faults` and `remarks`, and the cases that are `usable`.

    Examples
    --------
    >>> from priorseg.library import check_library, open_library
    >>> check_library(open_library("cases")).faults
    {'case-1': [], 'case-2': [], 'case-3': []}
    """
    ensure_compiled(progress)
    coarse_atlases = library.coarse_atlases(progress)
    structures = structures_of(library, progress.silent())
    recorded = stored_remarks(library)
    remarks = {name: recorded.get(name, []) for name in library.names}
    overviews = {name: coarse_atlas.image.overview for name, coarse_atlas in coarse_atlases.items()}
    kinds = {name: (overview.grid.axes.sum(), len(overview.array)) for name, overview in overviews.items()}
    usual = mode(kinds.values()) if kinds else None
    for name, said in remarks.items():
        if name not in coarse_atlases:
            said.append("nothing is outlined")
            continue
        said.extend(coarse_atlases[name].notes)
        if lacking := structures.describe_lacking(name):
            said.insert(0, lacking)
        if kinds[name] != usual:
            dimensions, channels = kinds[name]
            kind = f"{dimensions}D with {counted(channels, 'channel')}"
            said.append(f"is {kind}, unlike most cases, so the library cannot be used")
    usable = frozenset(name for name, kind in kinds.items() if kind == usual)
    coverage = tuple(map(structures.describe_holders, range(len(structures.segments))))
    for files in library.named_files.cases if library.named_files and library.named_files.is_export else ():
        if remarks.get(files.name):  # its name does not say which patient it is
            remarks[files.name].append(f"its outlines are {files.labels}")
    return LibraryContents(
        structures.segments, remarks, usable, frozenset(library.presegmented), coverage, library.links
    )


def stored_remarks(library: Library) -> dict[str, list[str]]:
    """What a built library records against its cases, without reading any."""
    if library.store is None:
        return {}
    entries, typical = library.store.entries, library.store.typical_score
    remarks: dict[str, list[str]] = {name: [] for name in entries}
    for name, entry in entries.items():
        if entry.score < _WEAK_SCORE * typical:
            remarks[name].append(f"matches the others poorly ({entry.score:.2f}, where {typical:.2f} is typical)")
    return remarks
