"""Runs in Slicer. Each `check_` function is one test of what all modules share, and receives a module's name."""

import tempfile
from pathlib import Path

import numpy as np
import qt
import slicer

from app.driving import finish, idle, open_module, results, wait_until
from app.reviewing import (
    cells,
    click,
    example,
    nothing_logged,
    press_tool,
    run,
    set_theme,
    stroke,
    tick_completed,
    voxels,
)
from priorseg import __version__
from priorseg_slicer import review
from priorseg_slicer.nodes import tags, writers
from priorseg_slicer.nodes.doubt_map import existing_doubt_map
from priorseg_slicer.panels.parameter_form import ParameterForm

_CONTROLS = ("QAbstractButton", "QComboBox", "QAbstractSpinBox", "QLineEdit", "QAbstractItemView", "QSlider")
_WIDEST = 400  # pixels; more would leave the views too little of a small screen


def controls(parent):
    """Every control, shown or not. One that is made of several counts once."""
    for child in parent.children():
        if child.isWidgetType() and not child.inherits("QMenu"):
            section = child.inherits("ctkCollapsibleButton")
            if any(map(child.inherits, _CONTROLS)) or child.className().startswith(("qMRML", "ctk")):
                yield child
                if not section:
                    continue
            yield from controls(child)


def tasks(widget):
    """Choose each of the module's tasks in turn."""
    box = getattr(widget, "methodBox", None) or getattr(widget, "taskBox", None)
    for choice in widget.taskButtons.values() if box is None else range(box.count):
        choice.click() if box is None else box.setCurrentIndex(choice)
        idle(0.02)
        yield


def state(widget):
    """What the controls above the review hold."""
    names = ("checked", "currentText", "value", "currentPath", "text", "currentNodeID")
    own = [control for control in controls(widget.parent) if control.visible]
    own = [control for control in own if not widget.review.widget.isAncestorOf(control)]
    values = [(control.toolTip, getattr(control, name, None)) for control in own for name in names]
    return [item for item in values if not callable(item[1])]


def assert_fits(widget):
    window, area = slicer.util.mainWindow(), widget.parent
    while not area.inherits("QScrollArea"):
        area = area.parent()
    assert (window.width, window.height) == (1366, 768)
    assert widget.parent.minimumSizeHint.width() < _WIDEST, widget.parent.minimumSizeHint
    wait_until(lambda: area.horizontalScrollBar().maximum == 0, 30)


def check_every_task_has_tooltips_fits_both_themes_and_says_what_is_missing(module):
    widget = open_module(module)
    for theme in ("Dark Slicer", "Slicer"):
        set_theme(theme)
        assert (widget.parent.palette.color(qt.QPalette.Window).lightness() < 128) == theme.startswith("Dark")
        for _task in tasks(widget):
            assert_fits(widget)
            panel = widget.jobPanel
            assert (panel.button.enabled, panel.status.visible) == (False, True)
            assert panel.status.text.endswith(".")
            assert panel.status.text in panel.button.toolTip
            assert not panel.button.visibleRegion().isEmpty()
    everything = list(controls(widget.parent))
    assert len(everything) > 30
    bare = [(item.className(), getattr(item, "text", "")) for item in everything if not item.toolTip]
    assert not bare, bare
    for control in everything:
        assert getattr(control, "suffix", "").strip() in control.toolTip


def check_settings_of_every_task_survive_reopening(module):
    widget = example(module)
    forms = [form for form in widget.forms.values() if isinstance(form, ParameterForm)]
    for form in forms:
        form.widget.collapsed = False
    untouched = [state(widget) for _task in tasks(widget)]
    for _task in tasks(widget):
        for control in (control for form in forms for control in form.controls.values() if control.visible):
            if control.inherits("QAbstractSpinBox"):
                control.stepDown() if control.value == control.maximum else control.stepUp()
            elif isinstance(control, qt.QComboBox):
                control.currentIndex = (control.currentIndex + 1) % control.count
            elif isinstance(control, qt.QCheckBox):
                control.toggle()
    before = [state(widget) for _task in tasks(widget)]
    assert before != untouched
    reopen(module)
    assert state(widget) == before[-1]
    for _task, expected in zip(tasks(widget), before, strict=True):
        assert state(widget) == expected, set(state(widget)) ^ set(expected)
    for form in forms:
        form.widget.collapsed = True


def reopen(module):
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module(module)
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()


def check_deleting_the_scan_or_closing_the_scene_during_a_job_is_safe(module):
    for remove in (slicer.mrmlScene.RemoveNode, lambda _scan: slicer.mrmlScene.Clear()):
        widget = example(module)
        with nothing_logged():
            widget.jobPanel.button.click()
            widget.jobPanel.hurry(0.02)
            assert widget.jobPanel.running
            remove(widget.settings.scan)
            finish(widget)
        assert "removed from the scene" in widget.jobPanel.notice.text
        assert results() == []


