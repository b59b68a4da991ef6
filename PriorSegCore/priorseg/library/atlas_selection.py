"""Choose the atlases for a scan, and find where each should start."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from priorseg.fusion.parameters import FusionParameters
from priorseg.library.atlas import CoarseAtlas, Member
from priorseg.library.atlas_registration import CLOSE, PROBED, boundary_disagreement
from priorseg.library.cases import Library
from priorseg.library.label_alignment import LabelledPoints
from priorseg.library.restarts import JointPlacement, place_jointly
from priorseg.library.store import Store
from priorseg.library.structure_list import StructureList
from priorseg.library.template import align_to_template, labels_under
from priorseg.library.workspace import LocationHint, TargetScan, Workspace
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.registration.contrast import GradientAgreement, choose_metric
from priorseg.registration.detection import APART, holds_point, relative_distance
from priorseg.registration.linear import distortion, nearest_rigid
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.registration.placement import Placement, PlacementTarget, common_box, place_atlases
from priorseg.registration.registration_image import check_comparable
from priorseg.runtime import threads
from priorseg.sampling import Warp, transform_points
from priorseg.sampling.matrices import pyramid_step
from priorseg.segments.segmentation import Segment

_FROM_AFFINE, _FROM_TEMPLATE = (12, 12, 8), (0, 6, 5)  # iterations at each level
_STACK_VALUES = 100_000_000  # atlases times voxels times channels; bounds the memory and time of fusion
_FEWEST_ATLASES = 10  # atlases, however large the scan
_HOLDERS = 5  # the most cases that vote for the sake of a rare structure
_POSED = 7  # cases that say where the template lies
_CONTEXT = 4  # voxels more round a few structures, which lack neighbours to be aligned by
_UPRIGHT = 0.8  # the least cosine of a scan's turn from the template, for it to count as built
_ALIKE = 1.6  # and the largest ratio of their voxel sizes
_OTHER_CONTRAST = 0.95  # the score that a matched filter of edges alone needs
_TEMPLATE_ENOUGH = 0.8  # of the cases' own scores; a scan that matches the template worse is placed without it


class AtlasStart(NamedTuple):
    """The `warp` from the workspace to a case, made when it is needed, and the `iterations` that refine it."""

    warp: Callable[[], Warp]
    iterations: tuple[int, ...]

    @classmethod
    def affine(cls, placement: Placement) -> AtlasStart:
        """The start of a case that was placed by itself."""
        return cls(partial(Warp, np.linalg.inv(placement.matrix)), _FROM_AFFINE)


@dataclass(frozen=True)
class AtlasSelection:
    """The atlases chosen for a scan, with their initial transforms.

    `starts` has each chosen case, the most similar first. `target` is the scan as it was searched.

    `distortion` and `placement_score` are typical of the affine maps. `as_built` says that the scan lies and is sampled
    like the library's own cases, so that what was learned applies. `as_hinted` says that the anatomy was found where
    the user put it. `joint` says how the cases were placed, unless that was through a template. `pose` takes a
    built library's template into the scan. The `needed` cases vote for the sake of a rare structure.
    """

    target: PlacementTarget
    workspace: Workspace
    metric: type[Metric]
    starts: dict[Member, AtlasStart]
    structures: StructureList
    distortion: float
    placement_score: float
    as_built: bool
    as_hinted: bool
    pose: np.ndarray
    needed: frozenset[Member]
    joint: JointPlacement | None = None

    def fewer(self, count: int) -> AtlasSelection:
        """With those that are needed, and for each structure so many of the best cases that have a say on it."""
        lacking = {member: set(self.structures.lacking(member.name)) for member in self.starts}
        kept = {*self.needed, *list(self.starts)[:count]}
        for index in set().union(*lacking.values()):
            kept.update([own for own in self.starts if not own.mirrored and index not in lacking[own]][:count])
        members = [member for member in self.starts if member in kept]
        return replace(self, starts={member: self.starts[member] for member in members})


def select_atlases(
    image: sitk.Image,
    hint: LocationHint,
    library: Library,
    structures: StructureList,
    parameters: FusionParameters,
    progress: Progress,
    without: Collection[str] = (),
    mirrors: bool = True,
) -> AtlasSelection:
    """Rank through a built library's template if that serves, or else by placing every case.

    `without` names the cases that must not be used. With `mirrors`, they also serve in mirror image, if that is safe.
    """
    store = library.store
    sides = (False, True) if mirrors and store is not None and store.learned_state.mirror else (False,)
    names = [name for name in library.names if name not in without and name in structures.cases]
    if not (members := [Member(name, side) for name in names for side in sides]):
        raise library.error("none of its cases has anything outlined")
    inputs = _SelectionInputs(image, hint, library, structures, members, parameters)
    if store is not None and parameters.metric != "mutual-information" and _template_serves(inputs, store):
        if selection := _through_template(inputs, store, progress.part(0, 0.5)):
            return selection
        progress = progress.part(0.5, 1)
    return _case_by_case(inputs, progress)


class _SelectionInputs(NamedTuple):
    image: sitk.Image
    hint: LocationHint
    library: Library
    structures: StructureList
    members: list[Member]
    parameters: FusionParameters


def _case_by_case(inputs: _SelectionInputs, progress: Progress) -> AtlasSelection:
    image, hint, library, structures, members, parameters = inputs
    coarse_atlases = library.coarse_atlases(progress.part(0, 0.1))
    samples = [_labelled_points(inputs, member, coarse_atlases[member.name]) for member in members]
    atlas_images = [sample.image for sample in samples]
    spacing = float(np.median([coarse_atlas.spacing for coarse_atlas in coarse_atlases.values()]))
    subject = TargetScan(
        image, hint, spacing, float(np.median([item.overview.grid.extent.max() for item in atlas_images]))
    )
    for member, atlas_image in zip(members, atlas_images, strict=True):
        check_comparable(
            subject.target.overview, "the scan", atlas_image.overview, f"case {member.name} of the library"
        )

    def place(metric: type[Metric]) -> tuple[JointPlacement, GradientAgreement]:
        joint = place_jointly(samples, subject.target, metric, progress.part(0.1, 1))
        return joint, _contrast_evidence(joint, metric)

    metric, joint = choose_metric(parameters.metric, place)
    placements = dict(zip(members, joint.placements, strict=True))
    ranked = _best(placements, parameters.atlases)
    needed = [_best({member: placements[member] for member in group}, _HOLDERS) for group in _rare_holders(inputs)]
    # The anatomy may be larger or smaller than in the cases, and the detail that they can lend with it.
    spacings = [coarse_atlases[member.name].spacing * pyramid_step(own.matrix) for member, own in ranked.items()]
    subject.spacing = spacing = float(np.median(spacings))
    outline = np.concatenate([common_box(list(group.values())) for group in (ranked, *needed)])
    matrices = {member: own.matrix for group in (_best(ranked, 2 * _HOLDERS), *needed) for member, own in group.items()}
    workspace = subject.workspace(_box_of_used_structures(inputs, matrices, outline, spacing))
    chosen = _best(ranked, _atlases_within_memory(parameters.atlases, workspace))
    best = next(iter(chosen.values()))
    return AtlasSelection(
        target=subject.target,
        workspace=workspace,
        metric=metric,
        starts={member: AtlasStart.affine(own) for group in (chosen, *needed) for member, own in group.items()},
        structures=structures,
        distortion=float(np.median([distortion(placement.matrix) for placement in chosen.values()])),
        placement_score=float(np.median([placement.score for placement in joint.placements])),
        as_built=library.store is not None and metric is LocalCorrelation and _as_built(library.store, workspace, best),
        as_hinted=subject.agrees(outline),
        pose=np.eye(4) if library.store is None else _template_pose(library.store, _best(chosen, _POSED)),
        needed=frozenset().union(*needed),
        joint=joint,
    )


def _template_pose(store: Store, placements: Mapping[Member, Placement]) -> np.ndarray:
    """Where these cases put the template: the mean of those that lie near the most central."""
    poses = np.array([own.matrix @ store.read_warp(member).matrix for member, own in placements.items()])
    distances = np.array([[relative_distance(own, other, store.template.outline) for other in poses] for own in poses])
    return poses[distances[distances.sum(axis=1).argmin()] < APART].mean(axis=0)


def _contrast_evidence(joint: JointPlacement, metric: type[Metric]) -> GradientAgreement:
    """What `choose_metric` goes by. The edges of atlases in doubt agree only weakly, so there the filter decides.

    With intensities, it is not convinced in another contrast. With edges alone, it finds something in any scan.
    """
    same_contrast = GradientAgreement(1.0, 1.0)
    if joint.detection is None:
        return joint.agreement
    if metric is LocalCorrelation:
        return same_contrast if joint.is_convincing else joint.agreement._replace(signed=0.0)
    return joint.agreement if joint.are_independent or joint.detection >= _OTHER_CONTRAST else same_contrast


def _template_serves(inputs: _SelectionInputs, store: Store) -> bool:
    """Whether a few cases' labels lie close together on the template.

    Where they do not, the anatomy varies too much for one mean image to stand for it.
    """
    members = [member for member in inputs.members if not member.mirrored]
    grid = store.template.detail.grid

    def on_template(index: int) -> np.ndarray:
        atlas = inputs.library.outlined_atlas(members[index].name)
        return labels_under(store.read_warp(members[index]), atlas, inputs.structures, grid.cells())

    labels = np.array(threads.map_in_order(on_template, evenly_spaced(len(members), PROBED)))
    return boundary_disagreement(labels, grid.cells()) <= CLOSE * grid.finest


def _through_template(inputs: _SelectionInputs, store: Store, progress: Progress) -> AtlasSelection | None:
    image, hint, library, structures, members, parameters = inputs
    template = store.template
    subject = TargetScan(image, hint, template.detail.grid.finest, template.overview.grid.extent.max())
    check_comparable(subject.target.overview, "the scan", template.overview, "the library")
    (placed,), dependence = place_atlases([template], subject.target, LocalCorrelation, progress.part(0, 0.3))
    if not dependence.same_contrast or not _reaches_point(inputs, store, placed.matrix, subject.target.point):
        return None
    workspace = subject.workspace(placed.outline)
    alignment = align_to_template(template, workspace.volume, placed.matrix, progress.part(0.3, 0.9))
    if alignment.score < _TEMPLATE_ENOUGH * store.typical_score:
        return None

    # The template need not reach a structure that is new or rare, so the cases that have one are placed themselves.
    needed = []
    for group in _rare_holders(inputs, structures.of_ids(store.template_structures)):
        tried = [group[index] for index in evenly_spaced(len(group), 2 * _HOLDERS)]
        atlas_images = [library.outlined_atlas(member.name).image.coarse() for member in tried]
        own, _ = place_atlases(atlas_images, subject.target, LocalCorrelation, progress.silent())
        needed.append(_best(dict(zip(tried, own, strict=True)), _HOLDERS))
    outline = np.concatenate([placed.outline, *(common_box(list(group.values())) for group in needed)])
    if needed or structures.has_dropped:
        sampled = [member for member in map(Member, library.sample(_HOLDERS)) if member in members]
        matrices = {member: placed.matrix @ np.linalg.inv(store.read_warp(member).matrix) for member in sampled}
        matrices |= {member: own.matrix for group in needed for member, own in group.items()}
        workspace = subject.workspace(_box_of_used_structures(inputs, matrices, outline, subject.spacing))
    nodes = workspace.volume.grid.cells()
    to_template = alignment.warp.inverse(nodes)

    def similarity(member: Member) -> float:
        thumbnail = store.read_thumbnail(member)
        check_comparable(thumbnail, f"case {member.name}", alignment.thumbnail, "the scan")
        return LocalCorrelation(thumbnail, alignment.thumbnail).match(Warp()).score

    def through(member: Member) -> Warp:
        return to_template.then(store.read_warp(member), nodes)

    scores = threads.map_in_order(similarity, members, progress.part(0.9, 1), "Choosing atlases")
    order = np.argsort(np.negative(scores), kind="stable")[: _atlases_within_memory(parameters.atlases, workspace)]
    starts = {members[index]: AtlasStart(partial(through, members[index]), _FROM_TEMPLATE) for index in order}
    return AtlasSelection(
        target=subject.target,
        workspace=workspace,
        metric=LocalCorrelation,
        starts=starts | {member: AtlasStart.affine(own) for group in needed for member, own in group.items()},
        structures=structures,
        distortion=distortion(placed.matrix),
        placement_score=placed.score,
        as_built=_as_built(store, workspace, placed),
        as_hinted=subject.agrees(outline),
        pose=placed.matrix,
        needed=frozenset().union(*needed),
    )


def _reaches_point(inputs: _SelectionInputs, store: Store, pose: np.ndarray, point: np.ndarray | None) -> bool:
    """Whether the template, in this pose, puts the labels of most of a few cases on the user's point."""

    def reaches(member: Member) -> bool:
        assert point is not None
        points = CoarseAtlas.of(inputs.library.outlined_atlas(member.name)).points
        return holds_point(transform_points(pose @ np.linalg.inv(store.read_warp(member).matrix), points), point)

    members = [member for member in inputs.members if not member.mirrored]
    return point is None or bool(np.mean([reaches(members[own]) for own in evenly_spaced(len(members), PROBED)]) >= 0.5)


