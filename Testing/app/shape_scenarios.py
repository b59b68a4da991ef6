"""Runs in Slicer. Each `check_` function tests Shape Prior Segmentation's panel, given a phantom scan and a model."""

import tempfile
from pathlib import Path

import numpy as np
import qt
import slicer

from app.driving import apply, finish, idle, open_module, results, wait_until
from app.mouse import drag, send
from app.mrf_scenarios import FOUR_UP, pick, segment_names
from app.reviewing import press_key
from app.shaping import click, gap, opened, points_of, press, rightmost, settle
from priorseg_slicer.examples import add_phantoms, segment_dice
from priorseg_slicer.nodes.transforms import to_vtk_matrix
from priorseg_slicer.nodes.writers import charts_of
from priorseg_slicer.panels.notice import Level

STRUCTURE = "Right nucleus"
RIGHT = np.array([1.0, 0.0, 0.0])


def phantom(task, model):
    """The widget, the scan, its true outline, and a point inside the structure."""
    widget, _ = opened(task, model=model)
    [(volume, truth)] = add_phantoms(slicer.mrmlScene, 1)
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    idle()
    return widget, volume, truth, centre(truth)


def centre(node):
    return np.array(node.GetSegmentCenterRAS(node.GetSegmentation().GetSegmentIdBySegmentName(STRUCTURE)))


def assert_fits_a_small_screen(widget, last):
    idle()
    window = slicer.util.mainWindow()
    assert (window.width, window.height) == (1366, 768), window.size
    assert widget.parent.minimumSizeHint.width() < 360
    assert last.visibleRegion().boundingRect().height() == last.height


def train_and_inspect(library, model):
    widget = open_module("ShapePriorSeg")
    slicer.app.layoutManager().setLayout(FOUR_UP)
    panel, training = widget.jobPanel, widget.training
    assert widget.taskBox.currentText.startswith("Train")
    for edit, path, missing in (
        (training.cases.folder_edit, library, "the folder"),
        (training.fileEdit, model, "a file"),
    ):
        assert (panel.button.enabled, panel.status.text[: len(missing) + 7]) == (False, f"Choose {missing}")
        edit.currentPath = path
        idle()
    training.labelEdit.text = "Liver"
    apply(widget)
    assert (panel.notice.level, Path(model).exists()) == (Level.ERROR, False)
    training.labelEdit.text = STRUCTURE
    apply(widget)
    assert panel.notice.text.startswith("Saved"), panel.notice.text
    assert (widget.taskBox.currentText, widget.modelEdit.currentPath) == ("Inspect a model", model)
    assert_fits_a_small_screen(widget, widget.chartBox)


def check_sliders_deform_the_mean_also_in_a_reopened_scene(scan, model):
    widget, _ = opened("Inspect", model=model)
    apply(widget)
    view = widget.modelView
    assert all(word in view.quality.text for word in ("compactness", "generalisation", "specificity"))
    plot = slicer.app.layoutManager().plotWidget(0)
    pick(widget.chartBox, "Compactness")
    assert plot.visible
    assert plot.mrmlPlotViewNode().GetPlotChartNode().GetTitle() == "Compactness"
    assert slicer.app.layoutManager().threeDWidget(0).visible
    shapes = {}
    for score in (0, -1, 2):
        view.sliders[1].value = score
        shapes[score] = slicer.util.arrayFromModelPoints(widget.settings.shape).copy()
    assert np.abs(shapes[2] - shapes[0]).max() > 0.1
    np.testing.assert_allclose(shapes[2] - shapes[0], 2 * (shapes[0] - shapes[-1]), atol=1e-4)
    with tempfile.TemporaryDirectory() as folder:
        widget.export(folder)
        finish(widget)
        assert Path(folder, "scores.csv").is_file(), widget.jobPanel.notice.text
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module("ShapePriorSeg")
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()
    assert (view.widget.visible, view.sliders[1].value) == (True, 2)
    view.sliders[1].value = -1
    np.testing.assert_allclose(slicer.util.arrayFromModelPoints(widget.settings.shape), shapes[-1], atol=1e-3)
    view.meanButton.click()
    idle()
    assert view.sliders[1].value == 0
    pick(widget.taskBox, "Fit")
    assert not widget.settings.shape.GetDisplayVisibility()


