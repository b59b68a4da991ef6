"""Runs in Slicer: Qt's own mouse events, at RAS points of a slice view."""

import time

import numpy as np
import qt
import slicer

LEFT, NONE = qt.Qt.LeftButton, qt.Qt.NoButton


def send(kind, point, view, button=NONE, held=NONE):
    slice_widget = slicer.app.layoutManager().sliceWidget(view)
    target = slice_widget.sliceView().VTKWidget()
    x, y = np.linalg.solve(slicer.util.arrayFromVTKMatrix(slice_widget.mrmlSliceNode().GetXYToRAS()), [*point, 1])[:2]
    position = qt.QPointF(x, target.height - 1 - y)
    qt.QApplication.sendEvent(target, qt.QMouseEvent(kind, position, button, held, qt.Qt.NoModifier))


def drag(points, view="Red", after_move=lambda: None, button=LEFT):
    """Press at the first point and release at the last. Returns the time of the release."""
    send(qt.QEvent.MouseMove, points[0], view)
    send(qt.QEvent.MouseButtonPress, points[0], view, button, button)
    for point in points[1:]:
        send(qt.QEvent.MouseMove, point, view, held=button)
        after_move()
    released = time.perf_counter()
    send(qt.QEvent.MouseButtonRelease, points[-1], view, button)
    return released