def structures_of_member(
    member: Member, segments: Iterable[Segment], structures: StructureList, partners: Mapping[int, int]
) -> frozenset[int]:
    """The structures that a member's own segments stand for.

    In mirror image each is its partner, by ID. One without a partner is on the wrong side, which is given as -1.
    """
    if not member.mirrored:
        return structures.of(member.name, segments)
    outlined = structures.cases[member.name].outlined
    found: set[int] = set()
    for own in (outlined[segment] for segment in segments if segment in outlined):
        if (partner := partners.get(own, partners.get(structures.in_use(own), -1))) >= 0:
            found |= structures.of_ids([partner])
        elif own in structures.index_of_id:
            found.add(-1)
    return frozenset(found)


def held_structures(member: Member, structures: StructureList, partners: Mapping[int, int]) -> frozenset[int]:
    """The structures that a member has outlined."""
    return structures_of_member(member, structures.cases[member.name].outlined, structures, partners)


def lacking_structures(member: Member, structures: StructureList, partners: Mapping[int, int]) -> frozenset[int]:
    """The structures that a member was not outlined for."""
    if not member.mirrored:
        return frozenset(structures.lacking(member.name))
    paired = structures.of_ids(partners.values())
    missing = set(range(len(structures.segments))) - held_structures(member, structures, partners)
    return frozenset(index for index in missing if index not in paired or not structures.is_absent_if_missing(index))


