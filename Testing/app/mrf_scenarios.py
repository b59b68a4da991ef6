"""Runs in Slicer. Each `check_` function is one test of MRF Segment's panel, and receives a phantom scan's path."""

import tempfile

import slicer

from app.driving import apply, finish, idle, open_module, results, wait_until
from core.made_up_method import add_row
from priorseg.methods import METHODS
from priorseg_slicer import engine
from priorseg_slicer.examples import add_phantoms
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes.writers import charts_of

FOUR_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def prepared(scan, tool):
    widget = open_module("MRFSegment")
    slicer.app.layoutManager().setLayout(FOUR_UP)
    volume = slicer.util.loadVolume(scan)
    pick(widget.methodBox, tool)
    return widget, volume


def pick(box, text):
    idle()
    assert box.visible
    box.currentIndex = next(index for index in range(box.count) if box.itemText(index).startswith(text))
    idle()


def tick(chooser, *names):
    for name in names:
        next(action for action in chooser.menu.actions() if action.text == name).trigger()
        idle()


def controls(widget):
    return widget.forms[widget.settings.method.name].controls


def segment_names(node):
    return [node.GetSegmentation().GetSegment(key).GetName() for key in node.GetSegmentation().GetSegmentIDs()]


def check_apply_says_what_is_missing(scan):
    widget = open_module("MRFSegment")
    panel = widget.jobPanel
    assert (panel.button.enabled, panel.status.text) == (False, "Load a scan.")
    slicer.util.loadVolume(scan)
    for term, start in (
        ("Strokes", "Paint strokes"),
        ("Probability", "Choose a probability map"),
        ("Segments", "Load"),
    ):
        pick(widget.dataTermBox, term)
        assert (panel.button.enabled, panel.status.text[: len(start)]) == (False, start)
    pick(widget.methodBox, "Thresholds")
    for text, allowed in (("10, -", False), ("10, -5", True)):
        controls(widget)["thresholds"].text = text
        idle()
        assert (panel.button.enabled, controls(widget)["thresholds"].text) == (allowed, text)
    assert not controls(widget)["classes"].visible


def check_every_tool_runs_with_its_defaults_in_a_panel_that_fits(scan):
    widget, volume = prepared(scan, "Thresholds")
    for index in range(widget.methodBox.count):
        before, latest = len(results()), widget.settings.segmentation
        pick(widget.methodBox, widget.methodBox.itemText(index))
        apply(widget)
        assert widget.jobPanel.notice.text.startswith("Done."), widget.jobPanel.notice.text
        has_confidence = widget.methodBox.currentText.startswith(("Gaussian", "Complete"))
        assert len(results()) == before + 1 + has_confidence
        assert latest is None or not latest.GetDisplayVisibility()
        if widget.methodBox.currentText.startswith("Linear"):
            assert "Thresholds:" in widget.jobPanel.notice.text
            assert charts_of(widget.settings.segmentation)
        if widget.methodBox.currentText.startswith("Clean"):
            assert widget.settings.source is latest
        assert (slicer.util.mainWindow().width, slicer.util.mainWindow().height) == (1366, 768)
        assert widget.parent.minimumSizeHint.width() < 360
        assert not widget.jobPanel.notice.widget.visibleRegion().isEmpty()
        assert all(control.toolTip for control in controls(widget).values())
    red = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
    assert red.GetBackgroundVolumeID() == widget.settings.filtered.GetID()
    assert widget.settings.filtered.GetDisplayNode().GetWindow() == volume.GetDisplayNode().GetWindow()


def check_the_histogram_borrows_a_view_and_gives_it_back(scan):
    widget, _ = prepared(scan, "Thresholds")
    apply(widget)
    assert "Thresholds: " in widget.jobPanel.notice.text
    manager = slicer.app.layoutManager()
    wait_until(lambda: manager.plotWidget(0).visible and manager.threeDWidget(0).visible, 30)
    assert manager.plotWidget(0).mrmlPlotViewNode().GetPlotChartNode() is charts_of(widget.settings.segmentation)[0]
    for shown in (False, True):
        widget.histogram.widget.click()
        assert (manager.layout != FOUR_UP) == shown
    slicer.util.selectModule("Welcome")
    assert manager.layout == FOUR_UP


