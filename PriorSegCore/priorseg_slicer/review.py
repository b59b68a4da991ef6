"""What the review says of a result: its segments' figures, and its doubtful places. It is all read from the node."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from priorseg.errors import InputError
from priorseg.geometry.size_units import MILLILITRES, SizeUnit
from priorseg.io.tables import write_csv
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import readers, sizes, tags
from priorseg_slicer.nodes.inputs import absolute
from priorseg_slicer.nodes.transforms import transform_between


@dataclass(frozen=True)
class ReviewRow:
    """One segment as it is now. `reliability` is the Dice that was expected of it before it was `edited`, or None.

    `range` holds that Dice in nine results of ten, and `concerns` says why the segment was doubted, if it was.
    """

    segment_id: str
    name: str
    millilitres: float
    reliability: float | None
    failed: bool
    edited: bool
    completed: bool
    unit: SizeUnit = MILLILITRES  # in which `millilitres` is shown
    range: tuple[float, float] | None = None
    concerns: str = ""

    @property
    def status(self) -> str:
        if self.completed:
            return _("completed")
        if self.edited:
            return _("edited")
        return _("failed") if self.failed else _("not reviewed")


@dataclass(frozen=True)
class ReviewPlace:
    """A doubtful place: RAS millimetres in the world, the segment in question or None, and the volume in doubt."""

    point: tuple[float, float, float]
    segment_id: str | None
    millilitres: float


def rows(node: Any) -> list[ReviewRow]:
    """A row for each segment of a segmentation node."""
    readers.require_segmentation(node)
    unit = sizes.unit_of(node)
    return [
        ReviewRow(
            key,
            segment.GetName() or "",
            sizes.millilitres(node, segment),
            tags.number(segment, "Reliability"),
            tags.read(segment, "Failure") is not None,
            tags.is_in_progress(segment) or tags.number(segment, "Voxels") != sizes.voxel_count(segment),
            tags.is_completed(segment),
            unit,
            (assessment := tags.assessment(segment)).range,
            assessment.reasons,
        )
        for key, segment in readers.segments_of(node).items()
    ]


def places(node: Any) -> list[ReviewPlace]:
    """The doubtful places outside completed segments, the most doubtful first."""
    readers.require_segmentation(node)
    to_world = transform_between(node, None)
    found = [
        (doubt, key if doubt.own else None)
        for key, segment in readers.segments_of(node).items()
        for doubt in tags.current_doubts(segment, node) or ()
        if not (doubt.own and tags.is_completed(segment))
    ]
    found.sort(key=lambda item: item[0].rank)
    return [ReviewPlace(to_world.TransformDoublePoint(*doubt.point), key, doubt.millilitres) for doubt, key in found]


def has_lost_places(node: Any) -> bool:
    """Whether the result was warped or resampled, so that its doubtful places no longer apply."""
    return any(tags.current_doubts(segment, node) is None for segment in readers.segments_of(node).values())


def export_csv(node: Any, file: str | os.PathLike[str]) -> None:
    """Write the rows, and what made each segment. Raises `InputError` if the file cannot be written."""
    readers.require_segmentation(node)
    size_title = sizes.size_title(sizes.unit_of(node))
    table: list[list[str | float | None]] = [
        [_("Segment"), size_title, _("Reliability (expected Dice)"), _("Status"), _("Method"), _("Version")]
    ]
    table[0] += [_("Lowest likely Dice"), _("Highest likely Dice"), _("Concerns")]
    for row in rows(node):
        made = [tags.read(node.GetSegmentation().GetSegment(row.segment_id), key) for key in ("Method", "Version")]
        size, ends = row.unit.convert(row.millilitres), row.range or (None, None)
        table.append([row.name, size, None if row.failed else row.reliability, row.status, *made, *ends, row.concerns])
    try:
        write_csv(table, absolute(file))
    except OSError as error:
        raise InputError(_("{file} cannot be written: {cause}").format(file=file, cause=error.strerror)) from error
