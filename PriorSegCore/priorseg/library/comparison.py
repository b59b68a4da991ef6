"""Register a few of a library's cases to an outlined one, to see where its segments lie among their structures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.rules import FUSION_RULES
from priorseg.library import sides
from priorseg.library.atlas import Atlas, prepare_atlas
from priorseg.library.atlas_selection import AtlasSelection, select_atlases
from priorseg.library.atlas_warping import WarpedAtlases, warp_atlases
from priorseg.library.cases import Library
from priorseg.library.structure_list import StructureList
from priorseg.library.workspace import LocationHint
from priorseg.progress import Progress
from priorseg.registration.header_faults import FLIPPED, HALF_TURN, TURNED_BY_HALF
from priorseg.registration.metrics import LocalCorrelation
from priorseg.sampling import Warp
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.segments.segmentation import Case, Segment

_FEW = FusionParameters("vote", atlases=5)
_MOST_VOXELS = 1_000_000  # round the labels; a finer scan is binned
_UNSEEN_OVERLAP = 0.6  # stands for the Dice between cases where only one has the structure
_SOME_PLACE, _FIRM_PLACE = 0.3, 0.5  # the Dice between cases of a structure that has a usual place, and a firm one
_ON, _OFF = 0.6, 0.15  # of that Dice: the least for a segment to lie on the structure, and the most to lie elsewhere
_SHARED = 0.45  # and the least for it to hold that structure beside another of the same size
_WEAK, _POOR = 0.8, 0.55  # of the match between the library's own cases


@dataclass(frozen=True)
class CaseComparison:
    """How an outlined scan agrees with a library's cases, once they are registered to it.

    `overlaps` gives each outlined segment's Dice with each structure, and `usual` that between the library's cases.

    `score` is the case's match with those, and `has_failed` says that their result on it would be judged a failure.
    `same_contrast` says that it has their contrast, and `header_fault` why its header looks wrong, if it does.
    """

    overlaps: dict[Segment, np.ndarray]
    usual: np.ndarray
    score: float
    has_failed: bool
    same_contrast: bool
    header_fault: str | None

    def has_a_place(self, structure: int) -> bool:
        """Whether the cases have a structure in the same place, unlike a lesion."""
        return bool(self.usual[structure] >= _SOME_PLACE)

    def lies_on(self, segment: Segment, structure: int) -> bool:
        """Whether a segment overlaps a structure about as the cases' own outlines of it do."""
        return self.has_a_place(structure) and bool(self.overlaps[segment][structure] >= _ON * self.usual[structure])

    def covers(self, segment: Segment, structure: int) -> bool:
        """Whether a segment may hold a structure as well as another, as both glands of a pair under one label."""
        usual = self.usual[structure]
        return bool(usual >= _FIRM_PLACE and self.overlaps[segment][structure] >= _SHARED * usual)

    def misses(self, segment: Segment, structure: int) -> bool:
        """Whether a segment hardly touches the place of a structure that has one."""
        return self.has_a_place(structure) and bool(self.overlaps[segment][structure] < _OFF * self.usual[structure])

    def lies_apart(self, segment: Segment, structure: int) -> bool:
        """Whether a segment misses a structure whose place is firm enough to outweigh a name."""
        return bool(self.usual[structure] >= _FIRM_PLACE) and self.misses(segment, structure)

    def pairs_by_place(self, segments: list[Segment], structures: set[int]) -> dict[Segment, int]:
        """A structure of its own for each of these segments that lies on one. The largest overlaps go first."""
        found = [(own, index) for own in segments for index in sorted(structures) if self.lies_on(own, index)]
        pairs: dict[Segment, int] = {}
        for own, index in sorted(found, key=lambda pair: -self.overlaps[pair[0]][pair[1]]):
            if own not in pairs and index not in pairs.values():
                pairs[own] = index
        return pairs


def compare_case(case: Case, library: Library, structures: StructureList, progress: Progress) -> CaseComparison:
    """Register the five cases that are most like `case` to it."""
    image, atlas = _binned(case)
    selection = select_atlases(image, LocationHint(), library, structures, _FEW, progress.part(0, 0.5))
    warped = warp_atlases(selection, library, FUSION_RULES["vote"], progress.part(0.5, 1))
    grid = warped.stack.grid
    members = np.array(
        [[index in group for group in warped.classes] for index in range(len(structures.segments))], float
    )
    own_members = np.array([[segment in group for group in atlas.classes] for segment in atlas.segments], float)

    # A segment may reach beyond the workspace, so its size comes from its own voxels.
    own = Warp().resample_labels(atlas.labels, atlas.label_grid, grid)
    counts = np.bincount(atlas.labels[atlas.labels != ABSTAIN], minlength=len(atlas.classes))
    own_sizes = own_members @ counts * atlas.label_grid.spacing.prod() / grid.spacing.prod()
    shared, total = np.zeros((2, len(atlas.segments), len(members)))
    for labels, sizes in zip(warped.stack.labels, _sizes(warped, members), strict=True):
        joint = _joint_histogram(own, labels, len(atlas.classes), len(warped.classes))
        shared += own_members @ joint @ members.T * (sizes > 0)
        total += (own_sizes[:, None] + sizes) * (sizes > 0)
    overlaps = dict.fromkeys(case.segmentation.segments, np.zeros(len(members)))
    overlaps |= dict(zip(atlas.segments, 2 * shared / np.maximum(total, 1), strict=True))
    same_contrast, fault = (
        selection.metric is LocalCorrelation,
        _header_fault(selection, warped, library, progress.silent()),
    )
    return CaseComparison(
        overlaps, _usual_overlaps(warped, members), warped.fit.score, bool(warped.failure), same_contrast, fault
    )


