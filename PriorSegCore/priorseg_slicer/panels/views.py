"""Show results in the slice and 3D views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from priorseg_slicer.doubt import THICK
from priorseg_slicer.geometry import points_in_box, split_axes
from priorseg_slicer.nodes.inputs import chosen_segments
from priorseg_slicer.nodes.readers import SURFACE, read_grid
from priorseg_slicer.nodes.sizes import voxel_count
from priorseg_slicer.nodes.transforms import transform_between
from priorseg_slicer.nodes.writers import is_result, scan_of

_FAINT = 0.02  # a map's value below which the overlay is clear
_OVERLAY_OPACITY = 0.5  # the anatomy must show through, to be corrected by
_FAINT_FILL = 0.2
_DOUBT_OPACITY = 0.35
_DOUBT_WINDOW = (-1.0, 2 * THICK)  # the colours run from black, which would not show on a dark scan
_OUTLINE_PIXELS = 2  # over an overlay
_PLACE_VOXELS, _PLACE_SHARE = 24, 1 / 6  # a view of a place spans at least so many voxels, and so much of the scan
_USUAL_OUTLINE = "PriorSeg.OutlinePixels"
_ZOOMED = "PriorSeg.Zoomed"
_VIEW_MARGIN = 1.15
_BORROWED = "PriorSeg.Pointing"
_FLAT = 0.01  # a box's thickness, as a share of its length


def show_segmentation(node: Any) -> None:
    """Show a new result over its scan, in place of earlier results for that scan, and turn the views to it."""
    scan = scan_of(node)
    for other in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        if other is not node and is_result(other) and scan_of(other) is scan:
            other.SetDisplayVisibility(False)
    if slicer.app.layoutManager() is None:
        return
    stop_pointing()
    _zoom_out()
    show_scan(scan)
    draw_without_overlay(node)
    if (bounds := _surface_bounds(node)) is not None:
        jump_slices(bounds.mean(axis=0))
        frame_box(bounds)


def show_scan(scan: Any | None) -> None:
    """Make it the background of the slice views, without an earlier result's overlay."""
    for view in _slice_views():
        overlay = slicer.mrmlScene.GetNodeByID(view.GetForegroundVolumeID() or "")
        if overlay is not None and is_result(overlay):
            view.SetForegroundVolumeID(None)
    if scan is not None:
        is_new_background = any(view.GetBackgroundVolumeID() != scan.GetID() for view in _slice_views())
        slicer.util.setSliceViewerLayers(background=scan, fit=is_new_background)


def jump_slices(point: np.ndarray) -> None:
    for slice_node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        slice_node.JumpSliceByOffsetting(*point)


def jump_to_segment(node: Any, segment_id: str) -> None:
    segment = node.GetSegmentation().GetSegment(segment_id)
    if segment is not None and voxel_count(segment):
        _zoom_out()
        jump_slices(np.array(node.GetSegmentCenterRAS(segment_id)))


def point_at(point: np.ndarray) -> None:
    """Centre the slice views on a point, and mark it with Slicer's crosshair until `stop_pointing`."""
    for slice_node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        slice_node.JumpSliceByCentering(*point)
    crosshair = _crosshair()
    crosshair.SetCrosshairRAS(*point)
    if crosshair.GetCrosshairMode() == crosshair.NoCrosshair:
        crosshair.SetCrosshairMode(crosshair.ShowSmallBasic)
        crosshair.SetAttribute(_BORROWED, "1")


def zoom_in(volume: Any) -> None:
    """Magnify the slice views' centres to judge one place in this volume, unless they are closer already."""
    grid = read_grid(volume)
    spacing = split_axes(grid.ijk_to_ras)[0][grid.size > 1]
    width = max(_PLACE_VOXELS * spacing.min(), _PLACE_SHARE * (spacing * grid.size[grid.size > 1]).max())
    for slice_node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        across, up, depth = slice_node.GetFieldOfView()
        if (factor := width / min(across, up)) < 1:
            slice_node.SetFieldOfView(across * factor, up * factor, depth)
            slice_node.SetAttribute(_ZOOMED, "1")


def _zoom_out() -> None:
    """After `zoom_in`, whatever is shown next would lie outside the views."""
    for slice_node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        if slice_node.GetAttribute(_ZOOMED):
            slice_node.RemoveAttribute(_ZOOMED)
            if (logic := slicer.app.applicationLogic().GetSliceLogic(slice_node)) is not None:
                logic.FitSliceToBackground()


def stop_pointing() -> None:
    """Hide the crosshair, unless it was the user who turned it on."""
    if (crosshair := _crosshair()) is not None and crosshair.GetAttribute(_BORROWED):
        crosshair.RemoveAttribute(_BORROWED)
        crosshair.SetCrosshairMode(crosshair.NoCrosshair)


def _crosshair() -> Any:
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")


def world_bounds(node: Any) -> np.ndarray:
    """The lowest and highest corner of a box round a model."""
    bounds = [0.0] * 6
    node.GetRASBounds(bounds)
    return np.reshape(bounds, (3, 2)).T


