"""What a segment carries for the review. Tags are saved in its file, and follow it through copying and undo.

Slicer then moves the voxels and the node's reference geometry, but knows nothing of the points in a tag. Each segment
therefore records the reference geometry that its places belong to.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, replace
from typing import Any

import numpy as np
import slicer
import vtk

from priorseg.assessment import Assessment
from priorseg_slicer import geometry
from priorseg_slicer.nodes.readers import REFERENCE_GEOMETRY
from priorseg_slicer.nodes.transforms import read_matrix
from priorseg_slicer.payload import Doubt, SegmentData

PREFIX = "PriorSeg."
_TISSUE = (  # what Slicer gives a new segment
    "Segmentation category and type - 3D Slicer General Anatomy list~SCT^85756007^Tissue~SCT^85756007^Tissue~^^"
    "~Anatomic codes - DICOM master list~^^~^^"
)
_STATUS = slicer.vtkSlicerSegmentationsModuleLogic
_TAG = "Geometry"


def read(segment: Any, key: str) -> str | None:
    value = vtk.reference("")
    return str(value) if segment.GetTag(PREFIX + key, value) else None


def write(segment: Any, values: Mapping[str, str]) -> None:
    for key, value in values.items():
        segment.SetTag(PREFIX + key, value.replace("|", "¦"))  # in the file, a bar ends a tag


def describe(segment: Any, structure: SegmentData) -> None:
    """Tag a new segment with its first name, its assessment and its doubtful places."""
    write(segment, {"Structure": structure.name})
    own = structure.assessment or Assessment()
    if own.dice is not None:
        write(segment, {"Reliability": f"{own.dice:.4f}"})
    if own.range or own.concerns:
        write(segment, {"Assessment": json.dumps(asdict(own))})
    if structure.doubts:
        write_doubts(segment, structure.doubts)


def ready_for_dicom(segment: Any, algorithm: str) -> None:
    """Without these tags, a DICOM export calls the segment manual work, or fails for lack of a code."""
    segment.SetTag("DICOM.SegmentAlgorithmType", "SEMIAUTOMATIC")
    segment.SetTag("DICOM.SegmentAlgorithmName", algorithm)
    if not segment.GetTerminology():
        segment.SetTerminology(_TISSUE)


def number(segment: Any, key: str) -> float | None:
    try:
        return float(read(segment, key) or "")
    except ValueError:
        return None


def assessment(segment: Any) -> Assessment:
    try:
        return Assessment.from_json(json.loads(read(segment, "Assessment") or ""))
    except (ValueError, TypeError, LookupError):  # it has none, or one from another version
        return Assessment(number(segment, "Reliability"))


def write_doubts(segment: Any, doubts: Iterable[Doubt]) -> None:
    write(segment, {"Doubts": json.dumps([astuple(doubt) for doubt in doubts])})


def doubts(segment: Any) -> list[Doubt]:
    try:
        return [
            Doubt(int(rank), (float(r), float(a), float(s)), float(millilitres), bool(own))
            for rank, (r, a, s), millilitres, own in json.loads(read(segment, "Doubts") or "[]")
        ]
    except (ValueError, TypeError):  # from another version
        return []


def is_completed(segment: Any) -> bool:
    """By Slicer's own status, which the Segment Editor and Segmentations modules show too."""
    return _STATUS.GetSegmentStatus(segment) == _STATUS.Completed


def is_in_progress(segment: Any) -> bool:
    """The Segment Editor sets this status when it changes a segment."""
    return _STATUS.GetSegmentStatus(segment) == _STATUS.InProgress


def set_in_progress(segment: Any) -> None:
    """As the Segment Editor does, only if it has no status yet."""
    if _STATUS.GetSegmentStatus(segment) == _STATUS.NotStarted:
        _STATUS.SetSegmentStatus(segment, _STATUS.InProgress)


def set_completed(segment: Any, completed: bool) -> None:
    _STATUS.SetSegmentStatus(segment, _STATUS.Completed if completed else _STATUS.NotStarted)


def anchor_doubts(segment: Any, node: Any) -> None:
    """Record that the segment's places lie in the frame that `node` has now."""
    if doubts(segment):
        write(segment, {_TAG: _reference_geometry(node)})


def current_doubts(segment: Any, node: Any) -> list[Doubt] | None:
    """The segment's places in the present frame of `node`, or None if it was resampled, as by hardening a warp."""
    stored, then, now = doubts(segment), read(segment, _TAG), _reference_geometry(node)
    if not (stored and then and now) or then == now:
        return stored
    (before, extent_before), (after, extent_after) = _parse(then), _parse(now)
    if extent_before != extent_after:  # which a linear transform leaves alone
        return None
    moved = after @ np.linalg.pinv(before)
    return [replace(doubt, point=tuple(geometry.apply(moved, np.array(doubt.point)).tolist())) for doubt in stored]


def _reference_geometry(node: Any) -> str:
    return node.GetSegmentation().GetConversionParameter(REFERENCE_GEOMETRY)


def _parse(text: str) -> tuple[np.ndarray, tuple[int, ...]]:
    image = slicer.vtkOrientedImageData()
    slicer.vtkSegmentationConverter.DeserializeImageGeometry(text, image, False)
    return read_matrix(image.GetImageToWorldMatrix), image.GetExtent()
