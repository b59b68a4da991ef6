"""A library's verdict on a scan, and what it thinks of each structure: the estimate, its range, and its reasons."""

import csv
import json
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from benchmarks import spoiled_scans
from core import phantoms
from core.phantoms import array, labels_of, middle_slice, scan, with_voxels
from priorseg.assessment import Assessment, Concern, ConcernCode
from priorseg.cli import main
from priorseg.errors import InputError
from priorseg.fusion import FusionParameters
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.geometry.region import Region
from priorseg.io import write_image
from priorseg.library import build_library, library_from_cases, open_library, remove_cases, segment
from priorseg.library.appearance import Look
from priorseg.library.concerns import Findings, concerns_about
from priorseg.library.library_fit import misfit
from priorseg.library.reliability import Calibration, estimate, log_odds
from priorseg.library.second_place import _steps_along_a_row
from priorseg.library.witness_weights import EVIDENCE, SIGNS, Weights
from priorseg.library.witnesses import Witnesses, holding
from priorseg.library.yardstick import LeftOutCase, Yardstick
from priorseg.sampling import Grid, Volume
from priorseg.sampling.npz import write_arrays
from priorseg.segments.segmentation import Case, Segment, Segmentation
from priorseg.shape import fit_shape, level_set, train_model
from priorseg.validation import ValidationParameters, validate, write_report, write_scores
from priorseg.validation.results import Trial
from priorseg.validation.track_record import TrackRecord

PLAIN = Weights(np.eye(len(SIGNS))[1], np.eye(len(EVIDENCE))[1], np.eye(len(EVIDENCE))[2], 0.4, 0.1)


def codes(result):
    return {own.value: [concern.code for concern in assessed.concerns] for own, assessed in result.assessments.items()}


def without(case, value):
    """The scan with one structure painted over."""
    hole = ndimage.binary_dilation(array(labels_of(case)) == value, iterations=2)
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    return with_voxels(case.image, lambda voxels: voxels[tuple(nearest)])


@pytest.mark.parametrize("method", ["joint", "staple", "patch"])
def test_an_ordinary_result_raises_no_concern_and_lies_in_its_range(method):
    result = segment(scan().image, phantoms.library(), FusionParameters(method))
    assert (result.failure, codes(result)) == (None, {1: [], 2: [], 3: []})
    for own, assessed in result.assessments.items():
        low, high = assessed.range
        assert 0.6 < low - 0.02 <= phantoms.dice(labels_of(result), labels_of(scan()), [own.value]) <= high + 0.02


def test_a_lost_structure_is_doubted_and_neither_the_scan_nor_the_others_are():
    result = segment(without(scan(), 2), phantoms.library())
    first, lost, third = result.assessments.values()
    assert (result.failure, codes(result)[1], codes(result)[3]) == (None, [], [])
    assert ConcernCode.ABSENT in codes(result)[2]
    assert lost.dice < 0.7 < 0.8 < min(first.dice, third.dice)


def test_a_scan_whose_tissues_have_other_contrasts_reads_as_it_is():
    def by_a_curve(voxels):
        knots = np.quantile(voxels[array(labels_of(scan())) > 0], (0, 0.2, 0.8, 1))
        return np.interp(voxels, [voxels.min(), *knots[1:3], voxels.max()], [0, 0.75, 0.85, 1]).astype("f4")

    result = segment(with_voxels(scan().image, by_a_curve), phantoms.library())
    true = [phantoms.dice(labels_of(result), labels_of(scan()), [value]) for value in (1, 2, 3)]
    assert (result.failure, codes(result)) == (None, {1: [], 2: [], 3: []})
    assert list(result.reliability.values()) == pytest.approx(true, abs=0.1)


@pytest.mark.parametrize(
    ("look", "code", "words"),
    [
        ({"contrast": 0.1}, ConcernCode.ABSENT, "may be absent"),
        ({"detail": -0.5}, ConcernCode.ABSENT, "may be absent"),
        ({"strangeness": 1}, ConcernCode.UNUSUAL_LOOK, "looks unlike"),
        ({"alignment": -0.1}, ConcernCode.UNUSUAL_LOOK, "edges"),
        ({}, ConcernCode.HARD_TO_PLACE, "where it lies"),
    ],
)
def test_every_structure_that_may_be_lost_is_given_a_reason_and_no_other_is(look, code, words):
    look = Look(0, 0, 1, 0, 1, 0)._replace(**look)
    found = Findings(1, np.zeros(3), np.ones(5), np.zeros((5, 3)), 1, True, look, lost=0.5, elsewhere=0)
    ((own, text),) = concerns_about(found)
    assert (own, words in text, list(concerns_about(found._replace(lost=0.1)))) == (code, True, [])


