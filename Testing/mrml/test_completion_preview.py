"""Completing from slices in the scene: the effect's preview without its buttons, and the logic."""

import numpy as np
import pytest
import SimpleITK as sitk

import priorseg
from core.volumes import volume
from MRFSegmentLib.completionPreview import CompletionPreview
from MRFSegmentLib.logic import SegmentLogic
from MRFSegmentLib.settings import SegmentSettings
from mrml.editing import BALL, MATRIX, OFFSETS, RADIUS, VOXELS, Editing
from mrml.scenes import dice, node_ids, segments_of
from priorseg.completion import CompletionParameters
from priorseg.errors import InputError
from priorseg.methods import KNOWN
from priorseg_slicer.nodes.transforms import to_array

DRAWN = np.isin(OFFSETS[..., 0], (-5, -3, 4))


def previewed(scene, **drawings):
    editing = Editing(scene, kind=CompletionPreview, parameters=CompletionParameters, **drawings)
    editing.preview.update().wait()
    return editing


def test_the_preview_of_a_box_is_the_completion_of_the_whole_scan(scene):
    editing = previewed(scene, unused=np.zeros(BALL.shape), ball=BALL & DRAWN)
    images = (volume(own, (1, 1, 1.1)) for own in (VOXELS, (BALL & DRAWN).astype(np.uint8)))
    whole = priorseg.complete(*images)
    np.testing.assert_array_equal(editing.shown("ball"), sitk.GetArrayViewFromImage(whole.segmentation.layers[0]))
    assert dice(editing.shown("ball"), BALL) > 0.93
    proposal = editing.preview.nextSlice
    assert (proposal.axis, proposal.index) == (2, whole.next_slice.index)
    voxel = np.linalg.solve(to_array(MATRIX), np.multiply([*proposal.point, 1], (-1, -1, 1, 1)))
    np.testing.assert_allclose(voxel[:3], (22, 20, proposal.index), atol=1.01)


def test_a_proposed_slice_can_be_left_empty(scene):
    editing = previewed(scene, ball=BALL & DRAWN)
    plane = editing.preview.nextSlice.index
    editing.preview.leaveNextSliceEmpty()
    assert editing.preview.outdated
    editing.preview.update().wait()
    assert not editing.shown("ball")[plane].any()


def test_only_segments_that_were_drawn_to_overlap_do(scene):
    core = RADIUS < 4.5
    apart = previewed(scene, shell=BALL & ~core & DRAWN, core=core & DRAWN)
    assert not apart.preview.overlapping
    nested = previewed(scene, ball=BALL & DRAWN, core=core & DRAWN)
    assert nested.preview.overlapping
    assert (nested.shown("ball") & nested.shown("core"))[15, 20, 22]


def test_the_completion_keeps_to_the_editable_area_and_the_drawing_stays(scene):
    half = OFFSETS[..., 2] < 2
    editing = previewed(scene, ball=BALL & DRAWN)
    editing.paint("area", half)
    editing.editor.SetMaskSegmentID(editing.key("area"))
    editing.editor.SetMaskMode(editing.node.EditAllowedInsideSingleSegment)
    editing.preview.update().wait()
    np.testing.assert_array_equal(editing.shown("ball")[~half], (BALL & DRAWN)[~half])
    assert dice(editing.shown("ball") & half, BALL & half) > 0.93


def test_with_the_drawing_gone_so_are_the_preview_and_its_proposal(scene):
    editing = previewed(scene, ball=BALL & DRAWN)
    editing.node.GetSegmentation().RemoveAllSegments()
    with pytest.raises(InputError, match="Nothing is drawn"):
        editing.preview.update().wait()
    assert (editing.preview.node, editing.preview.nextSlice) == (None, None)


def test_the_logic_completes_into_a_new_node(scene):
    editing, decided = Editing(scene, ball=BALL & DRAWN), Editing(scene, decided=DRAWN)
    scan, before = editing.editor.GetSourceVolumeNode(), node_ids(scene)
    for known in None, (decided.node, "decided"):
        result = SegmentLogic().run("complete", scan, drawn=editing.node, known=known)
        assert list(segments_of(result.segmentationNode)) == ["ball"]
        assert segments_of(result.segmentationNode)["ball"].GetColor() == segments_of(editing.node)["ball"].GetColor()
        assert dice(editing.shown("ball", result.segmentationNode), BALL) > 0.93
        assert -3 < result.nextSlice.index - 15 < 4
        result.undo()
    assert node_ids(scene) == before


def test_the_mask_of_another_tool_is_not_taken_for_the_known_voxels(scene):
    editing = Editing(scene, area=BALL)
    settings = SegmentSettings(scene.AddNewNodeByClass("vtkMRMLScriptedModuleNode"))
    settings.mask = editing.node, editing.key("area")
    assert settings.valueOf(KNOWN) is None
    settings.known = settings.mask
    assert settings.valueOf(KNOWN) == settings.mask
