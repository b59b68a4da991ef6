"""Runs in Slicer: reach any module's result by its example, and work the review with the mouse."""

import contextlib

import numpy as np
import qt
import slicer

from app.driving import finish, idle, open_module
from app.mouse import LEFT, NONE, drag
from priorseg_slicer.panels import segment_table

# Stock VTK warns when Paint draws its brush, and the subject hierarchy when a new node has a deleted one's address.
_NOT_OURS = ("vtkmSlice", "DataNodeCache inconsistency")


def click(control, position=None):
    """Press and release the mouse on a control that the user can see."""
    assert control.enabled, control.toolTip
    assert not control.visibleRegion().isEmpty(), control.toolTip
    point = qt.QPointF(position or control.rect.center())
    for kind, held in ((qt.QEvent.MouseButtonPress, LEFT), (qt.QEvent.MouseButtonRelease, NONE)):
        qt.QApplication.sendEvent(control, qt.QMouseEvent(kind, point, LEFT, held, qt.Qt.NoModifier))
    idle()


def press_key(key, modifiers=qt.Qt.NoModifier):
    """A key for the main window's shortcuts."""
    window = slicer.util.mainWindow()
    qt.QApplication.setActiveWindow(window)
    qt.QApplication.sendEvent(window, qt.QKeyEvent(qt.QEvent.KeyPress, key, modifiers))
    idle()


def click_cell(widget, row, column=segment_table.NAME):
    table = widget.review.table.widget
    click(table.viewport(), table.visualItemRect(table.item(row, column)).center())


def tick_completed(widget, row):
    table = widget.review.table.widget
    cell = table.visualItemRect(table.item(row, segment_table.COMPLETED))
    click(table.viewport(), qt.QPoint(cell.left() + 10, cell.center().y()))
    idle(0.15)


def set_theme(name):
    """As the Appearance page of the settings does."""
    slicer.app.setStyle(name)
    slicer.app.setPalette(slicer.app.style().standardPalette())
    idle()


def example(module, level_set=False):
    widget = open_module(module)
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    if level_set:
        widget.taskBox.currentIndex = widget.taskBox.count - 1
        idle()
    widget.exampleButton.click()
    finish(widget)
    return widget


def run(widget):
    """Apply, and accept a fitted shape. Returns the result."""
    widget.scrollToSoon(widget.jobPanel.button)
    idle()
    click(widget.jobPanel.button)
    finish(widget)
    if hasattr(widget, "fit") and widget.fit.session is not None:
        click(widget.fit.acceptButton)
        finish(widget)
    assert widget.review.node is not None, widget.jobPanel.notice.text
    return widget.review.node


def cells(widget):
    table = widget.review.table.widget
    return [[table.item(row, column).text() for column in range(1, 4)] for row in range(table.rowCount)]


def voxels(widget, node, index):
    key = node.GetSegmentation().GetNthSegmentID(index)
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, key, widget.settings.scan) > 0


def press_tool(widget, name):
    click(widget.review.correcting.editor.findChild(qt.QToolButton, name))


def take_brush(widget, millimetres):
    """Paint's own size is a share of the view, and so shrinks when that is zoomed to a place."""
    correcting = widget.review.correcting
    if correcting.tool != "Paint":
        press_tool(widget, "Paint")
    correcting.editor.activeEffect().setCommonParameter("BrushDiameterIsRelative", 0)
    correcting.editor.activeEffect().setCommonParameter("BrushAbsoluteDiameter", millimetres)


def stroke(widget, row, offset=0):
    """Choose a segment in the table, and paint a line across the middle of the Red view."""
    click_cell(widget, row)
    take_brush(widget, 5)
    middle = slicer.util.arrayFromVTKMatrix(slicer.util.getNode("vtkMRMLSliceNodeRed").GetSliceToRAS())[:3, 3]
    drag([middle + np.array([step, offset, 0]) for step in (-20, 0, 20)])
    idle(0.25)


@contextlib.contextmanager
def nothing_logged():
    """Fail if Slicer logs an error or a warning meanwhile."""
    log = slicer.app.errorLogModel()
    idle()
    first = log.logEntryCount()
    yield
    idle()
    table = log.sourceModel
    loud = [row for row in range(first, log.logEntryCount()) if table.index(row, 2).data() not in ("Debug", "Info")]
    logged = [text for text in map(log.logEntryDescription, loud) if not any(word in text for word in _NOT_OURS)]
    assert not logged, logged
