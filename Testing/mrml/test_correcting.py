"""Corrections of a segmentation node, as the console makes them."""

import numpy as np
import pytest
import slicer
import vtk

from core.test_correction import ball, bumpy
from mrml.scenes import add_linear_transform, add_segment, add_volume, load, pose, run, save
from priorseg.errors import InputError
from priorseg.progress import SILENT
from priorseg_slicer import geometry
from priorseg_slicer.correcting import gestures, known_voxels, spreading
from priorseg_slicer.correcting.reference_geometry import ReferenceGeometry
from priorseg_slicer.nodes import readers, tags
from priorseg_slicer.nodes.transforms import to_array
from priorseg_slicer.run import MethodLogic

TRUTH, START = bumpy()
BUMP = (24, 24, 39)


def segments_of(node):
    return list(readers.segments_of(node).values())


class Scene:
    """An oblique scan of `TRUTH`. Its segmentation has an organ without the bumps, and a neighbour in one of them."""

    def __init__(self, scene, transform=None):
        self.to_world = to_array(ijk_to_ras := pose(20, (5, -8, 3), (0.8, 0.8, 0.8)))
        noise = np.random.default_rng(0).normal(0, 12, TRUTH.shape)
        self.scan = add_volume(scene, (100 * TRUTH + noise).astype(np.int16), ijk_to_ras)
        self.node = self.segmentation(scene, ijk_to_ras)
        if transform is not None:
            add_linear_transform(scene, transform, self.scan, self.node)
            self.to_world = to_array(transform) @ self.to_world

    def segmentation(self, scene, ijk_to_ras):
        node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "result")
        node.SetReferenceImageGeometryParameterFromVolumeNode(self.scan)
        for name, mask in (("organ", START), ("neighbour", ball((24, 24, 9), 3) & ~START)):
            part = mask[10:38, 10:38, 4:38].astype(np.uint8)
            tags.write(add_segment(node, name, part, ijk_to_ras, (4, 10, 10)), {"Structure": name})
        node.GetSegmentation().CollapseBinaryLabelmaps()
        return node

    def at(self, *voxels):
        return geometry.apply(self.to_world, np.array(voxels, float)[:, ::-1])

    def mask(self, index=0, node=None):
        segment = segments_of(node := node or self.node)[index]
        return ReferenceGeometry.of(node).read_labels(segment, (slice(0, 48),) * 3) == segment.GetLabelValue()


@pytest.mark.parametrize("transform", [None, pose(-35, (20, 0, 9))])
def test_a_click_spreads_beyond_the_label_map_and_can_be_undone(scene, transform):
    own = Scene(scene, transform)
    own.node.CreateClosedSurfaceRepresentation()
    surface = segments_of(own.node)[0].GetRepresentation("Closed surface")
    points = surface.GetNumberOfPoints()
    correction = MethodLogic().correct(own.node, "organ", inside=own.at(BUMP))
    assert own.mask()[22:27, 24, 38].all()
    assert correction.changedVoxels == (own.mask() != START).sum()
    assert tags.is_in_progress(segments_of(own.node)[0])
    assert surface.GetNumberOfPoints() > points
    assert not spreading.has_stale_surfaces(own.node)
    correction.undo()
    assert not tags.is_in_progress(segments_of(own.node)[0])
    np.testing.assert_array_equal(own.mask(), START)
    assert known_voxels.read_known(segments_of(own.node)[0], START.shape).size == 0


def test_a_neighbour_gives_way_unless_it_is_completed(scene):
    own = Scene(scene)
    neighbour = own.mask(1)
    tags.set_completed(segments_of(own.node)[1], True)
    correction = MethodLogic().correct(own.node, "organ", inside=own.at((24, 24, 9)))
    assert (correction.changedVoxels, correction.notes) == (0, ("neighbour is completed, so it did not give way.",))
    MethodLogic().correct(own.node, "organ", inside=own.at((24, 28, 10)))
    np.testing.assert_array_equal(own.mask(1), neighbour)
    tags.set_completed(segments_of(own.node)[1], False)
    assert len(MethodLogic().correct(own.node, "organ", inside=own.at((24, 24, 9))).segmentIds) == 2
    assert own.mask()[24, 24, 9]
    assert own.mask(1).sum() < neighbour.sum() / 2


def test_an_outline_in_a_slanted_plane_is_kept_exactly_by_later_corrections(scene):
    own, angles = Scene(scene), np.linspace(0, 2 * np.pi, 60)
    y, x = 14 * np.sin(angles), 14 * np.cos(angles)
    MethodLogic().correct(own.node, "organ", outline=own.at(*np.column_stack([24 + 0.3 * y, 24 + y, 24 + x])))
    known = known_voxels.read_known(segments_of(own.node)[0], START.shape)
    z, y, x = np.array(np.unravel_index(known, START.shape)) - 24
    assert np.abs(z - 0.3 * y).max() <= 0.501
    drawn, is_clear = own.mask().flat[known], np.abs(np.hypot(y, x) - 14) > 0.1
    np.testing.assert_array_equal(drawn[is_clear], (np.hypot(y, x) < 14)[is_clear])
    assert own.mask().sum() > START.sum() + 3 * (drawn & ~START.flat[known]).sum()
    assert MethodLogic().correct(own.node, "organ", inside=own.at((26, 24, 40))).changedVoxels > 10
    np.testing.assert_array_equal(own.mask().flat[known], drawn)