def check_a_click_fits_a_drag_corrects_and_accept_can_be_undone(scan, model):
    widget, volume, truth, _ = phantom("Fit", model)
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    transform.SetMatrixTransformToParent(
        to_vtk_matrix(np.array([[0.98, -0.199, 0, 90], [0.199, 0.98, 0, -60], [0, 0, 1, 30], [0, 0, 0, 1]]))
    )
    for node in (volume, truth):
        node.SetAndObserveTransformNodeID(transform.GetID())
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    fit, inside = widget.fit, centre(truth)
    press(widget, fit.seeds.placeButton)
    send(qt.QEvent.MouseMove, inside, "Red")
    settle(widget)
    assert fit.session is None  # the point that follows the mouse is no seed
    click(inside + RIGHT)
    settle(widget)
    assert widget.jobPanel.notice.text.startswith("Fitted"), widget.jobPanel.notice.text
    assert np.linalg.norm(points_of(widget).mean(axis=0) - inside) < 2
    assert (fit.seeds.placeButton.checked, results()) == (False, [])
    assert_fits_a_small_screen(widget, fit.acceptButton)

    edge = rightmost(widget)
    press(widget, fit.boundary.placeButton)
    click(edge + 2 * RIGHT)
    settle(widget)
    assert gap(widget, edge + 2 * RIGHT) < 1
    assert fit.boundary.placeButton.checked
    drag([edge - 20 * RIGHT], button=qt.Qt.RightButton)
    idle()
    assert not fit.boundary.placeButton.checked
    reaches = []

    def look():
        assert not widget.jobPanel.running  # its progress bar would make the panel flicker
        settle(widget)
        reaches.append(rightmost(widget)[0] - edge[0])

    drag([edge + step * RIGHT for step in (2, 3, 4)], after_move=look)
    np.testing.assert_allclose(reaches, [3, 4], atol=0.8)
    drag([edge + step * RIGHT for step in np.linspace(4, 1.5, 12)], after_move=lambda: idle(0.003))
    settle(widget)
    assert gap(widget, edge + 1.5 * RIGHT) < 0.8
    corrected = points_of(widget)

    press(widget, fit.acceptButton)
    assert segment_dice(widget.settings.segmentation, truth, STRUCTURE, volume) > 0.8
    assert (fit.session, widget.settings.seeds, widget.settings.boundary) == (None, None, None)
    press(widget, fit.undoButton)
    assert results() == []
    np.testing.assert_allclose(points_of(widget), corrected, atol=1e-4)
    press(widget, fit.discardButton)
    assert not [node for node in slicer.util.getNodesByClass("vtkMRMLModelNode") if "preview" in node.GetName()]


def check_apply_starts_by_itself_and_accepts_into_a_chosen_segmentation(scan, model):
    widget, _, truth, inside = phantom("Fit", model)
    names = segment_names(truth)
    apply(widget)
    assert np.linalg.norm(points_of(widget).mean(axis=0) - inside) < 2
    settled = points_of(widget)
    widget.forms["asm"].controls["settle"].checked = False
    settle(widget)
    assert not np.allclose(points_of(widget), settled)
    widget.fit.targetSelector.setCurrentNode(truth)
    press(widget, widget.fit.acceptButton)
    assert sorted(segment_names(truth)) == sorted([*names, STRUCTURE])  # the subject hierarchy may reorder them
    press_key(qt.Qt.Key_Z, qt.Qt.ControlModifier)
    wait_until(lambda: segment_names(truth) == names, 10)


