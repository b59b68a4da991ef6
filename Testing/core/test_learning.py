"""What building a library learns without PyTorch: mirror images, and a corrector of systematic errors."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from core import phantoms
from core.phantoms import array, atlases, contents, dice, labels_of, relabelled, scan, with_voxels
from priorseg.fusion.box_kernels import box_means
from priorseg.fusion.corrector import CorrectorFeatures, TrainingSample, learn_corrector
from priorseg.fusion.stack import FusedLabels
from priorseg.learning.mlp import Network
from priorseg.library import add_case, build_library, library_from_cases, remove_cases, segment


def built(cases, folder, learning=False):
    return build_library(library_from_cases(cases), folder, learning=learning)


def test_left_and_right_are_paired_without_names_and_never_swap(tmp_path):
    mapping = {2: 40, 3: 9}
    library = built([relabelled(case, mapping) for case in atlases()[:3]], tmp_path)
    values = [entry.segment.value for entry in library.structures.listed]
    assert {values[a]: values[b] for a, b in library.store.learned_state.mirror} == {1: 1, 9: 40, 40: 9}
    # A new label with a lower value renumbers the structures, and has no partner.
    library = add_case(library, relabelled(atlases()[3], {1: -3, 2: 40, 3: 9}))
    result = segment(scan().image, library)
    assert "phantom-02 (mirrored)" in result.used
    assert dice(labels_of(result), labels_of(relabelled(scan(), mapping)), [1, 9, 40]) > 0.95


def test_a_structure_outlined_on_one_side_is_not_mirrored(tmp_path):
    library = built([relabelled(case, {3: 0}) for case in atlases()[:3]], tmp_path)
    assert library.store.learned_state.mirror == ()
    assert not any("mirrored" in name for name in segment(scan().image, library).used)


def test_a_habit_of_the_raters_is_learned_and_survives_adding_a_case(tmp_path, monkeypatch):
    # A restart lines the cases up by their labels, which leaves few of these errors for the corrector to learn.
    monkeypatch.setattr("priorseg.library.restarts._are_in_doubt", lambda *_: False)
    monkeypatch.setitem(sys.modules, "torch", None)

    def cut_flat(case):  # these raters split the right nucleus along a slice, whatever its tilt
        voxels = array(labels_of(relabelled(case, {1: 0, 3: 0})))
        rows = np.indices(voxels.shape)
        slope = np.random.default_rng(int(case.name[-2:])).normal(0, 1)
        voxels[(voxels == 2) & (rows[1] < np.round(rows[1][voxels == 2].mean() + slope))] = 1
        layer = with_voxels(labels_of(case), lambda _: voxels)
        return replace(
            case, segmentation=replace(case.segmentation, layers=(layer,), segments=case.segmentation.segments[:2])
        )

    def small(case):
        return phantoms.with_geometry(cut_flat(case), lambda image: image[4:36, 10:50, 8:40])

    library = built([small(case) for case in atlases()], tmp_path, learning=True)
    assert library.store.learned_state.corrector is not None
    learned = {name: content for name, content in contents(tmp_path).items() if len(name.parts) == 1}
    corrected = segment(small(scan()).image, library)
    library.store.__dict__["learned_state"] = replace(library.store.learned_state, corrector=None)
    plain = segment(small(scan()).image, library)
    with_it, without = (dice(labels_of(result), labels_of(small(scan())), [1, 2]) for result in (corrected, plain))
    assert with_it > max(without + 0.02, 0.85)
    assert 0 < array(corrected.confidence).min() < array(corrected.confidence).max() <= 1
    add_case(library, small(scan()))
    assert contents(tmp_path).items() >= learned.items()
    assert remove_cases(library, [scan().name]).store.learned_state.corrector is not None
    assert remove_cases(library, [atlases()[0].name]).store.learned_state.corrector is None
    assert not (tmp_path / "corrector.npz").exists()


def training_sample(seed, informative):
    """Voxels where the vote is a toss-up, and the first feature may tell the truth."""
    random = np.random.default_rng(seed)
    truth = random.integers(1, 3, 2000).astype(np.uint16)
    features = random.normal(size=(2000, 4)).astype(np.float32)
    features[:, 0] += 4 * informative * (truth == 1)
    odds = random.normal(0, 0.5, 2000).astype(np.float32) + (0 if informative else 3 * (1.5 - truth))
    disputed = CorrectorFeatures(
        np.arange(2000), np.repeat([[1], [2]], 2000, axis=1).astype(np.uint16), odds.astype(np.float32), features
    )
    return TrainingSample.of(disputed, np.where(odds >= 0, 1, 2), truth, 3)


def test_the_corrector_finds_what_the_vote_missed_and_leaves_unknown_classes_alone():
    corrector, new = learn_corrector([training_sample(seed, True) for seed in range(4)]), training_sample(9, True)
    voted, half = np.where(new.disputed.odds >= 0, 1, 2).astype(np.uint16), np.full(2000, 0.5, np.float32)
    fused = FusedLabels(voted, half, (3 - voted, half))
    assert (
        (voted == new.truth).mean()
        < 0.55
        < 0.95
        < (corrector.correct(fused, new.disputed, np.arange(3)).labels == new.truth).mean()
    )
    np.testing.assert_array_equal(corrector.correct(fused, new.disputed, np.array([0, -1, 2])).labels, voted)
    assert new.dice(np.where(new.truth == 1, 1, -1))[1:].tolist() == [1, 1]


def test_no_corrector_is_kept_from_too_few_cases_or_a_perfect_vote():
    assert learn_corrector([training_sample(seed, True) for seed in range(3)]) is None
    perfect = [training_sample(seed, False) for seed in range(4)]
    perfect = [
        replace(item, disputed=replace(item.disputed, odds=np.where(item.truth == 1, 3, -3).astype("f4")))
        for item in perfect
    ]
    assert learn_corrector(perfect) is None


@pytest.mark.parametrize("field", range(5))
def test_the_networks_gradients_match_finite_differences(field):
    random = np.random.default_rng(field)
    arrays = [random.normal(size=shape) for shape in ((3, 6), (2, 6), (6, 4), (4,), (4,))]
    inputs, truth = (
        (random.normal(size=(50, 3)), random.integers(2, size=50), random.normal(size=50)),
        random.integers(2, size=50),
    )
    nudge = random.normal(0, 1e-6, arrays[field].shape)

    def loss(sign):
        odds = Network(*(item + sign * nudge if index == field else item for index, item in enumerate(arrays))).predict(
            *inputs
        )
        return np.mean(np.logaddexp(0, odds) - truth * odds)

    assert (Network(*arrays).gradients(*inputs, truth.astype(float))[field] * nudge).sum() == pytest.approx(
        (loss(1) - loss(-1)) / 2, rel=1e-3
    )


def test_box_means_are_means_of_slices():
    values = np.random.default_rng(0).random((5, 6, 7), np.float32)
    out = np.empty((2, 2), np.float32)
    box_means(
        values, np.array([[2, 3, 3], [0, 5, 6]]), np.array([[[-1, 0, -2], [1, 0, 9]], [[0, 1, 0], [0, 1, 0]]]), out
    )
    np.testing.assert_allclose(
        out, [[values[1:4, 3, 1:].mean(), values[2, 4, 3]], [values[:2, 5, 4:].mean(), values[0, 5, 6]]], rtol=1e-5
    )
