"""The path from a scan to a larger library: at which step the user is, and how it begins and goes on."""

from __future__ import annotations

import re
from enum import Enum, auto
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib.settings import FusionSettings
from priorseg.io.formats import extension, is_clutter
from priorseg.segments.segmentation import default_color
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import lookup, readers, sizes, tags, writers
from priorseg_slicer.nodes.bare_slices import bare_segments
from priorseg_slicer.nodes.inputs import is_completed, is_drawn, is_presegmented


class Step(Enum):
    """Without a library, OUTLINE takes the place of APPLY and CORRECT."""

    SCAN = auto()
    OUTLINE = auto()
    APPLY = auto()
    CORRECT = auto()
    ADD = auto()
    NEXT = auto()


def currentStep(settings: FusionSettings) -> Step:
    if settings.scan is None:
        return Step.SCAN
    outline = settings.outlineToAdd()
    if outline is not None and outline is settings.lastAdded:
        return Step.NEXT
    if not settings.hasLibrary:
        isWhole = outline is not None and is_drawn(outline) and not bare_segments(outline, settings.scan)
        return Step.ADD if isWhole else Step.OUTLINE
    if outline is None or (settings.segmentation is None and not is_presegmented(outline)):
        return Step.APPLY
    isReady = is_drawn(outline) and (is_completed(outline) or not is_presegmented(outline))
    return Step.ADD if isReady else Step.CORRECT


def completion(outline: Any) -> tuple[int, int]:
    """How many of the segments that are not empty are completed, and how many there are."""
    drawn = [segment for segment in readers.segments_of(outline).values() if sizes.millilitres(outline, segment)]
    return sum(map(tags.is_completed, drawn)), len(drawn)


def newOutline(scan: Any) -> Any:
    """Add a segmentation of the scan, with one empty segment."""
    readers.require_volume(scan)
    with writers.NodeWriter(scan.GetScene()) as writer:
        node = writer.add_node("vtkMRMLSegmentationNode", _("{scan} outline").format(scan=scan.GetName()))
        node.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
        node.SetNodeReferenceID(writers.SCAN_ROLE, scan.GetID())
        node.CreateDefaultDisplayNodes()
        node.GetSegmentation().AddEmptySegment("", _("Structure"), default_color(1))
    return node


def waitingScan(settings: FusionSettings) -> Any | None:
    """The next scan of the scene that has no outline, is no other input, and was not passed over."""
    scene = settings.node.GetScene()
    scans = lookup.scans(scene)
    outlined = [writers.scan_of(node) or lookup.outlined_scan(node, scans) for node in lookup.segmentations(scene)]
    taken = [settings.scan, *settings.otherVolumes(), *settings.passedScans, *outlined]
    start = scans.index(settings.scan) if settings.scan in scans else 0
    waiting = (node for node in (*scans[start:], *scans[:start]) if node not in taken and not writers.is_result(node))
    return next(waiting, None)


def followingFile(volumes: list[Any]) -> Path | None:
    """The file of the same kind that comes after those of a scan's channels, or else their folder. None if unknown."""
    storage = [node.GetStorageNode() for node in volumes if node is not None]
    files = [Path(node.GetFileName()) for node in storage if node is not None and node.GetFileName()]
    if not files:
        return None
    last = max(files)
    if extension(last) in ("", ".dcm"):  # the other files are slices of this scan
        return last.parent.parent
    try:
        alike = [file for file in last.parent.iterdir() if extension(file) == extension(last) and not is_clutter(file)]
    except OSError:
        return None
    return min((file for file in alike if _naturalKey(file) > _naturalKey(last)), key=_naturalKey, default=last.parent)


def _naturalKey(file: Path) -> tuple[str, str]:
    """As a file manager sorts: scan9 before scan10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), file.name.casefold()), file.name
