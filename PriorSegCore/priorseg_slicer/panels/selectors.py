"""Node selectors, set up the same way in every module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import slicer
from slicer.i18n import tr as _

from priorseg_slicer.nodes.finding import SCAN_CLASSES

NODE_CHANGED = "currentNodeChanged(vtkMRMLNode*)"  # the signal of every selector


def scan_selector(tooltip: str) -> Any:
    return _selector(SCAN_CLASSES, tooltip, _("No volume is loaded"))


def template_selector(tooltip: str) -> Any:
    """Unlike the scan, it is never chosen for the user."""
    selector = _selector(SCAN_CLASSES, tooltip, _("Choose"))
    selector.noneEnabled = True
    return selector


def region_selector(tooltip: str) -> Any:
    """An optional markups ROI. Creating one in the selector goes straight on to drawing it."""
    selector = _selector(("vtkMRMLMarkupsROINode",), tooltip, _("Whole scan"))
    selector.noneEnabled = True
    selector.addEnabled = True
    selector.removeEnabled = True
    selector.baseName = _("Region")
    selector.connect("nodeAddedByUser(vtkMRMLNode*)", _start_drawing)
    return selector


def segmentation_selector(tooltip: str) -> Any:
    return _selector(("vtkMRMLSegmentationNode",), tooltip, _("No segmentation is loaded"))


def output_selector(tooltip: str) -> Any:
    """A segmentation to add to, or none for a new one."""
    selector = _selector(("vtkMRMLSegmentationNode",), tooltip, _("A new segmentation"))
    selector.noneEnabled = True
    return selector


def likely_scan(candidates: Sequence[Any]) -> Any | None:
    """The volume that the user most probably means: the one in view, or else the last one loaded."""
    shown = {view.GetBackgroundVolumeID() for view in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")}
    return next((node for node in candidates if node.GetID() in shown), candidates[-1] if candidates else None)


def _selector(classes: Sequence[str], tooltip: str, none: str) -> Any:
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = classes
    selector.showChildNodeTypes = False
    selector.noneDisplay = none
    selector.addEnabled = False
    selector.removeEnabled = False
    selector.toolTip = tooltip
    selector.setMRMLScene(slicer.mrmlScene)
    return selector


def _start_drawing(region: Any) -> None:
    region.CreateDefaultDisplayNodes()
    region.GetDisplayNode().SetFillVisibility(False)  # a filled box would tint the result inside it
    markups = slicer.modules.markups.logic()
    markups.SetActiveList(region)
    markups.StartPlaceMode(False)