def check_the_scan_in_view_is_the_one_that_is_segmented(module):
    widget = example(module, level_set=module == "ShapePriorSeg")
    first, red = widget.settings.scan, slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.exportNode(first, f"{folder}/second.nrrd")
        second = slicer.util.loadVolume(f"{folder}/second.nrrd")
    wait_until(lambda: widget.settings.scan is second, 20)
    result = run(widget)
    assert (writers.scan_of(result), red.GetBackgroundVolumeID()) == (second, second.GetID())
    widget.scanSelector.setCurrentNode(first)
    wait_until(lambda: widget.review.node is None, 20)
    assert (red.GetBackgroundVolumeID(), result.GetDisplayVisibility()) == (first.GetID(), 0)
    slicer.util.setSliceViewerLayers(background=second)
    wait_until(lambda: widget.review.node is result, 20)
    assert (widget.scanSelector.currentNode(), result.GetDisplayVisibility()) == (second, 1)

    widget.review.correctButton.click()
    slicer.util.setSliceViewerLayers(background=first)  # a look at another contrast
    idle()
    assert widget.review.node is result
    widget.jobPanel.button.click()
    assert red.GetBackgroundVolumeID() == second.GetID()
    widget.jobPanel.cancel()
    finish(widget)


def check_a_result_is_filed_reviewed_corrected_run_again_and_reopened(module):
    widget = example(module, level_set=module == "ShapePriorSeg")
    hierarchy, panel = slicer.mrmlScene.GetSubjectHierarchyNode(), widget.review
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient"), "study")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(widget.settings.scan), hierarchy.CreateFolderItem(study, "MR"))
    with nothing_logged():
        first = run(widget)
        for node in (first, writers.confidence_of(first)):
            assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) == study
        record = {key: tags.read(first.GetSegmentation().GetNthSegment(0), key) for key in ("Method", "Parameters")}
        assert all(value and first.GetAttribute(f"PriorSeg.{key}") == value for key, value in record.items())
        assert first.GetAttribute("PriorSeg.Version") == __version__
        assert module == "MRFSegment" or first.GetAttribute("PriorSeg.Library") or first.GetAttribute("PriorSeg.Model")
        assert first.GetNodeReference(first.GetReferenceImageGeometryReferenceRole()) is widget.settings.scan
        found, untouched = voxels(widget, first, 0), cells(widget)
        assert np.isclose(float(untouched[0][1]), found.sum() * 1.5**3 / 1000, rtol=0.01)
        assert untouched[0][2] == "" if module == "ShapePriorSeg" else 0.7 < float(untouched[0][2]) <= 1

        red = slicer.app.layoutManager().sliceWidget("Red")
        for place in review.places(first)[:2]:
            click(panel.nextButton)
            assert np.allclose(slicer.util.arrayFromVTKMatrix(red.mrmlSliceNode().GetSliceToRAS())[:3, 3], place.point)
        assert (
            red.mrmlSliceCompositeNode().GetForegroundVolumeID()
            == existing_doubt_map(writers.confidence_of(first)).GetID()
        )

        click(panel.correctButton)
        stroke(widget, 0)
        assert_fits(widget)
        corrected = voxels(widget, first, 0)
        assert corrected.sum() > found.sum()
        assert float(cells(widget)[0][1]) > float(untouched[0][1])
        press_tool(widget, "UndoButton")
        idle(0.15)
        assert cells(widget) == untouched
        press_tool(widget, "RedoButton")
        tick_completed(widget, 0)
        if len(untouched) > 1:
            panel.correcting.editor.mrmlSegmentEditorNode().SetOverwriteMode(
                slicer.vtkMRMLSegmentEditorNode.OverwriteNone
            )
            stroke(widget, 1, offset=10)
        edited = review.rows(first)

        second = run(widget)
        assert np.array_equal(voxels(widget, second, 0), corrected)
        assert [row.completed for row in review.rows(second)] == [True] + [False] * (len(untouched) - 1)
        if len(untouched) > 1:
            assert (review.rows(first), first.GetDisplayVisibility()) == (edited, 0)
            assert first.GetName() in widget.jobPanel.notice.text
            panel.results.activated(0)
            idle()
            assert (panel.node, first.GetDisplayVisibility(), second.GetDisplayVisibility()) == (first, 1, 0)

    shown, places = cells(widget), review.places(panel.node)
    reopen(module)
    assert (cells(widget), review.places(panel.node), panel.overlay.widget.visible) == (shown, places, True)
    with tempfile.TemporaryDirectory() as folder:
        panel.export(f"{folder}/table.csv")
        assert Path(folder, "table.csv").read_text("utf-8-sig").splitlines()[1].startswith(shown[0][0])
    with nothing_logged():
        panel.correctButton.click()
        panel.correcting.editor.setActiveEffectByName("Paint")
        slicer.mrmlScene.Clear()
    assert not panel.widget.visible


def check_a_padded_scan_on_any_scale_is_segmented_and_a_constant_one_is_refused(module):
    widget = example(module)
    scan = widget.settings.scan
    array = slicer.util.arrayFromVolume(scan)
    array *= 1e4
    array[:, :2] = np.nan
    slicer.util.arrayFromVolumeModified(scan)
    rows = review.rows(run(widget))
    assert all(row.millilitres > 0 and not row.failed for row in rows), rows
    before = results()
    array[:] = 7
    slicer.util.arrayFromVolumeModified(scan)
    widget.jobPanel.button.click()
    finish(widget)
    assert "same value" in widget.jobPanel.notice.text, widget.jobPanel.notice.text
    assert results() == before