def frame_box(bounds: np.ndarray) -> None:
    """Fill the 3D views with the box between two corners. A flat one is seen face on."""
    size = bounds[1] - bounds[0]
    manager, center = slicer.app.layoutManager(), bounds.mean(axis=0)
    for index in range(0 if manager is None else manager.threeDViewCount):
        view = manager.threeDWidget(index).threeDView()
        if size.min() < _FLAT * size.max():
            sides = slicer.vtkMRMLCameraNode
            view.cameraNode().RotateTo((sides.Left, sides.Anterior, sides.Inferior)[size.argmin()])
        _frame(view, center, float(np.linalg.norm(bounds[1] - center)))


def draw_as_outlines(inputs: Sequence[Any]) -> None:
    """Filled, they would tint the result in the slice views and hide it in 3D."""
    for node, segment_ids in map(chosen_segments, inputs):
        if (display := node.GetDisplayNode()) is not None:
            with slicer.util.NodeModify(display):
                for key in segment_ids or node.GetSegmentation().GetSegmentIDs():
                    display.SetSegmentVisibility2DFill(key, False)
                    display.SetSegmentVisibility3D(key, False)


def fill_faintly(node: Any) -> None:
    """So that the outlines under a segmentation keep their colours."""
    if (display := node.GetDisplayNode()) is not None:
        display.SetOpacity2DFill(_FAINT_FILL)


def is_overlaid(volume: Any) -> bool:
    return any(view.GetForegroundVolumeID() == volume.GetID() for view in _slice_views())


def draw_over_overlay(node: Any) -> None:
    """Draw a segmentation as bold outlines, which stand out from an overlay and do not tint it."""
    if (display := node.GetDisplayNode()) is not None and display.GetAttribute(_USUAL_OUTLINE) is None:
        with slicer.util.NodeModify(display):
            display.SetAttribute(_USUAL_OUTLINE, str(pixels := display.GetSliceIntersectionThickness()))
            display.SetSliceIntersectionThickness(max(pixels, _OUTLINE_PIXELS))
            display.SetVisibility2DOutline(True)
            display.SetVisibility2DFill(False)


def draw_without_overlay(node: Any) -> None:
    """Undo `draw_over_overlay`, if that was done."""
    if (display := node.GetDisplayNode()) is not None and (pixels := display.GetAttribute(_USUAL_OUTLINE)):
        with slicer.util.NodeModify(display):
            display.RemoveAttribute(_USUAL_OUTLINE)
            display.SetSliceIntersectionThickness(int(pixels))
            display.SetVisibility2DFill(True)


def overlay_doubt(doubt: Any) -> None:
    """Tint the slice views where a `doubt_map` is thick, in one colour, which leaves the others to the outlines."""
    _overlay(doubt, "vtkMRMLColorTableNodeYellow", _DOUBT_WINDOW, THICK, _DOUBT_OPACITY)


def overlay_map(volume: Any) -> None:
    """Colour a map in the slice views, over the range of its window, the higher the brighter. Near 0 it is clear."""
    display = volume.GetDisplayNode()
    window = (display.GetWindowLevelMin(), display.GetWindowLevelMax())
    _overlay(volume, "vtkMRMLColorTableNodeFilePlasma.txt", window, _FAINT, _OVERLAY_OPACITY)


def _overlay(volume: Any, colors_id: str, window: tuple[float, float], lowest: float, opacity: float) -> None:
    display = volume.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.SetAndObserveColorNodeID(colors_id)
        display.SetWindowLevelMinMax(*window)
        display.SetThreshold(lowest, float(np.finfo(np.float32).max))
        display.ApplyThresholdOn()
    slicer.util.setSliceViewerLayers(foreground=volume, foregroundOpacity=opacity)


def _slice_views() -> list[Any]:
    return slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")


def _surface_bounds(node: Any) -> np.ndarray | None:
    """The lowest and highest corner, in the world, of a box round the segments. None if all are empty."""
    segmentation = node.GetSegmentation()
    surfaces = (segmentation.GetSegment(key).GetRepresentation(SURFACE) for key in segmentation.GetSegmentIDs())
    boxes = np.array([surface.GetBounds() for surface in surfaces if surface and surface.GetNumberOfPoints()])
    if len(boxes) == 0:
        return None
    to_world = transform_between(node, None)
    corners = points_in_box(boxes[:, ::2].min(axis=0), boxes[:, 1::2].max(axis=0), 2)
    moved = np.array([to_world.TransformPoint(corner) for corner in corners])
    return np.array([moved.min(axis=0), moved.max(axis=0)])


def _frame(view: Any, center: np.ndarray, radius: float) -> None:
    """Fill a 3D view with a sphere, keeping the direction from which the user looks."""
    camera = view.cameraNode().GetCamera()
    distance = _VIEW_MARGIN * radius / np.sin(np.radians(camera.GetViewAngle() / 2))
    position = center - distance * np.array(camera.GetDirectionOfProjection())
    camera.SetFocalPoint(*center)
    camera.SetPosition(*position)
    camera.SetParallelScale(_VIEW_MARGIN * radius)
    view.cameraNode().ResetClippingRange()
