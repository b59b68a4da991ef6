"""Runs in Slicer, with or without PriorSeg: work its buttons and dialogs."""

import qt
import slicer


def click(widget):
    """Qt's own mouse events, in the middle of a widget."""
    assert widget.visible
    assert widget.enabled
    middle, left = qt.QPointF(widget.width / 2, widget.height / 2), qt.Qt.LeftButton
    for kind, held in ((qt.QEvent.MouseButtonPress, left), (qt.QEvent.MouseButtonRelease, qt.Qt.NoButton)):
        qt.QApplication.sendEvent(widget, qt.QMouseEvent(kind, middle, left, held, qt.Qt.NoModifier))


def in_next_dialog(class_name, act):
    """Call `act` with the next modal dialog of that class, from within the dialog's event loop."""

    def look():
        dialog = slicer.app.activeModalWidget()
        if dialog is not None and dialog.inherits(class_name):
            act(dialog)
        else:
            qt.QTimer.singleShot(20, look)

    qt.QTimer.singleShot(0, look)


def choose_in_file_dialog(path):
    def choose(dialog):
        slicer.util.findChild(dialog, "fileNameEdit").text = str(path)
        dialog.accept()

    qt.QApplication.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
    in_next_dialog("QFileDialog", choose)


def quit_soon():
    qt.QTimer.singleShot(200, lambda: slicer.util.exit(0))
