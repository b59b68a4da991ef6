"""The volumes of segments, quickly enough to follow a brush."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import slicer
import vtk

from priorseg.geometry.size_units import MILLILITRES, SizeUnit, grid_size_unit
from priorseg_slicer import geometry
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.readers import LABELMAP, REFERENCE_GEOMETRY, SURFACE, has_voxels, view_image
from priorseg_slicer.nodes.transforms import linear_matrix, transform_between

_VOXELS_AT_ONCE = 2**22
_PROBES = 5  # points along each edge of a box that is followed through a warp
_KNOWN_LAYERS = 32
# By the time of a layer's last change, which VTK never gives out twice, and by what was counted.
_counted: dict[tuple[int, object], Counter[int]] = {}


def count_values(voxels: np.ndarray) -> Counter[int]:
    """How many voxels hold each value. Labels come in long runs, so it is those that are counted."""
    counts: Counter[int] = Counter()
    flat = voxels.reshape(-1)
    for first in range(0, len(flat), _VOXELS_AT_ONCE):
        part = flat[first : first + _VOXELS_AT_ONCE]
        starts = np.concatenate([[0], np.flatnonzero(part[1:] != part[:-1]) + 1])
        values, index = np.unique(part[starts], return_inverse=True)
        totals = np.bincount(index, np.diff(starts, append=len(part))).astype(int)
        counts.update(dict(zip(values.tolist(), totals.tolist(), strict=True)))
    return counts


def voxel_count(segment: Any) -> int:
    return tally(segment, count_values)


def tally(segment: Any, count: Callable[[np.ndarray], Counter[int]]) -> int:
    """What `count` finds for the segment's value in its layer. It is called once until the layer changes."""
    layer = segment.GetRepresentation(LABELMAP)
    if not has_voxels(layer):
        return 0
    if (key := (layer.GetMTime(), count)) not in _counted:
        if len(_counted) >= _KNOWN_LAYERS:
            del _counted[next(iter(_counted))]
        _counted[key] = count(view_image(layer, np.eye(4)).voxels)
    return _counted[key][segment.GetLabelValue()]


def millilitres(node: Any, segment: Any) -> float:
    """The volume that the user sees, after the node's transform. A warp counts by its mean stretch of the segment."""
    if node.GetSegmentation().GetSourceRepresentationName() == LABELMAP:
        count = voxel_count(segment)
        cubic_mm = count and count * np.prod(segment.GetRepresentation(LABELMAP).GetSpacing())
    else:
        cubic_mm = _enclosed(segment.GetRepresentation(SURFACE))
    return float(cubic_mm and cubic_mm * _stretch(node, segment) / 1000)


def unit_of(node: Any) -> SizeUnit:
    """The unit in which a segmentation's sizes are shown, by the grid of the scan that it was made on."""
    grid, text = slicer.vtkOrientedImageData(), node.GetSegmentation().GetConversionParameter(REFERENCE_GEOMETRY)
    if not text or not slicer.vtkSegmentationConverter.DeserializeImageGeometry(text, grid, False):
        return MILLILITRES
    return grid_size_unit(grid.GetDimensions(), grid.GetSpacing(), grid.GetOrigin())


def size_title(unit: SizeUnit) -> str:
    """The heading of a column of sizes."""
    return _("Volume (mL)") if unit.is_millilitres else _("Area ({unit})").format(unit=unit.symbol)


def _enclosed(surface: Any | None) -> float:
    if surface is None or surface.GetNumberOfPolys() == 0:
        return 0.0
    triangles, mass = vtk.vtkTriangleFilter(), vtk.vtkMassProperties()
    triangles.SetInputData(surface)
    mass.SetInputConnection(triangles.GetOutputPort())
    return mass.GetVolume()


def _stretch(node: Any, segment: Any) -> float:
    if node.GetParentTransformNode() is None:
        return 1.0
    to_world = transform_between(node, None)
    if (matrix := linear_matrix(to_world)) is None:
        bounds = [0.0] * 6
        (segment.GetRepresentation(SURFACE) or segment).GetBounds(bounds)
        points = geometry.points_in_box(np.array(bounds[::2]), np.array(bounds[1::2]), _PROBES)
        matrix = geometry.fit_affine(points, np.array([to_world.TransformDoublePoint(*point) for point in points]))
    return abs(np.linalg.det(matrix[:3, :3]))
