"""Carry the segments that the user has completed from one result into the next."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk

from priorseg.numerics import indices_where
from priorseg_slicer import geometry
from priorseg_slicer.nodes import sizes, tags
from priorseg_slicer.nodes.readers import LABELMAP, SURFACE, has_voxels, segments_of, view_image
from priorseg_slicer.nodes.transforms import (
    linear_matrix,
    read_matrix,
    to_vtk_matrix,
    to_vtk_transform,
    transform_between,
)
from priorseg_slicer.payload import VolumeData


def keep_completed(earlier: Any, node: Any) -> list[str]:
    """Copy the completed segments of `earlier`, which stays as it is, into the new result `node`. Returns their names.

    Each takes the place of the segment that began with the same name, unless the two lie apart, as on two sides of the
    head. The new segments of that layer give way to it.
    """
    completed = {key: segment for key, segment in segments_of(earlier).items() if tags.is_completed(segment)}
    if not completed:
        return []
    segmentation, fresh = node.GetSegmentation(), list(segments_of(node).values())
    has_surfaces = segmentation.ContainsRepresentation(SURFACE)
    exclusive = earlier.GetSegmentation().GetNumberOfLayers() == 1 and bool(fresh)
    shared = fresh[0].GetRepresentation(LABELMAP) if exclusive else None
    with slicer.util.NodeModify(node):
        copies = [_copy(earlier, key, node, has_surfaces) for key in completed]
        for kept in [kept for kept in copies if not _replace_twin(kept, fresh, shared)]:
            segmentation.AddSegment(kept)
        for segment in fresh:
            if (count := sizes.voxel_count(segment)) != tags.number(segment, "Voxels"):
                segment.RemoveRepresentation(SURFACE)
                tags.write(segment, {"Voxels": str(count)})
        if has_surfaces:
            segmentation.CreateRepresentation(SURFACE)  # only those that are missing
    return [segment.GetName() for segment in completed.values()]


def move_segments(segmentation: Any, transform: Any) -> None:
    """Transform a `vtkSegmentation` with its doubtful places. Voxels are resampled only if that is not linear."""
    if (matrix := linear_matrix(transform)) is None:
        segmentation.ApplyNonLinearTransform(transform)
    else:
        segmentation.ApplyLinearTransform(to_vtk_transform(matrix))
    for segment in map(segmentation.GetSegment, segmentation.GetSegmentIDs()):
        moved = (replace(doubt, point=transform.TransformDoublePoint(*doubt.point)) for doubt in tags.doubts(segment))
        tags.write_doubts(segment, moved)
        if matrix is None:
            tags.write(segment, {"Voxels": str(sizes.voxel_count(segment))})


def _copy(earlier: Any, key: str, node: Any, with_surface: bool) -> Any:
    """A segment in a small layer of its own, in the frame of `node`."""
    original, segment = earlier.GetSegmentation().GetSegment(key), slicer.vtkSegment()
    if (layer := original.GetRepresentation(LABELMAP)) is None:  # the user has made surfaces the source
        layer = slicer.vtkOrientedImageData()
        slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentBinaryLabelmapRepresentation(earlier, key, layer, False)
    segment.DeepCopyMetadata(original)
    if tags.doubts(original):
        tags.write_doubts(segment, tags.current_doubts(original, earlier) or ())
        tags.anchor_doubts(segment, node)
    segment.SetLabelValue(1)
    segment.AddRepresentation(LABELMAP, _cut_out(layer, original.GetLabelValue()))
    if earlier.GetParentTransformNode() is not node.GetParentTransformNode():
        holder = slicer.vtkSegmentation()
        holder.AddSegment(segment)
        move_segments(holder, transform_between(earlier, node))
        holder.RemoveAllSegments()
    elif with_surface and (surface := original.GetRepresentation(SURFACE)) is not None:
        copied = surface.NewInstance()
        copied.DeepCopy(surface)
        segment.AddRepresentation(SURFACE, copied)
    return segment


def _cut_out(layer: Any, value: int) -> Any:
    """A label map that is 1 where the layer holds the value, and no larger than that needs."""
    mask = slicer.vtkOrientedImageData()
    if has_voxels(layer) and len(indices := _where(view_image(layer, np.eye(4)).voxels == value)):
        low = indices.min(axis=0)
        voxels = np.zeros((indices.max(axis=0) - low + 1)[::-1], np.uint8)
        voxels[_at(indices - low)] = 1
        first = low + layer.GetExtent()[::2]
        mask.SetExtent(np.column_stack([first, first + voxels.shape[::-1] - 1]).ravel().tolist())
        mask.SetImageToWorldMatrix(to_vtk_matrix(read_matrix(layer.GetImageToWorldMatrix)))
        scalars = numpy_to_vtk(voxels.reshape(-1), deep=True)
        scalars.SetName("ImageScalars")
        mask.GetPointData().SetScalars(scalars)
    return mask


def _replace_twin(kept: Any, fresh: list[Any], shared: Any | None) -> bool:
    """Make room for `kept`. If it has a twin among the `fresh` segments, that becomes a copy of it and leaves the list.

    Without a twin, it is the layer `shared` that gives way.
    """
    name = tags.read(kept, "Structure") or kept.GetName()
    twin = next((segment for segment in fresh if tags.read(segment, "Structure") == name), None)
    if (layer := shared if twin is None else twin.GetRepresentation(LABELMAP)) is None:
        return False
    voxels = view_image(layer, np.eye(4)).voxels
    inside, is_exact = _on_grid(kept.GetRepresentation(LABELMAP), layer)
    before = np.empty((0, 3), int) if twin is None else _where(voxels == twin.GetLabelValue())
    yielding = [segment.GetLabelValue() for segment in fresh if segment.GetRepresentation(LABELMAP) is layer]
    voxels[_at(inside[np.isin(voxels[_at(inside)], yielding)])] = 0
    layer.GetPointData().GetScalars().Modified()  # the layer's own event would discard every surface
    if twin is None or _lie_apart(before, inside):
        return False
    voxels[_at(before)] = 0
    fresh.remove(twin)
    if is_exact and not voxels[_at(inside)].any():
        voxels[_at(inside)] = twin.GetLabelValue()
        kept.SetLabelValue(twin.GetLabelValue())
    else:
        twin.AddRepresentation(LABELMAP, kept.GetRepresentation(LABELMAP))
    twin.DeepCopyMetadata(kept)
    twin.RemoveRepresentation(SURFACE)
    if (surface := kept.GetRepresentation(SURFACE)) is not None:
        twin.AddRepresentation(SURFACE, surface)
    return True


def _on_grid(mask: Any, layer: Any) -> tuple[np.ndarray, bool]:
    """The indices of the layer's voxels that lie in the mask, and whether they are exactly the mask's."""
    if not has_voxels(mask):
        return np.empty((0, 3), int), True
    source, target = _placed(mask), _placed(layer)
    if not (aligned := geometry.share_lattice(source.ijk_to_ras, target.ijk_to_ras)):
        moved = slicer.vtkOrientedImageData()
        slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(mask, layer, moved)
        if not has_voxels(moved):
            return np.empty((0, 3), int), False
        source = _placed(moved)
    shift = np.linalg.solve(target.ijk_to_ras, source.ijk_to_ras)[:3, 3]
    indices = _where(source.voxels != 0) + np.round(shift).astype(int)
    within = ((indices >= 0) & (indices < target.size)).all(axis=1)
    return indices[within], aligned and bool(within.all())


def _placed(layer: Any) -> VolumeData:
    return view_image(layer, read_matrix(layer.GetImageToWorldMatrix))


def _where(mask: np.ndarray) -> np.ndarray:
    """A row (i, j, k) for each true voxel."""
    return indices_where(mask)[:, ::-1]


def _at(indices: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(indices.T[::-1])


def _lie_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether there are voxels in both, and a plane of the grid runs between them."""
    if not (len(first) and len(second)):
        return False
    return bool((np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0)) > 1).any())
