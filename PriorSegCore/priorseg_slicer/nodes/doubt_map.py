"""The temporary volume that shows where a result is unusually unsure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk

from priorseg import __version__
from priorseg_slicer import geometry
from priorseg_slicer.doubt import LEAST_DOUBT, thick_doubt
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes import readers, tags
from priorseg_slicer.nodes.transforms import to_vtk_matrix, transform_between
from priorseg_slicer.nodes.writers import add_temporary, remove_temporary
from priorseg_slicer.payload import VolumeData

_ROLE = "PriorSegDoubtOf"
_STAMP = tags.PREFIX + "DoubtStamp"
_MARGIN = 4  # voxels round the doubt
_MOST_VOXELS = 2**23  # a larger box is sampled, so that the window does not wait for it


def doubt_map(segmentation: Any, confidence: Any) -> Any:
    """A volume of the result's `thick_doubt`. It is not saved, and is made anew when the confidence map has changed."""
    node = existing_doubt_map(confidence)
    if node is None:
        node, display = slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLScalarVolumeDisplayNode()
        node.SetName(_("{name} doubt").format(name=segmentation.GetName()))
        node.SetAttribute(tags.PREFIX + "Version", __version__)  # so that no module takes it for a scan
        node.SetNodeReferenceID(_ROLE, confidence.GetID())
        display.AutoWindowLevelOff()
        display.SetDefaultColorMap()
        add_temporary(confidence.GetScene(), node, display)
    node.SetAndObserveTransformNodeID(confidence.GetTransformNodeID())
    if node.GetAttribute(_STAMP) != (stamp := _stamp(confidence)):
        part = _doubtful_part(readers.read_volume(confidence))
        spacing = geometry.split_axes(part.ijk_to_ras)[0][::-1]
        thick = thick_doubt(part.voxels, _layers_on(part, confidence, segmentation), spacing)
        image = vtk.vtkImageData()
        image.SetDimensions(*part.size)
        image.GetPointData().SetScalars(numpy_to_vtk(thick.reshape(-1), deep=True))
        node.SetIJKToRASMatrix(to_vtk_matrix(part.ijk_to_ras))
        node.SetAndObserveImageData(image)
        node.SetAttribute(_STAMP, stamp)
    return node


def existing_doubt_map(confidence: Any) -> Any | None:
    return next(
        (node for node in _doubt_maps(confidence.GetScene()) if node.GetNodeReference(_ROLE) is confidence), None
    )


def remove_doubt_maps(scene: Any, but_of: Any | None = None) -> None:
    """Remove all, but perhaps that of one confidence map."""
    for node in _doubt_maps(scene):
        if but_of is None or node.GetNodeReference(_ROLE) is not but_of:
            remove_temporary(node)


def _doubt_maps(scene: Any) -> list[Any]:
    return [node for node in scene.GetNodesByClass("vtkMRMLScalarVolumeNode") if node.GetAttribute(_STAMP) is not None]


def _stamp(confidence: Any) -> str:
    return repr((confidence.GetImageData().GetMTime(), readers.read_volume(confidence).ijk_to_ras.tolist()))


def _doubtful_part(confidence: VolumeData) -> VolumeData:
    voxels, sure = confidence.voxels, 1 - LEAST_DOUBT
    lowest_in_rows = voxels.min(axis=2)
    box = [_span(lowest_in_rows.min(axis=axis) < sure) for axis in (1, 0)]
    box.append(_span(voxels[box[0], box[1]].min(axis=(0, 1)) < sure))
    part, steps = voxels[tuple(box)], np.ones(3, int)
    spacing = geometry.split_axes(confidence.ijk_to_ras)[0][::-1]
    while (part.shape / steps).prod() > _MOST_VOXELS:
        steps[np.where(part.shape > steps, spacing * steps, np.inf).argmin()] += 1
    to_voxels = geometry.scale_and_shift(steps[::-1], [side.start for side in box[::-1]])
    return VolumeData(part[:: steps[0], :: steps[1], :: steps[2]], confidence.ijk_to_ras @ to_voxels)


def _span(is_doubtful: np.ndarray) -> slice:
    first, last = np.flatnonzero(is_doubtful)[[0, -1]] if is_doubtful.any() else (0, 0)
    return slice(max(first - _MARGIN, 0), last + _MARGIN + 1)


def _layers_on(part: VolumeData, confidence: Any, segmentation: Any) -> Iterator[np.ndarray]:
    grid = slicer.vtkOrientedImageData()
    grid.SetDimensions(*part.size)
    grid.SetImageToWorldMatrix(to_vtk_matrix(part.ijk_to_ras))
    to_map, interpolate, pad = transform_between(segmentation, confidence), False, False
    layers = {segment.GetRepresentation(readers.LABELMAP) for segment in readers.segments_of(segmentation).values()}
    for layer in filter(readers.has_voxels, layers):
        aligned = slicer.vtkOrientedImageData()
        slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(
            layer, grid, aligned, interpolate, pad, to_map
        )
        if aligned.GetExtent() == grid.GetExtent() and readers.has_voxels(aligned):  # else the two lie apart
            yield readers.view_image(aligned, np.eye(4)).voxels
