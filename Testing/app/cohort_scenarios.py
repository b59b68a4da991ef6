"""Runs in Slicer: a folder of scans and the library's validation, worked with the mouse."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import qt
import slicer

from app import reviewing
from app.driving import click_in_dialog, idle, open_module, wait_until
from app.habit_scenarios import assert_fits
from app.mouse import LEFT
from app.window import choose_in_file_dialog


def press(widget, control, position=None):
    widget.scrollToSoon(control)
    idle(0.08)
    reviewing.click(control, position)


def unfold(widget, section):
    widget.scrollToSoon(section)
    idle(0.08)
    reviewing.click(section, qt.QPoint(40, 10))
    idle()


def settle(widget):
    idle()
    wait_until(lambda: not widget.busy)
    idle(0.1)
    wait_until(lambda: not widget.busy)


def listed(table):
    items = map(table.topLevelItem, range(table.topLevelItemCount))
    return [[item.text(column) for column in range(table.columnCount)] for item in items]


def open_row(widget, row):
    table = widget.folder.table
    middle = table.visualItemRect(table.topLevelItem(row)).center()
    press(widget, table.viewport(), middle)
    event = qt.QMouseEvent(qt.QEvent.MouseButtonDblClick, qt.QPointF(middle), LEFT, LEFT, qt.Qt.NoModifier)
    qt.QApplication.sendEvent(table.viewport(), event)
    settle(widget)


@contextlib.contextmanager
def caught_pages():
    """Qt hands pages to the yielded text view, and starts no browser."""
    view = qt.QTextBrowser()
    qt.QDesktopServices.setUrlHandler("file", view, "setSource")
    try:
        yield view
    finally:
        qt.QDesktopServices.unsetUrlHandler("file")


def check_a_folder_is_stopped_resumed_reviewed_and_corrected(scan, library, look=lambda name: None):
    widget = open_module()
    panel = widget.folder
    with tempfile.TemporaryDirectory() as root, reviewing.nothing_logged():
        scans = Path(root, "scans")
        scans.mkdir()
        for name in ("a.nrrd", "c <b>.nrrd"):
            shutil.copy(scan, scans / name)
        (scans / "b.nrrd").write_bytes(Path(scan).read_bytes()[:2000])
        widget.library.folder_edit.currentPath = library
        look("closed")
        unfold(widget, panel.widget)
        assert (panel.button.enabled, panel.runner.status.text) == (False, "Choose the folder that holds the scans.")
        panel.scansEdit.currentPath, panel.resultsEdit.currentPath = str(scans), f"{root}/results"
        panel.seriesEdit.text = "3"
        press(widget, panel.button)
        settle(widget)
        assert 'no series "3"' in panel.runner.notice.text, panel.runner.notice.text
        panel.seriesEdit.text = ""
        panel.formatBox.currentIndex = panel.formatBox.findText("DICOM SEG")
        press(widget, panel.button)
        settle(widget)
        assert ["is not DICOM" in record.message for record in panel.records] == [True] * 3, panel.records
        panel.formatBox.currentIndex = 0
        press(widget, panel.button)
        runner = panel.runner  # it is stepped by hand, as one redraw in the event loop can outlast the last scan
        wait_until(lambda: not runner.running or "Scan 3 of 3" in runner.job.message, step=0.001, wait=runner.hurry)
        assert not widget.jobPanel.button.enabled
        panel.runner.cancelButton.click()
        settle(widget)
        look("stopped")
        assert "finished results are kept" in panel.runner.notice.text
        assert "a" in {row[0] for row in listed(panel.table)}

        press(widget, panel.button)
        settle(widget)
        look("done")
        assert panel.runner.notice.text.startswith("Segmented 2 of 3 scans."), panel.runner.notice.text
        assert "Kept from an earlier run" in panel.runner.notice.text
        rows = listed(panel.table)
        assert rows[0] == ["b", "", "", "no result"]
        assert not panel.table.visibleRegion().isEmpty()
        assert_fits(widget)
        open_row(widget, 0)
        assert "has no result" in panel.viewing.notice.text
        open_row(widget, 1)
        look("review")
        assert widget.settings.scan.GetName() == "a"
        assert reviewing.cells(widget) == [row[1:] for row in rows if row[0] == "a"]
        assert widget.review.nextButton.enabled

        press(widget, widget.review.correctButton)
        reviewing.stroke(widget, 0)
        press(widget, widget.review.correctButton)
        reviewing.click(widget.worklist.saveButton)
        settle(widget)
        look("saved")
        assert listed(panel.table)[1][2] == reviewing.cells(widget)[0][1] != rows[1][2], (
            widget.worklist.runner.notice.text
        )

        corrected = listed(panel.table)
        panel.resume.checked = False
        press(widget, panel.button)
        settle(widget)
        look("kept")
        assert listed(panel.table) == corrected
        assert "Replace corrected results" in panel.runner.notice.text
        panel.overwrite.checked = True
        questions = click_in_dialog("Replace them")
        panel.button.click()
        assert "will be lost" in questions[0]
        settle(widget)
        assert (listed(panel.table), panel.overwrite.checked) == (rows, False)
        slicer.mrmlScene.Clear()
        panel.widget.collapsed = True


def check_the_library_is_validated_by_person_and_its_page_is_offered(scan, library, look=lambda name: None):
    widget = open_module()
    panel = widget.validator
    widget.library.folder_edit.currentPath = library
    unfold(widget, panel.widget)
    methods = panel.methods.widget
    row = methods.visualItemRect(methods.item(4))
    press(widget, methods.viewport(), qt.QPoint(row.left() + 8, row.center().y()))
    panel.groupingBox.currentIndex = 1
    panel.form.controls["cases"].value, panel.form.controls["curve"].value = 3, 0
    with tempfile.TemporaryDirectory() as root, caught_pages() as browser:
        for pattern, expected in (("phantom", "at least two people"), (r"\d+", "4 cases of 4 people")):
            panel.patternEdit.text = pattern
            assert not panel.openButton.visible
            choose_in_file_dialog(f"{root}/trust é")
            press(widget, panel.button)
            look("running")
            settle(widget)
            assert expected in panel.runner.notice.text, panel.runner.notice.text
        look("validated")
        assert panel.runner.notice.text.count("on 3 cases") == 2
        assert_fits(widget)
        reviewing.click(panel.openButton)
        assert browser.source.toLocalFile() == f"{root}/trust é.html"
        assert "Accuracy of each structure" in browser.plainText
    widget.library.folder_edit.currentPath = ""
    settle(widget)
    assert (panel.runner.notice.text, panel.openButton.visible) == ("", False), widget.settings.folder
    panel.widget.collapsed = True


def check_the_example_takes_no_click_from_the_scan_before(scan, library):
    widget = open_module()
    slicer.util.loadVolume(scan)
    idle()
    widget.point.put([(1.0, 2.0, 3.0)])
    widget.exampleButton.click()
    settle(widget)
    assert widget.settings.point is None
    (kept,) = slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")  # for when its own scan is chosen again
    assert not kept.GetDisplayVisibility()
