"""The preview of the Graph cut effect, without its buttons."""

import numpy as np
import pytest

from MRFSegmentLib.cutPreview import readStrokes
from mrml.editing import BALL, CORE, MATRIX, OFFSETS, RADIUS, RING, SHAPE, VOXELS, Editing
from mrml.scenes import add_volume, dice, node_ids, pose, segments_of
from priorseg.errors import InputError
from priorseg_slicer import engine
from priorseg_slicer.jobs import Superseded


def test_the_preview_fills_the_box_round_the_strokes_and_leaves_no_trace(scene):
    editing = Editing(scene, ball=CORE, unused=np.zeros(SHAPE), rest=RING)
    before = node_ids(scene)
    editing.preview.update().wait()
    assert editing.preview.current
    assert dice(editing.shown("ball"), BALL) > 0.95
    assert editing.shown("rest")[RING].all()
    assert not editing.shown("rest")[:, :, 45:].any()
    backgrounds = {key: isBackground for key, _labelmap, isBackground in editing.preview.labelmaps()}
    assert backgrounds == {editing.key("ball"): False, editing.key("rest"): True}
    assert not editing.preview.node.GetSaveWithScene()
    editing.preview.close()
    assert node_ids(scene) == before


def test_a_hidden_segment_joins_once_shown_and_then_stays(scene):
    editing = Editing(scene, ball=CORE, rest=RING, third=np.roll(RADIUS < 2, 25, axis=2))
    display = editing.node.GetDisplayNode()
    for visible, changes, count in ((False, True, 2), (True, True, 3), (False, False, 3)):
        display.SetSegmentVisibility(editing.key("third"), visible)
        assert editing.preview.outdated == changes
        editing.preview.update().wait()
        assert len(segments_of(editing.preview.node)) == count


def test_the_cut_stays_within_a_mask_segment_and_an_intensity_range(scene):
    half = OFFSETS[..., 2] < 3
    editing = Editing(scene, ball=CORE, rest=RING, area=half)
    editing.editor.SetMaskSegmentID(editing.key("area"))
    editing.editor.SetMaskMode(editing.node.EditAllowedInsideSingleSegment)
    editing.editor.SetSourceVolumeIntensityMask(True)
    editing.editor.SetSourceVolumeIntensityMaskRange(-5, 1000)
    editing.preview.update().wait()
    assert list(segments_of(editing.preview.node)) == ["ball", "rest"]
    assert dice(editing.shown("ball"), BALL & half | CORE) > 0.95
    assert not (editing.shown("rest") & ~RING & ~(half & (VOXELS >= -5))).any()


def test_every_channel_of_a_vector_volume_is_read(scene):
    editing = Editing(scene, np.stack([0 * VOXELS, VOXELS], axis=-1), ball=CORE, rest=RING)
    marked = readStrokes(editing.editor, editing.source, [editing.key("ball"), editing.key("rest")])
    np.testing.assert_array_equal(marked.image.voxels[marked.layers[0] == 1][:, 1], VOXELS[CORE])


def test_every_channel_is_read_from_another_grid_under_a_transform(scene):
    editing = Editing(scene, ball=CORE, rest=RING)
    placement = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    placement.SetMatrixTransformToParent(MATRIX)
    ramps = np.moveaxis(np.indices((20, 25, 35), np.float32) * 2, 0, -1)  # the strokes' own indices
    coarse = add_volume(scene, ramps, pose(scale=(2, 2, 2)))
    coarse.SetAndObserveTransformNodeID(placement.GetID())
    editing.editor.SetAndObserveSourceVolumeNode(coarse)
    marked = readStrokes(editing.editor, editing.source, [editing.key("ball"), editing.key("rest")])
    np.testing.assert_allclose(marked.image.voxels[marked.layers[0] == 1], np.argwhere(CORE), atol=1e-3)


def test_the_result_of_outdated_strokes_is_dropped_and_the_worker_stays_warm(scene):
    editing = Editing(scene, ball=CORE, rest=RING)
    for told in (True, False):
        job = editing.preview.update()
        while editing.preview.outdated:
            job.advance()
        pid = engine.shared_worker().pid
        editing.paint(f"late {told}", np.roll(RADIUS < 1, 20 + told, axis=2))
        if told:
            editing.preview.dropStaleWork()
        with pytest.raises(Superseded):
            job.wait()
        assert (editing.preview.node, engine.shared_worker().pid) == (None, pid)


def test_too_few_strokes_are_named_and_take_an_earlier_preview_away(scene):
    editing = Editing(scene, ball=CORE, rest=RING)
    editing.preview.update().wait()
    for name, message in (("rest", "Only ball has strokes"), ("ball", "no strokes")):
        editing.node.GetSegmentation().RemoveSegment(editing.key(name))
        with pytest.raises(InputError, match=message):
            editing.preview.update().wait()
        assert (editing.preview.node, editing.preview.current) == (None, False)
