"""Nothing in a folder of results is lost, and nothing stale or failed passes for good."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from core import phantoms
from core.phantoms import array, middle_slice, with_voxels
from core.test_cohorts import table
from core.test_io_dicom import write_slice
from core.windows import hold_open
from priorseg.cli import main
from priorseg.cohort import segment_folder
from priorseg.cohort.table import list_results
from priorseg.io import read_image, write_image, write_segmentation
from priorseg.library import library_from_cases, open_library
from priorseg.progress import Progress

RELEASED = Path(__file__).parent / "released"
SCAN = middle_slice(phantoms.scan()).image
TRUTH = middle_slice(phantoms.scan()).segmentation
CASES = [middle_slice(case) for case in phantoms.atlases()[:3]]
NOISE = with_voxels(SCAN, np.random.default_rng(0).permuted)
RESULT = Path("out/a.nii")
SEGMENT = "segment scans --library cases -o out"
COMMANDS = [SEGMENT, "threshold scans -o out", "denoise scans -o out", "clean outlines -o out"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    phantoms.write_folder(Path("cases"), CASES)
    write_image(SCAN, "scans/a.nii")
    write_segmentation(TRUTH, "outlines/a.nii")


@pytest.fixture
def run(capsys):
    """Run a command, check its exit status, and give all that it said."""

    def check(line, status=0):
        returned, said = main(line.split()), "".join(capsys.readouterr())
        assert returned == status, said
        return said

    return check


def correct(path=RESULT):
    """Erase the upper half of a result, and give its new bytes."""
    write_image(with_voxels(read_image(path), lambda voxels: voxels * (np.indices(voxels.shape)[1] > 24)), path)
    return Path(path).read_bytes()


def rows(*columns, path="out/volumes.csv"):
    return {tuple(row[column] for column in columns) for row in table(Path(path))}


@pytest.mark.parametrize("line", COMMANDS)
def test_corrected_and_read_only_results_are_replaced_only_on_request(run, line):
    run(line)
    original, corrected = RESULT.read_bytes(), correct()
    assert "--overwrite" in run(line)
    assert RESULT.read_bytes() == corrected != original
    run(f"{line} --overwrite")
    assert RESULT.read_bytes() == original
    RESULT.chmod(0o444)
    assert "read-only" in run(line)
    assert not RESULT.stat().st_mode & 0o222
    run(f"{line} --overwrite")
    assert RESULT.stat().st_mode & 0o200


def test_no_command_replaces_a_correction_by_its_name(run):
    run(SEGMENT)
    corrected = correct()
    run(f"{SEGMENT} --resume --confidence maps")
    run("segment scans/a.nii --library cases -o out/a.nii")
    fuse = "fuse cases/labels/*.nrrd -o out/a.nii"
    for line in (
        fuse,
        "register scans/a.nii scans/a.nii -o out/a.nii",
        "threshold scans -o out",
        "gmm scans -o other --posteriors out",
        f"{SEGMENT} --method vote",
    ):
        assert "--overwrite" in run(line, 1), line
    assert RESULT.read_bytes() == corrected
    volumes = np.bincount(array(read_image(RESULT)).ravel())[1:] * 1.5**2
    measured = [row for row in table(Path("out/volumes.csv")) if row["result"]]
    assert [float(row["size"]) for row in measured] == pytest.approx(volumes[volumes > 0])
    assert {row["structure"] for row in measured} <= {item.name for item in CASES[0].segmentation.segments}
    run(f"{fuse} --overwrite")
    run(fuse)
    assert rows("result") == set()


def test_a_correction_made_during_the_run_is_kept():
    library, result, corrected = open_library("cases"), Path("out/a.seg.nrrd"), []
    segment_folder("scans", library, "out")
    meanwhile = Progress(lambda *_: corrected or corrected.append(correct(result)))
    (record,) = segment_folder("scans", library, "out", progress=meanwhile)
    assert record.resumed
    assert [result.read_bytes()] == corrected


def test_files_of_unknown_origin_are_kept_unless_they_are_the_same_result(run):
    outline = Path("outlines/a.nii").read_bytes()
    assert "--overwrite" in run("segment scans --library cases -o outlines", 1)
    run("segment scans --library cases -o outlines --resume")
    assert Path("outlines/a.nii").read_bytes() == outline
    assert rows("status", "reliability", path="outlines/volumes.csv") == {("ok", "")}
    run("threshold scans/a.nii -o out/a.nii")
    assert list(Path("out").iterdir()) == [RESULT]
    run("threshold scans -o out")


@pytest.mark.parametrize("line", ["segment {} --library ../cases -o ../out", "threshold {} -o ../out"])
def test_a_second_scan_of_the_same_name_replaces_nothing(run, line, monkeypatch):
    write_image(CASES[0].image, "second/a.nii")
    monkeypatch.chdir("scans")
    run(line.format("a.nii"))
    first = Path("..", RESULT).read_bytes()
    monkeypatch.chdir("../second")
    assert "another scan of this name" in run(line.format("a.nii"), 1)
    assert "another scan of this name" in run(line.format("a.nii") + "/a.nii", 1)
    assert Path("..", RESULT).read_bytes() == first
    if line.startswith("segment"):
        assert rows("result", "status", path="../out/volumes.csv") == {("a.nii", "ok"), ("", "error")}
    run(line.format("a.nii --overwrite"))
    assert Path("..", RESULT).read_bytes() != first


def change_in_place(path, position):
    """Change one byte, and neither the file's size nor its time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "voxel size": lambda: change_in_place(Path("scans/a.nii"), 81),
    "first voxel": lambda: change_in_place(Path("scans/a.nii"), 352),
    "outline": lambda: correct(min(Path("cases/labels").iterdir())),
    "removed case": lambda: [min(Path("cases", part).iterdir()).unlink() for part in ("images", "labels")],
    "names": lambda: Path("cases/colors.ctbl").write_text("9 other 1 2 3 255"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_resuming_makes_again_what_is_stale(run, change):
    run(SEGMENT)
    assert "kept" in run(f"{SEGMENT} --resume")
    CHANGES[change]()
    assert "kept" not in run(f"{SEGMENT} --resume")
    run("segment scans/a.nii --library cases -o fresh.nii")
    assert RESULT.read_bytes() == Path("fresh.nii").read_bytes()
    assert "kept" in run(f"{SEGMENT} --resume")


def test_resuming_sees_every_file_of_a_series_a_detached_header_and_a_built_library(run):
    sitk.WriteImage(SCAN, "scans/b.nhdr")
    write_slice(Path("scans/c/IM0"), array(SCAN)[0], (0, 0, 0))
    run("library build cases --quick -o built")

    def made():
        return [
            Path(item.output).name[0]
            for item in segment_folder("scans", open_library("built"), "out", resume=True)
            if not item.resumed
        ]

    assert made() == ["a", "b", "c"]
    Path("built/.lock").touch()
    change_in_place(Path("scans/b.raw"), 0)
    assert made() == ["b"]
    write_slice(Path("scans/c/IM0"), array(SCAN)[0], (0, 0, 5))
    assert made() == ["c"]
    with Path("built/library.json").open("a") as file:
        file.write("\n")
    assert made() == ["a", "b", "c"]


def test_resuming_sees_cases_in_memory():
    def is_kept(cases):
        return segment_folder("scans", library_from_cases(cases), "out", resume=True)[0].resumed

    changed = [phantoms.relabelled(CASES[0], {1: 1, 2: 2, 3: 0}), *CASES[1:]]
    assert [is_kept(cases) for cases in (CASES, CASES, changed)] == [False, True, False]


def test_moves_and_other_files_make_nothing_stale(run):
    run(SEGMENT)
    write_image(SCAN, "cases/imagesTs/waiting.nii")
    Path("cases/images/.DS_Store").touch()
    Path("moved").mkdir()
    for folder in "scans", "cases", "out":
        shutil.move(folder, "moved")
    line = "segment moved/scans --library moved/cases -o moved/out --resume"
    assert "kept" in run(line)
    change_in_place(Path("moved/scans/a.nii"), 352)
    assert "kept" not in run(line)


def test_a_correction_outlasts_a_changed_library_and_scan(run):
    run(SEGMENT)
    corrected = correct()
    CHANGES["removed case"]()
    run(f"{SEGMENT} --resume")
    CHANGES["voxel size"]()
    assert "its scan has changed" in run(f"{SEGMENT} --resume", 1)
    assert RESULT.read_bytes() == corrected


def test_a_map_of_an_earlier_result_is_not_taken_for_finished(run):
    run(f"{SEGMENT} --confidence maps")
    before = Path("maps/a.nii").read_bytes()
    CHANGES["removed case"]()
    run(f"{SEGMENT} --resume")
    run(f"{SEGMENT} --resume --confidence maps")
    assert Path("maps/a.nii").read_bytes() != before


@pytest.mark.parametrize("first", ["-o out", "-o out/a.nii", "-o out/a.nii --method vote", "-o a.nii"])
def test_a_failure_stays_one_until_it_is_corrected(run, first):
    write_image(NOISE, "scans/a.nii")
    run(f"segment scans/a.nii --library cases {first}", 3)
    if not RESULT.exists():
        RESULT.parent.mkdir()
        shutil.move("a.nii", RESULT)
    labels = sitk.Cast(read_image(RESULT), sitk.sitkInt16)
    write_image(sitk.Flip(labels * 10, (True, False, False)), RESULT)
    saved = RESULT.read_bytes()
    for _ in range(2):
        assert "FAILED" in (said := run(f"{SEGMENT} --resume", 3))
    assert "--overwrite" in said
    assert (rows("status", "failure_code"), RESULT.read_bytes()) == ({("failed", "poor-match")}, saved)
    write_segmentation(TRUTH, RESULT)
    assert [(record.status, record.failure_code) for record in list_results(Path("out"))] == [("ok", None)]


def test_a_single_result_is_not_resumed_once_its_scans_header_has_changed(run):
    run("segment scans/a.nii --library cases -o out/a.nii")
    write_image(phantoms.moved(SCAN, np.eye(3), (5, 0, 0)), "scans/a.nii")
    assert "does not lie on its scan" in run(f"{SEGMENT} --resume", 1)


def test_an_input_may_lie_among_the_results_under_another_name(run):
    write_segmentation(TRUTH, "out/a.seg.nrrd")
    mask = Path("out/a.seg.nrrd").read_bytes()
    run("threshold scans --mask out/a.seg.nrrd -o out --overwrite")
    assert (RESULT.exists(), Path("out/a.seg.nrrd").read_bytes()) == (True, mask)


def test_a_failed_single_run_binds_nothing(run):
    write_image(NOISE, "noise.nii")
    run("segment noise.nii --library cases -o out/a.nii", 3)
    run("segment scans/a.nii --library cases -o out/a.nii")
    run(f"{SEGMENT} --resume")
    assert rows("status") == {("ok",)}


def test_the_command_and_the_function_resume_one_another(run):
    run(SEGMENT)
    write_image(SCAN, "scans/b.nii")
    library = open_library("cases")
    assert [item.resumed for item in segment_folder("scans", library, "out", resume=True, confidence=True)] == [
        True,
        False,
    ]
    assert run(f"{SEGMENT} --resume").count("kept") == 2
    CHANGES["removed case"]()
    assert "kept" not in run(f"{SEGMENT} --resume")
    assert sorted(path.name for path in Path("out").glob("?.*")) == ["a.nii", "b.seg.nrrd"]
    run(SEGMENT)
    assert rows("result") == {("a.nii",), ("b.nii",)}


def test_a_folder_of_the_first_release_opens_whole(run):
    shutil.rmtree("scans")
    shutil.copytree(RELEASED / "results-1", ".", dirs_exist_ok=True)
    before = table(Path("out/volumes.csv"))
    listed = list_results(Path("out"))
    assert [(Path(item.output).name, item.status) for item in listed] == [
        ("a.nrrd", "ok"),
        ("b.nrrd", "ok"),
        ("noise.nrrd", "failed"),
    ]
    volumes = [measure.volume_ml for item in listed for measure in item.measures]
    assert volumes == pytest.approx([float(row["volume_ml"]) for row in before], rel=1e-5)
    corrected = correct("out/b.nrrd")
    sitk.WriteImage(read_image("out/noise.nrrd"), "out/noise.nrrd", False)
    run(f"{SEGMENT} --resume", 3)
    assert Path("out/b.nrrd").read_bytes() == corrected
    assert rows("result", "status") == {(row["result"], row["status"]) for row in before}
    assert [path.name for path in Path("out").glob("*.csv")] == ["volumes.csv"]
    assert "failure_code" in table(Path("out/volumes.csv"))[0]


def test_a_result_and_its_note_agree_wherever_a_run_is_stopped(run, monkeypatch):
    run(SEGMENT)
    good, replace = RESULT.read_bytes(), Path.replace
    write_image(NOISE, "scans/a.nii")
    for suffix, status in (".pending", "ok"), (".nii", "ok"), (".json", "failed"):

        def stopping(source, target, suffix=suffix):
            if target.suffix == suffix:
                raise KeyboardInterrupt
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", stopping)
        run(SEGMENT, 130)
        (record,) = list_results(Path("out"))
        assert (record.status, RESULT.read_bytes() == good) == (status, status == "ok")
        assert "another program" not in record.message


@pytest.mark.parametrize("obstacle", ["open in Excel", "read-only", "own column"])
def test_a_table_that_must_stay_gets_another_beside_it(run, monkeypatch, obstacle):
    run(SEGMENT)
    path = Path("out/volumes.csv")
    if obstacle == "open in Excel":
        hold_open(monkeypatch, path.name)
    elif obstacle == "read-only":
        path.chmod(0o444)
    else:
        path.write_bytes(path.read_bytes().replace(b"message", b"message,age"))
    before = path.read_bytes()
    write_image(SCAN, "more/b.nii")
    assert "volumes-new.csv" in run("segment more --library cases -o out")
    assert rows("result", path="out/volumes-new.csv") == {("a.nii",), ("b.nii",)}
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_a_time_limit_still_gets_its_table():
    for number in range(60):
        shutil.copy("scans/a.nii", f"scans/{number}.nii")
    with subprocess.Popen([sys.executable, "-m", "priorseg", *SEGMENT.split()], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        process.stdout.read()
    assert rows("result") == {(path.name,) for path in Path("out").glob("*.nii")} != set()
    assert not list(Path("out").glob(".priorseg-*"))
