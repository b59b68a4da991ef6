"""The worklist of a folder of results, and the path's steps, through the logic."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from mrml.phantom_files import write_phantoms
from mrml.scenes import add_segment, add_volume, load, mask_of, node_ids, segments_of, voxels_of
from MultiAtlasFusionLib import path
from MultiAtlasFusionLib.logic import FusionLogic
from MultiAtlasFusionLib.path import Step
from MultiAtlasFusionLib.settings import FusionSettings
from priorseg.cli import main
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.geometry.grids import same_grid
from priorseg_slicer import geometry, review
from priorseg_slicer.correcting import spreading
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.nodes import keeping, tags, writers
from priorseg_slicer.nodes.bare_slices import bare_segments
from priorseg_slicer.nodes.transforms import read_matrix
from ShapePriorSegLib.logic import ShapeLogic

logic = FusionLogic()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    files = write_phantoms(tmp_path_factory.mktemp("phantoms é"))
    (files / "cohort" / "scans").mkdir(parents=True)
    for name in "abc":
        shutil.copy(files / "scan.nrrd", files / "cohort" / "scans" / f"{name}.nrrd")
    scans, output = str(files / "cohort" / "scans"), str(files / "cohort" / "results")
    arguments = ["--library", str(files / "library"), "--atlases", "3", "--confidence", f"{output}/confidence"]
    assert main(["segment", scans, "-o", output, *arguments]) == 0
    return files


@pytest.fixture
def results(files, tmp_path):
    return Path(shutil.copytree(files / "cohort" / "results", tmp_path / "results"))


def paint(result):
    first = next(iter(segments_of(result).values()))
    voxels_of(first.GetRepresentation("Binary labelmap"))[:2] = first.GetLabelValue()
    first.GetRepresentation("Binary labelmap").Modified()
    return mask_of(first).copy()


def shown(result):
    return [replace(row, segment_id="") for row in review.rows(result)]


def complete(result):
    for segment in segments_of(result).values():
        tags.set_completed(segment, True)


def test_each_step_saves_the_last_result_and_takes_it_out_of_the_scene(scene, results):
    before, session = node_ids(scene), logic.worklist(results, scene)
    untouched = (results / "b.nrrd").stat().st_mtime_ns
    scan, result = session.open()
    assert (scan.GetName(), session.isChanged, session.previous()) == ("a", False, None)
    count, painted = len(node_ids(scene)), paint(result)
    tags.set_completed(list(segments_of(result).values())[1], True)
    rows = shown(result)
    assert session.next()[0].GetName() == "b"
    complete(session.next()[1])
    scan, result = session.next()
    assert len(node_ids(scene)) == count
    assert np.array_equal(mask_of(next(iter(segments_of(result).values()))), painted)
    assert shown(result) == rows
    assert writers.confidence_of(result) is not None
    assert (results / "b.nrrd").stat().st_mtime_ns == untouched

    complete(result)
    assert session.next()[0].GetName() == "b"
    assert session.next() is None
    session.close()
    assert node_ids(scene) == before
    later = logic.worklist(results, scene)
    assert (later.worklist.completed, later.open()[0].GetName()) == (2, "b")


def middle_of(segment):
    """The RAS point of a voxel deep in it."""
    layer = segment.GetRepresentation("Binary labelmap")
    voxel = np.unravel_index(ndimage.distance_transform_edt(mask_of(segment)).argmax(), mask_of(segment).shape)
    return geometry.apply(read_matrix(layer.GetImageToWorldMatrix), np.add(voxel[::-1], layer.GetExtent()[::2]))


def test_marks_and_renamed_segments_of_a_reopened_result_outlast_another_run(scene, files, results):
    session = logic.worklist(results, scene)
    _scan, result = session.open()
    first, second, third = segments_of(result).values()
    logic.correct(result, first.GetName(), outside=[middle_of(first)])
    first.SetName("Marked")
    second.SetName("Checked")
    tags.set_completed(second, True)
    session.save()
    assert not logic.correct(result, third.GetName(), inside=[middle_of(third)]).changedVoxels
    assert session.isChanged
    session.close()

    scan, reopened = logic.worklist(results, scene).open()
    new = logic.segment(scan, files / "library", parameters=FusionParameters(atlases=3)).segmentationNode
    names = [row.name for row in review.rows(new)]
    keeping.keep_completed(reopened, new)
    assert [row.name for row in review.rows(new)] == [names[0], "Checked", names[2]]
    assert [marks.inside.tolist() for marks in spreading.marked_in(reopened, new).values()] == [[False], [True]]
    size = review.rows(new)[0].millilitres
    Job(partial(spreading.keep_corrections, reopened, new)).wait()
    assert review.rows(new)[0].millilitres < size


def test_an_autosave_holds_what_was_there_when_it_began_and_a_step_waits_for_it(scene, results):
    session = logic.worklist(results, scene)
    _scan, result = session.open()
    first = next(iter(segments_of(result).values()))
    paint(result)
    size, saving = review.rows(result)[0].millilitres, start(session.autosave)
    saving.advance()
    voxels_of(first.GetRepresentation("Binary labelmap"))[-2:] = first.GetLabelValue()
    saving.wait()
    assert (session.worklist.current.measures[0].volume_ml, session.hasNewWork) == (pytest.approx(size), True)

    saving = start(session.autosave)
    saving.advance()
    complete(result)
    assert session.next()[0].GetName() == "b"
    saving.result()
    stored = logic.worklist(results, scene).worklist.records[0]
    assert (stored.is_completed, stored.measures[0].volume_ml > size) == (True, True)


def test_a_result_that_was_erased_altogether_is_saved_on_the_scans_grid(scene, results):
    session = logic.worklist(results, scene)
    _scan, result = session.open()
    voxels_of(next(iter(segments_of(result).values())).GetRepresentation("Binary labelmap"))[:] = 0
    session.close()
    saved = sitk.ReadImage(results / "a.nrrd")
    assert same_grid(saved, sitk.ReadImage(results / "b.nrrd"))
    assert not sitk.GetArrayViewFromImage(saved).any()


def test_a_result_that_arrives_during_an_autosave_can_be_saved(scene, files, results):
    session = logic.worklist(results, scene)
    scan, first = session.open()
    second = logic.segment(scan, files / "library", parameters=FusionParameters(atlases=1)).segmentationNode
    paint(first)
    saving = start(session.autosave)
    saving.advance()
    assert session.replaceResult(second)
    session.markUntouched()
    saving.wait()
    assert (session.isChanged, session.hasNewWork) == (True, False)
    assert session.save().measures[0].volume_ml == pytest.approx(review.rows(second)[0].millilitres)


def test_a_result_that_cannot_be_saved_stays_open_until_it_is_released(scene, results):
    session = logic.worklist(results, scene)
    _scan, result = session.open()
    paint(result)
    (results / "a.nrrd").chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        session.next()
    assert (session.result, session.worklist.position, session.open()[1]) == (result, 0, result)
    session.release()
    assert session.next()[0].GetName() == "b"
    assert result.GetScene() is scene


def test_a_missing_result_is_named_and_can_be_passed(scene, results, tmp_path):
    session = logic.worklist(results, scene)
    session.open()
    (results / "b.nrrd").unlink()
    with pytest.raises(InputError, match=r"b\.nrrd: is gone"):
        session.next()
    assert session.next()[0].GetName() == "c"
    with pytest.raises(InputError, match="has no result z"):
        session.open("z")
    with pytest.raises(InputError, match="holds no results"):
        logic.worklist(tmp_path, scene).open()


def test_a_second_run_is_saved_in_the_results_place_and_other_work_stays(scene, files, results):
    session = logic.worklist(results, scene)
    scan, first = session.open()
    own = path.newOutline(scan)
    second = logic.segment(scan, files / "library", parameters=FusionParameters(atlases=1)).segmentationNode
    assert (session.replaceResult(own), session.replaceResult(second)) == (False, True)
    sizes = [row.millilitres for row in review.rows(second)]
    session.next()
    assert [item.volume_ml for item in session.worklist.records[0].measures] == pytest.approx(sizes)
    assert [node.GetScene() for node in (first, second, own, scan)] == [None, None, scene, scene]
    assert own.GetName() in session.notes[0]


def test_the_path_leads_from_no_library_to_the_next_scan(scene, files, tmp_path):
    settings = FusionSettings(scene.AddNewNodeByClass("vtkMRMLScriptedModuleNode"))
    assert path.currentStep(settings) is Step.SCAN
    settings.scan = load(scene, files / "scan.nrrd")
    settings.segmentation = outline = path.newOutline(settings.scan)
    assert path.currentStep(settings) is Step.OUTLINE
    add_segment(outline, "Organ", np.ones((9, 9, 9), np.uint8))
    assert path.currentStep(settings) is Step.ADD
    settings.folder, settings.lastAdded = str(files / "library"), outline
    assert (path.currentStep(settings), path.waitingScan(settings)) == (Step.NEXT, None)

    settings.channels = [add_volume(scene, np.zeros((2, 2, 2)))]
    second = load(scene, files / "cohort" / "scans" / "a.nrrd")
    assert path.waitingScan(settings) is second
    settings.scan, settings.segmentation, settings.channels = second, None, []
    assert path.currentStep(settings) is Step.APPLY
    settings.segmentation = logic.segment(second, files / "library").segmentationNode
    assert (path.currentStep(settings), path.completion(settings.segmentation)) == (Step.CORRECT, (0, 3))
    complete(settings.segmentation)
    assert path.currentStep(settings) is Step.ADD


def test_an_outline_of_single_slices_is_not_ready_unless_it_is_completed_or_the_scan_is_flat(scene):
    settings = FusionSettings(scene.AddNewNodeByClass("vtkMRMLScriptedModuleNode"))
    settings.scan = add_volume(scene, np.zeros((9, 9, 9)))
    settings.segmentation = outline = path.newOutline(settings.scan)
    add_segment(outline, "Whole", np.ones((3, 3, 3), np.uint8))
    add_segment(outline, "Crossing", (np.indices((9, 9, 9)) == 4).any(axis=0).astype(np.uint8))
    for segment in segments_of(outline).values():
        tags.set_in_progress(segment)
    assert (path.currentStep(settings), bare_segments(outline, settings.scan)) == (Step.OUTLINE, ["Crossing"])
    assert bare_segments(outline, add_volume(scene, np.zeros((1, 9, 9)))) == []
    complete(outline)
    assert path.currentStep(settings) is Step.ADD


def test_the_file_that_is_proposed_next_follows_the_scans_channels(scene, tmp_path):
    for name in ("s9_0000.nii", "s9_0001.nii", "s10_0000.nii", "s9_notes.txt", "._s9_0002.nii"):
        (tmp_path / name).touch()

    def stored(name):
        node = add_volume(scene, np.zeros((2, 2, 2)))
        node.AddDefaultStorageNode(str(tmp_path / name))
        return node

    assert path.followingFile([stored("s9_0000.nii"), stored("s9_0001.nii")]) == tmp_path / "s10_0000.nii"
    assert path.followingFile([stored("s10_0000.nii")]) == tmp_path
    assert path.followingFile([None]) is None


def test_a_shape_fit_starts_a_library(scene, files, tmp_path):
    shapes, scan = ShapeLogic(scene), load(scene, files / "scan.nrrd")
    model = shapes.train(files / "library", tmp_path / "models" / "nucleus.npz", "Right nucleus")
    added = shapes.addCase(scan, shapes.fit(scan, model.modelFile).segmentationNode, tmp_path / "new")
    assert [structure.name for structure in shapes.listStructures(added.folder)] == ["Right nucleus"]
    assert [case.presegmented for case in logic.listCases(added.folder)] == [True]
