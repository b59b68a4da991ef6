"""Clear away the nodes that have become superfluous."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer

from priorseg_slicer.nodes import tags, writers
from priorseg_slicer.nodes.readers import LABELMAP, has_voxels, segments_of, view_image
from priorseg_slicer.nodes.transforms import read_matrix


def replace_if_same(earlier: Any, node: Any) -> bool:
    """Remove `earlier` and its parts if `node` holds all that it does, and no module uses it. `node` gets its name."""
    if _content(earlier) != _content(node) or _is_chosen(earlier) or not _same_voxels(earlier, node):
        return False
    old, new = writers.parts_of(earlier), writers.parts_of(node)
    if len(old) != len(new) or any(map(_is_chosen, old)):
        return False
    for before, after in zip([earlier, *old], [node, *new], strict=True):
        name = before.GetName()
        _remove(before)
        after.SetName(name)
    return True


def remove_orphans(scene: Any) -> None:
    """Remove the confidence maps and plots of deleted results, unless a module uses them."""
    for node in list(scene.GetNodes()):
        if writers.is_orphan(node) and not _is_chosen(node):
            _remove(node)


def remove_with_parts(node: Any) -> None:
    """Remove a node, and the maps, tables and plots that landed with it."""
    for item in (*writers.parts_of(node), node):
        _remove(item)


def _content(node: Any) -> list[object]:
    """All but the voxels."""
    content: list[object] = [node.GetTransformNodeID(), {key: node.GetAttribute(key) for key in _recorded(node)}]
    for segment in segments_of(node).values():
        status = slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentStatus(segment)
        content += [segment.GetName(), segment.GetColor(), segment.GetTerminology(), segment.GetLabelValue(), status]
    return content


def _recorded(node: Any) -> list[str]:
    return [key for key in node.GetAttributeNames() if key.startswith(tags.PREFIX)]


def _same_voxels(first: Any, second: Any) -> bool:
    segments = zip(segments_of(first).values(), segments_of(second).values(), strict=True)
    for pair in {tuple(segment.GetRepresentation(LABELMAP) for segment in both) for both in segments}:
        if not all(map(has_voxels, pair)):
            return False
        one, other = (view_image(layer, read_matrix(layer.GetImageToWorldMatrix)) for layer in pair)
        if not (np.allclose(one.ijk_to_ras, other.ijk_to_ras) and np.array_equal(one.voxels, other.voxels)):
            return False
    return True


def _is_chosen(node: Any) -> bool:
    """Whether any module's settings refer to the node."""
    for settings in node.GetScene().GetNodesByClass("vtkMRMLScriptedModuleNode"):
        for role in map(settings.GetNthNodeReferenceRole, range(settings.GetNumberOfNodeReferenceRoles())):
            count = settings.GetNumberOfNodeReferences(role)
            if any(settings.GetNthNodeReferenceID(role, index) == node.GetID() for index in range(count)):
                return True
    return False


def _remove(node: Any) -> None:
    scene = node.GetScene()
    attached = [node.GetNodeReference(role) for role in ("display", "storage")]
    if node.IsA("vtkMRMLSegmentationNode"):
        _drop_voxels(node)
    for item in (node, *attached):
        if item is not None and item.GetScene() is not None:
            scene.RemoveNode(item)


def _drop_voxels(node: Any) -> None:
    """Slicer would erase the segments one by one, each by a pass over its whole layer."""
    for layer in {segment.GetRepresentation(LABELMAP) for segment in segments_of(node).values()} - {None}:
        layer.Initialize()
