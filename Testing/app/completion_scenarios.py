"""Runs in Slicer. Each `check_` function is one test of the Complete from slices effect."""

import sys

import numpy as np
import slicer

from app.effect_scenarios import dice, segmentations
from app.painting import Editor

EFFECT = "Complete from slices"


def drawn(*heights):
    """An editor whose ball is filled in on these axial slices, without the time that the mouse takes."""
    editor = Editor(effect=EFFECT)
    fill(editor, "ball", editor.ball, heights)
    return editor


def fill(editor, segment, mask, heights):
    slices = mask & np.isin(np.arange(-24, 24), heights)[:, None, None]
    slicer.util.updateSegmentBinaryLabelmapFromArray(slices.astype(np.uint8), editor.node, segment, editor.volume)


def slice_node(view):
    return slicer.app.layoutManager().sliceWidget(view).mrmlSliceNode()


def check_the_preview_follows_the_proposed_slice_and_apply_is_one_undo_step():
    editor = drawn(-7, 6)
    editor.initialize()
    before = dice(editor.previewed("ball"), editor.ball)
    assert editor.effect.nextSliceLabel.text.startswith("Draw next: axial, S = ")
    editor.press("nextSliceButton")
    height = round(slice_node("Red").GetSliceOffset())
    assert -4 <= height <= 3
    editor.fill_slice("ball", height)
    editor.settle()
    slices, previewed = editor.voxels("ball"), editor.previewed("ball")
    assert dice(previewed, editor.ball) > max(before, 0.9)
    planes = slices.any(axis=(1, 2))
    assert planes.sum() == 3
    np.testing.assert_array_equal(previewed[planes], slices[planes])

    editor.press("applyButton")
    np.testing.assert_array_equal(editor.voxels("ball"), previewed)
    assert (segmentations(), editor.effect.nextSliceButton.enabled) == ([editor.node], False)
    editor.widget.undo()
    np.testing.assert_array_equal(editor.voxels("ball"), slices)
    assert "numba" not in sys.modules


def check_one_slice_leads_to_another_view_which_is_turned_onto_the_grid():
    editor = drawn(0)
    editor.initialize()
    assert "single slice: ball" in editor.effect.runner.notice.widget.findChildren("QLabel")[-1].text
    assert editor.effect.preview.nextSlice.view != "axial"
    turn = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    cosine, sine = np.cos(0.3), np.sin(0.3)
    matrix = np.array([[cosine, -sine, 0, 30], [sine, cosine, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    slicer.util.updateTransformMatrixFromArray(turn, matrix)
    for node in editor.volume, editor.node:
        node.SetAndObserveTransformNodeID(turn.GetID())
    editor.settle()
    editor.press("nextSliceButton")
    proposal = editor.effect.preview.nextSlice
    view = slice_node({"coronal": "Green", "sagittal": "Yellow"}[proposal.view])
    to_scan = np.linalg.solve(matrix, slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS()))
    assert abs(to_scan[proposal.axis, 2]) > 0.9999
    assert abs(to_scan[proposal.axis, 3] - (proposal.index - 24)) < 0.01


def check_slices_in_three_views_give_the_ball_and_cancel_leaves_them():
    editor = drawn(0)
    for view in "Green", "Yellow":
        editor.fill_slice("ball", 0, view)
    slices = editor.voxels("ball")
    editor.initialize()
    assert dice(editor.previewed("ball"), editor.ball) > 0.9
    editor.press("cancelButton")
    assert segmentations() == [editor.node]
    np.testing.assert_array_equal(editor.voxels("ball"), slices)


def check_the_ends_follow_their_switch_and_a_slice_that_is_said_to_be_empty():
    editor = drawn(-6, -2, 2)
    editor.initialize()
    for rounded in False, True:
        editor.effect.advanced.controls["round_ends"].click()
        editor.settle()
        assert editor.previewed("ball")[27:].any() == rounded
    plane = editor.effect.preview.nextSlice.index
    assert editor.previewed("ball")[plane].any()
    editor.press("emptySliceButton")
    editor.settle()
    assert not editor.previewed("ball")[plane].any()
    assert editor.effect.preview.nextSlice.index != plane


def check_segments_that_were_drawn_to_overlap_both_stay_whole():
    editor = drawn(-6, 0, 6)
    editor.node.GetSegmentation().SeparateSegmentLabelmap("rest")
    fill(editor, "rest", np.linalg.norm(np.indices(editor.ball.shape) - 24, axis=0) < 5, (-3, 0, 3))
    assert editor.settings.GetOverwriteMode() == editor.settings.OverwriteAllSegments
    editor.initialize()
    editor.press("applyButton")
    assert editor.voxels("rest")[21:28, 24, 24].all()
    assert editor.voxels("ball")[editor.voxels("rest")].all()


def check_an_empty_drawing_gets_a_message():
    editor = Editor(effect=EFFECT)
    editor.initialize()
    assert editor.effect.runner.notice.text.startswith("Nothing is drawn")
    assert (segmentations(), editor.effect.applyButton.enabled) == ([editor.node], False)
