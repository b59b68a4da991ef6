"""Tell the raters of a consensus apart by colour. Only their display changes, and it can be changed back."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from priorseg.segments.segmentation import default_color
from priorseg_slicer.nodes import tags
from priorseg_slicer.nodes.inputs import Segments, chosen_segments
from priorseg_slicer.nodes.readers import segments_of

Color = tuple[float, ...]

_ROLE = "PriorSegRater"
_SEGMENTS = "PriorSegRaterSegments"  # of a consensus: each rater's segment ID, or null for a whole node
_OVERRIDES = tags.PREFIX + "EarlierOverrides"  # of a display node: what its segments had before
# Bright enough for a thin line over a dark scan.
_PALETTE = (
    *((0.9, 0.62, 0.0), (0.34, 0.71, 0.91), (0.94, 0.89, 0.26), (1.0, 0.3, 0.9), (1.0, 0.15, 0.1)),
    *((0.25, 0.35, 1.0), (0.1, 1.0, 0.2), (1.0, 1.0, 1.0), (0.0, 1.0, 0.85), (0.6, 0.2, 0.9)),
)
_APART = 0.3  # the distance in RGB at which two outlines are told apart
_FEW_STRUCTURES = 3  # the colours of more cannot all be avoided


@dataclass(frozen=True)
class Rater:
    """One rater's segments in a segmentation node, and the colour by which the rater is known."""

    name: str
    node: Any
    segment_ids: tuple[str, ...]
    color: Color


def remember_raters(consensus: Any, raters: Sequence[Segments]) -> None:
    """Record in the node which outlines it was made from. That is saved with the scene."""
    chosen = list(map(chosen_segments, raters))
    for index, (node, _keys) in enumerate(chosen):
        consensus.SetNodeReferenceID(f"{_ROLE}{index}", node.GetID())
    consensus.SetAttribute(_SEGMENTS, json.dumps([keys and keys[0] for _node, keys in chosen]))


def raters_of(consensus: Any) -> list[Rater]:
    """Those that are still in the scene. One keeps its own colour if it has just one, and that is like no other's."""
    found = []
    for index, key in enumerate(json.loads(consensus.GetAttribute(_SEGMENTS) or "[]")):
        node = consensus.GetNodeReference(f"{_ROLE}{index}")
        segments = {own: item for own, item in (segments_of(node) if node else {}).items() if key in (None, own)}
        if segments:
            name = (node if key is None else segments[key]).GetName()
            found.append((name, node, tuple(segments), {segment.GetColor() for segment in segments.values()}))
    taken = [segment.GetColor() for segment in segments_of(consensus).values()]
    colors = _distinct([own for *_rest, own in found], taken if len(taken) <= _FEW_STRUCTURES else [])
    return [Rater(name, node, keys, color) for (name, node, keys, _own), color in zip(found, colors, strict=True)]


def color_raters(scene: Any, raters: Sequence[Rater]) -> None:
    """Draw these raters in their colours, and every other segment of the scene as it was before."""
    for node in scene.GetNodesByClass("vtkMRMLSegmentationNode"):
        if (display := node.GetDisplayNode()) is None:
            continue
        wanted = {key: rater.color for rater in raters if rater.node is node for key in rater.segment_ids}
        earlier = json.loads(display.GetAttribute(_OVERRIDES) or "{}")
        if not (wanted or earlier):
            continue
        was_modifying = display.StartModify()
        for key in (wanted.keys() | earlier.keys()) & segments_of(node).keys():
            display.GetSegmentVisibility(key)  # which gives a new segment its display properties
            earlier.setdefault(key, list(display.GetSegmentOverrideColor(key)))
            display.SetSegmentOverrideColor(key, *wanted.get(key, earlier[key]))
        display.SetAttribute(_OVERRIDES, json.dumps({key: earlier[key] for key in wanted}) if wanted else None)
        display.EndModify(was_modifying)


def _distinct(own_colors: Sequence[set[Color]], taken: Sequence[Color]) -> list[Color]:
    colors: dict[int, Color] = {}

    def clearance(color: Color) -> float:
        return min([_APART, *(math.dist(color, other) for other in (*taken, *colors.values()))])

    for index, (first, *others) in enumerate(own_colors):
        if not others and clearance(first) >= _APART:
            colors[index] = first
    offered = [*_PALETTE, *map(default_color, range(1, 2 * len(own_colors)))]
    for index in range(len(own_colors)):
        if index not in colors:
            colors[index] = max(offered, key=clearance)
    return [colors[index] for index in range(len(own_colors))]
