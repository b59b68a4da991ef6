"""Runs in Slicer. Each `check_` function is one test of the Graph cut effect."""

import sys

import numpy as np
import slicer

from app.driving import click_in_dialog, damaged_numba, idle, wait_until
from app.painting import Editor
from priorseg_slicer import engine


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def segmentations():
    return slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


def painted():
    editor = Editor()
    editor.paint_both()
    editor.paint_both(view="Green")
    return editor


def check_the_preview_follows_strokes_and_apply_is_one_undo_step():
    editor = painted()
    editor.initialize()
    assert dice(editor.previewed("ball"), editor.ball) > 0.9
    pid = engine.shared_worker().pid
    editor.paint("rest", [(0, 7), (2, 7)])
    wait_until(lambda: editor.effect.runner.running)
    editor.paint("rest", [(0, -7), (2, -7)])  # before the first is answered
    editor.settle()
    strokes, previewed = editor.voxels("ball"), editor.previewed("ball")
    assert not previewed[24, [17, 31], 25].any()
    assert previewed[strokes].all()
    assert engine.shared_worker().pid == pid

    editor.press("applyButton")
    np.testing.assert_array_equal(editor.voxels("ball"), previewed)
    assert segmentations() == [editor.node]
    assert not editor.node.GetDisplayNode().GetSegmentVisibility3D("rest")
    editor.widget.undo()
    np.testing.assert_array_equal(editor.voxels("ball"), strokes)
    assert "numba" not in sys.modules


def check_the_preview_follows_undo_and_parameters_and_cancel_removes_it():
    editor = painted()
    strokes = editor.voxels("ball")
    editor.initialize()
    first = editor.previewed("ball")
    editor.paint("ball", [(9, 9), (12, 6)])
    editor.settle()
    assert editor.voxels("ball")[24, 33, 33]
    assert editor.previewed("ball")[24, 33, 33]
    editor.widget.undo()
    editor.settle()
    np.testing.assert_array_equal(editor.previewed("ball"), first)
    editor.press("previewShow3DButton")
    editor.effect.advanced.controls["smoothness"].value = 10
    wait_until(lambda: editor.effect.runner.running, 30)
    editor.settle()
    assert editor.effect.getPreviewNode().GetSegmentation().ContainsRepresentation("Closed surface")
    editor.press("previewShow3DButton")
    editor.press("previewButton")
    editor.press("cancelButton")  # during a job
    editor.settle()
    assert (segmentations(), editor.effect.applyButton.enabled) == ([editor.node], False)
    np.testing.assert_array_equal(editor.voxels("ball"), strokes)


def check_strokes_in_one_segment_get_a_message_and_stay():
    editor = Editor()
    editor.paint("ball", [(-5, 0), (5, 0)])
    strokes = editor.voxels("ball")
    editor.initialize()
    assert editor.effect.runner.notice.text.startswith("Only ball has strokes")
    assert (segmentations(), editor.effect.applyButton.enabled) == ([editor.node], False)
    editor.effect.onApply()
    assert strokes.any()
    np.testing.assert_array_equal(editor.voxels("ball"), strokes)


def check_masking_is_respected_in_the_preview_and_on_apply():
    editor = painted()
    slab = np.zeros(editor.ball.shape, np.uint8)
    slab[28:, 28:] = 1
    editor.node.GetSegmentation().AddEmptySegment("slab", "slab")
    slicer.util.updateSegmentBinaryLabelmapFromArray(slab, editor.node, "slab", editor.volume)
    editor.node.GetDisplayNode().SetSegmentVisibility("slab", False)
    editor.initialize()
    assert editor.previewed("ball")[slab > 0].any()
    editor.settings.SetMaskMode(editor.node.EditAllowedOutsideAllSegments)
    editor.settle()
    previewed = editor.previewed("ball")
    assert dice(previewed, editor.ball & (slab == 0)) > 0.9
    assert not previewed[slab > 0].any()
    editor.press("applyButton")
    np.testing.assert_array_equal(editor.voxels("ball"), previewed)
    np.testing.assert_array_equal(editor.voxels("slab"), slab)


def check_the_preview_ends_with_its_segmentation_or_the_scene():
    for leave in (
        lambda editor: editor.widget.setSegmentationNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")),
        lambda editor: slicer.mrmlScene.RemoveNode(editor.node),
        lambda editor: slicer.mrmlScene.Clear(),
    ):
        editor = Editor()
        editor.paint_both()
        editor.initialize()
        preview = editor.effect.getPreviewNode()
        editor.press("previewButton")
        leave(editor)
        wait_until(lambda effect=editor.effect: effect.preview is None and not effect.runner.running, 20)
        assert preview.GetScene() is None


def check_declining_numba_is_not_asked_again_at_each_stroke():
    editor = Editor()
    editor.paint_both()
    with damaged_numba():
        questions = click_in_dialog("Cancel")
        editor.initialize()
        assert len(questions) == 1
        assert editor.effect.runner.notice.text.startswith("Nothing was installed")
        editor.paint("ball", [(0, -4), (0, 4)])
        idle(0.1)
        assert not editor.effect.runner.running
