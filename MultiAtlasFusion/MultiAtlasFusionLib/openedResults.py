"""A folder's result in the scene: open it, tell whether it has changed, save it back, and take it away."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from MultiAtlasFusionLib import cohorts
from MultiAtlasFusionLib.records import SegmentState, StoredResult
from priorseg.cohort.records import CohortRun, Record, Status
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer import geometry, review
from priorseg_slicer.correcting import known_voxels
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes import cleanup, lookup, readers, tags, writers
from priorseg_slicer.nodes.inputs import Pair
from priorseg_slicer.nodes.results import marked
from priorseg_slicer.payload import VolumeData

# Attributes of the node that stands for a file: its path, its time, and a digest of the node when it last matched it.
_FILE, _WRITTEN, _SAVED = _BOND = tuple(tags.PREFIX + key for key in ("File", "FileTime", "FileContent"))
_METHOD = "segment"


def fileOf(segmentation: Any) -> str | None:
    """The file of a result that was opened from a folder."""
    return segmentation.GetAttribute(_FILE)


def opened(record: Record, scene: Any) -> Pair | None:
    """The scan and the result, if they are in the scene and the file has not been replaced since."""
    for node in reversed(lookup.segmentations(scene)):
        if fileOf(node) == record.output and node.GetAttribute(_WRITTEN) == _written(record):
            return (scan, node) if (scan := writers.scan_of(node)) is not None else None
    return None


def load(record: Record, scene: Any, progress: Progress) -> Steps[Pair]:
    if record.status is Status.ERROR:
        raise InputError(_("This scan has no result. {cause}").format(cause=record.message))
    if (pair := opened(record, scene)) is not None:
        return pair
    written = _written(record)
    stored: StoredResult = yield from cohorts.call("readResult", progress, record=record)
    confidence = stored.confidence
    segments = yield from writers.build_segmentation(stored.labels)
    for key, state in zip(segments.GetSegmentIDs(), stored.states, strict=True):
        _restore(segments.GetSegment(key), state)
    maps = yield from writers.build_images([] if confidence is None else [confidence.voxels])
    volume = yield from writers.add_scan(scene, stored.scan)
    _rename(volume, stored.scan.name)
    failure = stored.record.message if stored.record.status is Status.FAILED else None
    attributes = {"Method": _METHOD, **({"Failure": failure} if failure else {})}
    with writers.ResultWriter(volume, stored.scan, attributes) as writer:
        name = _("{scan} segmentation").format(scan=marked(volume.GetName(), failure))
        node = writer.add_segmentation(name, segments)
        _rename(node, name)
        for image in maps:
            writer.add_confidence(_("{name} confidence").format(name=name), image)
    _bind(node, (record.output, written, digest(node)))
    return volume, node


def save(
    record: Record, scene: Any, others: Sequence[Record], progress: Progress, apart: bool = False
) -> Steps[Record]:
    """Write the result as it is now, whatever the user does to it meanwhile. `apart` leaves the shared worker free."""
    if (pair := opened(record, scene)) is None:
        raise InputError(_("{file} is not open, or was replaced since it was opened.").format(file=record.output))
    (volume, node), before = pair, _written(record)
    content, segments = digest(node), readers.segments_of(node).values()
    states = {"completed": list(map(tags.is_completed, segments)), "known": list(map(_known, segments))}
    labels = yield from readers.read_labels(node, volume)
    labels = replace(labels, layers=tuple(map(_snapshot, labels.layers)))
    frame = yield from readers.read_frame(volume)
    frame = replace(frame, voxels=np.empty((*frame.voxels.shape[:3], 0)))  # only its grid is needed
    run: CohortRun = yield from (cohorts.callApart if apart else cohorts.call)(
        "writeResult", progress, record=record, frame=frame, labels=labels, errors=others, **states
    )
    for own in lookup.segmentations(scene):  # another may have taken its place meanwhile
        if (fileOf(own), own.GetAttribute(_WRITTEN)) == (record.output, before):
            _bind(own, (record.output, _written(record), content))
    return replace(run.records[0], notes=tuple(run.notes))


def isChanged(segmentation: Any) -> bool:
    """Whether an opened result holds anything that its file does not."""
    return segmentation.GetAttribute(_SAVED) != digest(segmentation)


def canStandFor(segmentation: Any, other: Any) -> bool:
    """Whether `segmentation` is another result of a library for the scan of the opened result `other`."""
    scan = writers.scan_of(other)
    return scan is not None and writers.scan_of(segmentation) is scan and writers.method_of(segmentation) == _METHOD


def release(segmentation: Any, successor: Any | None = None) -> None:
    """Make an opened result an ordinary one. From now on it is the `successor`, if any, that is saved in its file."""
    bond = [segmentation.GetAttribute(key) for key in _BOND]
    for key in _BOND:
        segmentation.RemoveAttribute(key)
    if successor is not None:
        _bind(successor, bond)


def remove(segmentation: Any) -> list[Any]:
    """Take a saved result out of the scene, with its scan and the earlier results for that.

    The segmentations of the scan that hold other work of the user's are returned. They stay, and so does the scan.
    """
    scan, others = writers.scan_of(segmentation), lookup.segmentations(segmentation.GetScene())
    role = segmentation.GetReferenceImageGeometryReferenceRole()
    others = [
        node for node in others if scan is not None and scan in (writers.scan_of(node), node.GetNodeReference(role))
    ]
    kept = [node for node in others if node is not segmentation and not _isSuperseded(node, segmentation)]
    for node in dict.fromkeys([segmentation, *others]):
        if node not in kept:
            cleanup.remove_with_parts(node)
    if scan is not None and not kept:
        cleanup.remove_with_parts(scan)
    return kept


def _restore(segment: Any, state: SegmentState) -> None:
    # The review calls a segment edited if it lacks the size that the method gave it.
    values = {"Voxels": "-1" if state.edited else "", "Structure": state.firstName, known_voxels.TAG: state.known}
    tags.write(segment, {key: value for key, value in values.items() if value})
    if state.completed:
        tags.set_completed(segment, True)


def _snapshot(layer: VolumeData) -> VolumeData:
    """A copy of the box round its labels. Sending a whole large layer would hold up the user's next correction."""
    used = [np.flatnonzero(layer.voxels.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    box = tuple(slice(own[0], own[-1] + 1) if len(own) else slice(0, 1) for own in used)
    shift = geometry.scale_and_shift(1.0, [side.start for side in box[::-1]])
    return VolumeData(layer.voxels[box].copy(), layer.ijk_to_ras @ shift)


def _known(segment: Any) -> str:
    return tags.read(segment, known_voxels.TAG) or ""


def _isSuperseded(earlier: Any, saved: Any) -> bool:
    """Running again has carried its completed segments over, but no other edit."""
    carried = {(row.name, row.millilitres) for row in review.rows(saved) if row.completed}
    edited = {(row.name, row.millilitres) for row in review.rows(earlier) if row.edited}
    return canStandFor(earlier, saved) and edited <= carried


def _rename(node: Any, name: str) -> None:
    """Slicer numbers a name that it has given out before, even if that node has gone."""
    if node.GetScene().GetFirstNodeByName(name) is None:
        node.SetName(name)


def _bind(segmentation: Any, bond: Sequence[str]) -> None:
    for key, value in zip(_BOND, bond, strict=True):
        segmentation.SetAttribute(key, value)


def digest(segmentation: Any) -> str:
    """Of all that saving writes. VTK's times of change would not outlast a saved scene, and miss a script's edits."""
    source, scan = segmentation.GetSegmentation().GetSourceRepresentationName(), writers.scan_of(segmentation)
    content: list[object] = [scan is not None and scan.GetTransformNodeID() == segmentation.GetTransformNodeID()]
    shapes = []
    for segment in readers.segments_of(segmentation).values():
        if (shape := segment.GetRepresentation(source)) not in shapes:
            shapes.append(shape)
        content += [segment.GetName(), segment.GetColor(), segment.GetTerminology(), tags.is_completed(segment)]
        content += [shapes.index(shape), segment.GetLabelValue(), _known(segment)]
    for shape in shapes:
        if source != readers.LABELMAP:
            content.append(shape and shape.GetMTime())
        elif readers.has_voxels(shape):
            content += [
                shape.GetExtent(),
                shape.GetOrigin(),
                zlib.crc32(readers.view_image(shape, np.eye(4)).voxels.data),
            ]
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _written(record: Record) -> str:
    try:
        return str(Path(record.output).stat().st_mtime_ns)
    except OSError:
        return ""
