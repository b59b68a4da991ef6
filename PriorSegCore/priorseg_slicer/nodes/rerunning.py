"""Carry the user's work from one result to the next, and clear away what a further run has made superfluous."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer

from priorseg_slicer import geometry
from priorseg_slicer.nodes import tags, writing
from priorseg_slicer.nodes.reading import LABELMAP, SURFACE, has_voxels, segments_of, view_image
from priorseg_slicer.nodes.transforms import move_segments, read_matrix, transform_between


def keep_completed(earlier: Any, node: Any) -> list[str]:
    """Copy the completed segments of `earlier`, which stays as it is, into the new result `node`. Returns their names.

    Each takes the place of the segment that began with the same name, unless the two lie apart, as on two sides of the
    head. The new segments of that layer give way to it.
    """
    completed = [segment for segment in segments_of(earlier).values() if tags.is_completed(segment)]
    if not completed:
        return []
    segmentation = node.GetSegmentation()
    has_surfaces = segmentation.ContainsRepresentation(SURFACE)
    open_segments = segments_of(node)
    shared = segmentation.GetLayerDataObject(0) if earlier.GetSegmentation().GetNumberOfLayers() == 1 else None
    with slicer.util.NodeModify(node):
        for original in completed:
            _keep(_copy(original, earlier, node), segmentation, open_segments, shared)
        if has_surfaces:
            segmentation.CreateRepresentation(SURFACE)  # only those that are missing
    return [segment.GetName() for segment in completed]


def _copy(original: Any, earlier: Any, node: Any) -> Any:
    """The segment in a layer of its own, in the frame of `node`."""
    segment, layer = slicer.vtkSegment(), slicer.vtkOrientedImageData()
    segment.DeepCopyMetadata(original)
    slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentBinaryLabelmapRepresentation(
        earlier, earlier.GetSegmentation().GetSegmentIdBySegment(original), layer, False
    )
    segment.SetLabelValue(int(layer.GetScalarRange()[1]) or 1 if has_voxels(layer) else 1)
    segment.AddRepresentation(LABELMAP, layer)
    if earlier.GetParentTransformNode() is not node.GetParentTransformNode():
        holder = slicer.vtkSegmentation()
        holder.AddSegment(segment)
        move_segments(holder, transform_between(earlier, node))
        holder.RemoveAllSegments()
    elif (surface := original.GetRepresentation(SURFACE)) and node.GetSegmentation().ContainsRepresentation(SURFACE):
        copied = surface.NewInstance()
        copied.DeepCopy(surface)
        segment.AddRepresentation(SURFACE, copied)
    return segment


def _keep(kept: Any, segmentation: Any, open_segments: dict[str, Any], shared: Any | None) -> None:
    """Add `kept`. `open_segments` are the new ones that are left, and `shared` is the layer for one without a twin."""
    name = tags.read(kept, "Structure") or kept.GetName()
    key = next((key for key, segment in open_segments.items() if tags.read(segment, "Structure") == name), None)
    layer = shared if key is None else open_segments[key].GetRepresentation(LABELMAP)
    value, following = 0, ""
    if layer is not None:
        voxels = view_image(layer, np.eye(4)).voxels
        inside, is_exact = _on_grid(kept.GetRepresentation(LABELMAP), layer)
        covered = set(np.unique(voxels[inside]).tolist())
        if key is not None:
            twin = voxels == open_segments[key].GetLabelValue()
            if _lie_apart(twin, inside):
                key = None
            else:
                value = open_segments.pop(key).GetLabelValue()
                voxels[twin] = 0
        neighbours = {s.GetLabelValue(): s for s in open_segments.values() if s.GetRepresentation(LABELMAP) is layer}
        voxels[inside & np.isin(voxels, list(covered & set(neighbours)))] = 0
        for other in covered & set(neighbours):
            neighbours[other].RemoveRepresentation(SURFACE)
            tags.write(neighbours[other], {"Voxels": str(np.count_nonzero(voxels == other))})
        if key is not None:
            following = segmentation.GetNthSegmentID(segmentation.GetSegmentIndex(key) + 1)
            segmentation.GetSegment(key).RemoveRepresentation(LABELMAP)  # or removing it would touch the layer
            segmentation.RemoveSegment(key)
        if value and is_exact and not voxels[inside].any():
            voxels[inside] = value
            kept.SetLabelValue(value)
            kept.AddRepresentation(LABELMAP, layer)
        layer.GetPointData().GetScalars().Modified()  # the layer's own event would discard every surface
    segmentation.AddSegment(kept, key or segmentation.GenerateUniqueSegmentID(), following)


def _on_grid(mask: Any, layer: Any) -> tuple[np.ndarray, bool]:
    """Which voxels of the layer lie in the mask, and whether they are exactly the mask's."""
    if not has_voxels(mask):
        return np.zeros(layer.GetDimensions()[::-1], bool), True
    moved = slicer.vtkOrientedImageData()
    slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(mask, layer, moved)
    if moved.GetExtent() != layer.GetExtent():
        return np.zeros(layer.GetDimensions()[::-1], bool), False
    inside = view_image(moved, np.eye(4)).voxels != 0
    aligned = geometry.share_lattice(*(read_matrix(image.GetImageToWorldMatrix) for image in (mask, layer)))
    return inside, aligned and np.count_nonzero(inside) == np.count_nonzero(view_image(mask, np.eye(4)).voxels)


def _lie_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both masks hold voxels, and a plane of the grid runs between them."""
    for axes in ((1, 2), (0, 2), (0, 1)):
        one, other = (np.flatnonzero(mask.any(axis=axes)) for mask in (first, second))
        if len(one) and len(other) and (one[-1] + 1 < other[0] or other[-1] + 1 < one[0]):
            return True
    return False


def replace_if_same(earlier: Any, node: Any) -> bool:
    """Remove `earlier` and its parts if `node` holds all that it does, and no module uses it. `node` gets its name."""
    if _content(earlier) != _content(node) or _is_chosen(earlier) or not _same_voxels(earlier, node):
        return False
    old, new = writing.parts_of(earlier), writing.parts_of(node)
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
        if writing.is_orphan(node) and not _is_chosen(node):
            _remove(node)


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
    for item in (node, *attached):
        if item is not None and item.GetScene() is not None:
            scene.RemoveNode(item)
