"""Spread marked voxels through a segmentation node, with the worker's help."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from priorseg.correction.reach import Reach
from priorseg.errors import InputError
from priorseg.numerics import indices_of
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.correcting import known_voxels
from priorseg_slicer.correcting.gestures import Gesture, MarkedVoxels
from priorseg_slicer.correcting.reference_geometry import Box, ReferenceGeometry
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Needs, Steps
from priorseg_slicer.meshes import to_poly_data
from priorseg_slicer.nodes import readers, sizes, tags, writers
from priorseg_slicer.nodes.inputs import segment_id
from priorseg_slicer.nodes.transforms import read_matrix
from priorseg_slicer.payload import CorrectionRequest

_TASKS = "priorseg_slicer.worker_side.corrections"
_STALE = "StaleSurface"  # the tag of a segment whose surface has yet to follow a correction


@dataclass(frozen=True, eq=False)
class Correction:
    """What one correction did.

    Attributes
    ----------
    changedVoxels
        How many voxels got another label.
    segmentIds
        The segments that have changed.
    notes
        What else the user should know.
    undo
        A call that takes it back. Later corrections must be taken back first.
    """

    changedVoxels: int
    segmentIds: tuple[str, ...]
    notes: tuple[str, ...]
    undo: Callable[[], None]


def source_volume(node: Any) -> Any:
    """The scan that a segmentation was computed from or drawn on."""
    if (scan := writers.scan_of(node) or node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())) is None:
        raise InputError(_("{name} does not know its scan. Give that too.").format(name=node.GetName()))
    return scan


def spread(
    node: Any,
    name: str,
    gesture: Gesture,
    scan: Any,
    progress: Progress,
    before_change: Callable[[], None] = lambda: None,
) -> Steps[Correction]:
    """Correct the segment with this ID or name. The surfaces follow with `renew_surfaces`."""
    readers.require_segmentation(node)
    readers.require_volume(scan)
    yield Needs([node, scan])
    worker = yield from engine.prepare(progress)
    while True:
        grid, segment = ReferenceGeometry.of(node, scan), node.GetSegmentation().GetSegment(segment_id(node, name))
        marks, value = gesture(grid, segment), segment.GetLabelValue()
        now, state = grid.values_at(segment, marks.voxels), _state(grid, segment)
        beside = grid.sharing_a_layer(segment).values()
        locked = {own.GetLabelValue(): own for own in beside if own is not segment and tags.is_completed(own)}
        is_barred = marks.inside & np.isin(now, list(locked))
        is_wrong = (marks.inside != (now == value)) & ~is_barred
        is_wrong[marks.painted] = True
        voxels, values = np.empty((0, 3), int), np.empty(0, int)
        if not is_wrong.any():
            break
        box = Reach.of(marks.voxels[is_wrong], sizes.voxel_count(segment), grid.spacing, grid.shape).box
        request = _request(grid, segment, marks, scan, box, tuple(locked))
        changed, values = yield from worker.call(f"{_TASKS}:correct_box", progress, request=request)
        if _state(grid, segment) == state:  # or else the user has edited it meanwhile
            voxels = indices_of(changed, request.labels.shape) + request.start
            break
    before_change()
    names = [locked[own].GetName() for own in np.unique(now[is_barred]).tolist()]
    notes = tuple(_("{name} is completed, so it did not give way.").format(name=own) for own in names)
    key, known, before = (
        segment_id(node, name),
        tags.read(segment, known_voxels.TAG),
        grid.values_at(segment, voxels),
    )

    untouched = [own for own in beside if not tags.is_in_progress(own)]

    def undo() -> None:
        if (own := node.GetSegmentation().GetSegment(key)) is not None:
            tags.write(own, {known_voxels.TAG: known or ""})
            _change(grid, own, voxels, before)
            for other in filter(tags.is_in_progress, untouched):
                tags.set_completed(other, False)
            if node.GetSegmentation().ContainsRepresentation(readers.SURFACE):
                node.GetSegmentation().CreateRepresentation(readers.SURFACE, True)

    known_voxels.add_known(segment, grid.shape, np.ravel_multi_index(tuple(marks.voxels.T), grid.shape))
    return Correction(len(voxels), _change(grid, segment, voxels, values), notes, undo)


def keep_corrections(earlier: Any, node: Any, progress: Progress) -> Steps[list[str]]:
    """Make the new result `node` agree with all that was marked in an `earlier` one. Returns the segments' names."""
    yield Needs([earlier, node])
    kept = []
    for key, marks in marked_in(earlier, node).items():
        yield from spread(node, key, marks.again, source_volume(node), progress)
        kept.append(node.GetSegmentation().GetSegment(key).GetName())
    yield from renew_surfaces(node, progress)
    return kept