def doubts_about(
    comparison: CaseComparison, library: Library, structures: StructureList, progress: Progress
) -> list[str]:
    """The reasons why a case may not belong in a library, judged by how well its own cases match one another."""
    is_placed = bool(comparison.pairs_by_place(list(comparison.overlaps), set(range(len(structures.segments)))))
    if comparison.header_fault == FLIPPED:
        return [FLIPPED]
    if not comparison.same_contrast:
        return ["the scan has another contrast than the library's cases" + ("" if is_placed else ", or other anatomy")]
    share = _POOR if is_placed else _WEAK
    # A case matches the template, which is a mean, better than it matches another case.
    if library.store is None or comparison.score < share * library.store.typical_score:
        typical = _typical_score(library, structures, progress)
        if comparison.score < share * typical:
            figures = f"match {comparison.score:.2f}, where {typical:.2f} is typical"
            return [f"the scan does not look like the library's cases, and may show other anatomy ({figures})"]
    if not is_placed and (comparison.has_failed or any(map(comparison.has_a_place, range(len(structures.segments))))):
        return ["no segment lies on any of the library's structures, so the scan may show other anatomy"]
    return [comparison.header_fault] if comparison.header_fault else []


def _binned(case: Case) -> tuple[sitk.Image, Atlas]:
    """The case's image, binned if its labels are very large, and its atlas in the frame of that."""
    if (atlas := prepare_atlas(case)) is None:
        raise InputError(f"case {case.name} has nothing outlined")
    grid = atlas.label_grid
    spacing = grid.voxel_width * (grid.size / _MOST_VOXELS) ** (1 / grid.axes.sum())
    factors = np.clip(np.rint(spacing / np.array(case.image.GetSpacing())), 1, case.image.GetSize()).astype(int)
    if grid.size <= _MOST_VOXELS or factors.max() == 1:
        return case.image, atlas
    image = sitk.BinShrink(case.image, factors.tolist())
    binned = prepare_atlas(replace(case, image=image))
    return (image, binned) if binned else (case.image, atlas)


def _sizes(warped: WarpedAtlases, members: np.ndarray) -> np.ndarray:
    """The voxels of each structure in each warped case, and 0 for one that it was not outlined for."""
    counts = [np.bincount(labels[labels != ABSTAIN], minlength=members.shape[1]) for labels in warped.stack.labels]
    return counts @ members.T * [[index not in own for index in range(len(members))] for own in warped.lacking]


def _joint_histogram(first: np.ndarray, second: np.ndarray, rows: int, columns: int) -> np.ndarray:
    both = (first != 0) & (first != ABSTAIN) & (second != 0) & (second != ABSTAIN)
    codes = first[both].astype(np.int64) * columns + second[both]
    return np.bincount(codes, minlength=rows * columns).reshape(rows, columns)


def _usual_overlaps(warped: WarpedAtlases, members: np.ndarray) -> np.ndarray:
    """Each structure's Dice between the warped cases that have it. That of a lesion which few have is 0."""
    labels, count = warped.stack.labels, len(warped.classes)
    sizes = _sizes(warped, members)
    shared, total = np.zeros((2, len(members)))
    for first, second in combinations(range(len(labels)), 2):
        both = (sizes[first] > 0) & (sizes[second] > 0)
        shared += both * (members @ _joint_histogram(labels[first], labels[second], count, count) * members).sum(axis=1)
        total += both * (sizes[first] + sizes[second])
    expected = [not warped.structures.is_absent_if_missing(index) for index in range(len(members))]
    return np.where(total > 0, 2 * shared / np.maximum(total, 1), _UNSEEN_OVERLAP * np.any(sizes, axis=0) * expected)


def _header_fault(selection: AtlasSelection, warped: WarpedAtlases, library: Library, progress: Progress) -> str | None:
    if sides.fits_only_mirrored(selection, library, progress):
        return FLIPPED
    return TURNED_BY_HALF if warped.turn > HALF_TURN else None


def _typical_score(library: Library, structures: StructureList, progress: Progress) -> float:
    """The match of one of the library's cases with its others. A lone case leaves only the usual limit to go by."""
    names = sorted(structures.cases)
    if len(names) < 2:
        return LocalCorrelation.poor_score / _WEAK
    name = names[len(names) // 2]
    image, _ = _binned(library.case(name))
    selection = select_atlases(image, LocationHint(), library, structures, _FEW, progress.part(0, 0.5), without=[name])
    return warp_atlases(selection, library, FUSION_RULES["vote"], progress.part(0.5, 1)).fit.score