def test_a_painted_slice_spreads_and_an_untouched_one_does_not(scene):
    own = Scene(scene)
    view = scene.AddNewNodeByClass("vtkMRMLSliceNode")

    def spread(index):
        view.GetSliceToRAS().DeepCopy((own.to_world @ geometry.scale_and_shift(1.0, (0, 0, index))).ravel().tolist())
        return MethodLogic().correct(own.node, "organ", painted=own.at((index, 24, 39)), sliceNode=view)

    assert spread(16).changedVoxels == 0
    segment, painted = segments_of(own.node)[0], np.argwhere(TRUTH & ~START)
    painted = painted[(painted[:, 0] == 24) & (painted[:, 2] > 24)]
    ReferenceGeometry.of(own.node).write_labels(segment, painted, np.full(len(painted), segment.GetLabelValue()))
    spike = np.array([(24, y, x) for y in range(36, 39) for x in range(22, 26)])  # which is not pointed at
    ReferenceGeometry.of(own.node).write_labels(segment, spike, np.full(len(spike), segment.GetLabelValue()))
    before = own.mask()
    spread(24)
    assert not own.mask()[[23, 25], 37:].any()
    np.testing.assert_array_equal(own.mask()[24], before[24])
    assert (own.mask() != TRUTH)[..., 24:].sum() < 0.5 * (before != TRUTH)[..., 24:].sum()


def test_corrections_survive_a_file_and_a_new_result(scene, tmp_path):
    own = Scene(scene)
    MethodLogic().correct(own.node, "organ", inside=own.at(BUMP), outside=own.at((14, 24, 24)))
    save(own.node, tmp_path / "corrected.seg.nrrd")
    earlier = load(scene, tmp_path / "corrected.seg.nrrd")
    segments_of(earlier)[0].SetName("renamed")
    own.scan.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
    fresh = own.segmentation(scene, matrix)
    assert MethodLogic().keepCorrections(earlier, fresh) == ["organ"]
    assert own.mask(node=fresh)[BUMP]
    assert not own.mask(node=fresh)[14, 24, 24]
    np.testing.assert_array_equal(own.mask(node=fresh), own.mask())


def test_an_edit_during_the_work_is_not_overwritten(scene):
    own = Scene(scene)
    segment, asked = segments_of(own.node)[0], []

    def gesture(lattice, segment):
        asked.append(True)
        return gestures.stroke(own.at(BUMP), True)(lattice, segment)

    def edited_meanwhile():
        steps = spreading.spread(own.node, "organ", gesture, own.scan, SILENT)
        while not asked:
            yield next(steps)
        ReferenceGeometry.of(own.node).write_labels(segment, np.array([(24, 24, 24)]), np.array([0]))
        return (yield from steps)

    run(edited_meanwhile())
    assert (len(asked), own.mask()[24, 24, 24], own.mask()[BUMP]) == (2, False, True)


def test_an_empty_segmentation_and_a_scan_on_another_grid(scene):
    own = Scene(scene)
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "new")
    coarse = add_volume(scene, np.zeros((24, 24, 24), np.uint8), pose(20, (5, -8, 3), (1.6, 1.6, 1.6)))
    node.SetReferenceImageGeometryParameterFromVolumeNode(coarse)
    node.GetSegmentation().AddEmptySegment("new")
    assert MethodLogic().correct(node, "new", inside=own.at((24, 24, 24)), scan=own.scan).changedVoxels > 5
    assert own.mask(node=node)[12, 12, 12]


def test_bad_input_changes_nothing(scene):
    own = Scene(scene)
    for message, options in (
        ("lies outside the scan", {"inside": own.at((24, 24, 60))}),
        ("both as inside and as outside", {"inside": own.at(BUMP), "outside": own.at(BUMP)}),
        ("encloses nothing", {"outline": own.at((24, 20, 20), (24, 21, 21), (24, 25, 25))}),
        ("Give points", {}),
        ("Give points", {"inside": own.at(BUMP), "outline": own.at(BUMP)}),
    ):
        with pytest.raises(InputError, match=message):
            MethodLogic().correct(own.node, "organ", **options)
    with pytest.raises(InputError, match="liver"):
        MethodLogic().correct(own.node, "liver", inside=own.at(BUMP))
    tags.write(segments_of(own.node)[0], {known_voxels.TAG: '{"shape": [48, 48, 48], "steps": "AAAA"}'})
    assert known_voxels.read_known(segments_of(own.node)[0], START.shape).size == 0
    np.testing.assert_array_equal(own.mask(), START)
    assert not slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentStatus(segments_of(own.node)[0])
