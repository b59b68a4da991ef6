"""Every fusion method, on stacks with known answers and through a library."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from core import phantoms
from priorseg.errors import Cancelled
from priorseg.fusion.hierarchical import organ_weights, refine_by_graph_cut
from priorseg.fusion.organ_choice import favour_scattered_structures, weigh_by_organ
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.rules import FUSION_RULES
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.fusion.voting import DisputedVoxels
from priorseg.library import segment
from priorseg.progress import SILENT, Progress
from priorseg.runtime import threads
from priorseg.sampling import Grid, Volume
from priorseg.sampling.label_kernels import ABSTAIN

every_method = pytest.mark.parametrize("name", FUSION_RULES)
PATCH_METHODS = ["joint", "patch", "src", "ddls", "hierarchical"]


def stack_of(target, images, labels, spacing=(1, 1, 1), classes=None):
    """The stack of (channels, z, y, x) images, with its border."""
    grid = Grid(target.shape[1:], np.array(spacing, float), np.zeros(3))
    classes = classes or int(np.max(labels, where=np.array(labels) != ABSTAIN, initial=0)) + 1
    stack = AtlasStack.around(Volume(target.astype("f4"), grid), len(labels), classes)
    widths = [((whole - own) // 2,) * 2 for whole, own in zip(stack.grid.shape, grid.shape, strict=True)]
    stack.images[:] = np.pad(images, [(0, 0), (0, 0), *widths], mode="edge")
    stack.labels[:] = np.pad(labels, [(0, 0), *widths], mode="edge")
    return stack


def fuse(name, stack, progress=SILENT):
    method = FUSION_RULES[name]
    cues = {None: [], "undeformed image": list(stack.images), "jacobian": list(np.ones_like(stack.images[:, :1]))}
    return method.fuse(replace(stack, cues=cues[method.cue]), progress)


def balls(shifts, shape=(18, 18, 18), spacing=(1, 1, 1), channels=1):
    """The labels of a bright ball, and a stack of its copies moved along x. Only the last channel shows it."""
    random = np.random.default_rng(0)
    points = (np.indices(shape).T - (np.array(shape) - 1) / 2) * spacing
    labels = np.array([np.linalg.norm(points - (0, 0, shift), axis=-1).T < 5 for shift in (0, *shifts)], np.uint16)
    images = random.normal(0, 0.05, (len(labels), channels, *shape))
    images[:, -1] += labels
    return labels[0], stack_of(images[0], images[1:], labels[1:], spacing)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@every_method
@pytest.mark.parametrize(
    "layout",
    [{}, {"shape": (1, 18, 18)}, {"shape": (5, 18, 18), "spacing": (4, 1, 1)}, {"channels": 2}],
    ids=["3D", "2D", "thick slices", "channels"],
)
def test_atlases_scattered_round_the_truth_give_it(name, layout):
    truth, stack = balls([-1, -0.3, 0, 0.3, 1], **layout)
    fused = fuse(name, stack)
    assert (fused.labels.dtype, fused.confidence.dtype) == (np.uint16, np.float32)
    assert fused.confidence.shape == truth.shape
    assert dice(fused.labels, truth) > 0.95
    assert 0 < fused.confidence.min() < fused.confidence.max() == 1


@pytest.mark.parametrize("name", PATCH_METHODS)
@pytest.mark.parametrize("layout", [{}, {"shape": (1, 18, 18)}, {"channels": 2}], ids=["3D", "2D", "channels"])
def test_patches_undo_a_misalignment_that_misleads_the_vote(name, layout):
    truth, stack = balls([1, 1, 2, 2, -1], **layout)
    assert dice(fuse("vote", stack).labels, truth) < 0.9
    assert dice(fuse(name, stack).labels, truth) > 0.97


@pytest.mark.parametrize("name", ["weighted-before", "weighted-after", "weighted-jacobian"])
def test_one_well_registered_atlas_outweighs_two_poor_ones(name):
    truth, stack = balls([3, 3, 0])
    if name == "weighted-jacobian":  # a fold, and a stretch
        stack.cues.extend(np.full_like(stack.target, volume) for volume in (-1, 3, 1))
    if name == "weighted-before":
        stack.cues.extend(stack.images.copy())
    if name != "weighted-after":
        stack.images[:] = stack.target
    assert dice(FUSION_RULES[name].fuse(stack, SILENT).labels, truth) > 0.99


@every_method
def test_an_atlas_that_abstains_has_no_say_even_from_nearby(name):
    truth, stack = balls([0, 0, 0, 0, 0.5])
    outlined = (stack.labels == 1).any(axis=0)
    stack.labels[:3] = np.where(outlined, ABSTAIN, 0)
    stack.images[:3] = stack.target
    fused = fuse(name, stack)
    assert fused.labels.max() == 1
    assert dice(fused.labels, truth) > 0.94


@every_method
@pytest.mark.parametrize("count", [1, 3])
def test_atlases_that_agree_are_copied(name, count):
    truth, stack = balls([0] * count)
    fused = fuse(name, stack)
    assert np.array_equal(fused.labels, truth)
    assert (fused.confidence == 1).all()


@every_method
def test_constant_images_and_silent_atlases_give_a_valid_result(name):
    truth, stack = balls([-1, 0, 1])
    stack.images[:], stack.target[:] = 0, 0
    stack.labels[:, :6] = ABSTAIN
    fused = fuse(name, stack)
    assert not fused.labels[:2].any()
    assert dice(fused.labels, truth) > 0.85
    assert ((fused.confidence >= 0) & (fused.confidence <= 1)).all()


@pytest.mark.parametrize("name", ["patch", "src", "ddls", "hierarchical"])
def test_a_voxel_that_no_patch_speaks_for_gets_the_plain_vote(name):
    labels = np.full((3, 1, 9, 9), ABSTAIN, np.uint16)
    labels[:, 0, 3, 3] = 1, 2, 2  # between the patches' centres
    fused = fuse(name, stack_of(np.zeros((1, 1, 9, 9)), np.zeros((3, 1, 1, 9, 9)), labels))
    assert (fused.labels[0, 3, 3], fused.confidence[0, 3, 3]) == (2, pytest.approx(2 / 3))


@every_method
def test_many_classes_are_kept_apart_whatever_the_threads_and_the_order_of_atlases(name, monkeypatch):
    random = np.random.default_rng(1)
    truth = np.kron(np.arange(100).reshape(1, 10, 10), np.ones((1, 6, 6), int))
    labels = np.array([ndimage.shift(truth, (0, 0, shift), order=0, mode="nearest") for shift in (0, -1, 0, 1)])
    images = random.permutation(100)[labels][:, None] / 30 + random.normal(0, 0.02, (4, 1, *truth.shape))
    monkeypatch.setattr(threads, "_count", 1)
    fused = fuse(name, stack_of(images[0], images[1:], labels[1:]))
    assert (fused.labels == truth).mean() > 0.97
    monkeypatch.setattr(threads, "_count", 3)
    assert np.array_equal(fuse(name, stack_of(images[0], images[1:], labels[1:])).confidence, fused.confidence)
    assert np.array_equal(fuse(name, stack_of(images[0], images[:0:-1], labels[:0:-1])).labels, fused.labels)


@every_method
def test_progress_rises_and_a_job_can_be_cancelled(name):
    stack, fractions = balls([-1, 0, 1])[1], []
    fuse(name, stack, Progress(lambda fraction, _: fractions.append(fraction)))
    assert fractions
    assert np.diff([0, *fractions, 1]).min() > -1e-9
    with pytest.raises(Cancelled):
        fuse(name, stack, Progress(cancelled=lambda: True))


def test_each_organ_prefers_the_atlas_that_matches_it():
    labels = np.tile(np.repeat([0, 1, 2], 4), (3, 1, 4, 1))
    errors = np.array([[0.1, 0.1, 0.5], [0.1, 0.5, 0.1], [1.0, 0.5, 0.5]])
    images = np.array([error[own] for error, own in zip(errors, labels, strict=True)])[:, None]
    weights = organ_weights(stack_of(0 * images[0], images, labels, classes=4))
    assert weights[0, 1] > 10 * weights[1, 1] > 10 * weights[2, 1]
    assert weights[1, 2] > 10 * weights[0, 2] > 10 * weights[2, 2]
    assert weights[0, 3] == pytest.approx(weights[1, 3])  # nobody has it, so only the whole atlases count


def disputed_bars(labels):
    images = np.zeros((len(labels), 1, *labels.shape[1:]))
    return DisputedVoxels(stack_of(images[0], images, labels))


def test_an_atlas_loses_its_say_only_on_the_organ_that_it_has_elsewhere():
    labels = np.zeros((4, 1, 30, 60), np.uint16)
    for atlas, (first, second) in enumerate([(5, 48), (6, 35), (5, 36), (18, 35)]):
        labels[atlas, 0, 5:25, first : first + 10], labels[atlas, 0, 5:25, second : second + 10] = 1, 2
    disputed = disputed_bars(labels)
    weights = weigh_by_organ(disputed, np.full((len(disputed.centers), 4), 0.25, np.float32))
    first, second = (weights[disputed.organs_at_centers == organ].mean(axis=0) for organ in (1, 2))
    assert weights.sum(axis=1) == pytest.approx(1)
    assert first[3] < 0.01 < 0.2 < first[:3].min()
    assert second[0] < 0.01 < 0.2 < second[1:].min()


def test_a_scattered_structure_wins_with_a_third_of_the_vote_and_a_steady_a_rare_or_an_unseen_one_does_not():
    labels = np.zeros((6, 1, 40, 90), np.uint16)
    for atlas in range(6):
        labels[atlas, 0, 5:35, 2 : 32 + (atlas < 2)] = 1
        labels[atlas, 0, 5:35, 40:42] = labels[atlas, 0, 5:35, 44 + 6 * (atlas // 2) :][:, :4] = 2
        labels[atlas, 0, 5:35, 76 + 4 * (atlas // 2) :][:, :3] = 4
    labels[:2, 0, 5:35, 70:75] = 3
    disputed = disputed_bars(labels)
    votes = disputed.vote_by_voxel(np.ones((6, len(disputed.voxels)), np.float32), SILENT)
    plain, favoured = (disputed.result(top).labels for top in (votes, favour_scattered_structures(disputed, votes)))
    assert np.unique(plain).tolist() == [0, 1, 2]
    assert np.array_equal(favoured, np.where((labels == 2).any(axis=0), 2, plain))


def test_the_cut_removes_doubtful_specks_and_moves_a_doubtful_border_to_the_edge():
    truth = np.tile(np.repeat([5, 300], 6), (6, 6, 1)).astype(np.uint16)
    labels, rivals, shares = truth.copy(), 305 - truth, np.zeros(truth.shape, "f4")
    labels[..., 6], rivals[..., 6], shares[..., 6] = 5, 300, 0.48
    labels[2, 2, 2], rivals[2, 2, 2], shares[2, 2, 2] = 7, 5, 0.4
    labels[3, 3, 9], rivals[3, 3, 9], shares[3, 3, 9] = 7, 300, 0.01
    refined = refine_by_graph_cut(
        FusedLabels(labels, 1 - shares, (rivals, shares)), (truth == 5)[None].astype("f4"), np.ones(3)
    )
    truth[3, 3, 9] = 7  # a speck that the vote is sure of
    assert np.array_equal(refined.labels, truth)
    assert refined.confidence[2, 2, 2] == pytest.approx(0.4)


@every_method
def test_a_library_segments_a_scan_by_every_method(name):
    result = segment(phantoms.scan().image, phantoms.library(), FusionParameters(method=name))
    assert result.failure is None
    assert phantoms.dice(phantoms.labels_of(result), phantoms.labels_of(phantoms.scan())) > 0.8