def _labelled_points(inputs: _SelectionInputs, member: Member, atlas: CoarseAtlas) -> LabelledPoints:
    partners = dict(inputs.library.store.learned_state.mirror) if inputs.library.store else {}
    groups = (structures_of_member(member, group, inputs.structures, partners) for group in atlas.classes)
    structures = np.array([min(group, default=-1) for group in groups])[atlas.codes]
    if (structures >= 0).any():  # else it has only dropped ones
        points, structures = atlas.points[structures >= 0], structures[structures >= 0]
    else:
        points, structures = atlas.points, np.full(len(structures), len(inputs.structures.segments))
    if member.mirrored:
        return LabelledPoints(atlas.image.mirrored(), atlas.label_grid, points * (1, 1, -1), structures)
    return LabelledPoints(atlas.image, atlas.label_grid, points, structures)


def _box_of_used_structures(
    inputs: _SelectionInputs, matrices: Mapping[Member, np.ndarray], outline: np.ndarray, spacing: float
) -> np.ndarray:
    """`outline`, or if structures were dropped, the part of it where cases with these `matrices` put the others."""
    structures, corners = inputs.structures, []
    groups = structures.groups() if structures.has_dropped else {}
    for member, matrix in matrices.items():
        if not member.mirrored and groups.get(member.name):
            own = inputs.library.outlined_atlas(member.name).corners_round(groups[member.name])
            corners += [] if own is None else [transform_points(matrix, own)]
    if not corners:
        return outline
    low, high = np.min(corners, axis=(0, 1)) - _CONTEXT * spacing, np.max(corners, axis=(0, 1)) + _CONTEXT * spacing
    return np.clip([low, high], outline.min(axis=0), outline.max(axis=0))


