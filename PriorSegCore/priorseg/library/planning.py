"""Choose the atlases for a scan, and find where each should start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import SimpleITK as sitk

from priorseg import threads
from priorseg.fusion.parameters import FusionParameters
from priorseg.library.atlas import Member
from priorseg.library.cases import Library
from priorseg.library.store import Store
from priorseg.library.template import align
from priorseg.library.workspace import Hint, Subject, Workspace
from priorseg.progress import Progress
from priorseg.registration.anatomy import check_comparable
from priorseg.registration.contrast import choose_metric
from priorseg.registration.linear import distortion, nearest_rigid
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.registration.placement import Placement, consensus_outline, place
from priorseg.sampling import Warp
from priorseg.segmentation import Segment

_FROM_AFFINE, _FROM_TEMPLATE = (12, 12, 8), (0, 6, 5)  # iterations at each level
_STACK_VALUES = 100_000_000  # atlases times voxels times channels; bounds the memory and time of fusion
_FEWEST_AFFORDED = 10  # atlases, however large the scan
_UPRIGHT = 0.8  # the least cosine of a scan's turn from the template, for it to count as built
_ALIKE = 1.6  # and the largest ratio of their voxel sizes
_TEMPLATE_ENOUGH = 0.8  # of the cases' own scores; a scan that matches the template worse is planned without it


@dataclass(frozen=True)
class Plan:
    """`starts` gives the warp from the workspace to each chosen case, the most similar first.

    `segments` holds what every case has outlined, chosen or not. `distortion` is typical of the affine maps.
    `as_built` says that the scan lies and is sampled like the library's own cases, so that what was learned applies.
    `as_hinted` says that the anatomy was found where the user put it.
    """

    workspace: Workspace
    metric: type[Metric]
    starts: dict[Member, Callable[[], Warp]]
    iterations: tuple[int, ...]
    segments: dict[str, tuple[Segment, ...]]
    distortion: float
    as_built: bool
    as_hinted: bool


def make_plan(
    image: sitk.Image,
    hint: Hint,
    library: Library,
    parameters: FusionParameters,
    progress: Progress,
    without: str | None = None,
) -> Plan:
    """Plan through the template of a built library, or else by placing every case. `without` names one not to use."""
    store = library.store
    sides = (False, True) if store is not None and store.knowledge.mirror else (False,)
    members = [Member(name, side) for name in library.names if name != without for side in sides]
    if store is not None and parameters.metric != "mutual-information":
        if plan := _through_template(image, hint, store, members, parameters.atlases, progress.part(0, 0.5)):
            return plan
        progress = progress.part(0.5, 1)
    return _case_by_case(image, hint, library, members, parameters, progress)


def _case_by_case(
    image: sitk.Image,
    hint: Hint,
    library: Library,
    members: list[Member],
    parameters: FusionParameters,
    progress: Progress,
) -> Plan:
    sketches = library.sketches(progress.part(0, 0.4))
    members = [member for member in members if member.name in sketches]
    if not members:
        raise library.error("none of its cases has anything outlined")
    anatomies = [
        sketches[name].anatomy.mirrored() if mirrored else sketches[name].anatomy for name, mirrored in members
    ]
    spacing = float(np.median([sketch.spacing for sketch in sketches.values()]))
    subject = Subject(image, hint, spacing, float(np.median([item.overview.grid.extent.max() for item in anatomies])))
    for member, anatomy in zip(members, anatomies, strict=True):
        check_comparable(subject.target.overview, "the scan", anatomy.overview, f"case {member.name} of the library")

    metric, placed = choose_metric(
        parameters.metric, lambda metric: place(anatomies, subject.target, metric, progress.part(0.4, 1))
    )
    ranked = sorted(zip(members, placed, strict=True), key=lambda pair: -pair[1].score)[: parameters.atlases]
    outline = consensus_outline([placement for _, placement in ranked])
    workspace = subject.workspace(outline)
    chosen = dict(ranked[: _affordable(parameters.atlases, workspace)])
    return Plan(
        workspace,
        metric,
        {member: partial(Warp, np.linalg.inv(placement.matrix)) for member, placement in chosen.items()},
        _FROM_AFFINE,
        {name: sketch.segments for name, sketch in sketches.items()},
        float(np.median([distortion(placement.matrix) for placement in chosen.values()])),
        library.store is not None and metric is LocalCorrelation and _as_built(library.store, workspace, ranked[0][1]),
        subject.agrees(outline),
    )


def _through_template(
    image: sitk.Image, hint: Hint, store: Store, members: list[Member], count: int, progress: Progress
) -> Plan | None:
    template = store.template
    subject = Subject(image, hint, template.detail.grid.finest, template.overview.grid.extent.max())
    check_comparable(subject.target.overview, "the scan", template.overview, "the library")
    (placed,), dependence = place([template], subject.target, LocalCorrelation, progress.part(0, 0.3))
    if not dependence.same_contrast:
        return None
    workspace = subject.workspace(placed.outline)
    alignment = align(template, workspace.volume, placed.matrix, progress.part(0.3, 0.9))
    if alignment.score < _TEMPLATE_ENOUGH * store.typical_score:
        return None
    nodes = workspace.volume.grid.cells()
    to_template = alignment.warp.inverse(nodes)

    def similarity(member: Member) -> float:
        thumbnail = store.read_thumbnail(member)
        check_comparable(thumbnail, f"case {member.name}", alignment.thumbnail, "the scan")
        return LocalCorrelation(thumbnail, alignment.thumbnail).match(Warp()).score

    def through(member: Member) -> Warp:
        return to_template.then(store.read_warp(member), nodes)

    scores = threads.map_in_order(similarity, members, progress.part(0.9, 1), "Choosing atlases")
    chosen = [
        members[index] for index in np.argsort(np.negative(scores), kind="stable")[: _affordable(count, workspace)]
    ]
    segments = {name: entry.outlined_segments for name, entry in store.entries.items()}
    starts: dict[Member, Callable[[], Warp]] = {member: partial(through, member) for member in chosen}
    as_built = _as_built(store, workspace, placed)
    return Plan(
        workspace,
        LocalCorrelation,
        starts,
        _FROM_TEMPLATE,
        segments,
        distortion(placed.matrix),
        as_built,
        subject.agrees(placed.outline),
    )


def _as_built(store: Store, workspace: Workspace, placement: Placement) -> bool:
    grid = workspace.volume.grid
    upright = nearest_rigid(placement.matrix, np.zeros(3)).diagonal().min() > _UPRIGHT
    ratios = (grid.spacing / store.template.detail.grid.spacing)[grid.axes]
    return bool(upright and np.abs(np.log(ratios)).max() < np.log(_ALIKE))


def _affordable(count: int, workspace: Workspace) -> int:
    return min(count, max(_STACK_VALUES // workspace.volume.array.size, _FEWEST_AFFORDED))
