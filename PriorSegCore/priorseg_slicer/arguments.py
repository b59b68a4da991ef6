"""Check what a logic class is given from the console."""

from __future__ import annotations

from typing import Any

from priorseg.errors import InputError
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import reading
from priorseg_slicer.settings import P

Volumes = Any  # a volume node, or a list of them that are channels of one scan
Segments = Any  # a segmentation node, for all its segments, or (segmentation node, a segment's ID or name)


def parameters_or_defaults(parameters: P | None, kind: type[P]) -> P:
    if parameters is not None and not isinstance(parameters, kind):
        raise InputError(_("Expected {kind}, not {value}.").format(kind=kind.__name__, value=type(parameters).__name__))
    return parameters or kind()


def volume_nodes(volumes: Volumes) -> tuple[Any, ...]:
    nodes = tuple(volumes) if isinstance(volumes, list | tuple) else (volumes,)
    if not nodes:
        raise InputError(_("The list of volumes is empty."))
    for node in nodes:
        reading.require_volume(node)
    return nodes


def chosen_segments(segments: Segments) -> tuple[Any, list[str] | None]:
    """The segmentation node, and the IDs of the segments that are meant, or None for all."""
    node, segment = segments if isinstance(segments, tuple | list) and len(segments) == 2 else (segments, None)
    reading.require_segmentation(node)
    return node, None if segment is None else [segment_id(node, segment)]


def segment_id(node: Any, id_or_name: object) -> str:
    segmentation, text = node.GetSegmentation(), str(id_or_name)
    key = text if segmentation.GetSegment(text) else segmentation.GetSegmentIdBySegmentName(text)
    if not key:
        raise InputError(_("{name} has no segment {segment}.").format(name=node.GetName(), segment=text))
    return key