def _best(placements: Mapping[Member, Placement], count: int) -> dict[Member, Placement]:
    return dict(sorted(placements.items(), key=lambda pair: -pair[1].score)[:count])


def _rare_holders(inputs: _SelectionInputs, reached: Collection[int] | None = None) -> list[list[Member]]:
    """The cases that have each structure which few were outlined for, or which is not among those `reached`.

    Some of them must vote however little they resemble the scan, and their labels must lie in the workspace.
    """
    structures, usable = inputs.structures, set(inputs.members)
    groups = {
        tuple(member for member in map(Member, structures.holders(index)) if member in usable)
        for index in range(len(structures.segments))
        if not structures.is_absent_if_missing(index)
        and (not structures.is_common(index) or (reached is not None and index not in reached))
    }
    return [list(group) for group in sorted(groups) if group]


def _as_built(store: Store, workspace: Workspace, placement: Placement) -> bool:
    grid = workspace.volume.grid
    upright = nearest_rigid(placement.matrix, np.zeros(3)).diagonal().min() > _UPRIGHT
    ratios = (grid.spacing / store.template.detail.grid.spacing)[grid.axes]
    return bool(upright and np.abs(np.log(ratios)).max() < np.log(_ALIKE))


def _atlases_within_memory(count: int, workspace: Workspace) -> int:
    return min(count, max(_STACK_VALUES // workspace.volume.array.size, _FEWEST_ATLASES))
