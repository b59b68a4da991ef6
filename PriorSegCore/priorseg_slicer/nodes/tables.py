"""Add a table of figures to the scene."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import vtk

from priorseg_slicer.nodes.writing import Additions


def add_table(additions: Additions, name: str, titles: Sequence[str], rows: Iterable[Sequence[str | float]]) -> Any:
    """A locked table node. A column holds text or numbers, as its first row does."""
    node = additions.add_node("vtkMRMLTableNode", name)
    rows = list(rows)
    for index, title in enumerate(titles):
        column = vtk.vtkStringArray() if not rows or isinstance(rows[0][index], str) else vtk.vtkDoubleArray()
        column.SetName(title)
        for row in rows:
            column.InsertNextValue(row[index])
        node.AddColumn(column)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    return node
