"""Runs in Slicer. Each `check_` function is one test of the review's table, overlay or tools."""

import tempfile

import numpy as np
import qt
import slicer

from app.driving import idle, open_module, wait_until
from app.habit_scenarios import assert_fits
from app.mouse import drag
from app.reviewing import (
    cells,
    click,
    click_cell,
    example,
    nothing_logged,
    press_key,
    press_tool,
    run,
    take_brush,
    tick_completed,
)
from priorseg_slicer import review
from priorseg_slicer.nodes import lookup, tags, writers
from priorseg_slicer.panels import embedded_editor, segment_table

SIZE = 48
RADII = np.linalg.norm(np.indices((SIZE,) * 3) - SIZE // 2, axis=0)


def reviewed(labels, names):
    """The review of these labels, on a noisy ball of radius 10 round the origin."""
    widget = open_module("MRFSegment")
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    # Its text widens the panel, which would move the views under the mouse.
    slicer.util.findChild(slicer.util.mainWindow(), "DataProbeCollapsibleWidget").collapsed = True
    voxels = 100 * (RADII < 10) + np.random.default_rng(0).normal(0, 15, RADII.shape)
    scan = slicer.util.addVolumeFromArray(voxels.astype(np.int16), name="scan")
    label_map = slicer.util.addVolumeFromArray(labels.astype(np.uint8), nodeClassName="vtkMRMLLabelMapVolumeNode")
    for volume in (scan, label_map):
        volume.SetOrigin([-(SIZE // 2)] * 3)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "result")
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(label_map, node)
    slicer.mrmlScene.RemoveNode(label_map)
    for index, name in enumerate(names):
        node.GetSegmentation().GetNthSegment(index).SetName(name)
    slicer.util.setSliceViewerLayers(background=scan, fit=True)
    wait_until(lambda: widget.settings.scan is scan, 20)  # turning to it ends any review
    widget.settings.segmentation = node
    idle()
    widget.scrollToSoon(widget.review.widget, toTop=True)
    idle(0.1)
    return widget, node


def correct(widget):
    click(widget.review.correctButton)
    idle(0.1)


def press(widget, name):
    click(widget.review.correcting.editor.findChild(qt.QPushButton, name))
    idle(0.15)


def paint(widget, points):
    """Drag a thin brush through points of one axial slice."""
    take_brush(widget, 3)
    slicer.util.getNode("vtkMRMLSliceNodeRed").JumpSliceByOffsetting(*points[0])
    idle()
    drag(points)
    idle(0.15)


def highlighted(widget):
    return [item.text() for item in widget.review.table.widget.selectedItems() if item.column() == segment_table.NAME]


def listed(widget):
    return [row[0] for index, row in enumerate(cells(widget)) if not widget.review.table.widget.isRowHidden(index)]


def voxels(widget, node, name):
    key = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, key, widget.settings.scan) > 0


def check_the_brush_and_remove_act_on_the_highlighted_segment():
    widget, node = reviewed((RADII < 4).astype(int) + (RADII < 7) + (RADII < 10), ["outer", "middle", "inner"])
    table = widget.review.table.widget

    def assert_paints(name, height):
        assert highlighted(widget) == [name]
        paint(widget, [(-18, height, 0), (-14, height, 0)])
        assert voxels(widget, node, name)[24, 24 + height, 8]

    correct(widget)
    assert highlighted(widget) == ["outer"]
    press(widget, "AddSegmentButton")
    added = listed(widget)[3]
    assert_paints(added, -12)
    for _hide_and_show in range(2):
        click_cell(widget, 1, segment_table.EYE)
        idle(0.15)
    assert_paints("middle", -6)
    qt.QApplication.sendEvent(table, qt.QKeyEvent(qt.QEvent.KeyPress, qt.Qt.Key_Down, qt.Qt.NoModifier))
    assert_paints("inner", 0)
    press_key(qt.Qt.Key_Q)  # the editor's key for the segment above
    assert_paints("middle", 6)
    for left in (3, 2):
        [name] = highlighted(widget)
        press(widget, "RemoveSegmentButton")
        assert (name in listed(widget), len(listed(widget))) == (False, left)
    assert_paints(highlighted(widget)[0], 12)


def click_heading(widget, column):
    header = widget.review.table.widget.horizontalHeader()
    click(header.viewport(), qt.QPoint(header.sectionViewportPosition(column) + header.sectionSize(column) // 2, 8))


def check_a_long_table_takes_the_room_and_is_sorted_and_searched():
    labels = np.zeros(RADII.size, int)
    labels[: 104 * 105 // 2] = np.repeat(np.arange(1, 105), np.arange(104, 0, -1))
    names = [f"{('Left', 'Right')[number % 2]} gyrus {number // 2}" for number in range(104)]
    widget, node = reviewed(labels.reshape(RADII.shape), names)
    table, search, segments = widget.review.table.widget, widget.review.table.search, node.GetSegmentation()
    tags.write(segments.GetNthSegment(50), {"Reliability": "0.9"})
    tags.write(segments.GetNthSegment(70), {"Reliability": "0.4"})
    node.GetDisplayNode().SetSegmentVisibility(segments.GetNthSegmentID(0), False)
    idle(0.2)

    def rows_in_view():
        return table.viewport().visibleRegion().boundingRect().height() // table.rowHeight(0)

    roomy = rows_in_view()
    assert roomy >= 12
    assert not widget.review.correctButton.visibleRegion().isEmpty()
    slicer.util.mainWindow().resize(1366, 600)
    wait_until(lambda: 5 <= table.viewport().height // table.rowHeight(0) < roomy, 30)
    slicer.util.mainWindow().resize(1366, 768)
    wait_until(lambda: table.viewport().height // table.rowHeight(0) == roomy, 30)
    widget.scrollToSoon(widget.review.widget, toTop=True)
    idle(0.1)

    click_cell(widget, 2)
    for column, expected in (
        (segment_table.NAME, names[::2] + names[1::2]),
        (segment_table.NAME, (names[::2] + names[1::2])[::-1]),
        (segment_table.NAME, names),
        (segment_table.EYE, names[1:] + names[:1]),
        (segment_table.RELIABILITY, [names[70], names[50], names[0]]),
        (segment_table.VOLUME, names[::-1]),
    ):
        click_heading(widget, column)
        assert listed(widget)[: len(expected)] == expected, column
        assert highlighted(widget) == [names[2]]
    tick_completed(widget, 1)
    assert [row.name for row in review.rows(node) if row.completed] == [names[-2]]
    click_heading(widget, segment_table.COMPLETED)
    tick_completed(widget, 0)
    assert (listed(widget)[0], listed(widget)[-1]) == (names[0], names[-2])

    search.text = "51 RIGHT"
    assert listed(widget) == [names[2], names[-1]]
    search.returnPressed()
    assert listed(widget) == highlighted(widget) == [names[-1]]
    correct(widget)
    assert widget.review.correcting.current == segments.GetNthSegmentID(103)
    press(widget, "AddSegmentButton")
    assert listed(widget) == [names[-1], *highlighted(widget)]
    search.clear()
    for _click in range(2):
        click_heading(widget, segment_table.COMPLETED)
    assert listed(widget)[:104] == names


def check_doubt_spares_most_of_the_rim_and_the_views_zoom_to_a_place():
    widget = example("MultiAtlasFusion")
    node, red = run(widget), slicer.app.layoutManager().sliceWidget("Red")
    scans, sure = lookup.scans(slicer.mrmlScene), slicer.util.arrayFromVolume(writers.confidence_of(node))

    def tinted(overlay):
        return (slicer.util.arrayFromVolume(overlay) >= overlay.GetDisplayNode().GetLowerThreshold()).sum()

    with nothing_logged():
        whole = min(red.mrmlSliceNode().GetFieldOfView()[:2])
        widget.scrollToSoon(widget.review.nextButton)
        idle(0.1)
        click(widget.review.nextButton)
        assert min(red.mrmlSliceNode().GetFieldOfView()[:2]) < whole / 2
        overlay = slicer.mrmlScene.GetNodeByID(red.mrmlSliceCompositeNode().GetForegroundVolumeID())
        assert tinted(overlay) < (sure < 0.9).sum() / 4
        before, lump = tinted(overlay), np.argwhere(sure < 0.9)[0]
        sure[tuple(slice(index - 2, index + 3) for index in lump)] = 0.5
        slicer.util.arrayFromVolumeModified(writers.confidence_of(node))
        widget.refreshNow()
        assert 100 < tinted(overlay) - before < 200
        assert node.GetDisplayNode().GetSliceIntersectionThickness() > 1
        assert lookup.scans(slicer.mrmlScene) == scans
        click_cell(widget, 0)
        assert np.isclose(min(red.mrmlSliceNode().GetFieldOfView()[:2]), whole, rtol=0.1)
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module()
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()
    assert widget.review.overlay.widget.currentIndex == 0
    assert widget.review.node.GetDisplayNode().GetVisibility2DFill()
    widget.review.overlay.widget.currentIndex = 1
    overlay = slicer.mrmlScene.GetNodeByID(red.mrmlSliceCompositeNode().GetForegroundVolumeID())
    slicer.mrmlScene.RemoveNode(widget.review.node)
    idle()
    assert overlay.GetScene() is None


def check_every_tool_fits_a_narrow_panel():
    widget, _node = reviewed(RADII < 10, ["ball"])
    correct(widget)
    editor = widget.review.correcting.editor
    offered = [name for name in embedded_editor._EFFECTS if editor.effectByName(name)]
    assert {"Graph cut", "Fill between slices"} < set(offered)
    tools = [editor.findChild(qt.QWidget, name) for name in ("EffectsGroupBox", "UndoRedoGroupBox")]
    assert sum(box.minimumSizeHint.width() for box in tools) < 360
    for name in offered:
        press_tool(widget, name)
        assert editor.activeEffect().name == name
        options = editor.activeEffect().optionsFrame()
        idle(0.2)  # the tool's help text grows once it is painted
        wait_until(lambda options=options: options.visibleRegion().boundingRect().height() == options.height, 30)
    press_tool(widget, "Graph cut")
    assert_fits(widget)


def effect_of(widget, name):
    press_tool(widget, name)
    idle(0.1)
    return widget.review.correcting.editor.activeEffect().self()


def check_graph_cut_grows_a_result_to_its_edge():
    widget, node = reviewed(RADII < 7, ["ball"])
    correct(widget)
    press(widget, "AddSegmentButton")
    for radius, height in ((14, 0), (2, 14), (2, -14)):
        paint(widget, [(radius * np.cos(a), radius * np.sin(a), height) for a in np.linspace(0, 2 * np.pi, 13)])
    effect = effect_of(widget, "Graph cut")
    for button in (effect.previewButton, effect.applyButton):
        wait_until(lambda button=button: button.enabled or effect.runner.notice.text, 120)
        click(button)
    press(widget, "RemoveSegmentButton")
    assert (voxels(widget, node, "ball") != (RADII < 10)).sum() < 0.1 * (RADII < 10).sum()
    assert listed(widget) == ["ball"]
    for _step in range(2):
        press_tool(widget, "UndoButton")
    np.testing.assert_array_equal(voxels(widget, node, "ball"), RADII < 7)
    click(effect_of(widget, "Graph cut").previewButton)
    wait_until(effect.getPreviewNode, 120)
    correct(widget)
    assert slicer.util.getNodesByClass("vtkMRMLSegmentationNode") == [node]


def check_fill_between_slices_completes_an_added_segment_and_its_preview_ends_with_the_tools():
    widget, node = reviewed(RADII < 7, ["ball"])
    correct(widget)
    press(widget, "AddSegmentButton")
    [added] = highlighted(widget)
    for height in (-4, 4):
        paint(widget, [(-8, 15, height), (8, 15, height)])
    click(effect_of(widget, "Fill between slices").previewButton)
    assert lookup.segmentations(slicer.mrmlScene) == [node]
    correct(widget)
    assert slicer.util.getNodesByClass("vtkMRMLSegmentationNode") == [node]
    assert (node.GetDisplayNode().GetOpacity(), voxels(widget, node, added)[24].any()) == (1, False)
    correct(widget)
    effect = effect_of(widget, "Fill between slices")
    click(effect.previewButton)
    click(effect.applyButton)
    assert voxels(widget, node, added)[20:29, 39, 24].all()
    np.testing.assert_array_equal(voxels(widget, node, "ball"), RADII < 7)
    press_tool(widget, "UndoButton")
    assert not voxels(widget, node, added)[24].any()
