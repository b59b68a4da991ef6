"""Points that the user has clicked, read in the frame of a scan."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer

from priorseg.errors import InputError
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.transforms import transform_between
from priorseg_slicer.payload import Coordinates

Points = Any  # None, a markups node, or one or several (R, A, S) in the world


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
