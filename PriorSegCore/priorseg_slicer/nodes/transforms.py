"""Follow points through the scene's transforms, linear or not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from priorseg_slicer.jobs import Pause, Steps
from priorseg_slicer.meshes import to_points

_POINTS_PER_STEP = 2000  # inverting a warp is iterative and costs up to some 20 microseconds a point


def read_matrix(getter: Callable[[Any], object]) -> np.ndarray:
    """The matrix that a method such as `GetIJKToRASMatrix` fills in."""
    matrix = vtk.vtkMatrix4x4()
    getter(matrix)
    return to_array(matrix)


def to_array(matrix: Any) -> np.ndarray:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def to_vtk_matrix(array: np.ndarray) -> Any:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def to_vtk_transform(array: np.ndarray) -> Any:
    transform = vtk.vtkTransform()
    transform.SetMatrix(to_vtk_matrix(array))
    return transform


def transform_between(source: Any | None, target: Any | None) -> Any:
    """The transform from one node's own coordinates to another's. None stands for the world."""
    transform = vtk.vtkGeneralTransform()
    parents = (None if node is None else node.GetParentTransformNode() for node in (source, target))
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(*parents, transform)
    return transform


def linear_matrix(transform: Any) -> np.ndarray | None:
    """The transform's matrix, or None if it is not linear."""
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return None
    return to_array(linear.GetMatrix())


def transform_points(transform: Any, points: np.ndarray) -> Steps[np.ndarray]:
    result = np.empty(points.shape)
    for start in range(0, len(points), _POINTS_PER_STEP):
        chunk = slice(start, start + _POINTS_PER_STEP)
        moved = vtk.vtkPoints()
        moved.SetDataTypeToDouble()
        transform.TransformPoints(to_points(points[chunk].astype(float)), moved)
        result[chunk] = vtk_to_numpy(moved.GetData())
        yield Pause.BUSY
    return result
