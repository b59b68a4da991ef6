"""The line that follows the mouse in a slice view while a button is held."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import vtk

_WIDTH = 2  # pixels


class TracedLine:
    """`effect` is the Segment Editor effect that draws it in the slice widget `view`. `points` are RAS."""

    def __init__(self, effect: Any, view: Any, color: Sequence[float]) -> None:
        self.view, self._effect = view, effect
        self.points: list[tuple[float, ...]] = []
        self._line, mapper = vtk.vtkPolyData(), vtk.vtkPolyDataMapper2D()
        self._line.SetPoints(vtk.vtkPoints())
        mapper.SetInputData(self._line)
        self._actor = vtk.vtkActor2D()
        self._actor.SetMapper(mapper)
        self._actor.GetProperty().SetColor(*color)
        self._actor.GetProperty().SetLineWidth(_WIDTH)
        effect.addActor2D(view, self._actor)

    def add(self, position: Sequence[int]) -> None:
        """Go on to a place in the view's pixels."""
        x, y = position
        self.points.append(self.view.mrmlSliceNode().GetXYToRAS().MultiplyDoublePoint((x, y, 0, 1))[:3])
        self._line.GetPoints().InsertNextPoint(x, y, 0)
        cells = vtk.vtkCellArray()
        cells.InsertNextCell(len(self.points), range(len(self.points)))
        self._line.SetLines(cells)
        self._line.GetPoints().Modified()
        self.view.sliceView().scheduleRender()

    def remove(self) -> None:
        self._effect.removeActor2D(self.view, self._actor)
        self.view.sliceView().scheduleRender()
