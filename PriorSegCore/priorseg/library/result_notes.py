"""What a user should know about a library's result, besides any failure."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from priorseg.assessment import Assessment
from priorseg.fusion.stack import FusedLabels
from priorseg.library import learned_model
from priorseg.library.atlas_selection import AtlasSelection
from priorseg.library.atlas_warping import WarpedAtlases
from priorseg.library.library_fit import FEWEST_TO_COMPARE
from priorseg.library.store import Store
from priorseg.library.structure_list import StructureList
from priorseg.registration.detection import holds_point
from priorseg.runtime.wording import counted
from priorseg.sampling import transform_points
from priorseg.segments.segmentation import Segment

_AT_THE_POINT = 4  # voxels; a click may miss by as much


def notes_on_versions(store: Store) -> list[str]:
    if store.model_version not in (None, learned_model.VERSION):
        return ["the library's network is from another version of PriorSeg and was not used; let it learn again"]
    if store.learned_state.is_corrector_outdated:
        return ["the library's corrector is from another version of PriorSeg and was not used; build it again"]
    return []


def notes_on_point(fused: FusedLabels, selection: AtlasSelection) -> list[str]:
    point, grid = selection.target.point, selection.workspace.volume.grid
    if point is None or not selection.as_hinted or not fused.labels.any():
        return []
    points = transform_points(grid.to_frame, np.argwhere(fused.labels))
    distance = float(np.linalg.norm(points - point, axis=1).min())
    if holds_point(points, point) or distance < _AT_THE_POINT * grid.spacing[grid.axes].max():
        return []
    return [f"the result lies {distance:.0f} mm from the point that was given; check that it is the right structure"]


def notes_on_cases(warped: WarpedAtlases) -> list[str]:
    """What is special about the cases that voted. A remark that several share is made once."""
    cases: dict[str, list[str]] = {}
    for name in dict.fromkeys(member.name for member in warped.members):
        for note in filter(None, (warped.structures.describe_lacking(name), *warped.notes[name])):
            cases.setdefault(note, []).append(name)
    return [
        f"case {first} {note}" + (f"; so it is with {counted(len(others), 'other case')}" if others else "")
        for note, (first, *others) in cases.items()
    ]


def notes_on_rare_structures(fused: FusedLabels, warped: WarpedAtlases) -> list[str]:
    """Why the structures that few cases have came out empty, or that they rest on those few."""
    structures = warped.structures
    if not (rare := [index for index in range(len(structures.segments)) if not structures.is_common(index)]):
        return []
    found = frozenset().union(*(warped.classes[number] for number in np.flatnonzero(np.bincount(fused.labels.ravel()))))
    titles: dict[str, list[str]] = {}
    for index in rare:
        if index not in found and structures.is_absent_if_missing(index):
            note = "came out empty, since the cases without them vote against them"
        elif index not in found:
            note = "came out empty, and only few cases were outlined for them"
        elif not structures.is_absent_if_missing(index):
            note = "are less exact than the others, since only few cases were outlined for them"
        else:
            continue
        count = f"{len(structures.holders(index))} of {len(structures.cases)} cases"
        titles.setdefault(note, []).append(f"{structures.segments[index].title} ({count})")
    return [f"these structures {note}: {', '.join(own)}" for note, own in titles.items()]


def notes_on_estimates(assessments: Mapping[Segment, Assessment], structures: StructureList) -> list[str]:
    """Why structures have no reliability, if so."""
    if not (unknown := [segment.title for segment, own in assessments.items() if own.dice is None]):
        return []
    if len(structures.cases) < FEWEST_TO_COMPARE:
        return [f"the reliability cannot be estimated from fewer than {FEWEST_TO_COMPARE} cases"]
    return [f"too few cases vote on these structures to estimate their reliability: {', '.join(unknown)}"]
