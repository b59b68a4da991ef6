"""DICOM SEG, RT Structure Sets and folders of masks as results, judged by other readers."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from core import phantoms
from core.dicom_outlines import PATIENT, assert_masks, item, masks_of, save, square, write_ct, write_rtstruct, write_seg
from core.disks import size_limit
from core.test_cohorts import table
from core.volumes import OBLIQUE, array, assert_refused, noise, volume
from priorseg import __version__
from priorseg.cli import main
from priorseg.cohort import segment_folder
from priorseg.cohort.discovery import ScanFiles
from priorseg.cohort.fingerprints import Recipe
from priorseg.cohort.ledger import Ledger, staged_correction
from priorseg.cohort.result_files import plan_entries, read_result, result_digest
from priorseg.cohort.reviewing import save_review
from priorseg.cohort.table import list_results
from priorseg.errors import InputError
from priorseg.geometry.grids import image_like, resample_labels
from priorseg.io import read_image, read_segmentation, write_image, write_segmentation
from priorseg.library import open_library
from priorseg.result import Failure, FailureCode, Result
from priorseg.segments.segmentation import Segment, Segmentation
from priorseg.segments.terminology import Code, Terminology

SHAPE = (7, 21, 23)
SCAN = volume(noise(SHAPE), (0.5, 0.75, 3), (-20, 31.5, 7), OBLIQUE)
KIDNEY = Terminology.of_anatomy(Code("SCT", "64033007", "Kidney"))
LEFT_KIDNEY = KIDNEY._replace(modifier=Code("SCT", "7771000", "Left"))
SEGMENTS = (
    Segment(17, "Kidney_L", (1, 0.2, 0), KIDNEY.text()),
    Segment(3, None, (0, 0, 1)),
    Segment(300, "Nothing here", (0, 0, 0)),
    Segment(5, "Nebenniere rechts ä", (0, 1, 0), layer=1),
)
NAMES = {"dicom-seg": "a.seg.dcm", "rtstruct": "a.rtstruct.dcm", "masks": "a.masks"}
DICOM = ["dicom-seg", "rtstruct"]


def result_on(grid):
    """Speckle, which has every arrangement of holes, islands and corners."""
    random, shape = np.random.default_rng(1), grid.GetSize()[::-1]
    layers = random.choice([0, 17, 3], shape, p=[0.1, 0.7, 0.2]), random.choice([0, 5], shape)
    layers[1][2] = 0
    return Segmentation(tuple(image_like(layer.astype(np.int16), grid) for layer in layers), SEGMENTS)


def tool(name, *arguments):
    if shutil.which(name) is None:
        pytest.skip(f"needs {name}")
    run = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, errors="replace", check=False)
    return run.stdout + run.stderr


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", DICOM)
def test_a_round_trip_keeps_voxels_values_names_colours_and_codes(kind):
    write_ct("ct", SCAN)
    write_segmentation(result_on(SCAN), "out/x/a.dcm", format=kind, like="ct")
    read = read_segmentation("out/x/a.dcm", SCAN)
    assert_masks(read, masks_of(result_on(SCAN)))
    assert read.segments == (replace(SEGMENTS[0], terminology=LEFT_KIDNEY.text()), *SEGMENTS[1:])


def test_highdicom_finds_each_segment_on_the_scans_own_slices():
    slices = write_ct("ct", SCAN)
    write_segmentation(result_on(SCAN), "a.dcm", like="ct")
    seg = hd.seg.segread("a.dcm")
    pixels = seg.get_pixels_by_source_instance([dataset.SOPInstanceUID for dataset in slices])
    np.testing.assert_array_equal(pixels, np.stack(list(masks_of(result_on(SCAN)).values()), axis=-1))
    assert {key: str(seg[key].value) for key in PATIENT} == PATIENT
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (
        slices[0].StudyInstanceUID,
        slices[0].FrameOfReferenceUID,
    )
    uncoded = seg.get_segment_description(4)
    assert uncoded.segmented_property_type.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning == "Right"
    assert (uncoded.algorithm_identification.name, uncoded.algorithm_identification.version) == (
        "PriorSeg",
        __version__,
    )


def test_plastimatch_fills_the_contours_to_the_same_voxels():
    grid = volume(noise(SHAPE), (0.5, 0.75, 3), (-20, 31.5, 7))
    write_ct("ct", grid)
    write_segmentation(result_on(grid), "a.rtstruct.dcm", like="ct")
    tool("plastimatch", "convert", "--input", "a.rtstruct.dcm", "--referenced-ct", "ct", "--output-prefix", "masks")
    np.testing.assert_array_equal(array(sitk.ReadImage("masks/Kidney_L.mha")), masks_of(result_on(grid))["Kidney_L"])


@pytest.mark.parametrize("kind", DICOM)
@pytest.mark.parametrize("is_empty", [False, True])
def test_the_validator_finds_no_error_whatever_the_names(kind, is_empty):
    write_ct("ct", SCAN)
    odd = Terminology.of_anatomy(Code("", "1" * 30, "x\\y" * 40))._replace(region=Code("SCT", "64033007", ""))
    names = "a\\b\nc\0", "肝" * 40, "\ud800", "肝" * 41
    segments = tuple(replace(own, name=name, terminology=odd.text()) for own, name in zip(SEGMENTS, names, strict=True))
    result = Segmentation((SCAN * 0,), ()) if is_empty else replace(result_on(SCAN), segments=segments)
    write_segmentation(result, "a.dcm", format=kind, like="ct", failed=True)
    if not is_empty:
        assert [segment.title for segment in read_segmentation("a.dcm").segments[:3]] == [
            "a/b c",
            "肝" * 21,
            "Label 300",
        ]
    report = tool("dciodvfy", "a.dcm")
    assert ("Segmentation" if kind == "dicom-seg" else "RTStructureSet") in report.splitlines()
    assert "Error" not in report
    if is_empty:  # it compares the patient's name by its bytes, and the odd names need another character set
        assert "Error" not in tool("dcentvfy", "a.dcm", "ct/000.dcm")


@pytest.mark.parametrize("kind", DICOM)
def test_a_result_on_a_resampled_scan_lies_on_the_slices_that_it_refers_to(kind):
    slices = write_ct("ct", SCAN, [(0, 0.37 * k, k) for k in (0, 1, 2, 3, 6, 9, 12)])
    grid = read_image("ct")
    labels = np.zeros(grid.GetSize()[::-1], np.uint8)
    labels[2:11, 8:17, 4:12] = 1
    write_segmentation(Segmentation((image_like(labels, grid),), (Segment(1),)), "out/a.dcm", format=kind, like="ct")
    assert_masks(read_segmentation("out/a.dcm", grid), {"Label 1": labels})
    written, places = pydicom.dcmread("out/a.dcm"), {own.SOPInstanceUID: own.ImagePositionPatient for own in slices}
    if kind == "dicom-seg":
        frames = written.PerFrameFunctionalGroupsSequence
        images = [frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in frames]
        points = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]
    else:
        contours = written.ROIContourSequence[0].ContourSequence
        images, points = [own.ContourImageSequence[0] for own in contours], [own.ContourData[:3] for own in contours]
    assert [image.ReferencedSOPInstanceUID for image in images] == list(places)[2:6]
    np.testing.assert_allclose(np.subtract(points, list(places.values())[2:6]) @ OBLIQUE[2::3], 0, atol=1e-3)


@pytest.mark.parametrize("kind", DICOM)
def test_outlines_have_the_grid_of_a_scan_whose_positions_are_rounded(kind):
    scan = volume(noise((41, 5, 6)), (0.5, 0.5, 0.625))
    write_ct("ct", scan, [(0, 0, round(0.625 * k, 1) / 0.625) for k in range(41)])
    result = result_on(read_image("ct"))
    write_segmentation(result, "out/a.dcm", format=kind, like="ct")
    found = masks_of(read_segmentation("out/a.dcm"))
    np.testing.assert_array_equal(found["Kidney_L"], masks_of(result)["Kidney_L"])


def test_a_seg_of_thin_and_thick_slices_is_whole_without_its_scan():
    write_ct("ct", SCAN, [(0, 0, k) for k in (0, 1, 2, 3, 6, 9, 12)])
    grid = read_image("ct")
    labels = np.ones(grid.GetSize()[::-1], np.uint8)
    labels[1] = labels[8:11] = 0
    write_segmentation(Segmentation((image_like(labels, grid),), (Segment(1),)), "a.dcm", format="dicom-seg", like="ct")
    shutil.rmtree("ct")
    assert_masks(read_segmentation("a.dcm"), {"Label 1": labels})
    assert "Error" not in tool("dciodvfy", "a.dcm")


@pytest.mark.parametrize("lossy", ["00", "01"])
def test_a_seg_says_that_its_scan_was_compressed_with_loss(lossy):
    for number, dataset in enumerate(write_ct("ct", SCAN)):
        dataset.LossyImageCompression = lossy
        save(dataset, f"ct/{number:03}.dcm")
    write_segmentation(result_on(SCAN), "a.dcm", format="dicom-seg", like="ct")
    assert pydicom.dcmread("a.dcm").LossyImageCompression == lossy
    assert "Error" not in tool("dciodvfy", "a.dcm")


@pytest.mark.parametrize("kind", DICOM)
def test_frames_of_one_file_are_referred_to_by_number_from_a_result_on_any_grid(kind):
    slices, order = write_ct("ct", SCAN), [3, 0, 6, 1, 5, 2, 4]
    whole = slices[0]
    whole.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=slices[k].ImagePositionPatient)]) for k in order
    ]
    whole.SOPClassUID = uid.EnhancedCTImageStorage
    whole.set_pixel_data(array(SCAN)[order], "MONOCHROME2", 16)
    labels = np.zeros(SHAPE, np.uint8)
    labels[6, 3:9, 2:5] = 1
    turned = sitk.Flip(sitk.PermuteAxes(image_like(labels, SCAN)[1:, 2:, 3:], (2, 0, 1)), (True, True, False))
    write_segmentation(Segmentation((turned,), (Segment(1),)), "a.dcm", format=kind, like=save(whole, "one.dcm"))
    assert [own.value for own in pydicom.dcmread("a.dcm").iterall() if own.keyword == "ReferencedFrameNumber"] == [3]
    assert_masks(read_segmentation("a.dcm"), {"Label 1": labels})


def test_a_scan_that_cannot_be_referred_to_is_refused_before_the_work(capsys):
    """Were the work to begin, the missing mask would be the error."""
    write_image(SCAN, "a.nrrd")
    for number, dataset in enumerate(write_ct("ct", SCAN)):
        del dataset.FrameOfReferenceUID
        save(dataset, f"ct/{number:03}.dcm")
    for command, cause in (
        ("threshold a.nrrd -o out.dcm", "is not DICOM"),
        ("threshold ct -o out.dcm", "has no Frame of Reference UID"),
        ("threshold ct -o out.nrrd --format rtstruct", "must end in .dcm"),
        ("threshold ct -o out.nrrd --format masks", "masks go into a folder"),
        ("denoise ct -o out.dcm", "only for segmentations"),
        ("fuse a.nrrd a.nrrd -o out.dcm", "give that as --reference"),
        ("register a.nrrd a.nrrd --labels a.nrrd -o out.dcm", "is not DICOM"),
    ):
        mask = [] if command.startswith(("fuse", "register")) else ["--mask", "missing.nrrd"]
        assert main([*command.split(), *mask]) == 1
        assert cause in capsys.readouterr().err
    assert not list(Path().glob("out*"))
    assert_refused(lambda path: write_segmentation(result_on(SCAN), path), Path("b.dcm"), "no DICOM scan was given")


def test_the_commands_without_a_cohort_write_dicom_too():
    write_ct("ct", SCAN)
    write_segmentation(result_on(SCAN), "a.dcm", like="ct")
    assert main(["fuse", "a.dcm", "a.dcm", "--reference", "ct", "-o", "b.dcm", "--format", "rtstruct"]) == 0
    assert main(["clean", "b.dcm", "-o", "c.dcm"]) == 0
    assert [pydicom.dcmread(name).Modality for name in ("b.dcm", "c.dcm")] == ["RTSTRUCT", "SEG"]
    np.testing.assert_array_equal(masks_of(read_segmentation("b.dcm"))["Label 3"], masks_of(result_on(SCAN))["Label 3"])


@pytest.mark.parametrize("kind", NAMES)
def test_a_full_disk_or_a_read_only_result_leaves_the_earlier_one(kind, capsys):
    write_ct("scans/a", SCAN)
    command, result = ["threshold", "scans/a", "-o", "out", "--format", kind], Path("out", NAMES[kind])
    assert main(command) == main(command) == 0
    before = phantoms.contents(Path("out"))
    with size_limit(100):
        assert main(command) == 1
    error = capsys.readouterr().err
    assert error.count("\n") == 1
    assert "File too large" in error
    assert NAMES[kind] in error
    (next(result.iterdir()) if kind == "masks" else result).chmod(0o444)
    assert main(command) == 0
    assert "is read-only, so it is kept" in capsys.readouterr().err
    assert phantoms.contents(Path("out")) == before


@pytest.mark.parametrize("kind", NAMES)
def test_a_cohort_resumes_keeps_corrections_marks_failures_and_notes_no_patient(kind):
    phantoms.write_folder(Path("cases"), [phantoms.middle_slice(case) for case in phantoms.atlases()[:3]])
    scan = phantoms.middle_slice(phantoms.scan()).image
    slices = write_ct("scans/a", scan)
    write_ct("scans/noise", phantoms.with_voxels(scan, np.random.default_rng(0).permuted))
    command = ["segment", "scans", "--library", "cases", "-o", "out", "--format", kind]
    main(command)
    good, bad = list_results(Path("out"))
    assert (Path(good.output).name, good.status, bad.status) == (NAMES[kind], "ok", "failed")
    records = segment_folder("scans", open_library("cases"), "out", resume=True, format=kind)
    assert [record.resumed for record in records] == [True, True]

    unchanged = read_result(Path(bad.output), bad.channels, bad.measures)
    save_review(bad, unchanged, [False] * len(unchanged.segments))
    read = read_result(Path(good.output), good.channels, good.measures)
    labels = resample_labels(read.layers[0], scan)
    labels[:3, :3, :] = read.segments[0].value
    save_review(good, replace(read, layers=(labels,)), [False] * len(read.segments))
    corrected = result_digest(Path(good.output))
    main(command)
    assert result_digest(Path(good.output)) == corrected
    rows = table(Path("out/volumes.csv"))
    assert {row["status"] for row in rows if "noise" in row["scan"]} == {"failed"}
    added = 9 * np.prod(scan.GetSpacing()) / 1000
    assert float(rows[0]["size"]) == pytest.approx(good.unit.convert(good.measures[0].volume_ml + added), rel=1e-3)
    if kind in DICOM:
        assert ["FAILED" in pydicom.dcmread(own.output).SeriesDescription for own in (good, bad)] == [False, True]
    notes = "".join(path.read_text("utf-8") for path in (Path("out/volumes.csv"), *Path("out/.priorseg").iterdir()))
    for field in "ller", PATIENT["PatientID"], PATIENT["PatientBirthDate"], slices[0].StudyInstanceUID:
        assert field not in notes
    main([*command, "--overwrite"])
    assert list_results(Path("out"))[0].measures == good.measures


def test_a_failure_on_a_resampled_scan_stays_one_when_it_is_saved_again():
    write_ct("ct", SCAN, [(0, 0.37 * k, k) for k in (0, 1, 2, 3, 6, 9, 12)])
    (entry,) = plan_entries([ScanFiles((Path("ct"),), "a.nrrd")], Path("out/a.dcm"), {}, [])
    ledger = Ledger(Path("out"), Recipe.of({}))
    failed = Result(result_on(read_image("ct")), failure=Failure(FailureCode.POOR_MATCH, "bad"))
    record = ledger.store(entry, ledger.scan_digest(entry), failed)
    with staged_correction(read_result(entry.output, record.channels), record, failed=True):
        assert entry.output.exists()
    assert [own.status for own in list_results(Path("out"))] == ["failed"]


def test_a_folder_of_masks_is_read_again_as_a_segmentation():
    write_segmentation(result_on(SCAN), "masks", format="masks")
    read, written = masks_of(read_segmentation("masks")), masks_of(result_on(SCAN))
    np.testing.assert_equal(read, written)


def test_a_folder_that_holds_more_than_masks_is_never_replaced(capsys):
    write_image(SCAN, "a.nrrd")
    command = ["threshold", "a.nrrd", "-o", "out", "--format", "masks", "--overwrite"]
    assert main(command) == 0
    Path("out/a.masks/notes.txt").write_text("mine")
    assert main(command) == 1
    assert "holds notes.txt" in capsys.readouterr().err
    assert Path("out/a.masks/notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="there is no format 'dicom'"):
        write_segmentation(result_on(SCAN), "a.dcm", format="dicom")


def test_a_cluster_writes_each_format_as_one_machine_does_and_the_table_lists_them_all(tmp_path):
    from distributed import LocalCluster

    phantoms.write_folder(Path("cases"), [phantoms.middle_slice(case) for case in phantoms.atlases()[:3]])
    write_ct("scans/a", scan := phantoms.middle_slice(phantoms.scan()).image)
    command = ["segment", "scans/a", "--library", "cases"]
    assert main([*command, "-o", "out", "--posteriors", "alone"]) == 0
    expected = array(read_image("out/a.nrrd"))
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options) as cluster:
        for kind, name in NAMES.items():
            remote = ["--format", kind, "--posteriors", kind, "--scheduler", cluster.scheduler_address]
            assert main([*command, "-o", "out", *remote]) == 0
            found = masks_of(read_segmentation(Path("out", name), scan, scan=Path("scans/a"))).values()
            assert sorted(mask.tobytes() for mask in found) == sorted((expected == k).tobytes() for k in (1, 2, 3))
            assert np.array_equal(array(read_image(f"{kind}/a.nrrd")), array(read_image("alone/a.nrrd")))
    sizes = {}
    for row in table(Path("out/volumes.csv")):
        sizes.setdefault(row["result"], []).append(row["size"])
    assert sizes == dict.fromkeys(["a.nrrd", *NAMES.values()], sizes["a.nrrd"])


@pytest.mark.parametrize("kind", DICOM)
def test_outlines_serve_as_a_mask_for_their_own_scan(kind, capsys):
    slices = write_ct("ct", SCAN)
    masks = np.zeros((*SHAPE, 2), np.uint8)
    masks[2:4, 3:9, 3:9, 0] = masks[3, 6:15, 6:15, 1] = 1
    if kind == "rtstruct":
        write_rtstruct("mask.dcm", slices, SCAN, {"A": [square(3, 9, 2), square(3, 9, 3)], "B": [square(6, 15, 3)]})
    else:
        write_seg("mask.dcm", slices, masks)
    write_image(SCAN, "ct.nrrd")
    for scan in "ct", "ct.nrrd":
        assert main(["threshold", scan, "--mask", "mask.dcm", "-o", "a.nrrd"]) == 0
        assert np.array_equal(array(read_image("a.nrrd")) > 0, masks.any(axis=-1))
    write_ct("another patient", SCAN)
    assert main(["threshold", "another patient", "--mask", "mask.dcm", "-o", "b.nrrd"]) == 1
    assert "was drawn on another scan" in capsys.readouterr().err
