"""Add a histogram to the scene, as Slicer's own table and chart nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk

from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.writing import Landing
from priorseg_slicer.payload import Histogram, Structure

_GREY, _BLACK = (0.55, 0.55, 0.55), (0.0, 0.0, 0.0)
_SPIKE_BINS = 3  # so few bins, such as a padded background's, may run off the top of the chart
_PALEST = 0.55  # the highest luminance of a line on the white chart
_FONT_SIZE = 12
_MOST_IN_LEGEND = 8


def add_histogram(landing: Landing, name: str, histogram: Histogram, classes: Sequence[Structure]) -> Any:
    """A chart of the counts, with each class's curve in its segment's colour and a line at each threshold."""
    chart = landing.add_node("vtkMRMLPlotChartNode", name)

    def add_lines(table_name: str, x: np.ndarray, lines: Mapping[str, tuple[np.ndarray, Sequence[float]]]) -> None:
        table = landing.add_node("vtkMRMLTableNode", table_name)
        _add_column(table, _("Intensity"), x)
        for title, (y, color) in lines.items():
            _add_column(table, title, y)
            series = landing.add_node("vtkMRMLPlotSeriesNode", title)
            series.SetName(title)  # the legend shows it, so without the number that makes it unique
            series.SetAndObserveTableNodeID(table.GetID())
            series.SetXColumnName(_("Intensity"))
            series.SetYColumnName(title)
            series.SetPlotType(slicer.vtkMRMLPlotSeriesNode.PlotTypeScatter)
            series.SetMarkerStyle(slicer.vtkMRMLPlotSeriesNode.MarkerStyleNone)
            series.SetColor(*color)
            chart.AddAndObservePlotSeriesNodeID(series.GetID())

    curves = {item.name: (curve, _ink(item.color)) for item, curve in zip(classes, histogram.curves, strict=False)}
    add_lines(_("{name} table").format(name=name), histogram.centers, {_("All"): (histogram.counts, _GREY), **curves})
    top = _top(histogram.counts)
    if histogram.thresholds:  # one line, which runs along the axis from one threshold to the next
        heights = np.tile([0.0, top, 0.0], len(histogram.thresholds))
        table_name = _("{name} thresholds").format(name=name)
        add_lines(table_name, np.repeat(histogram.thresholds, 3), {_("Thresholds"): (heights, _BLACK)})

    chart.SetXAxisTitle(_("Intensity"))
    chart.SetYAxisTitle(_("Voxels"))
    chart.SetYAxisRangeAuto(False)
    chart.SetYAxisRange(0.0, top)
    chart.SetGridVisibility(False)
    chart.SetLegendVisibility(len(curves) <= _MOST_IN_LEGEND)
    for set_size in (chart.SetLegendFontSize, chart.SetAxisTitleFontSize, chart.SetAxisLabelFontSize):
        set_size(_FONT_SIZE)
    return chart


def _ink(color: Sequence[float]) -> Sequence[float]:
    luminance = float(np.dot(color, (0.3, 0.59, 0.11)))
    return [part * _PALEST / max(luminance, _PALEST) for part in color]


def _top(counts: np.ndarray) -> float:
    """The top of the vertical axis."""
    filled = np.sort(counts[counts > 0])
    if len(filled) < 10 * _SPIKE_BINS:
        return 1.1 * float(counts.max())
    return 1.1 * float(min(filled[-1], 2 * filled[-1 - _SPIKE_BINS]))


def _add_column(table: Any, name: str, values: np.ndarray) -> None:
    column = numpy_to_vtk(np.asarray(values, float), deep=True)
    column.SetName(name)
    table.GetTable().AddColumn(column)