def test_a_structure_that_the_field_of_view_cuts_is_named_in_the_table_and_after_resuming(tmp_path, capsys):
    middle = round(np.nonzero(array(labels_of(scan())) == 1)[1].mean())
    write_image(scan().image[:, : middle + 1], tmp_path / "scans" / "half.nrrd")
    folder = phantoms.write_folder(tmp_path / "cases", phantoms.atlases())
    arguments = ["segment", str(tmp_path / "scans"), "--library", str(folder), "-o", str(tmp_path / "out")]
    assert main(arguments) == 0
    assert "cut off by the field of view" in capsys.readouterr().err
    before = (tmp_path / "out" / "volumes.csv").read_text("utf-8-sig")
    row = next(csv.DictReader(before.splitlines()))
    assert (row["status"], row["concern_codes"], row["concerns"]) == ("ok", "cut-off", "cut off by the field of view")
    assert float(row["reliability_low"]) < float(row["reliability"]) < float(row["reliability_high"])
    assert main([*arguments, "--resume"]) == 0
    assert (tmp_path / "out" / "volumes.csv").read_text("utf-8-sig") == before


def test_what_is_cut_in_every_case_or_only_by_the_users_region_is_no_concern():
    def halved(case):
        middle = round(np.nonzero(array(labels_of(case)) == 1)[1].mean())
        return phantoms.with_geometry(case, lambda image: image[:, : middle + 1])

    assert codes(segment(halved(scan()).image, library_from_cases(list(map(halved, phantoms.atlases())))))[1] == []
    center = np.array(phantoms.center_of(scan(), [1]))
    result = segment(scan().image, phantoms.library(), region=Region(tuple(center), (8, 8, 8)))
    assert (result.failure, codes(result)) == (None, {1: [], 2: [], 3: []})


def test_an_unusual_size_is_named_with_its_ratio():
    result = segment(phantoms.stretched(scan().image, (1.5, 1.5, 1.5)), phantoms.library())
    (concern,) = next(iter(result.assessments.values())).concerns
    assert (result.failure, concern.code) == (None, ConcernCode.UNUSUAL_SIZE)
    own, *usual = (np.sum(array(labels_of(case)) == 1) * np.prod(case.image.GetSpacing()) for case in phantoms.cases())
    assert float(concern.text.split()[0]) == pytest.approx(1.5**3 * own / np.median(usual), rel=0.15)


def spine(seed, has_pelvis):
    """Three outlined blocks in a long row of like ones, perhaps with a bright mass beside its end."""
    random, (y, x) = np.random.default_rng(seed), np.indices((150, 48))
    level, within = np.divmod(y + random.integers(3), 16)
    blocks = (within < 11) & (np.abs(x - 24 - random.normal(0, 0.5)) < 11)
    picture = 0.2 + 0.5 * blocks + 0.2 * (np.abs(x - 24) > 19)
    if has_pelvis:
        picture = np.where(level < 3, 0.9 - 0.7 * (np.hypot(y - 34, x - 12) < 9), np.where(level > 5, 0.1, picture))
    picture = ndimage.gaussian_filter(picture, 0.7) + random.normal(0, 0.02, y.shape)
    labels = np.where(blocks & (level >= 3) & (level <= 5), level - 2, 0)
    image, layer = (sitk.GetImageFromArray(own[None]) for own in (picture.astype("f4"), labels.astype("u1")))
    return Case(f"{seed}", image, Segmentation((layer,), (Segment(1), Segment(2), Segment(3))))


@pytest.mark.parametrize("has_pelvis", [False, True])
def test_a_row_of_like_structures_has_two_places_unless_its_surroundings_tell(has_pelvis):
    result = segment(spine(9, has_pelvis).image, library_from_cases([spine(seed, has_pelvis) for seed in range(4)]))
    assert (result.failure, codes(result)[2]) == (None, [] if has_pelvis else [ConcernCode.TWO_PLACES])
    assert (min(result.reliability.values()) > 0.7) == has_pelvis


