"""A fusion keeps the pieces and cavities that its atlases have, and only its thick structures are smoothed."""

import numpy as np
import pytest
from scipy import ndimage

from priorseg.fusion.smoothing import smooth_structures, smoothing_sigmas, volume_to_surface
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.fusion.usual_shapes import UsualShapes
from priorseg.fusion.whole_structures import keep_one_piece
from priorseg.sampling import Grid, Volume

GRID = Grid((40, 40, 40), np.ones(3), np.zeros(3))


def stack_of(labels):
    """Three atlases that all have these labels."""
    stack = AtlasStack.around(Volume(np.zeros((1, *GRID.shape), np.float32), GRID), 3, int(labels.max()) + 1)
    stack.labels[:] = 0
    stack.labels[:, *stack.interior] = labels
    return stack


def keep_structures_whole(fused, stack):
    return UsualShapes.of(stack).imposed(fused)


def sure(labels):
    return FusedLabels(labels, np.ones(labels.shape, np.float32))


def anatomy():
    """A solid block, a hollow one, and a structure in three parts of which one is a single voxel."""
    labels = np.zeros(GRID.shape, np.uint16)
    labels[2:18, 2:18, 2:18] = 1
    labels[22:36, 2:16, 2:16], labels[26:32, 6:12, 6:12] = 2, 0
    labels[4:10, 24:30, 24:30] = labels[20:26, 24:30, 24:30] = labels[34, 34, 34] = 3
    return labels


def test_specks_and_holes_go_and_the_atlases_own_parts_and_cavities_stay():
    spoiled = anatomy()
    spoiled[10, 10, 10], spoiled[6, 6, 6], spoiled[38, 20, 20], spoiled[23, 4, 4] = 0, 2, 1, 1
    whole = keep_structures_whole(sure(spoiled), stack_of(anatomy()))
    assert np.array_equal(whole.labels, anatomy())
    assert np.array_equal(whole.confidence < 1, spoiled != anatomy())


def test_a_large_part_that_has_come_apart_is_kept():
    split = anatomy()
    split[7, :18, :18] = 0
    assert np.array_equal(keep_structures_whole(sure(split), stack_of(anatomy())).labels, split)


def test_a_result_with_fewer_pieces_than_the_atlases_is_left_alone():
    fewer = anatomy()
    fewer[34, 34, 34] = 0
    assert np.array_equal(keep_structures_whole(sure(fewer), stack_of(anatomy())).labels, fewer)


def test_volume_to_surface_of_a_block_of_thick_slices():
    labels = np.zeros(GRID.shape, np.uint16)
    labels[:10, 5:25, 5:25] = 1  # a cube of 20 mm
    assert volume_to_surface(labels, Grid(GRID.shape, np.array([2.0, 1, 1]), np.zeros(3)))[1] == pytest.approx(20 / 6)


def test_a_ragged_ball_gets_smoother_and_a_thread_beside_it_stays():
    depth = 15 - np.linalg.norm(np.moveaxis(np.indices(GRID.shape), 0, -1) - 20, axis=-1)
    truth = (depth > 0).astype(np.uint16)
    truth[:, 20, 34] = 2
    share = (0.5 + 0.15 * depth + np.random.default_rng(0).normal(0, 0.15, GRID.shape)).clip(0, 1).astype(np.float32)
    share[np.abs(depth) > 3] = depth[np.abs(depth) > 3] > 0
    labels, confidence = (share > 0.5).astype(np.uint16), np.maximum(share, 1 - share)
    second = 1 - labels
    labels[truth == 2], second[truth == 2], confidence[truth == 2] = 2, 1, 0.55
    fused = FusedLabels(labels, confidence, (second, 1 - confidence))
    smooth = smooth_structures(fused, smoothing_sigmas(stack_of(truth)), GRID).labels
    assert (smooth != truth).sum() < 0.4 * (labels != truth).sum()
    assert np.array_equal(smooth == 2, truth == 2)
    assert ndimage.label(smooth == 1)[1] < ndimage.label(labels == 1)[1] / 10


@pytest.mark.parametrize(("share", "stays"), [(0.95, True), (0.6, False)])
def test_a_small_part_and_a_cavity_that_the_atlases_lack_stay_only_if_the_vote_is_sure(share, stays):
    found = anatomy()
    found[8:13, 8:13, 8:13], found[2:7, 20:23, 2:12] = 0, 1
    confidence = np.where(found == anatomy(), 1, share).astype(np.float32)
    whole = keep_structures_whole(FusedLabels(found, confidence), stack_of(anatomy()))
    assert np.array_equal(whole.labels, found if stays else anatomy())


def test_a_thick_structure_does_not_wear_away_a_smaller_one_within_it():
    radius = np.linalg.norm(np.moveaxis(np.indices(GRID.shape), 0, -1) - 20, axis=-1)
    labels = np.where(radius < 4, 2, 1).astype(np.uint16)
    share = np.where(np.abs(radius - 4) < 2, 0.8, 1).astype(np.float32)
    fused = FusedLabels(labels, share, (3 - labels, 1 - share))
    assert np.array_equal(smooth_structures(fused, np.array([0, 3.0, 0.5]), GRID).labels, labels)


def test_of_a_single_structure_the_surest_piece_is_kept_or_else_the_one_at_the_click():
    is_single, fused = np.array([False, False, False, True]), sure(anatomy())
    fused.confidence[:12] = 0.6
    for click, kept in (None, 22), (np.array([3.0, 26, 26]), 6):
        labels = keep_one_piece(fused, is_single, GRID, click).labels
        assert ((labels == 3).sum(), labels[kept, 26, 26]) == (216, 3)
        assert np.array_equal(labels[anatomy() != 3], anatomy()[anatomy() != 3])
