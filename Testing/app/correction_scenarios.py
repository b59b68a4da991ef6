"""Runs in Slicer. Each `check_` function is one test of the Correct in 3D effect."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import slicer
import vtk

from app.driving import idle, wait_until
from app.mouse import drag
from app.painting import Editor
from app.reviewing import click, click_cell, example, nothing_logged, press_tool, run, voxels
from priorseg_slicer.correcting import known_voxels, spreading
from priorseg_slicer.nodes import tags


class Corrector(Editor):
    """The segment "ball" lacks a cap of the ball, on the right."""

    def __init__(self, **options):
        super().__init__(**options)
        self.middle = len(self.ball) // 2
        self.start = self.ball & (np.arange(len(self.ball)) < self.middle + self.radius // 2)
        slicer.util.updateSegmentBinaryLabelmapFromArray(self.start.view(np.uint8), self.node, "ball", self.volume)
        self.node.GetSegmentation().CollapseBinaryLabelmaps()
        self.corrector = self.widget.effectByName("Correct in 3D").self()

    def begin(self, mode, points, view="Red"):
        self.widget.setCurrentSegmentID("ball")
        self.widget.setActiveEffectByName("Correct in 3D")
        self.corrector.modeButtons[mode].click()
        idle()
        return drag(np.array(points, float), view)

    def mark(self, mode, points, view="Red"):
        self.begin(mode, points, view)
        wait_until(lambda: not self.corrector.runner.running)

    def errors(self):
        return (self.voxels("ball") != self.ball).sum()

    def known(self):
        return known_voxels.read_known(self.node.GetSegmentation().GetSegment("ball"), self.ball.shape)


def check_each_click_spreads_and_is_one_undo_step_and_the_surface_follows():
    editor = Corrector()
    editor.node.CreateClosedSurfaceRepresentation()
    segment, errors = editor.node.GetSegmentation().GetSegment("ball"), editor.errors()

    def right_end():
        wait_until(lambda: not spreading.has_stale_surfaces(editor.node), 30)
        return segment.GetRepresentation("Closed surface").GetBounds()[1]

    with nothing_logged():
        editor.mark("inside", [(7, 0, 0)])
        first = editor.voxels("ball")
        assert editor.errors() < errors / 2
        editor.begin("outside", [(-8, 0, 2), (-8, 0, -2)], "Green")
        editor.mark("outside", [(0, 0, 8)], "Green")  # before the stroke is answered
        assert not editor.voxels("ball")[22:27, 24, 16].any()
        assert not editor.voxels("ball")[32, 24, 24]
        assert right_end() > 8
        editor.widget.undo()
        editor.widget.undo()
        np.testing.assert_array_equal(editor.voxels("ball"), first)
        assert len(editor.known()) == 1
        editor.widget.undo()
        np.testing.assert_array_equal(editor.voxels("ball"), editor.start)
        assert (len(editor.known()), right_end() < 6) == (0, True)
        editor.widget.redo()
        np.testing.assert_array_equal(editor.voxels("ball"), first)
        assert right_end() > 8
    assert "numba" not in sys.modules


def check_a_redrawn_or_painted_slice_in_any_view_corrects_the_others():
    editor, angles = Corrector(), np.linspace(0, 2 * np.pi, 40)
    errors = editor.errors()
    editor.mark("outline", np.column_stack([9.9 * np.cos(angles), 0 * angles, 9.9 * np.sin(angles)]), "Green")
    assert editor.errors() < errors / 2
    editor.widget.undo()
    for x, y in ((5, 7), (7, 5), (8, 3)):
        editor.paint("ball", [(x, -y), (x, y)])
    painted = editor.voxels("ball")
    editor.mark("painted", [(7, 0, 0)])
    np.testing.assert_array_equal(editor.voxels("ball")[24], painted[24])
    assert editor.errors() < errors / 2

    editor.mark("outline", [(3, 3, 0)])
    assert "encloses nothing" in editor.corrector.runner.notice.text


def check_a_completed_neighbour_stays_and_marks_outlast_a_saved_scene():
    editor = Corrector()
    editor.paint("rest", [(8, -2), (8, 2)])
    rest = editor.voxels("rest")
    tags.set_completed(editor.node.GetSegmentation().GetSegment("rest"), True)
    editor.mark("inside", [(6, 4, 0), (8, 0, 0)])
    assert editor.corrector.runner.notice.text == "rest is completed, so it did not give way."
    np.testing.assert_array_equal(editor.voxels("rest"), rest)
    known, corrected = editor.known(), editor.voxels("ball")
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(str(Path(folder, "scene.mrb")))
        slicer.mrmlScene.Clear()
        slicer.util.loadScene(str(Path(folder, "scene.mrb")))
    editor.node, editor.volume = map(slicer.util.getNode, ("strokes", "scan"))
    np.testing.assert_array_equal(editor.known(), known)
    np.testing.assert_array_equal(editor.voxels("ball"), corrected)


def check_a_mark_in_every_module_s_review_survives_apply():
    for module in ("MultiAtlasFusion", "MRFSegment", "ShapePriorSeg"):
        widget = example(module, level_set=module == "ShapePriorSeg")
        first, matrix = run(widget), vtk.vtkMatrix4x4()
        click(widget.review.correctButton)
        click_cell(widget, 0)
        press_tool(widget, "Correct in 3D")
        effect, before = widget.review.correcting.editor.activeEffect().self(), voxels(widget, first, 0)
        voxel = tuple(np.argwhere(before)[before.sum() // 2])
        widget.settings.scan.GetIJKToRASMatrix(matrix)
        point = matrix.MultiplyPoint([*voxel[::-1], 1])[:3]
        slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *point)
        idle(0.2)
        click(effect.modeButtons["outside"])
        with nothing_logged():
            drag([point])
            wait_until(lambda effect=effect: not effect.runner.running)
            corrected = voxels(widget, first, 0)
            assert not corrected[voxel]
            assert (corrected != before).sum() > 3
            second = run(widget)
            wait_until(lambda widget=widget: not widget.review.keeper.running)
        assert second is not first
        np.testing.assert_array_equal(voxels(widget, second, 0), corrected)
