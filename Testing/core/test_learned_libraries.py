"""A library that learns with PyTorch: what it gains, how it goes on, and what it stores. Networks train for seconds."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from core.phantoms import array, contents, dice, labels_of
from priorseg.cli import main
from priorseg.errors import Cancelled, InputError
from priorseg.fusion import FusionParameters
from priorseg.io import write_image, write_segmentation
from priorseg.learning import ensemble
from priorseg.learning.budget import LearningParameters
from priorseg.library import (
    AddOptions,
    add_case,
    add_to_library,
    build_library,
    describe_learning,
    drop_structures,
    learn,
    library_from_cases,
    merge_structures,
    open_library,
    remove_cases,
    restore_structures,
    segment,
)
from priorseg.library.store import case_id
from priorseg.library.training_cases import Teachers
from priorseg.progress import Progress
from priorseg.sampling.npz import write_arrays
from priorseg.segments.segmentation import Case, Segment, Segmentation
from priorseg.validation import ValidationParameters, validate

pytest.importorskip("torch")

ORGAN, SPOT = Segment(1, "Organ"), Segment(2, "Spot")


def as_case(seed, picture, labels, segments):
    picture = picture + np.random.default_rng(seed).normal(0, 0.03, picture.shape)
    image, layer = (sitk.GetImageFromArray(own[None]) for own in (picture.astype("f4"), labels.astype("u1")))
    return Case(f"case-{seed}", image, Segmentation((layer,), segments))


def organ(seed):
    """An organ that the atlases find, with a bright spot that lies elsewhere in it each time."""
    random, (y, x) = np.random.default_rng(seed), np.indices((64, 72))
    inside = np.hypot((y - 32 - random.normal()) / 22, (x - 34 - random.normal()) / 27) < 1
    spot = np.hypot(y - 32 - 12 * np.sin(2.4 * seed), x - 34 - 16 * np.cos(2.4 * seed)) < 4.5
    picture = 0.2 + 0.35 * inside + 0.15 * spot + 0.7 * ((x > 65) & (y > 20))
    return as_case(seed, picture, inside + 1 * spot, (ORGAN, SPOT))


def lesion(seed, others=()):
    """A patch of speckle anywhere in clouds, without any anatomy. Those at `others` are not outlined."""
    random, (y, x) = np.random.default_rng(seed), np.indices((96, 96))
    blobs = [np.hypot(y - row, x - column) < 10 for row, column in (random.uniform(12, 84, 2), *others)]
    clouds = ndimage.gaussian_filter(random.normal(size=y.shape), 3)
    return as_case(
        seed,
        0.6 + 0.15 * (clouds / clouds.std() + np.any(blobs, axis=0) * random.normal(size=y.shape)),
        blobs[0],
        (Segment(1),),
    )


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned") / "library"
    return build_library(library_from_cases([organ(seed) for seed in range(6)]), folder, minutes=0.2).folder


@pytest.fixture
def learned(taught, tmp_path):
    return open_library(shutil.copytree(taught, tmp_path / "library"))


def spot_dice(library, seeds=(20, 21, 22), **options):
    return np.mean(
        [dice(labels_of(segment(organ(s).image, library, **options)), labels_of(organ(s)), [2]) for s in seeds]
    )


def test_the_network_finds_what_the_atlases_cannot_and_no_structure_gets_worse(learned):
    assert spot_dice(learned) > 0.9 > 0.8 > spot_dice(learned.only(learned.names))
    report = describe_learning(learned)
    assert (report.learned, report.held_out, report.waiting, report.decides_alone) == (6, 2, 0, False)
    assert [row.name for row in report.structures] == ["Organ", "Spot"]
    assert all(row.dice >= row.atlas_dice for row in report.structures)
    result = segment(organ(20).image, learned, FusionParameters(probabilities=True))
    assert (result.failure, result.summary) == (None, (f"2 structures from {result.case_count} cases and a network",))
    assert np.array_equal(array(result.probabilities[1]) > 0.5, array(labels_of(result)) == 2)


def test_a_network_that_has_learned_nothing_changes_no_result(tmp_path):
    cases = library_from_cases([replace_spot(organ(seed)) for seed in range(4)])
    plain = build_library(cases, tmp_path / "plain", learning=False)
    library = build_library(cases, tmp_path / "learned", minutes=1e-6)
    report = describe_learning(library)
    assert all(row.dice >= row.atlas_dice for row in report.structures)
    first, second = (labels_of(segment(organ(20).image, own)) for own in (plain, library))
    assert dice(first, second, [1]) > 0.995


def replace_spot(case):
    layer = sitk.Cast(labels_of(case) > 0, sitk.sitkUInt8)
    return replace(case, segmentation=Segmentation((layer,), (ORGAN,)))


def test_a_learned_library_segments_without_pytorch_and_never_imports_it(taught, tmp_path):
    write_image(organ(20).image, tmp_path / "scan.nrrd")
    code = (
        "import sys, priorseg; sys.modules['torch'] = None;"
        "print(priorseg.segment(priorseg.read_image(sys.argv[1]), priorseg.open_library(sys.argv[2])).summary[0])"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "scan.nrrd", taught], capture_output=True, check=True)
    assert run.stdout.decode().strip().endswith("and a network")


def test_merged_and_dropped_structures_keep_what_was_learned(learned):
    case = organ(20)
    assert spot_dice(learned, parameters=FusionParameters(structures=["Spot"])) > 0.8
    merged = labels_of(segment(case.image, merge_structures(learned, ["Spot"], "Organ")))
    assert dice(merged, labels_of(replace_spot(case)), [1]) > 0.98
    assert [row.name for row in describe_learning(open_library(learned.folder)).structures] == ["Organ"]


def test_the_model_depends_on_the_seed_but_not_on_the_threads(tmp_path, set_threads):
    def weights(name, threads, seed):
        set_threads(threads)
        cases = library_from_cases([organ(seed) for seed in range(4)])
        return contents(build_library(cases, tmp_path / name, minutes=0.01, seed=seed).folder)

    first, second, other = (
        next(content for path, content in weights(*run).items() if path.name == "network.npz")
        for run in (("a", 1, 0), ("b", 2, 0), ("c", 2, 1))
    )
    assert first == second != other


def test_it_goes_on_from_its_weights_with_completed_cases_and_never_trains_on_its_judges(learned, monkeypatch):
    earlier = learned.store.model
    library = add_case(learned, organ(6), presegmented=True)
    assert (describe_learning(library).waiting, describe_learning(library).unreviewed) == (0, 1)
    library = add_case(library, organ(7), presegmented=True, completed=True)
    assert describe_learning(library).waiting == 1

    owners, shown, read, draw = {}, {}, Teachers.training_cases, ensemble.random_batch

    def recorded(teachers, name, *others):
        owners[id((cases := read(teachers, name, *others))[0])] = name
        return cases

    def spied(cases, shapes, random):
        shown.setdefault(id(random), set()).update(owners[id(case)] for case in cases)
        return draw(cases, shapes, random)

    monkeypatch.setattr(Teachers, "training_cases", recorded)
    monkeypatch.setattr(ensemble, "random_batch", spied)
    library = learn(library, minutes=0.01)
    model, counting = library.store.model, set(library.names) - {"case-6"}
    assert model.held_out == earlier.held_out
    assert {frozenset(map(case_id, counting - own)) for own in shown.values()} == set(map(frozenset, model.held_out))
    assert all("case-6" not in own for own in shown.values())
    assert [row[0] for row in describe_learning(library).history] == [6, 7]
    assert spot_dice(library) > 0.8  # which a second's training from nothing does not reach


def test_worse_weights_do_not_replace_the_earlier_ones(learned, monkeypatch):
    def forgetting(network, lessons, *_, random, **__):
        return [network.initial_weights(random) for _ in lessons]

    monkeypatch.setattr("priorseg.library.learning.train_ensemble", forgetting)
    before, after = learned.store.model, learn(add_case(learned, organ(6))).store.model
    assert np.array_equal(before.networks[0]["stem.kernel"], after.networks[0]["stem.kernel"])


def test_a_large_library_takes_turns_in_memory():
    turns = ensemble._turns([f"{number}" for number in range(50)], 9, np.random.default_rng(0))
    assert max(map(len, turns)) <= 9
    assert np.unique(np.concatenate(turns), return_counts=True)[1].tolist() == [3] * 50


def test_cancelling_or_a_removal_meanwhile_stores_nothing(learned):
    before, messages = contents(learned.folder), []
    progress = Progress(lambda _, message: messages.append(message), lambda: "Training the network" in messages)
    with pytest.raises(Cancelled):
        learn(learned, progress=progress)
    assert contents(learned.folder) == before

    def remove_once(fraction, message):
        if message.startswith("Weighing") and "case-1" in open_library(learned.folder).names:
            remove_cases(learned, ["case-1"])

    with pytest.raises(InputError, match=r"removed while it was learning|changed it meanwhile"):
        learn(learned, minutes=0.001, progress=Progress(remove_once))
    assert not (learned.folder / "network.npz").exists()


def test_removing_a_case_deletes_what_it_taught_but_only_that(learned):
    library = remove_cases(add_case(learned, organ(6), presegmented=True), ["case-6"])
    assert describe_learning(library).learned == 6
    stored = (library.folder / "network.npz").read_bytes()
    library = remove_cases(library, ["case-2"])
    assert not (library.folder / "network.npz").exists()
    (library.folder / "network.npz").write_bytes(stored)  # as from a backup
    assert describe_learning(open_library(library.folder)).learned == 0


def test_weights_are_plain_arrays_and_another_version_is_left_out_with_a_note(learned):
    with np.load(learned.folder / "network.npz", allow_pickle=False) as file:
        arrays = dict(file)
    assert {own.dtype.kind for own in arrays.values()} <= set("biuf")
    write_arrays(learned.folder / "network.npz", arrays | {"version": np.array(99)})
    result = segment(organ(20).image, open_library(learned.folder))
    assert any("network is from another version" in note for note in result.notes)
    for damage in (
        {"stem.kernel": arrays["stem.kernel"] * np.nan},
        {"verdict": -arrays["verdict"]},
        {"layout": np.ones(5)},
    ):
        write_arrays(learned.folder / "network.npz", arrays | damage)
        with pytest.raises(InputError, match=r"network\.npz: the library is damaged"):
            segment(organ(20).image, open_library(learned.folder))
    assert describe_learning(open_library(learned.folder)).waiting == 6
    assert describe_learning(learn(open_library(learned.folder), minutes=0.001)).learned == 6


def test_a_scan_of_another_contrast_is_left_to_the_atlases(learned):
    result = segment(organ(20).image, learned, FusionParameters(metric="mutual-information"))
    assert any("network was not used" in note for note in result.notes)


def test_lesions_with_no_usual_place_are_left_to_the_network_and_a_click_chooses_one(tmp_path):
    library = build_library(library_from_cases([lesion(seed) for seed in range(12)]), tmp_path, minutes=0.25)
    assert describe_learning(library).decides_alone
    for case in map(lesion, range(20, 23)):
        result = segment(case.image, library)
        assert (result.failure, result.used) == (None, ())
        assert dice(labels_of(result), labels_of(case), [1]) > 0.8
    case = lesion(20, others=[(15, 80)])
    row, column = np.argwhere(array(labels_of(case))[0]).mean(axis=0)
    own, other = (
        array(labels_of(segment(case.image, library, point=(x, y, 0))))[0] for y, x in ((row, column), (15, 80))
    )
    assert (own[int(row), int(column)], own[15, 80], other[int(row), int(column)], other[15, 80]) == (1, 0, 0, 1)
    coarse = segment(sitk.BinShrink(case.image, (4, 4, 1)), library)
    assert any("network was not used" in note for note in coarse.notes)


def test_the_commands_learn_after_an_addition_and_say_what_was_learned(learned, tmp_path, capsys, monkeypatch):
    def run(*words):
        return main(["library", *map(str, words)]), *capsys.readouterr()

    for seed in 6, 7:
        write_image(organ(seed).image, tmp_path / f"scan-{seed}.nrrd")
        write_segmentation(organ(seed).segmentation, tmp_path / f"new-{seed}.seg.nrrd")
    files = {
        seed: (learned.folder, tmp_path / f"scan-{seed}.nrrd", tmp_path / f"new-{seed}.seg.nrrd") for seed in (6, 7)
    }
    assert run("add", *files[6], "--quick")[0] == 0
    status, out, err = run("info", learned.folder)
    assert (status, "Learned from 6 cases" in out, "Yet to be learned: 1 case" in out) == (0, True, True)
    assert "priorseg library learn" in err
    assert "Learned from 8 cases" in run("add", *files[7], "--presegmented", "--completed", "--minutes", 0.001)[1]
    assert "is deleted" in run("remove", learned.folder, "case-1")[2]
    assert run("learn", learned.folder, "--minutes", -1)[0] != 0

    monkeypatch.setitem(sys.modules, "torch", None)
    for words, expected in (("learn", learned.folder), 1), (("build", learned.folder, "-o", tmp_path / "copy"), 0):
        status, _, err = run(*words)
        assert (status, len(err.splitlines()), "without PyTorch" in err) == (expected, 1, True)


def test_a_library_that_is_grown_by_the_command_begins_to_learn_with_its_fourth_case(tmp_path, capsys):
    folder = build_library(library_from_cases([organ(seed) for seed in range(3)]), tmp_path / "library").folder
    write_image(organ(3).image, tmp_path / "scan.nrrd")
    write_segmentation(organ(3).segmentation, tmp_path / "new.seg.nrrd")
    assert main(["library", "add", str(folder), str(tmp_path / "scan.nrrd"), str(tmp_path / "new.seg.nrrd")]) == 0
    assert "Learned from 4 cases" in capsys.readouterr().out


def test_going_on_takes_time_for_each_new_case_but_no_more_than_a_fresh_start(learned):
    plan, minutes = learned.store.model.plan, LearningParameters().minutes_for
    fresh, none, one, three, many = (minutes(plan, 2, 500, new) for new in (None, 0, 1, 3, 400))
    assert none == one < 2
    assert (three, many) == (pytest.approx(3 * one), fresh)
    assert LearningParameters(minutes=40).minutes_for(plan, 2, 500, 1) == 40


def test_validation_trains_each_fold_anew_without_the_cases_that_it_tests(learned, monkeypatch):
    taught_by = []

    def recorded(network, lessons, *arguments, goes_on, **options):
        taught_by.append(({name for lesson in lessons for name in lesson.names}, goes_on))
        return ensemble.train_ensemble(network, lessons, *arguments, goes_on=goes_on, **options)

    monkeypatch.setattr("priorseg.library.learning.train_ensemble", recorded)
    trials = validate(learned, ["built"], ValidationParameters(folds=3, curve=0, minutes=0.001)).trials
    assert [(len(names), goes_on) for names, goes_on in taught_by] == [(4, False)] * 3
    assert all(trial.case not in taught_by[index // 2][0] for index, trial in enumerate(trials))


def test_a_structure_that_came_later_or_was_restored_is_judged_and_learned(tmp_path):
    library = build_library(
        library_from_cases([replace_spot(organ(seed)) for seed in range(4)]), tmp_path, minutes=0.001
    )
    for seed in 4, 5, 6:
        library, _ = add_to_library(library, organ(seed), AddOptions(accept=True))
    library = learn(library, minutes=0.001)
    assert [row.name for row in describe_learning(library).structures] == ["Organ", "Spot"]
    library = learn(drop_structures(library, ["Spot"]), minutes=0.001)
    assert describe_learning(library).waiting == 0
    assert describe_learning(restore_structures(library, ["Spot"])).waiting == 3


def test_cases_with_one_image_are_held_out_together_and_do_not_segment_one_another(tmp_path):
    cases = [replace(organ(seed), name=f"{seed}{rater}") for seed in range(4) for rater in "ab"]
    library = build_library(library_from_cases(cases), tmp_path, minutes=0.001)
    held_out = [[name for name in library.names if case_id(name) in own] for own in library.store.model.held_out]
    assert [(first[0] == second[0], len(others)) for first, second, *others in held_out] == [(True, 0)] * 2
    assert describe_learning(library).structures[1].atlas_dice < 0.9  # from its twin it would be 1


def test_one_mislabelled_judge_does_not_take_the_atlases_away(learned, tmp_path):
    judge = next(seed for seed in range(6) if case_id(f"case-{seed}") in learned.store.model.held_out[0])
    labels, cases = np.zeros((1, 64, 72), "u1"), [organ(seed) for seed in range(6)]
    labels[0, 22:40, 66:], labels[0, 28:32, 67:70] = 1, 2
    cases[judge] = replace(cases[judge], segmentation=Segmentation((sitk.GetImageFromArray(labels),), (ORGAN, SPOT)))
    model = build_library(library_from_cases(cases), tmp_path / "other", minutes=0.001).store.model
    assert (model.held_out, model.plan.is_placed) == (learned.store.model.held_out, True)


def test_two_judges_do_not_cut_the_atlases_and_a_cut_keeps_those_with_a_say_on_each_structure(learned):
    assert learned.store.model.verdict.atlases == FusionParameters().atlases
    library = learned
    for seed in range(6, 10):
        library, _ = add_to_library(library, replace_spot(organ(seed)), AddOptions(accept=True))
    model = library.store.model
    library.store.write_model(replace(model, verdict=replace(model.verdict, atlases=1)))
    result = segment(organ(7).image, open_library(library.folder))
    assert [int(title[5]) < 6 for title in (*result.used, *result.left_out)] == [False, True]


@pytest.mark.parametrize("meanwhile", ["replaced", "learned"])
def test_what_another_program_does_during_learning_is_not_overwritten(learned, meanwhile):
    library, done = add_case(learned, organ(6)), []

    def interfere(fraction, message):
        if message.startswith("Weighing") and not done:
            done.append(message)
            if meanwhile == "replaced":
                add_case(remove_cases(library, ["case-6"]), organ(6))
            else:
                learn(add_case(library, organ(7)), minutes=0.001)

    if meanwhile == "replaced":
        with pytest.raises(InputError, match="removed while it was learning"):
            learn(library, minutes=0.001, progress=Progress(interfere))
    else:
        assert describe_learning(learn(library, minutes=0.001, progress=Progress(interfere))).learned == 8


def test_learning_anew_forgets_the_earlier_weights(learned):
    before = spot_dice(learned)
    assert main(["library", "learn", str(learned.folder), "--anew", "--minutes", "0.0001"]) == 0
    assert spot_dice(open_library(learned.folder)) < 0.9 < before


@pytest.mark.parametrize("wider_on_the_left", [0, 0.45])
def test_mirror_images_are_left_out_where_the_two_sides_are_outlined_differently(tmp_path, wider_on_the_left):
    def pair(seed):
        random, (z, y, x) = np.random.default_rng(seed), np.indices((24, 32, 48))
        body = np.linalg.norm([(z - 11.5) / 10, (y - 15.5) / 14, (x - 23.5) / 22], axis=0) < 1
        right, left = (np.linalg.norm([z - 12, y - 14 - random.normal(0, 0.5), x - own], axis=0) for own in (13, 34))
        picture = body * (0.5 + 0.3 * (y > 23)) + 0.4 * np.exp(-(np.minimum(right, left) ** 2) / 30)
        image = sitk.GetImageFromArray((picture + random.normal(0, 0.01, z.shape)).astype("f4"))
        labels = sitk.GetImageFromArray(((right < 5) + 2 * (left < 5 + wider_on_the_left)).astype("u1"))
        return Case(f"case-{seed}", image, Segmentation((labels,), (Segment(1), Segment(2))))

    library = build_library(library_from_cases([pair(seed) for seed in range(4)]), tmp_path, minutes=0.001)
    assert library.store.learned_state.mirror
    used = segment(pair(9).image, library).used
    assert any("mirrored" in title for title in used) == (not wider_on_the_left)


def test_a_scan_in_several_tiles_gets_nearly_the_labels_of_one(learned, monkeypatch):
    whole = labels_of(segment(organ(20).image, learned))
    monkeypatch.setattr("priorseg.library.inference._TILE", 1000)
    assert dice(labels_of(segment(organ(20).image, learned)), whole, [1, 2]) > 0.97
