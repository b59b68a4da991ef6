"""Runs in Slicer: the path through Multi-Atlas Fusion and its worklist, with the mouse. Laid out as `scenarios` is."""

import contextlib
import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np
import qt
import slicer

from app import reviewing, shaping
from app.cohort_scenarios import settle
from app.driving import choose, click_in_dialog, idle, open_module, wait_until
from app.habit_scenarios import assert_fits, controls
from app.mouse import drag
from app.window import choose_in_file_dialog
from MultiAtlasFusionLib.path import Step
from priorseg_slicer import review
from priorseg_slicer.nodes import lookup


@contextlib.contextmanager
def documents():
    """A folder that is Slicer's default scene location for a while."""
    before = slicer.app.defaultScenePath
    with tempfile.TemporaryDirectory() as folder:
        slicer.app.defaultScenePath = folder
        try:
            yield Path(folder)
        finally:
            slicer.mrmlScene.Clear()
            slicer.app.defaultScenePath = before


def press(widget, button):
    """Without scrolling: each step's button has to be in view when its turn comes."""
    idle(0.08)
    reviewing.click(button)
    settle(widget)
    assert_fits(widget)


def copy_scans(scan, folder, names):
    Path(folder, "scans").mkdir()
    return [shutil.copy(scan, Path(folder, "scans", f"{name}.nrrd")) for name in names]


def segmented(widget, scan, library, folder):
    """A folder of results for the scans a, b and c."""
    copy_scans(scan, folder, "abc")
    widget.logic.segmentFolder(Path(folder, "scans"), library, Path(folder, "results"))
    return Path(folder, "results")


def review_folder(widget, results):
    choose_in_file_dialog(results)
    press(widget, widget.worklist.chooseButton)


def correct(widget):
    """Paint in the first segment, and return its size."""
    press(widget, widget.review.correctButton)
    reviewing.stroke(widget, 0)
    return review.rows(widget.review.node)[0].millilitres


def saved_sizes(results, name):
    rows = csv.DictReader((results / "volumes.csv").read_text("utf-8-sig").splitlines())
    return [float(row["volume_ml"]) for row in rows if row["result"] == f"{name}.seg.nrrd"]


def assert_one_slice_is_no_case(widget):
    wait_until(lambda: widget.adder.button.enabled, 60)
    assert (widget.pathBar.step, widget.adder.button.font.bold()) == (Step.OUTLINE, False)
    questions = click_in_dialog("Cancel")
    press(widget, widget.adder.button)
    assert "single slices only: Ventricle" in questions[0]
    assert not widget.settings.hasLibrary


def check_the_path_leads_from_no_library_to_a_library_of_two(scan, library, look=lambda name: None):
    widget = open_module()
    bar = widget.pathBar
    with documents() as folder, reviewing.nothing_logged():
        first, second = (Path(library, "images", f"phantom-0{number}.nrrd") for number in (2, 3))
        look("empty")
        choose_in_file_dialog(first)
        press(widget, bar.scanButton)
        assert (bar.step, widget.settings.scan.GetName()) == (Step.OUTLINE, first.stem)
        look("scan")
        press(widget, bar.outlineButton)
        look("naming")
        name = widget.review.table.widget.findChild(qt.QLineEdit)
        assert name.selectedText == "Structure"
        name.insert("Ventricle <1/2>")
        qt.QApplication.sendEvent(name, qt.QKeyEvent(qt.QEvent.KeyPress, qt.Qt.Key_Return, qt.Qt.NoModifier))
        idle()
        assert not widget.adder.button.enabled
        red = slicer.util.getNode("vtkMRMLSliceNodeRed")
        middle = slicer.util.arrayFromVTKMatrix(red.GetSliceToRAS())[:3, 3]
        for height in (-1.5, 0, 1.5):
            red.JumpSliceByOffsetting(*(middle + np.array([0, 0, height])))
            idle()
            drag([middle + np.array([side, step, height]) for side, step in ((-2, -9), (-2, 9), (2, 9), (2, -9))])
            if height < 0:
                assert_one_slice_is_no_case(widget)
        wait_until(lambda: bar.step is Step.ADD, 60)
        look("drawn")
        assert (bar.step, widget.adder.button.text) == (Step.ADD, "Start a library")
        press(widget, widget.adder.button)
        look("started")
        (started,) = (folder / "PriorSeg libraries").iterdir()
        assert (widget.settings.folder, bar.step) == (str(started), Step.NEXT)
        assert not widget.adder.runner.notice.widget.visibleRegion().isEmpty()

        choose_in_file_dialog(second)
        press(widget, bar.scanButton)
        look("second")
        assert (bar.step, widget.settings.scan.GetName()) == (Step.APPLY, second.stem)
        press(widget, widget.jobPanel.button)
        look("applied")
        assert (bar.step, reviewing.cells(widget)[0][0]) == (Step.CORRECT, "Ventricle <1/2>")
        correct(widget)
        look("correcting")
        press(widget, bar.completeButton)
        assert bar.step is Step.ADD
        press(widget, widget.adder.button)
        look("added")
        assert [case.completed for case in widget.logic.listCases(started)] == [False, True]
        assert all(control.toolTip for control in controls(bar.widget))
        press(widget, bar.folderButton)
        assert not widget.folder.widget.collapsed
        widget.folder.widget.collapsed = True
    slicer.util.selectModule("Data")
    assert not bar.widget.visible