def check_ctrl_z_takes_back_each_drag_and_click_with_its_fit(scan, model):
    widget, _, _, inside = phantom("Fit", model)
    fit, states = widget.fit, []

    def state():
        settle(widget)
        inputs = fit.session.request.inputs()
        return np.vstack([*inputs.seeds, *inputs.boundary, points_of(widget)])

    def undo(modifiers=qt.Qt.ControlModifier):
        press_key(qt.Qt.Key_Z, modifiers)
        settle(widget)

    press(widget, fit.seeds.placeButton)
    click(inside)
    states.append(state())
    drag([inside + step * RIGHT for step in (0, 1, 2)], after_move=idle)
    states.append(state())
    edge = rightmost(widget)
    press(widget, fit.boundary.placeButton)
    click(edge - 2 * RIGHT)
    settle(widget)
    undo()
    np.testing.assert_allclose(state(), states[-1], atol=1e-3)
    assert fit.boundary.placeButton.checked  # so that the next click is the better point
    click(edge + 2 * RIGHT)
    states.append(state())
    press(widget, fit.boundary.placeButton)
    drag([edge + step * RIGHT for step in (2, 3, 4, 5)], after_move=idle)
    states.append(state())
    assert np.abs(states[-1] - states[-2]).max() > 2
    press(widget, fit.acceptButton)
    for expected in reversed(states):
        undo()
        np.testing.assert_allclose(state(), expected, atol=1e-3)
    press(widget, fit.undoPointButton)
    assert (fit.session, widget.settings.seeds, results()) == (None, None, [])
    for expected in states[:2]:
        undo(qt.Qt.ControlModifier | qt.Qt.ShiftModifier)
        np.testing.assert_allclose(state(), expected, atol=1e-3)
    press(widget, fit.discardButton)
    undo()
    np.testing.assert_allclose(state(), states[1], atol=1e-3)
    slicer.util.selectModule("Welcome")
    press_key(qt.Qt.Key_Z, qt.Qt.ControlModifier)
    slicer.util.selectModule("ShapePriorSeg")
    np.testing.assert_allclose(state(), states[1], atol=1e-3)


def check_a_dragged_seed_fits_afresh_and_a_reopened_scene_has_the_points(scan, model):
    widget, _, _, inside = phantom("Fit", model)
    press(widget, widget.fit.seeds.placeButton)
    click(inside)
    settle(widget)
    drag([inside + step * RIGHT for step in (0, 1, 2, 3)], after_move=idle)
    settle(widget)
    assert widget.jobPanel.notice.text.startswith("Fitted"), widget.jobPanel.notice.text
    np.testing.assert_allclose(widget.fit.session.request.inputs().seeds, [inside + 3 * RIGHT], atol=0.8)
    press(widget, widget.fit.boundary.placeButton)
    click(rightmost(widget) + 3 * RIGHT)
    settle(widget)
    before = points_of(widget)
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module("ShapePriorSeg")
        slicer.util.loadScene(f"{folder}/scene.mrb")
    settle(widget)
    assert (widget.fit.session, widget.taskBox.currentText[:3]) == (None, "Fit")
    apply(widget)
    np.testing.assert_allclose(points_of(widget), before, atol=0.01)
    press(widget, widget.fit.boundary.clearButton)
    assert rightmost(widget)[0] < before[:, 0].max() - 2


def check_a_failed_fit_and_a_seed_outside_are_errors(scan, model):
    widget, volume = opened("Fit", scan, model)
    voxels = slicer.util.arrayFromVolume(volume)
    voxels[:] = np.random.default_rng(0).normal(size=voxels.shape)
    slicer.util.arrayFromVolumeModified(volume)
    apply(widget)
    notice, fit = widget.jobPanel.notice, widget.fit
    assert (notice.level, fit.acceptButton.text) == (Level.ERROR, "Accept anyway")
    assert fit.session.preview.node.GetDisplayNode().GetColor() == (1, 0, 0)
    press(widget, fit.acceptButton)
    assert (notice.level, segment_names(widget.settings.segmentation)) == (Level.ERROR, [f"{STRUCTURE} FAILED"])
    press(widget, fit.seeds.placeButton)
    widget.settings.seeds.AddControlPoint(900, 0, 0)
    settle(widget)
    assert (notice.level, "outside" in notice.text, fit.acceptButton.enabled) == (Level.ERROR, True, False)


def check_cancelling_another_scan_and_closing_the_scene_end_a_fit(scan, model):
    widget, volume = opened("Fit", scan, model)
    for _click in range(2):
        widget.jobPanel.button.click()
    settle(widget)
    assert (widget.jobPanel.notice.text[:9], widget.fit.widget.visible) == ("Cancelled", False)
    apply(widget)
    preview = widget.fit.session.preview.node
    widget.scanSelector.setCurrentNode(slicer.util.loadVolume(scan))
    settle(widget)
    assert (widget.fit.session, preview.GetScene(), widget.jobPanel.notice.text) == (None, None, "")
    apply(widget)
    widget.fit.boundary.placeButton.click()
    widget.settings.boundary.AddControlPoint(*rightmost(widget))
    idle(0)
    slicer.mrmlScene.Clear()
    settle(widget)
    assert (widget.fit.session, widget.jobPanel.button.enabled, volume.GetScene()) == (None, False, None)


