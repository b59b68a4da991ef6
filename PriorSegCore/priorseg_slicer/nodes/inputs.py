"""A method's inputs as a logic class is given them: checked, and read from the scene."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import slicer

from priorseg.errors import InputError
from priorseg.parameters import Parameters
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Pause, Steps
from priorseg_slicer.nodes import readers, sizes, tags
from priorseg_slicer.nodes.transforms import transform_between
from priorseg_slicer.nodes.writers import PRESEGMENTED, is_result
from priorseg_slicer.payload import CaseData, Cases, Coordinates, ScanData

P = TypeVar("P", bound=Parameters)

Volumes = Any  # a volume node, or a list of them that are channels of one scan
Segments = Any  # a segmentation node, for all its segments, or (segmentation node, a segment's ID or name)
Folder = str | os.PathLike[str]
Pair = tuple[Any, Any]  # a volume node, and the segmentation node that outlines it
CaseSource = Folder | Iterable[Pair]
CheckedCases = Path | list[Pair]
Points = Any  # None, a markups node, or one or several (R, A, S) in the world


def parameters_or_defaults(parameters: P | None, kind: type[P]) -> P:
    if parameters is not None and not isinstance(parameters, kind):
        raise InputError(_("Expected {kind}, not {value}.").format(kind=kind.__name__, value=type(parameters).__name__))
    return parameters or kind()


def volume_nodes(volumes: Volumes) -> tuple[Any, ...]:
    nodes = tuple(volumes) if isinstance(volumes, list | tuple) else (volumes,)
    if not nodes:
        raise InputError(_("The list of volumes is empty."))
    for node in nodes:
        readers.require_volume(node)
    return nodes


def chosen_segments(segments: Segments) -> tuple[Any, list[str] | None]:
    """The segmentation node, and the IDs of the segments that are meant, or None for all."""
    node, segment = segments if isinstance(segments, tuple | list) and len(segments) == 2 else (segments, None)
    readers.require_segmentation(node)
    return node, None if segment is None else [segment_id(node, segment)]


def segment_id(node: Any, id_or_name: object) -> str:
    segmentation, text = node.GetSegmentation(), str(id_or_name)
    key = text if segmentation.GetSegment(text) else segmentation.GetSegmentIdBySegmentName(text)
    if not key:
        raise InputError(_("{name} has no segment {segment}.").format(name=node.GetName(), segment=text))
    return key


def absolute(folder: Folder) -> Path:
    """The worker has a working directory of its own."""
    return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 - Path raises on half-typed text


def checked_path(path: Folder) -> Path:
    """As `absolute`, for what a script has given."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(_("Expected a path, not {value}.").format(value=repr(path)))
    return absolute(path)


def read_channels(volumes: Sequence[Any]) -> Steps[ScanData]:
    """The first volume, with the others as its further channels."""
    scan = yield from readers.read_scan(volumes[0])
    channels = []
    for node in volumes[1:]:
        channels.append((yield from readers.read_companion(node, volumes[0])))
    return replace(scan, channels=tuple(channels))


def check_cases(library: CaseSource) -> CheckedCases:
    if isinstance(library, str | os.PathLike):
        return absolute(library)
    try:
        pairs = [(volume, segmentation) for volume, segmentation in library]
    except (TypeError, ValueError):
        raise InputError(_("A library is a folder, or a list of (volume node, segmentation node) pairs.")) from None
    if not pairs:
        raise InputError(_("The library has no cases."))
    return pairs


def is_presegmented(segmentation: Any) -> bool:
    """Whether the outline began as PriorSeg's own result."""
    return is_result(segmentation) or segmentation.GetAttribute(PRESEGMENTED) is not None


def is_drawn(segmentation: Any) -> bool:
    """Whether any of its segments is not empty."""
    return any(sizes.millilitres(segmentation, segment) for segment in readers.segments_of(segmentation).values())


def is_completed(segmentation: Any) -> bool:
    """Whether the outline began as a result, and each of its segments that is not empty has been completed since."""
    return is_presegmented(segmentation) and all(
        tags.is_completed(segment) or not sizes.millilitres(segmentation, segment)
        for segment in readers.segments_of(segmentation).values()
    )


def read_cases(library: CheckedCases, alone: bool = False) -> Steps[Cases]:
    """With `alone`, a segmentation that has no scan may stand in its place."""
    if isinstance(library, Path):
        return library
    cases = []
    for volume, segmentation in library:
        scan = yield from (readers.read_frame if alone and volume is segmentation else readers.read_scan)(volume)
        labels = yield from readers.read_labels(segmentation, volume)
        has_image = volume is not segmentation
        cases.append(CaseData(scan, labels, is_presegmented(segmentation), has_image, is_completed(segmentation)))
        yield Pause.BUSY
    names = distinct([case.scan.name for case in cases])  # one scan may have been outlined twice
    return [replace(case, scan=replace(case.scan, name=name)) for case, name in zip(cases, names, strict=True)]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat. Nodes may share a name."""
    counts: Counter[str] = Counter()
    result = []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name} ({counts[name]})" in names:
            counts[name] += 1
        result.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return result


def placed_points(node: Any | None) -> Coordinates:
    """A markups node's points in its own frame, without the one that follows the mouse while points are placed."""
    indices = range(0 if node is None else node.GetNumberOfControlPoints())
    return tuple(
        tuple(node.GetNthControlPointPosition(index))
        for index in indices
        if node is not None and node.GetNthControlPointPositionStatus(index) == node.PositionDefined
    )


def read_points(points: Points, volume_node: Any) -> Coordinates:
    if points is None:
        return ()
    if isinstance(points, slicer.vtkMRMLMarkupsNode):
        given, to_scan = placed_points(points), transform_between(points, volume_node)
    else:
        given, to_scan = _coordinates(points), transform_between(None, volume_node)
    return tuple(to_scan.TransformDoublePoint(*point) for point in given)


def _coordinates(points: object) -> Coordinates:
    try:
        array = np.array(points, float, ndmin=2)
    except (TypeError, ValueError):
        array = np.full((1, 3), np.nan)
    if array.size and (array.shape[1:] != (3,) or not np.isfinite(array).all()):
        raise InputError(_("Points are a markups node, or a list of finite (R, A, S) coordinates."))
    return tuple(map(tuple, array.reshape(-1, 3).tolist()))
