"""A folder's results are reviewed in order, and what a person saved outlasts later runs."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from core import phantoms
from core.phantoms import array, middle_slice, with_voxels
from core.test_cohorts import table
from priorseg.assessment import Assessment, Concern, ConcernCode
from priorseg.cli import main
from priorseg.cohort import ledger, result_files
from priorseg.cohort.notes import review_path
from priorseg.cohort.records import Measure, Record, Status
from priorseg.cohort.reviewing import current_record, open_result, read_worklist, remember, save_review
from priorseg.cohort.worklist import Worklist, urgency
from priorseg.errors import InputError
from priorseg.io import read_image, write_image, write_segmentation
from priorseg.segments.segmentation import Segmentation

SCAN = middle_slice(phantoms.scan()).image
CASES = [middle_slice(case) for case in phantoms.atlases()[:4]]
OUT = Path("out")
SEGMENT = ["segment", "scans", "--library", "cases", "-o", "out"]


@pytest.fixture
def results(tmp_path, monkeypatch):
    """The command line's label maps: a sound one, a failure, and a scan that cannot be read."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    phantoms.write_folder(Path("cases"), CASES[:3])
    write_image(SCAN, "scans/good.nii")
    write_image(with_voxels(SCAN, np.random.default_rng(0).permuted), "scans/noise.nii")
    Path("scans/broken.nii").write_text("no scan")
    main(SEGMENT)
    return read_worklist(OUT)


def record(name, dice, status=Status.OK, concerns=(), completed=()):
    measures, assessments = (Measure(1, "Organ", 1.0, dice),), (Assessment(dice, None, concerns),)
    return Record(name, name, status, measures=measures, assessments=assessments, completed=completed)


def rows(scan, *columns):
    return [tuple(row[column] for column in columns) for row in table(OUT / "volumes.csv") if scan in row["scan"]]


def without_top(segmentation, index=0):
    """One segment loses its first three voxels."""
    voxels = array(segmentation.layers[0]).copy()
    voxels.flat[np.flatnonzero(voxels == segmentation.segments[index].value)[:3]] = 0
    return replace(segmentation, layers=(with_voxels(segmentation.layers[0], lambda _: voxels),))


def test_failures_come_first_then_concerns_then_the_least_reliable():
    concern = (Concern(ConcernCode.CUT_OFF, "cut off"),)
    ordered = [record("e", 0.9, Status.FAILED), record("d", 0.8, concerns=concern), record("c", 0.5)]
    ordered += [record("b", 0.9), record("a", None)]
    assert sorted(np.random.default_rng(0).permutation(ordered), key=urgency) == ordered


def test_the_next_result_is_one_that_is_not_completed_and_skipped_ones_come_round_again():
    records = tuple(record(name, 0.9, completed=(name in "bd",)) for name in "abcd")
    worklist = Worklist(OUT, records)
    assert [worklist.at(name).following() for name in ("", *"abcd")] == [0, 2, 2, 0, 0]
    assert [worklist.at(name).resuming() for name in ("", *"abcd")] == [0, 0, 2, 2, 0]
    last = Worklist(OUT, records[:2], position=0)
    assert (last.following(), last.completed) == (None, 1)
    assert (Worklist(OUT, records[1:2]).resuming(), Worklist(OUT, ()).resuming()) == (0, None)


def test_a_correction_keeps_its_place_its_marks_and_the_other_segments_estimates(results):
    assert [Path(own.output).name for own in results.records] == ["noise.nii", "good.nii"]
    good, errors = results.records[1], rows("broken", "status", "message")
    before = open_result(good)
    remember(good)
    save_review(good, without_top(before.segmentation), [True, False, False])

    worklist = read_worklist(OUT)
    assert (worklist.position, worklist.completed, len(worklist.errors)) == (1, 0, 1)
    after, first = open_result(worklist.current), before.segmentation.segments[0]
    assert (after.assessments, after.edited, after.completed) == (before.assessments, {first}, {first})
    assert worklist.current.measures[0].volume_ml < good.measures[0].volume_ml
    assert worklist.current.measures[1:] == good.measures[1:]
    shown = [(mark, bool(dice)) for mark, dice in rows("good", "completed", "reliability")]
    assert shown == [("yes", False), ("no", True), ("no", True)]
    assert rows("broken", "status", "message") == errors != []

    save_review(worklist.current, after.segmentation, [True] * 3)
    again = read_worklist(OUT)
    assert (again.completed, open_result(again.current).edited) == (1, {first})


@pytest.mark.parametrize("options", [["--resume"], [], ["--atlases", "2"]], ids=str)
def test_a_result_that_was_only_ticked_outlasts_a_run_with_a_larger_library(results, options):
    good = results.records[1]
    save_review(good, open_result(good).segmentation, [True] * 3)
    saved, listed = Path(good.output).read_bytes(), rows("good", "status", "size", "completed")
    shutil.rmtree("cases")
    phantoms.write_folder(Path("cases"), CASES)
    main([*SEGMENT, *options])
    assert (Path(good.output).read_bytes(), rows("good", "status", "size", "completed")) == (saved, listed)


