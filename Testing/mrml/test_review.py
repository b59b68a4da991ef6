"""The review's figures and its reruns, on real MRML."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import slicer
import vtk

from mrml import scenes
from priorseg.assessment import Assessment
from priorseg.errors import InputError
from priorseg_slicer import review
from priorseg_slicer.meshes import to_points
from priorseg_slicer.nodes import cleanup, keeping, readers, sizes, tags, writers
from priorseg_slicer.payload import Doubt, SegmentationData, SegmentData, VolumeData

SHAPE = (20, 24, 28)
FIRST, SECOND = np.s_[2:8, 2:8, 2:8], np.s_[2:8, 2:8, 8:16]
NAMES = ("=1+1 é|x", "007")


@pytest.fixture
def scan(scene):
    return scenes.add_volume(scene, np.zeros(SHAPE, np.int16), scenes.pose(30, (5, -3, 2), (0.5, 1, 2)))


def land(scan, boxes=(FIRST, SECOND), **record):
    voxels = np.zeros(SHAPE, np.uint8)
    structures = []
    for value, (name, box) in enumerate(zip(NAMES, boxes, strict=True), 1):
        voxels[box] = value
        doubts = (Doubt(2 - value, (value, 0.0, 0.0), 0.5, True),)
        structures.append(SegmentData(value, name, (1, 0, 0), None, 0, None, Assessment(1 - value / 4), doubts))
    read = scenes.run(readers.read_scan(scan))
    segmentation = scenes.run(
        writers.build_segmentation(SegmentationData((VolumeData(voxels, read.ijk_to_ras),), tuple(structures)))
    )
    [confidence] = scenes.run(writers.build_images([np.ones(SHAPE, np.float32)]))
    with writers.ResultWriter(scan, read, {"Method": "test", **record}) as writer:
        writer.add_confidence("confidence", confidence)
        return writer.add_segmentation("result", segmentation)


@pytest.mark.parametrize(("spacing", "title", "size"), [((1, 1, 1), "pixels", 36), ((0.5, 0.25, 3), "mm²", 4.5)])
def test_a_2d_result_has_an_area(scene, tmp_path, spacing, title, size):
    voxels = np.zeros((1, 20, 20), np.uint8)
    voxels[0, 2:8, 2:8] = 1
    scan = scenes.add_volume(scene, voxels, scenes.pose(180, (0, 0, 0), spacing))
    read = scenes.run(readers.read_scan(scan))
    labels = SegmentationData(
        (VolumeData(voxels, read.ijk_to_ras),), (SegmentData(1, "head", (1, 0, 0), None, 0, None, Assessment(1.0), ()),)
    )
    with writers.ResultWriter(scan, read, {"Method": "test"}) as writer:
        node = writer.add_segmentation("result", scenes.run(writers.build_segmentation(labels)))
    review.export_csv(node, tmp_path / "table.csv")
    (row,) = csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert float(row[f"Area ({title})"]) == pytest.approx(size)


def segment(node, index):
    return node.GetSegmentation().GetNthSegment(index)


def paint(node, index, box):
    layer = segment(node, index).GetRepresentation(readers.LABELMAP)
    scenes.voxels_of(layer)[box] = segment(node, index).GetLabelValue()
    layer.Modified()


def box_mask(*boxes):
    mask = np.zeros(SHAPE, bool)
    for box in boxes:
        mask[box] = True
    return mask


@pytest.mark.parametrize("seed", range(3))
def test_counting_runs_agrees_with_counting_voxels(seed, monkeypatch):
    monkeypatch.setattr(sizes, "_VOXELS_AT_ONCE", 1000)
    voxels = np.random.default_rng(seed).choice([-7, 0, 3, 2**30], (9, 11, 13)).repeat(seed + 1, axis=2)
    assert sizes.count_values(voxels) == dict(zip(*np.unique(voxels, return_counts=True), strict=True))


def test_volumes_follow_edits_and_transforms(scene, scan):
    node = land(scan)
    assert [(row.millilitres, row.reliability, row.edited) for row in review.rows(node)] == [
        (pytest.approx(0.216), 0.75, False),
        (pytest.approx(0.288), 0.5, False),
    ]
    paint(node, 0, np.s_[2:8, 2:8, 8:9])
    assert [(round(row.millilitres, 6), row.edited) for row in review.rows(node)] == [(0.252, True), (0.252, True)]
    scenes.add_linear_transform(scene, scenes.pose(0, (0, 7, 0), (-2, 1, 1)), node)
    assert review.rows(node)[0].millilitres == pytest.approx(0.504)
    assert [place.point for place in review.places(node)] == [(-4, 7, 0), (-2, 7, 0)]


def test_doubtful_places_stay_where_they_were_seen_when_a_transform_is_hardened(scene, scan, tmp_path):
    node = land(scan)
    for matrix in scenes.pose(20, (0, 7, 3)), scenes.pose(0, (4, 0, 0), (-2, -2, 2)):
        scenes.add_linear_transform(scene, matrix, node)
        seen = [place.point for place in review.places(node)]
        node.HardenTransform()
        np.testing.assert_allclose([place.point for place in review.places(node)], seen, atol=1e-6)
    again = scenes.load(scene, scenes.save(node, tmp_path / "result.seg.nrrd"))
    np.testing.assert_allclose([place.point for place in review.places(again)], seen, atol=1e-6)

    tags.set_completed(segment(node, 0), True)
    keeping.keep_completed(node, later := land(scan))
    [key] = [row.segment_id for row in review.rows(later) if row.completed]
    tags.set_completed(later.GetSegmentation().GetSegment(key), False)
    [kept] = [place for place in review.places(later) if place.segment_id == key]
    np.testing.assert_allclose(kept.point, seen[1], atol=1e-6)


def test_hardening_a_warp_drops_the_places_instead_of_leaving_them_behind(scene, scan):
    node, warp = land(scan), vtk.vtkThinPlateSplineTransform()
    corners = 40.0 * np.indices((2, 2, 2)).reshape(3, -1).T
    warp.SetSourceLandmarks(to_points(corners))
    warp.SetTargetLandmarks(to_points(corners + np.random.default_rng(0).normal(3, 1, corners.shape)))
    parent = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    parent.SetAndObserveTransformToParent(warp)
    node.SetAndObserveTransformNodeID(parent.GetID())
    assert (len(review.places(node)), review.has_lost_places(node)) == (2, False)
    node.HardenTransform()
    assert (review.places(node), review.has_lost_places(node)) == ([], True)


def test_the_file_of_a_result_keeps_its_review_and_its_record(scene, scan, tmp_path):
    node = land(scan, Library="a|b: é")
    tags.set_completed(segment(node, 1), True)
    again = scenes.load(scene, scenes.save(node, tmp_path / "result.seg.nrrd"))
    for before, after in zip(review.rows(node), review.rows(again), strict=True):
        assert replace(after, millilitres=0) == replace(before, millilitres=0)
        assert after.millilitres == pytest.approx(before.millilitres)
    assert (
        review.places(again)
        == review.places(node)
        == [review.ReviewPlace((1, 0, 0), review.rows(node)[0].segment_id, 0.5)]
    )
    assert tags.read(segment(again, 0), "Library") == "a¦b: é"
    for tag, start in (("DICOM.SegmentAlgorithmType", "SEMIAUTOMATIC"), ("DICOM.SegmentAlgorithmName", "PriorSeg")):
        assert segment(again, 0).GetTag(tag, value := vtk.reference(""))
        assert str(value).startswith(start)
    assert "Tissue" in segment(again, 0).GetTerminology()


def test_the_csv_keeps_names_as_text_and_gives_a_failure_no_estimate(scan, tmp_path):
    for record, estimate, status in (({}, "0.75", "not reviewed"), ({"Failure": "no match"}, "", "failed")):
        review.export_csv(land(scan, **record), tmp_path / "table.csv")
        rows = list(csv.reader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines()))
        assert rows[1][:5] == ["'" + NAMES[0], "0.216", estimate, status, "test"]
        assert rows[2][0] == "007"
    with pytest.raises(InputError, match=r"table\.csv"):
        review.export_csv(land(scan), tmp_path / "table.csv" / "below a file.csv")


@pytest.mark.parametrize("surfaces", [False, True])
def test_a_completed_segment_replaces_its_twin_and_its_neighbour_gives_way(scan, surfaces):
    earlier, node = land(scan), land(scan, (np.s_[1:9, 2:8, 2:8], SECOND))
    bulge = np.s_[2:8, 2:8, 8:10]
    paint(earlier, 0, bulge)
    segment(earlier, 0).SetName("renamed")
    tags.set_completed(segment(earlier, 0), True)
    if surfaces:
        assert earlier.CreateClosedSurfaceRepresentation()
        assert node.CreateClosedSurfaceRepresentation()
    before = review.rows(earlier)
    assert keeping.keep_completed(earlier, node) == ["renamed"]
    assert np.array_equal(scenes.mask_of(segment(node, 0)), box_mask(FIRST, bulge))
    assert np.array_equal(scenes.mask_of(segment(node, 1)), box_mask(np.s_[2:8, 2:8, 10:16]))
    assert [(row.name, row.status) for row in review.rows(node)] == [("renamed", "completed"), ("007", "not reviewed")]
    assert [row.millilitres for row in review.rows(node)] == pytest.approx([0.288, 0.216])
    assert node.GetSegmentation().GetNumberOfLayers() == 1
    assert review.rows(earlier) == before
    for index in range(2 * surfaces):
        kept, expected = (segment(item, index).GetRepresentation(readers.SURFACE) for item in (node, earlier))
        assert kept.GetBounds() == pytest.approx(expected.GetBounds())


def test_a_completed_segment_elsewhere_or_of_the_users_own_is_added(scan):
    far = np.s_[12:18, 2:8, 2:8]
    earlier, node = land(scan), land(scan, (far, SECOND))
    grid = scenes.pose(30, (5, -3, 2), (0.25, 0.5, 1))
    own = scenes.add_segment(earlier, "lesion", np.ones((3, 3, 3), np.uint8), grid, (30, 30, 30))
    for item in (segment(earlier, 0), own):
        tags.set_completed(item, True)
    keeping.keep_completed(earlier, node)
    assert [row.name for row in review.rows(node)] == [*NAMES, NAMES[0], "lesion"]
    assert [row.millilitres for row in review.rows(node)] == pytest.approx([0.216, 0.288, 0.216, 0.027 / 8])
    assert np.array_equal(scenes.mask_of(segment(node, 0)), box_mask(far))


def test_a_completed_segment_stays_where_the_user_sees_it(scene, scan):
    earlier, node = land(scan), land(scan)
    scenes.add_linear_transform(scene, scenes.pose(0, (0.3, 0, 0)), earlier)
    tags.set_completed(segment(earlier, 0), True)
    keeping.keep_completed(earlier, node)
    centers = [item.GetSegmentCenterRAS(item.GetSegmentation().GetNthSegmentID(0)) for item in (earlier, node)]
    assert centers[1] == pytest.approx(centers[0])


def test_only_a_result_that_the_next_one_repeats_is_removed(scene, scan):
    def choose(node):
        scene.AddNode(slicer.vtkMRMLScriptedModuleNode()).SetNodeReferenceID("mask", node.GetID())

    for change in (
        lambda node: paint(node, 0, np.s_[0, 0, 0]),
        lambda node: segment(node, 0).SetName("renamed"),
        lambda node: segment(node, 0).SetColor(0, 0, 1),
        lambda node: node.SetAttribute("PriorSeg.Parameters", "other"),
        lambda node: choose(writers.confidence_of(node)),
        choose,
    ):
        change(earlier := land(scan))
        assert not cleanup.replace_if_same(earlier, land(scan))
    earlier = land(scan)
    count, name, node = scene.GetNumberOfNodes(), earlier.GetName(), land(scan)
    assert cleanup.replace_if_same(earlier, node)
    assert (scene.GetNumberOfNodes(), node.GetName()) == (count, name)


def test_the_confidence_map_of_a_deleted_result_is_cleared_away(scene, scan):
    deleted, kept = land(scan), land(scan)
    maps = [writers.confidence_of(node) for node in (deleted, kept)]
    scene.RemoveNode(deleted)
    cleanup.remove_orphans(scene)
    assert [node.GetScene() for node in maps] == [None, scene]


def test_a_removed_result_leaves_slicer_no_voxels_to_erase_and_the_next_one_whole(scene, scan):
    removed, kept = land(scan), land(scan)
    layers = [segment(node, 0).GetRepresentation(readers.LABELMAP) for node in (removed, kept)]
    cleanup.remove_with_parts(removed)
    assert list(map(readers.has_voxels, layers)) == [False, True]
