"""The voxels that a segmentation is edited on, and reading and writing boxes of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk

from priorseg.errors import InputError
from priorseg_slicer import geometry
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.readers import LABELMAP, REFERENCE_GEOMETRY, has_voxels, read_volume, segments_of, view_image
from priorseg_slicer.nodes.transforms import linear_matrix, read_matrix, to_vtk_matrix, transform_between

Box = tuple[slice, ...]  # along k, j and i
_RESAMPLE = slicer.vtkOrientedImageDataResample


@dataclass(frozen=True, eq=False)
class ReferenceGeometry:
    """The reference geometry of a segmentation `node`. Indices are (k, j, i), and count from its first voxel."""

    node: Any
    shape: tuple[int, ...]
    ijk_to_ras: np.ndarray

    @classmethod
    def of(cls, node: Any, scan: Any | None = None) -> ReferenceGeometry:
        """A node that has no reference geometry gets that of `scan`."""
        segmentation, grid = node.GetSegmentation(), slicer.vtkOrientedImageData()
        if segmentation.GetSourceRepresentationName() != LABELMAP:
            text = _("{name} is stored as surfaces. Make the binary labelmap its source representation first.")
            raise InputError(text.format(name=node.GetName()))
        if scan is not None and not segmentation.GetConversionParameter(REFERENCE_GEOMETRY):
            node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
        text = segmentation.GetConversionParameter(REFERENCE_GEOMETRY)
        if not text or not slicer.vtkSegmentationConverter.DeserializeImageGeometry(text, grid, False):
            raise InputError(_("Choose a source volume first."))
        start = geometry.scale_and_shift(1.0, grid.GetExtent()[::2])
        return cls(node, grid.GetDimensions()[::-1], read_matrix(grid.GetImageToWorldMatrix) @ start)

    @property
    def spacing(self) -> np.ndarray:
        return geometry.split_axes(self.ijk_to_ras)[0][::-1]

    def indices(self, points: np.ndarray) -> np.ndarray:
        """Where (n, 3) RAS points of the world lie, in voxels and their fractions."""
        to_node = transform_between(None, self.node)
        own = np.reshape([to_node.TransformDoublePoint(*point) for point in points], (-1, 3))
        return geometry.apply(np.linalg.inv(self.ijk_to_ras), own)[:, ::-1]

    def values_at(self, segment: Any, voxels: np.ndarray) -> np.ndarray:
        """What the segment's layer holds at (n, 3) indices."""
        values = np.zeros(len(voxels), int)
        if has_voxels(layer := self.layer(segment)):
            array, start = self._placed(layer)
            is_held = ((voxels >= start) & (voxels < start + array.shape)).all(axis=1)
            values[is_held] = array[tuple((voxels[is_held] - start).T)]
        return values

    def read_labels(self, segment: Any, box: Box) -> np.ndarray:
        """A copy of the segment's layer."""
        if has_voxels(layer := self.layer(segment)):
            return _cut(*self._placed(layer), box, np.min_scalar_type(segment.GetLabelValue()))
        return np.zeros([side.stop - side.start for side in box], np.min_scalar_type(segment.GetLabelValue()))

    def read_volume(self, volume: Any, box: Box) -> np.ndarray:
        """A copy of a volume node's voxels, which are interpolated if they lie on another lattice."""
        own, to_node = read_volume(volume), transform_between(volume, self.node)
        matrix = linear_matrix(to_node)
        if matrix is not None and geometry.share_lattice(self.ijk_to_ras, matrix @ own.ijk_to_ras):
            return _cut(own.voxels, self._start_of(matrix @ own.ijk_to_ras), box)
        source, aligned = slicer.vtkOrientedImageData(), slicer.vtkOrientedImageData()
        source.ShallowCopy(volume.GetImageData())
        source.SetImageToWorldMatrix(to_vtk_matrix(read_matrix(volume.GetIJKToRASMatrix)))
        interpolate, pad = True, False
        _RESAMPLE.ResampleOrientedImageToReferenceOrientedImage(
            source, self._grid(box), aligned, interpolate, pad, to_node
        )
        if not has_voxels(aligned):
            raise InputError(_("{name} does not show this place.").format(name=volume.GetName()))
        return _cut(*self._placed(aligned), box)

    def write_labels(self, segment: Any, voxels: np.ndarray, values: np.ndarray) -> None:
        """Set (n, 3) voxels of the segment's layer, and keep the surfaces. Slicer would make them all anew at once."""
        layer, low, high = self.layer(segment), voxels.min(axis=0), voxels.max(axis=0) + 1
        array, start = self._placed(layer) if has_voxels(layer) else (np.zeros((0, 0, 0), np.uint8), low)
        low, high, kind = (
            np.minimum(low, start),
            np.maximum(high, start + array.shape),
            np.min_scalar_type(values.max()),
        )
        if (high - low != array.shape).any() or values.max() > np.iinfo(array.dtype).max:
            box = tuple(map(slice, low.tolist(), high.tolist()))
            layer, scalars = self._grid(box), numpy_to_vtk(_cut(array, start, box, kind).reshape(-1), deep=True)
            scalars.SetName("ImageScalars")
            layer.GetPointData().SetScalars(scalars)
            self._replace_layer(segment, layer)
            array, start = self._placed(layer)
        array[tuple((voxels - start).T)] = values
        layer.GetPointData().GetScalars().Modified()  # the layer's own event would discard every surface

    def layer(self, segment: Any) -> Any:
        """The segment's label map. One on another lattice is first resampled to this, as the Segment Editor does."""
        layer = segment.GetRepresentation(LABELMAP)
        if has_voxels(layer) and not geometry.share_lattice(self.ijk_to_ras, read_matrix(layer.GetImageToWorldMatrix)):
            whole, moved = self._grid(tuple(slice(0, length) for length in self.shape)), slicer.vtkOrientedImageData()
            interpolate, pad = False, True
            _RESAMPLE.ResampleOrientedImageToReferenceOrientedImage(layer, whole, moved, interpolate, pad)
            self._replace_layer(segment, layer := moved)
        return layer

    def sharing_a_layer(self, segment: Any) -> dict[str, Any]:
        """The segments, by their IDs, that cannot overlap this one, and itself."""
        layer = segment.GetRepresentation(LABELMAP)
        return {key: own for key, own in segments_of(self.node).items() if own.GetRepresentation(LABELMAP) is layer}

    def _replace_layer(self, segment: Any, layer: Any) -> None:
        with slicer.util.NodeModify(self.node):
            for own in self.sharing_a_layer(segment).values():
                own.AddRepresentation(LABELMAP, layer)

    def _grid(self, box: Box) -> Any:
        grid = slicer.vtkOrientedImageData()
        grid.SetImageToWorldMatrix(to_vtk_matrix(self.ijk_to_ras))
        grid.SetExtent([end for side in box[::-1] for end in (side.start, side.stop - 1)])
        return grid

    def _placed(self, image: Any) -> tuple[np.ndarray, np.ndarray]:
        """A view of an image on this lattice, and the index of its first voxel."""
        own = view_image(image, read_matrix(image.GetImageToWorldMatrix))
        return own.voxels, self._start_of(own.ijk_to_ras)

    def _start_of(self, ijk_to_ras: np.ndarray) -> np.ndarray:
        return np.rint(np.linalg.solve(self.ijk_to_ras, ijk_to_ras)[2::-1, 3]).astype(int)


def _cut(array: np.ndarray, start: np.ndarray, box: Box, least: np.dtype | None = None) -> np.ndarray:
    """The `box` of an array that begins at `start`, with 0 where it does not reach, in a type that holds `least`."""
    low, high = np.array([(side.start, side.stop) for side in box]).T
    part = np.zeros((*(high - low), *array.shape[3:]), np.promote_types(array.dtype, least or array.dtype))
    first, last = np.maximum(low, start), np.minimum(high, start + array.shape[:3])
    if (first < last).all():
        part[tuple(map(slice, first - low, last - low))] = array[tuple(map(slice, first - start, last - start))]
    return part
