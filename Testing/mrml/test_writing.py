"""From the core's types to nodes: `worker_side` and `nodes.writers` together."""

import numpy as np
import pytest
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from mrml.scenes import add_volume, add_warp, mask_of, node_ids, pose, run, save, segments_of
from priorseg.errors import InputError
from priorseg.geometry.grids import image_like
from priorseg.io import read_segmentation
from priorseg.progress import SILENT
from priorseg.segments.segmentation import Segment, Segmentation, default_color
from priorseg_slicer.nodes.readers import read_scan
from priorseg_slicer.nodes.writers import ResultWriter, build_image, build_segmentation
from priorseg_slicer.worker_side.images import scan_image
from priorseg_slicer.worker_side.to_scene import to_labels

TERM = "Terms~SCT^123037004^Anatomical Structure~SCT^10200004^Liver~^^~~^^~^^"
SEGMENTS = (
    Segment(65535, "Liver", (0.8, 0.4, 0.2), TERM),
    Segment(7),
    Segment(3, "Absent"),
    Segment(7, "Tumour", layer=1),
)


def layers():
    first, second = np.zeros((2, 12, 14, 16), np.uint16)
    first[:8, :9, :10] = 65535  # touches the border
    first[9:11, 10:13, 11:15] = 7
    second[3:7, 3:7, 3:12] = 7
    return first, second


def land(volume, segments=SEGMENTS):
    scan = run(read_scan(volume))
    result = Segmentation(tuple(image_like(layer, scan_image(scan)) for layer in layers()), segments)
    segmentation = run(build_segmentation(to_labels(result, scan, SILENT)))
    with ResultWriter(volume, scan, {"Method": "test"}) as writer:
        return writer.add_segmentation("result", segmentation)


@pytest.fixture
def volume(scene):
    return add_volume(scene, np.zeros((12, 14, 16)), pose(25, (5, -7, 3), (0.8, 1.1, 2.5)))


def test_segments_arrive_with_all_that_describes_them(volume):
    node = land(volume)
    segments = segments_of(node)
    assert list(segments) == ["Liver", "Label 7", "Absent", "Tumour"]
    assert (segments["Liver"].GetColor(), segments["Liver"].GetTerminology()) == ((0.8, 0.4, 0.2), TERM)
    assert segments["Label 7"].GetColor() == default_color(7)
    for described in SEGMENTS:
        np.testing.assert_array_equal(mask_of(segments[described.title]), layers()[described.layer] == described.value)
    assert node.GetAttribute("PriorSeg.Method") == "test"


@pytest.mark.parametrize("mirror", [1, -1])
def test_surfaces_are_those_that_slicer_would_make_and_face_outwards(scene, mirror):
    node = land(add_volume(scene, np.zeros((12, 14, 16)), pose(25, (5, -7, 3), (0.8, 1.1, 2.5 * mirror))))
    ours = {name: segment.GetRepresentation("Closed surface") for name, segment in segments_of(node).items()}
    assert ours.pop("Absent").GetNumberOfPoints() == 0
    node.RemoveClosedSurfaceRepresentation()
    node.CreateClosedSurfaceRepresentation()
    for name, surface in ours.items():
        slicers = segments_of(node)[name].GetRepresentation("Closed surface")
        assert slicers is not surface
        assert surface.GetBounds() == pytest.approx(slicers.GetBounds(), abs=0.05)
        points, normals = vtk_to_numpy(surface.GetPoints().GetData()), vtk_to_numpy(surface.GetPointData().GetNormals())
        assert (((points - points.mean(axis=0)) * normals).sum(axis=1) > 0).all()


def test_slicer_saves_the_result_with_its_label_values(volume, tmp_path):
    path = save(land(volume), tmp_path / "result.seg.nrrd")
    saved = {segment.name: segment for segment in read_segmentation(path).segments}
    assert (saved["Liver"].value, saved["Liver"].terminology, saved["Label 7"].value) == (65535, TERM, 7)


def test_the_result_shares_its_scans_warp(scene, volume):
    add_warp(scene, volume)
    node = land(volume)
    assert node.GetParentTransformNode() is volume.GetParentTransformNode()
    found, expected = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    segments_of(node)["Liver"].GetRepresentation("Binary labelmap").GetImageToWorldMatrix(found)
    volume.GetIJKToRASMatrix(expected)
    assert found.MultiplyPoint((3, 4, 5, 1)) == pytest.approx(expected.MultiplyPoint((3, 4, 5, 1)))


def test_a_landing_that_fails_leaves_no_node_behind(scene, volume):
    scene.GetSubjectHierarchyNode()
    before = node_ids(scene)
    image = run(build_image(np.zeros((12, 14, 16), np.float32), vtk.vtkImageData()))

    def land_badly():
        with ResultWriter(volume, run(read_scan(volume)), {}) as writer:
            writer.add_map("first", image)
            writer.add_segmentation("second", "not a segmentation")

    with pytest.raises(AttributeError):
        land_badly()
    assert node_ids(scene) == before


def test_a_result_is_refused_once_its_scan_has_moved(volume):
    scan = run(read_scan(volume))
    volume.SetOrigin(50, 0, 0)
    with pytest.raises(InputError, match="moved or resampled during the job"):
        ResultWriter(volume, scan, {})


def test_a_label_value_that_slicer_cannot_hold_is_named(volume):
    with pytest.raises(InputError, match="4294967295"):
        land(volume, (Segment(2**32 - 1),))