@pytest.mark.parametrize(("middles", "is_a_row"), [((0, 20, 40), True), ((0, 1, 40), False)])
def test_structures_of_which_one_lies_within_another_are_no_row(middles, is_a_row):
    cloud = np.random.default_rng(0).normal(0, 6, (200, 3))
    points = np.concatenate([cloud + np.array([middle, 0, 0]) for middle in middles])
    steps = _steps_along_a_row(points, SimpleNamespace(codes=np.repeat([1, 2, 3], 200)))
    assert sorted(round(step[0]) for step in steps) == [-20, 20] * is_a_row


def test_noisy_air_fails_no_scan_and_other_anatomy_does():
    noisy, _ = spoiled_scans.noisy_air((scan().image, labels_of(scan())), np.random.default_rng(0))
    assert segment(noisy, phantoms.library()).failure is None
    assert segment(spine(0, True).image, library_from_cases(list(map(middle_slice, phantoms.atlases())))).failure


@pytest.mark.parametrize("cases", [1, 2])
def test_too_few_cases_give_no_number_and_say_so(cases):
    result = segment(scan().image, library_from_cases(phantoms.atlases()[:cases]))
    assert (result.failure, result.reliability, len(result.assessments)) == (None, {}, 3)
    assert "cannot be estimated from fewer than 3 cases" in result.notes[-1]


def test_overlaps_are_those_of_masks_also_for_structures_that_overlap():
    random, classes = np.random.default_rng(0), [frozenset(), frozenset([0]), frozenset([1]), frozenset([0, 1])]
    stack = AtlasStack.around(Volume(np.zeros((1, 6, 7, 8), "f4"), Grid.of_indices((6, 7, 8))), 5, 4)
    stack.images[:], stack.labels[:] = 0, random.integers(4, size=stack.labels.shape)
    labels, share = random.integers(4, size=(6, 7, 8), dtype="u2"), random.uniform(0.5, 1, (6, 7, 8)).astype("f4")
    second, witnesses, holds = (labels + 1) % 4, Witnesses.of(stack), holding(classes, 2)
    found = witnesses.overlaps(FusedLabels(labels, share, (second, 1 - share)), holds)
    for index, flags in enumerate(holds):
        own, voted = flags[labels], flags[witnesses.majority]
        chances = own * share + flags[second] * (1 - share)
        assert found.with_vote[index] == pytest.approx(2 * (own & voted).sum() / (own.sum() + voted.sum()))
        assert found.expected[index] == pytest.approx(2 * chances[own].sum() / (own.sum() + chances.sum()), rel=1e-4)


@pytest.mark.parametrize("lost", [-6.0, -1.0, 2.0])
def test_the_estimate_and_its_range_are_those_of_samples_from_the_mixture(lost):
    random, evidence = np.random.default_rng(0), np.zeros((1, len(EVIDENCE)))
    evidence[0, 1:3] = lost, 1.5
    odds = random.normal(1.5, 0.4 * np.exp(0.1 * min(lost, 0)), 200_000)
    found, missed = np.clip(1.04 / (1 + np.exp(-odds)) - 0.02, 0, 1), 0.5 * random.beta(0.25, 1, 200_000)
    samples = np.sort(np.where(random.random(200_000) < 1 / (1 + np.exp(-lost)), missed, found))[10_000:190_000]
    own = estimate(evidence, Calibration(dice_if_lost=missed.mean()), weights=PLAIN)
    assert np.ravel(own[:3]) == pytest.approx([samples.mean(), samples[0], samples[-1]], abs=0.01)


def test_a_librarys_own_cases_move_each_structures_estimate_and_the_limit_of_failure():
    evidence, dice = np.zeros((3, len(EVIDENCE))), np.array([0.95, 0.7, 0.35])
    evidence[:, 1:3] = -4, log_odds(0.85)
    signs = np.eye(len(SIGNS))[1]
    yardstick = Yardstick.of([LeftOutCase(f"{n:016x}", -0.5 * signs, np.arange(3), evidence, dice) for n in range(30)])
    own = estimate(evidence, Calibration.of(yardstick, [0, 1, 2], False, PLAIN), weights=PLAIN)
    assert own.dice == pytest.approx(dice, abs=0.04)
    assert Calibration.of(yardstick, [0, 1, 2], True, PLAIN) == Calibration()
    assert misfit(signs, yardstick, PLAIN) < 0 < misfit(signs, None, PLAIN)
    assert misfit(np.log(3.5) * np.eye(len(SIGNS))[SIGNS.index("distortion")] - 9 * signs, yardstick, PLAIN) > 0