def check_a_mixtures_maps_feed_a_field_and_strokes_and_refining_keep_names(scan):
    widget = open_module("MRFSegment")
    [(volume, outline)] = add_phantoms(slicer.mrmlScene, 1)
    pick(widget.methodBox, "Gaussian")
    controls(widget)["probabilities"].click()
    apply(widget)
    assert widget.review.overlay.widget.visible
    pick(widget.methodBox, "Random field")
    pick(widget.dataTermBox, "Probability")
    tick(widget.probabilities, *(f"{volume.GetName()} mixture Class {n} probability" for n in (3, 1, 2)))
    apply(widget)
    assert "Energy: " in widget.jobPanel.notice.text
    first = widget.settings.segmentation.GetSegmentation().GetNthSegmentID(0)
    inside = slicer.util.arrayFromSegmentBinaryLabelmap(widget.settings.segmentation, first, volume) > 0
    voxels = slicer.util.arrayFromVolume(volume)
    assert voxels[inside].mean() > 2 * voxels.mean()
    for term in ("Strokes", "Segments"):
        pick(widget.dataTermBox, term)
        widget.sourceSelector.setCurrentNode(outline)
        apply(widget)
        assert "Energy: " in widget.jobPanel.notice.text
        assert segment_names(widget.settings.segmentation) == segment_names(outline)


def check_settings_survive_reopening_and_a_deleted_mask_is_not_replaced(scan):
    widget, volume = prepared(scan, "k-means")
    add_phantoms(slicer.mrmlScene, 1)
    pick(widget.mask.widget, "Right nucleus")
    tick(widget.channels, "phantom-01")
    controls(widget)["classes"].value = 5
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module("MRFSegment")
        assert widget.methodBox.currentText == "Random field"
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()
    assert (widget.methodBox.currentText, controls(widget)["classes"].value) == ("k-means", 5)
    assert [node.GetName() for node in widget.settings.volumes] == [volume.GetName(), "phantom-01"]
    assert widget.mask.widget.currentText == "Right nucleus (phantom-01 outline)"
    node, key = widget.settings.mask
    node.GetSegmentation().RemoveSegment(key)
    idle()
    assert (widget.mask.widget.currentText, widget.mask.widget.count, widget.settings.mask) == ("None", 3, None)


def check_cancel_adds_nothing(scan):
    widget, _ = prepared(scan, "Random field")
    for _click in range(2):
        widget.jobPanel.button.click()
    finish(widget)
    assert (widget.jobPanel.notice.text[:9], results()) == ("Cancelled", [])


def check_reload_and_test_runs_both_tests(scan):
    old = open_module("MRFSegment")
    old.onReload()
    assert slicer.modules.MRFSegmentWidget is not old
    slicer.selfTests["MRFSegment"](msec=1)
    assert slicer.util.getNode("strokes").GetSegmentation().GetNumberOfSegments() == 2


def check_a_new_row_of_the_table_appears_in_the_panel(scan):
    Job(lambda progress: engine.call("core.made_up_method:add_row", progress)).wait()
    add_row()
    try:
        open_module("MRFSegment")
        slicer.util.reloadScriptedModule("MRFSegment")
        widget, _volume = prepared(scan, "Brightest part")
        controls(widget)["share"].value = 0.25
        assert controls(widget)["share"].visible
        assert (widget.mask.widget.visible, widget.regionSelector.visible) == (True, False)
        apply(widget)
        assert widget.jobPanel.notice.text == "Done. 25% of the voxels"
        assert segment_names(widget.settings.segmentation) == ["Bright"]
    finally:
        del METHODS["brightest"]
        slicer.util.reloadScriptedModule("MRFSegment")
