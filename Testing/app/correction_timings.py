"""Runs in Slicer: how long after the mouse is released a correction's outline is drawn."""

import time

import numpy as np
import qt
import slicer
import vtk
from scipy import ndimage

from app.driving import apply, choose, idle, open_module, wait_until
from app.mouse import drag
from priorseg.io.dicom.polygons import trace_contours
from priorseg_slicer.correcting import spreading


def segment(scan, library):
    widget = open_module()
    choose(widget, scan, library)
    apply(widget)
    widget.review.correctButton.click()
    idle(1)


def correct(reference, value):
    """Click in the worst place of a structure, and redraw its worst slice. Gives seconds and longest freezes."""
    widget = slicer.modules.MultiAtlasFusionWidget
    node, scan, editor = widget.review.node, widget.settings.scan, widget.review.correcting.editor
    key = next(
        key
        for key in node.GetSegmentation().GetSegmentIDs()
        if node.GetSegmentation().GetSegment(key).GetLabelValue() == value
    )
    truth, matrix = np.load(reference) == value, vtk.vtkMatrix4x4()
    scan.GetIJKToRASMatrix(matrix)
    editor.setCurrentSegmentID(key)
    editor.setActiveEffectByName("Correct in 3D")
    effect, figures = editor.activeEffect().self(), []
    for is_click in (True, False):
        is_wrong = (slicer.util.arrayFromSegmentBinaryLabelmap(node, key, scan) > 0) != truth
        k = int(is_wrong.sum(axis=(1, 2)).argmax())
        if is_click or not truth[k].any():
            j, i = np.unravel_index(ndimage.distance_transform_edt(is_wrong[k]).argmax(), truth[k].shape)
            mode, line = "inside" if truth[k, j, i] else "outside", np.array([(i, j)])
        else:
            mode, line = "outline", max(trace_contours(ndimage.binary_fill_holes(truth[k])), key=len)[::4]
        points = np.array([matrix.MultiplyPoint((i, j, k, 1))[:3] for i, j in line])
        slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *points[0])
        effect.modeButtons[mode].click()
        idle(0.5)
        ticks, timer = [], qt.QTimer()
        timer.connect("timeout()", lambda ticks=ticks: ticks.append(time.perf_counter()))
        released = drag(points)
        timer.start(5)
        wait_until(lambda: not effect.runner.running, step=0.002)
        slicer.app.layoutManager().sliceWidget("Red").sliceView().forceRender()
        done = time.perf_counter()
        timer.stop()
        assert effect.runner.notice.level is None, effect.runner.notice.text
        figures.append((mode, done - released, float(np.diff([released, *ticks, done]).max())))
        wait_until(lambda: not spreading.has_stale_surfaces(node))
    return figures