def check_points_wait_for_their_scan_while_another_is_chosen(scan, model):
    widget, volume = opened("Fit", scan, model)
    apply(widget)
    widget.fit.boundary.placeButton.click()
    points = widget.settings.boundary
    points.AddControlPoint(*np.add(rightmost(widget), (2, 0, 0)))
    settle(widget)
    corrected, other = rightmost(widget), slicer.util.loadVolume(scan)
    widget.scanSelector.setCurrentNode(other)
    settle(widget)
    assert (widget.settings.boundary, points.GetDisplayVisibility(), widget.fit.session) == (None, 0, None)
    widget.scanSelector.setCurrentNode(volume)
    settle(widget)
    assert (widget.settings.boundary, points.GetDisplayVisibility()) == (points, 1)
    apply(widget)
    np.testing.assert_allclose(rightmost(widget), corrected, atol=1e-3)
    widget.scanSelector.setCurrentNode(other)
    settle(widget)
    slicer.mrmlScene.RemoveNode(volume)
    settle(widget)
    assert points.GetScene() is None


def check_the_level_set_runs_from_each_start_and_plots(scan, model):
    widget, volume, truth, _ = phantom("Level set", model)
    manager = slicer.app.layoutManager()
    for start in ("The aligned", "The fitted", "A segment"):
        pick(widget.startBox, start)
        if start == "A segment":
            assert not widget.jobPanel.button.enabled
            pick(widget.startSegment.widget, f"{STRUCTURE} (phantom-01 outline")
        apply(widget)
        assert widget.jobPanel.notice.text.startswith("Done"), widget.jobPanel.notice.text
        assert segment_dice(widget.settings.segmentation, truth, STRUCTURE, volume) > 0.85
        wait_until(lambda: manager.plotWidget(0).visible and manager.threeDWidget(0).visible, 30)
        assert manager.plotWidget(0).mrmlPlotViewNode().GetPlotChartNode() is charts_of(widget.settings.segmentation)[0]
    assert_fits_a_small_screen(widget, widget.chartBox)
    slicer.mrmlScene.RemoveNode(widget.settings.segmentation)
    settle(widget)
    assert (manager.layout, widget.jobPanel.notice.text) == (FOUR_UP, "")


def check_a_2d_shape_is_seen_face_on(scan, model):
    widget, _ = opened("Train")
    y, x = np.indices((50, 60)) - 25
    for width in (14, 17, 20):
        mask = (np.hypot(x / width, y / 10) < 1)[None].astype(np.uint8)
        labels = slicer.util.addVolumeFromArray(mask, nodeClassName="vtkMRMLLabelMapVolumeNode")
        outline = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(labels, outline)
        outline.GetSegmentation().GetNthSegment(0).SetName("oval")
    widget.training.cases.scene_button.click()
    with tempfile.TemporaryDirectory() as folder:
        widget.training.fileEdit.currentPath = f"{folder}/oval.npz"
        press(widget, widget.jobPanel.button)
    assert "without scans" in widget.jobPanel.notice.text
    camera = slicer.app.layoutManager().threeDWidget(0).threeDView().cameraNode()
    np.testing.assert_allclose(camera.GetCamera().GetDirectionOfProjection(), (0, 0, 1), atol=1e-6)


def check_every_control_has_a_tooltip(scan, model):
    widget, _ = opened("Fit", scan, model)
    sections = [
        widget.rows.widget,
        widget.fit.widget,
        widget.modelView.widget,
        *(f.widget for f in widget.forms.values()),
    ]
    for section in sections:
        for control in slicer.util.findChildren(section):
            if isinstance(control, qt.QAbstractButton | qt.QComboBox | qt.QAbstractSpinBox | qt.QLineEdit):
                holder = control
                while holder is not section and not holder.toolTip:  # Qt shows a parent's tooltip
                    holder = holder.parent()
                assert holder is not section or (control is section and section.toolTip), control


def check_reload_and_test(scan, model):
    old = open_module("ShapePriorSeg")
    old.onReload()
    assert slicer.modules.ShapePriorSegWidget is not old
    slicer.selfTests["ShapePriorSeg"](msec=1)
    assert segment_names(slicer.util.getNode("phantom-01 level set")) == ["Ventricle"]
