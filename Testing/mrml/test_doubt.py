"""The map of where a result is unusually unsure."""

import numpy as np
import pytest

from mrml import scenes
from priorseg_slicer.doubt import THICK, thick_doubt
from priorseg_slicer.nodes import doubt_map, lookup, readers


def ball(shape, skin):
    """Its labels, a confidence with a skin of doubt and one lump of it, and the voxels in and far from that lump."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2
    radius = shape[2] // 3
    depth = np.linalg.norm(offsets, axis=-1) - radius
    to_lump = np.linalg.norm(offsets - (0, 0, radius), axis=-1)
    doubt = 0.4 * ((np.abs(depth) < skin / 2) | (to_lump < 2.5 * skin))
    return (depth < 0).astype(np.uint8), (1 - doubt).astype(np.float32), to_lump < skin, to_lump > 4 * skin


@pytest.mark.parametrize(("shape", "skin"), [((48, 48, 48), 2), ((1, 60, 60), 2), ((1, 400, 400), 14)])
def test_a_lump_of_doubt_is_thick_and_the_skin_is_not_however_wide(shape, skin):
    labels, confidence, lump, far = ball(shape, skin)
    thick = thick_doubt(confidence, [labels], np.ones(3)) > THICK
    assert thick[lump].all()
    assert not thick[far].any()


def test_the_only_doubt_of_a_sure_result_is_thick():
    labels, confidence, lump, far = ball((40, 40, 40), 2)
    confidence[far] = 1
    assert (thick_doubt(confidence, [labels], np.ones(3)) > THICK)[lump].all()


def test_faint_doubt_far_from_the_boundary_is_thick():
    labels, confidence, _lump, _far = ball((1, 90, 90), 2)
    confidence[0, 35:55, :15] = 0.85
    assert (thick_doubt(confidence, [labels], np.ones(3)) > THICK)[0, 35:55, :10].all()


def value_at(node, confidence, voxel):
    volume = readers.read_volume(node)
    index = np.linalg.solve(volume.ijk_to_ras, readers.read_volume(confidence).ijk_to_ras @ [*voxel[::-1], 1])
    return volume.voxels[tuple(np.rint(index[2::-1]).astype(int))]


@pytest.mark.parametrize("most_voxels", [10**6, 20_000])
def test_the_map_lies_on_its_result_follows_it_and_is_no_scan(scene, monkeypatch, most_voxels):
    monkeypatch.setattr(doubt_map, "_MOST_VOXELS", most_voxels)
    labels, sure, _lump, _far = ball((50, 54, 48), 2)
    pose = scenes.pose(30, (5, -3, 2), (0.8, 0.8, 0.8))
    confidence, result = scenes.add_volume(scene, sure, pose), scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    scenes.add_segment(result, "ball", labels[5:, 5:, 5:], pose, start=(5, 5, 5))
    node = doubt_map.doubt_map(result, confidence)
    assert value_at(node, confidence, (25, 27, 40)) > THICK > value_at(node, confidence, (25, 27, 8))
    assert readers.read_volume(node).voxels.size <= most_voxels
    assert (lookup.scans(scene), node.GetSaveWithScene()) == ([confidence], 0)

    scenes.voxels_of(confidence.GetImageData())[:] = 1
    confidence.GetImageData().Modified()
    assert doubt_map.doubt_map(result, confidence) is node
    assert not readers.read_volume(node).voxels.any()
    doubt_map.remove_doubt_maps(scene, but_of=confidence)
    assert node.GetScene() is scene
    doubt_map.remove_doubt_maps(scene)
    assert node.GetScene() is None