def check_next_scan_takes_the_loaded_scans_in_turn_and_names_a_bad_file(scan, library):
    widget = open_module()
    other = slicer.util.loadVolume(scan)
    choose(widget, scan, library)
    press(widget, widget.pathBar.scanButton)
    assert widget.settings.scan is other
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bad.nrrd").write_text("no scan")
        choose_in_file_dialog(Path(folder, "bad.nrrd"))
        press(widget, widget.pathBar.scanButton)
    assert (widget.settings.scan, "bad.nrrd" in widget.jobPanel.notice.text) == (other, True)


def check_the_worklist_saves_each_result_and_goes_on_after_the_scene_is_closed(scan, library, look=lambda name: None):
    widget = open_module()
    worklist = widget.worklist
    widget.library.folder_edit.currentPath = library
    with documents() as folder, reviewing.nothing_logged():
        results = segmented(widget, scan, library, folder)
        look("start")
        review_folder(widget, results)
        look("first")
        assert worklist.position.text == "1 of 3: a (0 done)"
        size = correct(widget)
        look("correcting")
        press(widget, widget.pathBar.completeButton)
        press(widget, worklist.nextButton)
        nodes = slicer.mrmlScene.GetNumberOfNodes()
        assert worklist.position.text == "2 of 3: b (1 done)"
        assert np.isclose(saved_sizes(results, "a")[0], size)
        assert [node.GetName() for node in lookup.scans(slicer.mrmlScene)] == ["b"]

        size = correct(widget)
        slicer.mrmlScene.Clear()
        assert np.isclose(saved_sizes(results, "b")[0], size)
        settle(widget)
        look("closed")
        press(widget, worklist.continueButton)
        look("continued")
        assert (widget.settings.scan.GetName(), review.rows(widget.review.node)[0].edited) == ("b", True)
        widget.forms["segment"].controls["atlases"].value = 2
        again = review.rows(reviewing.run(widget))
        for _result in "bc":
            press(widget, widget.pathBar.completeButton)
            press(widget, worklist.nextButton)
        look("finished")
        assert np.allclose(saved_sizes(results, "b"), [row.millilitres for row in again])
        assert worklist.runner.notice.text.startswith("Every result is completed")
        assert slicer.mrmlScene.GetNumberOfNodes() <= 2 * nodes
        widget.library.folder_edit.currentPath = str(folder / "new")
        press(widget, widget.adder.button)
        look("added")
        assert [case.completed for case in widget.logic.listCases(folder / "new")] == [True]
        press(widget, worklist.closeButton)
        assert (worklist.continueButton.visible, worklist.nextButton.visible) == (False, False)


def a_minute_later(widget):
    """Whether an autosave was made. The tools stay at hand all the while."""
    autosave = widget.worklist.autosave
    assert autosave.timer.active
    autosave.timer.timeout()
    was_made = autosave.runner.running
    assert not widget.busy
    wait_until(lambda: not autosave.runner.running)
    idle()
    return was_made


def check_the_open_result_is_saved_unasked_but_not_a_new_one_that_is_untouched(scan, library):
    widget = open_module()
    worklist = widget.worklist
    widget.library.folder_edit.currentPath = library
    with documents() as folder, reviewing.nothing_logged():
        results = segmented(widget, scan, library, folder)
        review_folder(widget, results)
        assert not a_minute_later(widget)
        size = correct(widget)
        (results / "a.seg.nrrd").chmod(0o444)
        assert a_minute_later(widget)
        assert "read-only" in worklist.runner.notice.text
        (results / "a.seg.nrrd").chmod(0o644)
        assert a_minute_later(widget)
        assert np.isclose(saved_sizes(results, "a")[0], size)
        assert (worklist.runner.notice.text, widget.review.correcting.tool) == ("", "Paint")

        reviewing.run(widget)
        assert not a_minute_later(widget)
        press(widget, widget.pathBar.completeButton)
        assert a_minute_later(widget)
        assert worklist.position.text == "1 of 3: a (1 done)"


