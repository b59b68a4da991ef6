"""Read what a Segment Editor holds as arrays, in the box round what has been drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from priorseg.errors import InputError
from priorseg_slicer import geometry
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.readers import LABELMAP, view_image
from priorseg_slicer.nodes.transforms import read_matrix, to_vtk_matrix, transform_between
from priorseg_slicer.payload import VolumeData


@dataclass(frozen=True)
class DrawnRegion:
    """The part of a scan round a drawing, as arrays of one size that nothing else refers to.

    Each of the `layers` holds n for the n-th segment, counted from 1, and `values` has the n that occur. `editable` is
    None where there is no masking. `grid` is an oriented image without voxels, which places the arrays in the
    segmentation's frame.
    """

    image: VolumeData
    layers: list[np.ndarray]
    values: list[int]
    editable: np.ndarray | None
    grid: Any


def maskSegmentId(editorNode: Any) -> str | None:
    """The segment inside which editing is allowed, if any. It is an area, and never a stroke."""
    inside = editorNode.GetMaskMode() == slicer.vtkMRMLSegmentationNode.EditAllowedInsideSingleSegment
    return editorNode.GetMaskSegmentID() if inside else None


def readDrawing(
    editorNode: Any,
    source: Any,
    segmentIds: Sequence[str],
    marginShare: float,
    leastMargin: int,
    overlapping: bool = False,
) -> DrawnRegion | None:
    """None if nothing is drawn on `source`, which is the source volume as the editor has aligned it.

    The margin is a share of the drawing's longest side, and at least so many voxels. There is one layer, unless
    `overlapping` asks for the segmentation's own.
    """
    node = editorNode.GetSegmentationNode()
    whole = np.reshape(source.GetExtent(), (3, 2)).T
    if (reach := _reach(node.GetSegmentation(), segmentIds, source, whole)) is None:
        return None
    numbers = np.arange(1, len(segmentIds) + 1, dtype=np.min_scalar_type(len(segmentIds)))
    groups = np.array([node.GetSegmentation().GetLayerIndex(key) if overlapping else 0 for key in segmentIds])
    marks = []
    for members in (numbers[groups == group] for group in np.unique(groups)):
        drawn = _merge(node, [segmentIds[number - 1] for number in members], _part(source, reach))
        voxels = np.flatnonzero(drawn != 0)
        if len(voxels):
            indices = np.transpose(np.unravel_index(voxels, drawn.shape)[::-1]) + reach[0]
            marks.append((indices, members[drawn.ravel()[voxels] - 1]))
    if not marks:
        return None
    low = np.min([indices.min(axis=0) for indices, _values in marks], axis=0)
    high = np.max([indices.max(axis=0) for indices, _values in marks], axis=0)
    spacing = np.array(source.GetSpacing())
    margin = np.maximum(leastMargin, marginShare * ((high - low + 1) * spacing).max() / spacing).astype(int)
    box = np.clip([low - margin, high + margin], *whole)

    grid = _part(source, box)
    layers = [np.zeros(grid.GetDimensions()[::-1], numbers.dtype) for _mark in marks]
    for layer, (indices, values) in zip(layers, marks, strict=True):
        layer[tuple((indices - box[0]).T[::-1])] = values
    crop = tuple(slice(first, last + 1) for first, last in (box - whole[0]).T[::-1])
    shown = view_image(source, np.eye(4)).voxels[crop]
    placement = read_matrix(grid.GetImageToWorldMatrix) @ geometry.scale_and_shift(1.0, box[0])
    return DrawnRegion(
        VolumeData(_channels(editorNode, grid, shown), placement),
        layers,
        np.flatnonzero(np.bincount(np.concatenate([values for _indices, values in marks]))).tolist(),
        _editable(editorNode, grid, shown),
        grid,
    )


def _reach(segmentation: Any, segmentIds: Sequence[str], source: Any, whole: np.ndarray) -> np.ndarray | None:
    """The first and last index, in the source, of a box that holds the segments. None if all are empty."""
    toIndex = np.linalg.inv(read_matrix(source.GetImageToWorldMatrix))
    corners = []
    for image in {segmentation.GetSegment(key).GetRepresentation(LABELMAP) for key in segmentIds}:
        if image is not None and not image.IsEmpty():
            low, high = np.reshape(image.GetExtent(), (3, 2)).T
            matrix = toIndex @ read_matrix(image.GetImageToWorldMatrix)
            corners.append(geometry.apply(matrix, geometry.points_in_box(low - 0.5, high + 0.5, 2)))
    if not corners:
        return None
    start, size = geometry.voxels_within(np.vstack(corners))
    return np.clip([start, start + size - 1], *whole)


def _part(source: Any, box: np.ndarray) -> Any:
    grid = slicer.vtkOrientedImageData()
    matrix = vtk.vtkMatrix4x4()
    source.GetImageToWorldMatrix(matrix)
    grid.SetImageToWorldMatrix(matrix)
    grid.SetExtent(box.T.ravel().tolist())
    return grid


def _merge(node: Any, segmentIds: Sequence[str], grid: Any) -> np.ndarray:
    keys = vtk.vtkStringArray()
    for key in segmentIds:
        keys.InsertNextValue(key)
    merged = slicer.vtkOrientedImageData()
    node.GenerateMergedLabelmapForAllSegments(merged, slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY, grid, keys)
    return view_image(merged, np.eye(4)).voxels


def _channels(editorNode: Any, grid: Any, shown: np.ndarray) -> np.ndarray:
    """Every channel on `grid`. The editor aligns only a vector volume's first, which is `shown`."""
    volumeNode = editorNode.GetSourceVolumeNode()
    if volumeNode.GetImageData().GetNumberOfScalarComponents() == 1:
        return shown.copy()
    own, aligned = slicer.vtkOrientedImageData(), slicer.vtkOrientedImageData()
    own.ShallowCopy(volumeNode.GetImageData())
    own.SetImageToWorldMatrix(to_vtk_matrix(read_matrix(volumeNode.GetIJKToRASMatrix)))
    toStrokes = transform_between(volumeNode, editorNode.GetSegmentationNode())
    interpolate, pad = True, False
    slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(
        own, grid, aligned, interpolate, pad, toStrokes
    )
    return view_image(aligned, np.eye(4)).voxels.copy()


def _editable(editorNode: Any, grid: Any, intensities: np.ndarray) -> np.ndarray | None:
    editable = None
    if (mode := editorNode.GetMaskMode()) != slicer.vtkMRMLSegmentationNode.EditAllowedEverywhere:
        barred = slicer.vtkOrientedImageData()
        if not editorNode.GetSegmentationNode().GenerateEditMask(
            barred, mode, grid, "", maskSegmentId(editorNode) or ""
        ):
            raise InputError(_("The editable area could not be worked out. Check the Masking section."))
        editable = view_image(barred, np.eye(4)).voxels == 0
    if editorNode.GetSourceVolumeIntensityMask():
        low, high = editorNode.GetSourceVolumeIntensityMaskRange()
        inRange = (intensities >= low) & (intensities <= high)
        editable = inRange if editable is None else editable & inRange
    return editable
