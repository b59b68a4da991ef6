"""Choose the atlases for a scan, and find where each should start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import SimpleITK as sitk

from priorseg import threads
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.library.cases import Library
from priorseg.library.placement import Placement, consensus_outline, place
from priorseg.library.store import Store
from priorseg.library.template import align
from priorseg.library.workspace import Subject, Workspace
from priorseg.progress import Progress
from priorseg.region import Region
from priorseg.registration.anatomy import check_comparable
from priorseg.registration.contrast import choose_metric, same_contrast
from priorseg.registration.linear import distortion
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.sampling import Warp
from priorseg.segmentation import Segment

_FROM_AFFINE, _FROM_TEMPLATE = (12, 12, 8), (0, 6, 5)  # iterations at each level
_TEMPLATE_ENOUGH = 0.8  # of the cases' own scores; a scan that matches the template worse is planned without it


@dataclass(frozen=True)
class Plan:
    """`starts` gives the warp from the workspace to each chosen case, the most similar first.

    `segments` holds what every case has outlined, chosen or not. `distortion` is typical of the affine maps.
    """

    workspace: Workspace
    metric: type[Metric]
    starts: dict[str, Callable[[], Warp]]
    iterations: tuple[int, ...]
    segments: dict[str, tuple[Segment, ...]]
    distortion: float


def make_plan(
    image: sitk.Image, region: Region | None, library: Library, parameters: FusionParameters, progress: Progress
) -> Plan:
    """Plan through the template of a built library, and otherwise by placing every case."""
    if library.store is not None and parameters.metric != "mutual-information":
        if plan := _through_template(image, region, library.store, parameters.atlases, progress.part(0, 0.5)):
            return plan
        progress = progress.part(0.5, 1)
    return _case_by_case(image, region, library, parameters, progress)


def _case_by_case(
    image: sitk.Image, region: Region | None, library: Library, parameters: FusionParameters, progress: Progress
) -> Plan:
    read = threads.map_in_order(library.sketch, library.names, progress.part(0, 0.4), "Reading the library")
    sketches = {name: sketch for name, sketch in zip(library.names, read, strict=True) if sketch is not None}
    if not sketches:
        raise InputError(f"{library.folder or 'the library'}: none of its cases has anything outlined")
    anatomies = [sketch.anatomy for sketch in sketches.values()]
    spacing = float(np.median([sketch.spacing for sketch in sketches.values()]))
    subject = Subject(image, region, spacing, float(np.median([item.overview.grid.extent.max() for item in anatomies])))
    for name, anatomy in zip(sketches, anatomies, strict=True):
        check_comparable(subject.target.overview, "the scan", anatomy.overview, f"case {name} of the library")

    metric, placed = choose_metric(
        parameters.metric, lambda metric: place(anatomies, subject.target, metric, progress.part(0.4, 1))
    )
    ranked = sorted(zip(sketches, placed, strict=True), key=lambda pair: -pair[1].score)
    chosen: dict[str, Placement] = dict(ranked[: parameters.atlases])
    return Plan(
        subject.workspace(consensus_outline(list(chosen.values()))),
        metric,
        {name: partial(Warp, np.linalg.inv(placement.matrix)) for name, placement in chosen.items()},
        _FROM_AFFINE,
        {name: sketch.segments for name, sketch in sketches.items()},
        float(np.median([distortion(placement.matrix) for placement in chosen.values()])),
    )


def _through_template(
    image: sitk.Image, region: Region | None, store: Store, count: int, progress: Progress
) -> Plan | None:
    template = store.template
    subject = Subject(image, region, template.detail.grid.finest, template.overview.grid.extent.max())
    check_comparable(subject.target.overview, "the scan", template.overview, "the library")
    (placed,), dependence = place([template], subject.target, LocalCorrelation, progress.part(0, 0.3))
    if not same_contrast(dependence):
        return None
    workspace = subject.workspace(placed.outline)
    alignment = align(template, workspace.volume, placed.matrix, progress.part(0.3, 0.9))
    if alignment.score < _TEMPLATE_ENOUGH * np.median([entry.score for entry in store.entries.values()]):
        return None
    grid = workspace.volume.grid
    nodes = grid.binned(grid.cell_steps)
    to_template = alignment.warp.inverse(nodes)

    def similarity(name: str) -> float:
        thumbnail = store.read_thumbnail(name)
        check_comparable(thumbnail, f"case {name}", alignment.thumbnail, "the scan")
        return LocalCorrelation(thumbnail, alignment.thumbnail).match(Warp()).score

    def through(name: str) -> Warp:
        return to_template.then(store.read_warp(name), nodes)

    names = sorted(store.entries)
    scores = threads.map_in_order(similarity, names, progress.part(0.9, 1), "Choosing atlases")
    chosen = [names[index] for index in np.argsort(np.negative(scores), kind="stable")[:count]]
    segments = {name: entry.outlined_segments for name, entry in store.entries.items()}
    starts: dict[str, Callable[[], Warp]] = {name: partial(through, name) for name in chosen}
    return Plan(workspace, LocalCorrelation, starts, _FROM_TEMPLATE, segments, distortion(placed.matrix))