def check_a_result_is_neither_completed_nor_left_while_a_preview_shows_more_than_it_holds(scan, library):
    widget = open_module()
    bar, buttons = widget.pathBar, (widget.pathBar.completeButton, widget.worklist.nextButton)
    with documents() as folder:
        review_folder(widget, segmented(widget, scan, library, folder))
        press(widget, widget.review.correctButton)
        editor = widget.review.correcting.editor
        editor.setActiveEffectByName("Complete from slices")
        effect = editor.activeEffect().self()
        effect.previewButton.click()
        wait_until(lambda: not (effect.runner.running or any(button.enabled for button in buttons)), 120)
        assert (bar.hint.visible, "preview" in bar.hint.text) == (True, True)
        effect.cancelButton.click()
        wait_until(lambda: all(button.enabled for button in buttons), 120)
        assert not bar.hint.visible


def check_corrections_that_the_folder_refuses_are_not_lost(scan, library, look=lambda name: None):
    widget = open_module()
    worklist = widget.worklist
    with documents() as folder:
        results = segmented(widget, scan, library, folder)
        for name in "ab":
            (results / f"{name}.seg.nrrd").chmod(0o444)
        review_folder(widget, results)
        correct(widget)
        corrected = widget.review.node
        press(widget, worklist.nextButton)
        look("refused")
        assert (widget.review.node, "read-only" in worklist.runner.notice.text) == (corrected, True)
        press(widget, worklist.leaveButton)
        assert (widget.settings.scan.GetName(), corrected.GetScene()) == ("b", slicer.mrmlScene)
        size = correct(widget)
        warnings = click_in_dialog("OK")
        slicer.mrmlScene.Clear()
        (rescued,) = (folder / "PriorSeg unsaved corrections").iterdir()
        assert str(rescued) in warnings[0]
        assert np.isclose(review.rows(slicer.util.loadSegmentation(str(rescued)))[0].millilitres, size)


def check_a_shape_model_comes_from_the_library_and_its_fit_goes_into_it(scan, library, look=lambda name: None):
    fusion = open_module()
    with documents() as folder, reviewing.nothing_logged():
        choose(fusion, scan, library)
        slicer.util.selectModule("ShapePriorSeg")
        widget = slicer.modules.ShapePriorSegWidget
        look("opened")
        press(widget, widget.modeller.structureButton)
        menu = widget.modeller.menu
        look("menu")
        reviewing.click(menu, menu.actionGeometry(menu.actions()[1]).center())
        settle(widget)
        look("made")
        assert widget.settings.modelFile == str(folder / "PriorSeg models" / "library Right nucleus.npz")
        press(widget, widget.jobPanel.button)
        shaping.settle(widget)
        press(widget, widget.fit.acceptButton)
        look("accepted")
        assert widget.adding.folderEdit.currentPath == library
        widget.adding.folderEdit.currentPath = ""
        press(widget, widget.adding.adder.button)
        look("added")
        started = str(folder / "PriorSeg libraries" / "Right nucleus")
        assert (fusion.settings.folder, widget.adding.folderEdit.currentPath) == (started, started)
        widget.scrollToSoon(widget.modeller.button)
        press(widget, widget.modeller.button)
        assert "outlined in 1 of 1 cases; a shape model needs at least 3" in widget.jobPanel.notice.text


def leave_a_correction_unsaved(scan, library, folder):
    """At the second result of a worklist. Returns the corrected size."""
    widget = open_module()
    review_folder(widget, segmented(widget, scan, library, folder))
    press(widget, widget.worklist.nextButton)
    return correct(widget)


def continue_the_review():
    """The scan's name, and the size of its first segment."""
    slicer.util.selectModule("MultiAtlasFusion")
    widget = slicer.modules.MultiAtlasFusionWidget
    idle()
    reviewing.click(widget.worklist.continueButton)
    settle(widget)
    return widget.settings.scan.GetName(), review.rows(widget.review.node)[0].millilitres