def test_a_reviewed_result_does_not_keep_a_run_with_other_settings_from_being_resumed(results, capsys):
    good = results.records[1]
    save_review(good, open_result(good).segmentation, [True] * 3)
    main([*SEGMENT, "--atlases", "2"])
    main([*SEGMENT, "--atlases", "2", "--resume"])
    assert "other settings" not in capsys.readouterr().err
    assert rows("good", "completed") == [("yes",)] * 3


def test_overwriting_drops_the_marks_even_if_the_labels_are_the_same(results):
    good = results.records[1]
    save_review(good, open_result(good).segmentation, [True] * 3)
    main([*SEGMENT, "--overwrite"])
    assert rows("good", "completed") == [("",)] * 3


def test_a_failure_stands_until_all_its_segments_are_completed(results):
    failure = results.records[0]
    segmentation = without_top(open_result(failure).segmentation)
    count = len(segmentation.segments)
    for marks, status in (([False] * count, "failed"), ([True] * count, "ok"), ([False] * count, "failed")):
        assert save_review(failure, segmentation, marks).records[0].status == status
        assert set(rows("noise", "status")) == {(status,)}
        assert read_worklist(OUT).records[0].output == failure.output


def test_a_label_map_keeps_its_values_names_and_empty_segments(results):
    good = results.records[1]
    opened = open_result(good).segmentation
    first, second, third = opened.segments
    voxels = array(opened.layers[0])
    moved = np.select([voxels == first.value, voxels == second.value], [40, second.value], 0).astype(np.uint8)
    segments = (replace(first, value=40), replace(second, name="Renamed"), third)
    save_review(good, Segmentation((with_voxels(opened.layers[0], lambda _: moved),), segments), [True] * 3)
    assert np.array_equal(array(read_image(good.output)), np.where(voxels == third.value, 0, voxels))
    after = open_result(current_record(good))
    assert after.segmentation.segments == (first, segments[1], third)
    assert (after.edited, len(after.completed)) == ({third}, 3)


def test_a_save_that_is_interrupted_leaves_the_earlier_file_with_its_marks(results, monkeypatch):
    good = results.records[1]
    segmentation = open_result(good).segmentation
    saved = save_review(good, segmentation, [False, True, False]).records[0]

    def interrupt(*_paths):
        raise KeyboardInterrupt

    monkeypatch.setattr(ledger, "place_result", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_review(good, without_top(segmentation), [True] * 3)
    assert current_record(good) == saved


def test_marks_lapse_when_another_program_changes_the_result(results):
    good = results.records[1]
    segmentation = open_result(good).segmentation
    save_review(good, segmentation, [True] * 3)
    write_image(without_top(segmentation).layers[0], good.output)
    changed = current_record(good)
    assert (changed.completed, open_result(changed).assessments) == ((), {})


def test_a_damaged_review_counts_as_none_and_a_later_one_is_refused(results):
    good = results.records[1]
    save_review(good, open_result(good).segmentation, [True] * 3)
    path = review_path(Path(good.output))
    stored = json.loads(path.read_text("utf-8"))
    (OUT / ".priorseg" / "worklist.json").write_text("[")
    for text in ("{", "[]", json.dumps(stored | {"files": {key: [3] for key in stored["files"]}})):
        path.write_text(text)
        assert (read_worklist(OUT).completed, read_worklist(OUT).position) == (0, None)
    path.write_text(json.dumps(stored | {"version": 2}))
    with pytest.raises(InputError, match="update PriorSeg"):
        read_worklist(OUT)


def test_scans_are_found_after_they_were_moved_with_their_results(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").rename(tmp_path / "moved")
    good = current_record(read_worklist(tmp_path / "moved" / "out").records[1])
    assert Path(good.channels[0]).samefile(tmp_path / "moved" / "scans" / "good.nii")


def test_saving_reads_only_the_other_results_that_have_changed(results, monkeypatch):
    def others_read_on_saving():
        read.clear()
        save_review(saved, segmentation, [True] * len(segmentation.segments))
        return other in read

    saved, other, read = results.records[0], Path(results.records[1].output), []
    segmentation, digest = open_result(saved).segmentation, result_files.file_digest
    monkeypatch.setattr(result_files, "file_digest", lambda path: read.append(path) or digest(path))
    os.utime(other, (1000, 1000))
    assert [others_read_on_saving(), others_read_on_saving()] == [True, False]
    before = rows(other.name, "volume_ml", "size")
    write_segmentation(without_top(open_result(results.records[1]).segmentation), other)
    os.utime(other, (2000, 2000))
    assert [others_read_on_saving(), others_read_on_saving()] == [True, False]
    assert rows(other.name, "volume_ml", "size") != before
    os.utime(other, (2**31 - 1, 2**31 - 1))  # a time that is not past says nothing of further changes
    assert [others_read_on_saving(), others_read_on_saving()] == [True, True]


def test_a_segment_that_was_only_moved_counts_as_edited(results):
    segmentation = open_result(record := results.records[1]).segmentation
    moved = with_voxels(segmentation.layers[0], lambda voxels: np.roll(voxels, 1, axis=-1))
    save_review(record, replace(segmentation, layers=(moved,)), [False] * len(segmentation.segments))
    assert len(open_result(current_record(record)).edited) == len(segmentation.segments)