def marked_in(earlier: Any, node: Any) -> dict[str, MarkedVoxels]:
    """For segments of `node` that are not completed, what was marked in those of `earlier` with the same first name."""
    marked = [segment for segment in readers.segments_of(earlier).values() if tags.read(segment, known_voxels.TAG)]
    if not marked or (grid := ReferenceGeometry.of(earlier)).shape != ReferenceGeometry.of(node).shape:
        return {}
    twins = {
        tags.read(own, "Structure"): key for key, own in readers.segments_of(node).items() if not tags.is_completed(own)
    }
    found = {}
    for segment in marked:
        voxels = indices_of(known_voxels.read_known(segment, grid.shape), grid.shape)
        if len(voxels) and not tags.is_completed(segment) and (key := twins.get(tags.read(segment, "Structure") or "")):
            inside = grid.values_at(segment, voxels) == segment.GetLabelValue()
            found[key] = MarkedVoxels(voxels, inside, are_several=True)
    return found


def has_stale_surfaces(node: Any) -> bool:
    return any(tags.read(segment, _STALE) for segment in readers.segments_of(node).values())


def renew_surfaces(node: Any, progress: Progress) -> Steps[None]:
    """Make the surfaces of corrected segments in the worker, as Slicer would freeze for seconds over a large one."""
    yield Needs([node])
    while key := next((key for key, own in readers.segments_of(node).items() if tags.read(own, _STALE)), None):
        segment = node.GetSegmentation().GetSegment(key)
        layer = segment.GetRepresentation(readers.LABELMAP)
        if (surface := segment.GetRepresentation(readers.SURFACE)) is not None and readers.has_voxels(layer):
            time, own = layer.GetMTime(), readers.view_image(layer, read_matrix(layer.GetImageToWorldMatrix))
            mesh = yield from engine.call(f"{_TASKS}:surface_of", progress, layer=own, value=segment.GetLabelValue())
            if layer.GetMTime() != time:
                continue
            surface.ShallowCopy(to_poly_data(mesh))
            node.GetSegmentation().InvokeEvent(slicer.vtkSegmentation.RepresentationModified, key)
        segment.RemoveTag(tags.PREFIX + _STALE)


def _state(grid: ReferenceGeometry, segment: Any) -> object:
    """A value that changes with all that a correction of the segment rests on."""
    beside = grid.sharing_a_layer(segment)
    layer = segment.GetRepresentation(readers.LABELMAP)
    return layer, layer.GetMTime(), [(key, own.GetLabelValue(), tags.is_completed(own)) for key, own in beside.items()]


def _request(
    grid: ReferenceGeometry, segment: Any, marks: MarkedVoxels, scan: Any, box: Box, locked: tuple[int, ...]
) -> CorrectionRequest:
    labels, start = grid.read_labels(segment, box), np.array([side.start for side in box])

    def in_box(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_held = ((voxels >= start) & (voxels < start + labels.shape)).all(axis=1)
        return np.ravel_multi_index(tuple((voxels[is_held] - start).T), labels.shape), is_held

    known = {
        own.GetLabelValue(): in_box(indices_of(voxels, grid.shape))[0]
        for own in grid.sharing_a_layer(segment).values()
        if (voxels := known_voxels.read_known(own, grid.shape)).size
    }
    voxels, is_held = in_box(marks.voxels)
    confidence = writers.confidence_of(grid.node)
    return CorrectionRequest(
        start=start,
        spacing=grid.spacing,
        image=grid.read_volume(scan, box),
        confidence=None if confidence is None else grid.read_volume(confidence, box),
        labels=labels,
        value=segment.GetLabelValue(),
        size=sizes.voxel_count(segment),
        voxels=voxels,
        inside=marks.inside[is_held],
        painted=in_box(marks.voxels[marks.painted])[0],
        are_several=marks.are_several,
        known=known,
        locked=locked,
        alternatives=(tags.read(segment, "Alternatives"), tags.read(segment, "Structure"), grid.shape),
    )


def _change(grid: ReferenceGeometry, segment: Any, voxels: np.ndarray, values: np.ndarray) -> tuple[str, ...]:
    """Write voxels, and tell Slicer. Returns the IDs of the segments that this changes."""
    if not len(voxels):
        return ()
    concerned, segmentation = (
        {*grid.values_at(segment, voxels).tolist(), *values.tolist()},
        grid.node.GetSegmentation(),
    )
    changed = {key: own for key, own in grid.sharing_a_layer(segment).items() if own.GetLabelValue() in concerned}
    with writers.drawing_held():
        grid.write_labels(segment, voxels, values)
        for key, own in changed.items():
            tags.set_in_progress(own)
            if own.GetRepresentation(readers.SURFACE) is not None:
                tags.write(own, {_STALE: "1"})
            for event in (segmentation.SourceRepresentationModified, segmentation.RepresentationModified):
                segmentation.InvokeEvent(event, key)
    return tuple(changed)
