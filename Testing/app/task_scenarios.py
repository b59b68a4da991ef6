"""Runs in Slicer: building, classifying and combining in Multi-Atlas Fusion. Laid out as `scenarios` is."""

import tempfile
from pathlib import Path

import numpy as np
import qt
import slicer

from app.driving import apply, choose, finish, idle, open_module, results, wait_until
from priorseg.fusion.parameters import FusionParameters


def open_task(key):
    widget = open_module()
    widget.taskButtons[key].click()
    idle()
    return widget


def add_volume(name, voxels):
    return slicer.util.addVolumeFromArray(np.ascontiguousarray(voxels), name=name)


def add_outlines(name, scan, **spans):
    """A segmentation with a block, from and to along i, for each keyword."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    for title, (low, high) in spans.items():
        voxels = np.zeros(slicer.util.arrayFromVolume(scan).shape, np.uint8)
        voxels[2:8, 2:8, low:high] = 1
        node.GetSegmentation().AddEmptySegment(title, title)
        slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, node, title, scan)
    return node


def tick(chooser, name):
    next(action for action in chooser.menu.actions() if action.text == name).trigger()
    idle()


def rater_rows(widget):
    items = map(widget.raters.list.widget.item, range(widget.raters.list.widget.count))
    return {item.text(): item.checkState() == qt.Qt.Checked for item in items}


def foreground():
    view = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
    return slicer.mrmlScene.GetNodeByID(view.GetForegroundVolumeID() or "")


def assert_fits_and_explains_itself(widget):
    window = slicer.util.mainWindow()
    assert (window.width, window.height) == (1366, 768)
    assert widget.parent.sizeHint.width() < 400
    wait_until(lambda: widget.table.widget.visibleRegion().boundingRect().height() == widget.table.widget.height, 10)
    controls = [
        *widget.taskButtons.values(),
        widget.atlas.kindBox,
        widget.atlas.templateSelector,
        widget.review.overlay.widget,
    ]
    controls += [widget.atlas.priors.widget, widget.raters.list.widget, widget.builder.button, widget.table.widget]
    assert all(control.toolTip for control in controls)


def check_each_task_shows_only_its_own_controls(scan, library):
    widget = open_module()
    own = {
        "segment": [widget.library.folder_edit, widget.builder.widget],
        "atlas-em": [widget.atlas.kindBox, widget.atlas.priors.widget],
        "fuse": [widget.raters.list.widget, widget.forms["fuse"].controls["method"]],
    }
    for key, button in widget.taskButtons.items():
        button.click()
        idle()
        for task, controls in own.items():
            assert [control.visible for control in (*controls, widget.forms[task].widget)] == [task == key] * 3
        assert (widget.jobPanel.button.enabled, widget.jobPanel.status.text[:4]) == (False, "Load")


def check_apply_stays_in_view_with_many_cases_in_the_scene(scan, library):
    widget = open_module()
    for number in range(8):
        add_outlines(f"outline {number}", add_volume(f"case {number}", np.zeros((2, 2, 2))))
    widget.library.scene_button.click()
    for key, button in widget.taskButtons.items():
        button.click()
        idle()
        for kind in range(widget.atlas.kindBox.count if key == "atlas-em" else 1):
            widget.atlas.kindBox.currentIndex = kind
            idle()
            wait_until(lambda: widget.jobPanel.button.visibleRegion().boundingRect().height() > 10, 10)  # laid out
            assert not widget.taskButtons["segment"].visibleRegion().isEmpty()


def check_a_library_is_built_and_then_used_with_another_method(scan, library):
    widget = open_module()
    choose(widget, scan, library)
    builder = widget.builder
    builder.widget.collapsed = False
    with tempfile.TemporaryDirectory() as folder:
        builder.folderEdit.currentPath = library
        idle()
        assert (builder.button.enabled, "own folder" in builder.status.text) == (False, True)
        builder.folderEdit.currentPath = folder
        builder.learning.click()
        idle()
        builder.button.click()
        assert (widget.jobPanel.button.text, builder.button.enabled) == ("Cancel", False)
        wait_until(lambda: not widget.jobPanel.bar.visibleRegion().isEmpty(), 30)
        finish(widget)
        assert widget.jobPanel.notice.text.startswith("Built a library of 4 cases")
        assert (widget.library.folder_edit.currentPath, results()) == (folder, [])

        methods = widget.forms["segment"].controls["method"]
        offered = tuple(methods.itemText(index) for index in range(methods.count))
        assert offered == FusionParameters.declarations()["method"].choices
        methods.currentText = "vote"
        widget.forms["segment"].controls["atlases"].value = 2
        apply(widget)
    assert '"method": "vote"' in widget.settings.segmentation.GetAttribute("PriorSeg.Parameters")
    assert widget.settings.segmentation.GetAttribute("PriorSeg.Library") == Path(folder).name


def check_priors_and_channels_give_classes_posteriors_and_volumes(scan, library):
    widget = open_task("atlas-em")
    random, left = np.random.default_rng(0), np.indices((10, 12, 20))[2] < 10
    add_volume("T1", random.normal(100, 3, left.shape))
    idle()
    add_volume("T2", random.normal(100 + 50 * left, 3))
    add_volume("right", 0.7 - 0.4 * left)
    add_volume("left", 0.3 + 0.4 * left)
    idle()
    assert widget.jobPanel.status.text.startswith("Choose the template")
    form = widget.forms["atlas-em"]
    form.controls["alignment"].currentText = "none"
    form.controls["probabilities"].click()
    tick(widget.channels, "T2")
    tick(widget.atlas.priors, "left")
    tick(widget.atlas.priors, "right")
    form.controls["means"].text = "dark"
    idle()
    assert (widget.jobPanel.button.enabled, widget.jobPanel.status.text[:11]) == (False, "Fixed means")
    form.controls["means"].text = ""
    idle()
    apply(widget)
    table = widget.table.widget.mrmlTableNode()
    assert [table.GetCellText(0, column) for column in range(2)] == ["left", "1.2"]
    assert table.GetColumnIndex("Mean 2") > 0
    assert_fits_and_explains_itself(widget)
    widget.review.overlay.widget.currentText = "Overlay: left probability"
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(foreground()) > 0.5, left)
    widget.review.overlay.widget.currentIndex = 0
    assert foreground() is None
    slicer.mrmlScene.RemoveNode(widget.settings.segmentation)
    wait_until(lambda: not widget.table.widget.visible, 20)


def check_an_alignment_chosen_for_priors_does_not_stop_the_votes_of_a_library(scan, library):
    widget = open_task("atlas-em")
    slicer.util.loadVolume(scan)
    widget.forms["atlas-em"].controls["alignment"].currentText = "affine"
    widget.useLibrary(Path(library))
    widget.settings.atlasKey = "votes"
    idle()
    apply(widget)
    assert widget.settings.segmentation.GetSegmentation().GetNumberOfSegments() == 3
    assert widget.settings.parameters.alignment == "affine"


def check_raters_are_ticked_combined_and_rated(scan, library):
    widget = open_task("fuse")
    volume = add_volume("CT", np.zeros((10, 10, 20), np.int16))
    raters = [add_outlines(f"rater {n}", volume, nodule=(2, end)) for n, end in enumerate((10, 10, 6, 18), 1)]
    idle()
    widget.raters.list.widget.item(3).setCheckState(qt.Qt.Unchecked)
    idle()
    apply(widget)
    assert widget.jobPanel.notice.text.startswith("Done. Raters combined: 3.")
    table = widget.table.widget.mrmlTableNode()
    assert [table.GetCellText(row, 1) for row in range(3)] == ["rater 1", "rater 2", "rater 3"]
    assert [float(table.GetCellText(row, 2)) > 0.7 for row in range(3)] == [True, True, False]
    assert_fits_and_explains_itself(widget)
    assert not raters[0].GetDisplayNode().GetSegmentVisibility2DFill("nodule")
    widget.review.overlay.widget.currentText = "Overlay: disagreement"
    assert np.count_nonzero(slicer.util.arrayFromVolume(foreground()) > 0.3) == 6 * 6 * 4

    expected = {"rater 1": True, "rater 2": True, "rater 3": True, "rater 4": False, "CT consensus": False}
    assert rater_rows(widget) == expected
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module()
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()
    assert rater_rows(widget) == expected
    assert widget.table.widget.mrmlTableNode().GetNumberOfRows() == 3


def check_raters_of_one_colour_are_told_apart_and_get_it_back(scan, library):
    widget = open_task("fuse")
    volume = add_volume("CT", np.zeros((10, 10, 20), np.int16))
    for number, end in enumerate((10, 9, 6, 18), 1):
        add_outlines(f"rater {number}", volume, nodule=(2, end))
    idle()

    def drawn():
        nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        keys = [node.GetSegmentation().GetNthSegmentID(0) for node in nodes]
        assert len({node.GetSegmentation().GetNthSegment(0).GetColor() for node in nodes[:4]}) == 1
        return [tuple(node.GetDisplayNode().GetSegmentColor(key)) for node, key in zip(nodes, keys, strict=True)]

    own, legend = drawn(), widget.review.raters
    apply(widget)
    apart = drawn()
    assert len(set(apart)) == 5
    assert all(qt.QColor.fromRgbF(*color).name() in legend.names.text for color in apart[:4])
    legend.names.linkActivated("3")
    assert not slicer.util.getNode("rater 4").GetDisplayNode().GetSegmentVisibility("nodule")
    for expected in (own, apart[:4]):
        legend.switch.click()
        assert drawn()[:4] == expected
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module()
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()
    np.testing.assert_allclose(drawn(), apart, atol=1e-3)
    slicer.util.selectModule("Welcome")
    np.testing.assert_allclose(drawn()[:4], own, atol=1e-3)


def check_the_legend_keeps_a_name_with_hyphens_beside_its_colour(scan, library):
    widget = open_task("fuse")
    volume = add_volume("CT", np.zeros((10, 10, 20), np.int16))
    for name in ("LIDC-IDRI-Ann", "LIDC-IDRI-Ben"):
        add_outlines(name, volume, nodule=(2, 10))
    idle()
    apply(widget)
    names = widget.review.raters.names
    document = qt.QTextDocument()
    document.setHtml(names.text)
    widest = document.idealWidth()
    document.textWidth = 0.95 * widest
    assert document.idealWidth() < 0.6 * widest  # it wraps between the two


def check_the_segments_of_one_node_are_raters_as_soon_as_they_are_drawn(scan, library):
    widget = open_task("fuse")
    node = add_outlines("reads", add_volume("CT", np.zeros((10, 10, 20), np.int16)), Ann=(2, 10), Ben=(4, 12))
    idle()
    assert widget.raters.segmentsButton.checked
    node.GetSegmentation().GetSegment("Ben").SetName("Cy")
    idle()
    assert rater_rows(widget) == {"Ann (reads)": True, "Cy (reads)": True}
    apply(widget)
    assert widget.settings.segmentation.GetSegmentation().GetNumberOfSegments() == 1
    node.RemoveSegment("Ann")
    idle()
    assert (widget.jobPanel.button.enabled, widget.jobPanel.status.text) == (False, "Tick at least two raters.")