def test_a_built_library_keeps_a_yardstick_until_one_of_its_cases_goes(tmp_path, monkeypatch):
    monkeypatch.setattr("priorseg.library.build.has_pytorch", lambda: False)
    cases = list(map(middle_slice, phantoms.atlases()))
    library, path = build_library(library_from_cases(cases), tmp_path), tmp_path / "yardstick.npz"
    yardstick, image = library.store.yardstick, middle_slice(scan()).image
    others = segment(cases[0].image, library_from_cases(cases[1:]))
    true = [phantoms.dice(labels_of(others), labels_of(cases[0]), [value]) for value in (1, 2, 3)]
    assert (len(yardstick.cases), yardstick.dice[:3]) == (len(cases), pytest.approx(true, abs=0.06))
    with_it, arrays = segment(image, library).reliability, yardstick.to_arrays()
    write_arrays(path, arrays | {"version": np.array(99)})
    assert segment(image, open_library(tmp_path)).reliability != with_it
    write_arrays(path, arrays | {"dice": arrays["dice"] + 1})
    with pytest.raises(InputError, match=r"yardstick\.npz: the library is damaged"):
        segment(image, open_library(tmp_path))
    write_arrays(path, arrays)
    remove_cases(open_library(tmp_path), [cases[0].name])
    assert not path.exists()


def test_an_assessment_survives_json_and_a_later_versions_concern():
    own = Assessment(0.5, (0.1, 0.9), (Concern(ConcernCode.ABSENT, "not found"),))
    fields = json.loads(json.dumps(asdict(own)))
    fields["concerns"].append(["haunted", "it moves at night"])
    assert Assessment.from_json(fields) == own


def test_validation_counts_false_alarms_and_misses_and_plots_each_structure(tmp_path):
    cases = library_from_cases(phantoms.atlases()[:4])
    validation = validate(cases, ["joint"], ValidationParameters(curve=0))
    write_report(validation, tmp_path / "report.html")
    write_scores(validation, tmp_path / "scores.csv")
    section = (tmp_path / "report.html").read_text("utf-8").split("Does it know")[1].split("<h2>")[0]
    assert (section.count("<circle"), f"0 of {len(cases.names)}" in section) == (3 * len(cases.names), True)
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as file:
        assert all(abs(float(row["reliability"]) - float(row["dice"])) < 0.15 for row in csv.DictReader(file))

    def trial(dice, assessed, failure=None):
        score = replace(validation.trials[0].scores[0], dice=dice)
        return Trial("joint", "a", "a", False, 3, (score,), failure, assessments=((score.name, assessed),))

    record = TrackRecord.of(
        [
            trial(0.9, Assessment(0.0), "failed"),
            trial(0.8, Assessment(0.8, (0.7, 0.9))),
            trial(0.2, Assessment(0.7, (0.6, 0.9))),
            trial(0.1, Assessment()),
        ]
    )
    assert (record.false_alarms, record.good, record.misses, record.bad, record.coverage) == (1, 2, 1, 1, 0.5)
    assert record.distance == pytest.approx(1.4 / 3)


@pytest.mark.parametrize("method", [fit_shape, level_set])
def test_a_shape_that_the_scan_cuts_off_has_that_concern_and_no_number(method):
    model, scan = train_model(phantoms.atlases()[:4], [2]), phantoms.scan()
    assert list(method(scan.image, model).assessments.values()) == [Assessment()]
    columns = np.nonzero(phantoms.array(phantoms.labels_of(scan)) == 2)[1]
    result = method(scan.image[:, : int(np.quantile(columns, 0.85))], model, seeds=[phantoms.center_of(scan, [2])])
    ((segment, assessment),) = result.assessments.items()
    assert (result.failure, assessment.dice, [own.code for own in assessment.concerns]) == (None, None, ["cut-off"])
    assert f"{segment.title}: may go on beyond the scan" in result.notes
