"""Runs in Slicer: work Shape Prior Segmentation's fit with the mouse. Points are RAS, in the world."""

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from app.driving import idle, open_module, wait_until
from app.mouse import drag
from app.mrf_scenarios import FOUR_UP, pick


def opened(task, scan=None, model=None):
    widget = open_module("ShapePriorSeg")
    slicer.app.layoutManager().setLayout(FOUR_UP)
    # Its text widens the panel, which would move the views under the mouse.
    slicer.util.findChild(slicer.util.mainWindow(), "DataProbeCollapsibleWidget").collapsed = True
    volume = scan and slicer.util.loadVolume(scan)
    pick(widget.taskBox, task)
    widget.modelEdit.currentPath = model or ""
    idle()
    return widget, volume


def is_settled(widget):
    session = widget.fit.session
    return not widget.fit.busy and not (session and session.outdated)


def settle(widget):
    idle()
    while True:
        wait_until(lambda: is_settled(widget), 120)
        idle()
        if is_settled(widget):  # a refresh that was still due may have started the next job
            return


def press(widget, button):
    idle()
    assert button.visible
    assert button.enabled, widget.jobPanel.notice.text or widget.jobPanel.status.text
    button.click()
    settle(widget)


def click(point):
    """Bring the Red view to the point, and click on it. Returns the time of the release."""
    slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode().JumpSliceByOffsetting(*point)
    idle()
    return drag([point])


def surface(widget):
    node = widget.fit.session.preview.node
    assert node is not None, widget.jobPanel.notice.text or widget.jobPanel.status.text
    to_world, moved = vtk.vtkGeneralTransform(), vtk.vtkTransformPolyDataFilter()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, to_world)
    moved.SetTransform(to_world)
    moved.SetInputData(node.GetPolyData())
    moved.Update()
    return moved.GetOutput()


def points_of(widget):
    return np.array(vtk_to_numpy(surface(widget).GetPoints().GetData()), float)


def rightmost(widget):
    points = points_of(widget)
    return points[points[:, 0].argmax()]


def gap(widget, point):
    distance = vtk.vtkImplicitPolyDataDistance()
    distance.SetInput(surface(widget))
    return abs(distance.EvaluateFunction(*point))
