"""Completing structures from a few drawn slices."""

import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.distance import cdist

from core.volumes import OBLIQUE, array, assert_same_image, volume
from priorseg import InputError, Progress, complete, read_image, read_segmentation, write_image, write_segmentation
from priorseg.cli import main
from priorseg.completion import CompletionParameters
from priorseg.completion.drawn_planes import find_planes, left_out_planes
from priorseg.completion.motion_kernels import motion_between, moved
from priorseg.completion.spline_kernels import radial_sums
from priorseg.errors import Cancelled
from priorseg.runtime import threads
from priorseg.segments.segmentation import Segment, Segmentation

SHAPE = (40, 44, 48)
Z, Y, X = np.indices(SHAPE)
SHAPES_ONLY = CompletionParameters(image_weight=0)


def ellipsoid(centre=(20, 22, 24), radii=(14, 11, 13)):
    return (
        sum(((along - middle) / radius) ** 2 for along, middle, radius in zip((Z, Y, X), centre, radii, strict=True))
        < 1
    )


BODY = ellipsoid()
PAIR = ellipsoid((20, 22, 13), (15, 9, 8)) + 2 * ellipsoid((20, 22, 34), (12, 9, 8))
# It swings out and back between the slices 8, 16, 24 and 32, on which it stands still.
SNAKE = ((Y - 22 - 4 * np.sin(np.pi * Z / 8)) ** 2 + (X - 24) ** 2 < 49) & (Z >= 8) & (Z <= 32)


def scan_of(labels, noise=10):
    return (100 * (labels > 0) + np.random.default_rng(0).normal(0, noise, labels.shape)).astype(np.float32)


def planes(z=(), y=(), x=()):
    return np.isin(Z, z) | np.isin(Y, y) | np.isin(X, x)


def run(truth, on, parameters=None, voxels=None, **inputs):
    voxels = scan_of(truth) if voxels is None else voxels
    return complete(volume(voxels), volume((truth * on).astype(np.uint8)), parameters, **inputs)


def labels_of(result, layer=0):
    return array(result.segmentation.layers[layer])


def dice(found, truth):
    return 2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth))


DRAWINGS = {
    "axial": {"z": range(8, 34, 4)},
    "sagittal and uneven": {"x": [13, 15, 22, 31, 34]},
    "adjacent": {"y": [14, 15, 21, 22, 23, 29, 30]},
    "three views": {"z": [20], "y": [22], "x": [24]},
    "a stack and a crossing slice": {"z": [10, 20, 30], "x": [24]},
    "a lattice": {"z": [14, 26], "y": [17, 27], "x": [19, 29]},
}


@pytest.mark.parametrize("drawing", DRAWINGS.values(), ids=DRAWINGS)
def test_the_drawn_planes_are_found(drawing):
    found = find_planes(BODY & planes(**drawing), [np.ones(length, bool) for length in SHAPE], 0)
    assert [own.tolist() for own in found] == [list(drawing.get(axis, ())) for axis in "zyx"]


@pytest.mark.parametrize("parameters", [None, SHAPES_ONLY], ids=["image", "shapes"])
@pytest.mark.parametrize("drawing", DRAWINGS.values(), ids=DRAWINGS)
def test_an_ellipsoid_is_completed_and_its_slices_hold(drawing, parameters):
    on = planes(**drawing)
    result = run(BODY, on, parameters)
    assert dice(labels_of(result) > 0, BODY) > 0.94
    np.testing.assert_array_equal(labels_of(result)[on], BODY[on])
    confidence = array(result.confidence)
    assert (confidence[on] == 1).all()
    assert 0 < confidence.min() < 0.7


def test_the_image_shows_what_the_shapes_cannot():
    on = planes(z=[8, 16, 24, 32])
    assert dice(labels_of(run(SNAKE, on, SHAPES_ONLY)) > 0, SNAKE) < 0.8
    assert dice(labels_of(run(SNAKE, on)) > 0, SNAKE) > 0.9


def test_any_channel_may_show_the_structure_and_voxels_may_lack_a_value():
    voxels = np.stack([np.zeros(SHAPE, np.float32), scan_of(SNAKE)], axis=-1)
    voxels[8:12, 15, 24], voxels[16, 29, 20:24] = np.nan, np.inf
    result = run(SNAKE, planes(z=[8, 16, 24, 32]), voxels=voxels)
    assert dice(labels_of(result) > 0, SNAKE) > 0.88
    assert np.isfinite(array(result.confidence)).all()


@pytest.mark.parametrize("noise", [0, 50])
def test_an_image_that_shows_nothing_does_little_harm(noise):
    result = run(BODY, planes(z=range(8, 34, 4)), voxels=scan_of(0 * BODY, noise))
    assert dice(labels_of(result) > 0, BODY) > 0.96


def test_a_thin_structure_is_followed_between_outlines_that_do_not_overlap():
    rod = ((X - 8 - Z) ** 2 + (Y - 22) ** 2 < 7) & (Z >= 4) & (Z <= 34)
    assert dice(labels_of(run(rod, planes(z=range(4, 35, 6)), CompletionParameters(0, False))) > 0, rod) > 0.85


def test_thick_slices():
    truth = BODY[2::4]
    drawn = truth * (np.arange(10) % 2 == 0)[:, None, None]
    result = complete(volume(scan_of(truth), (1, 1, 4)), volume(drawn.astype(np.uint8), (1, 1, 4)))
    assert dice(labels_of(result) > 0, truth) > 0.93


def test_the_ends_are_rounded_unless_that_is_turned_off():
    on = planes(z=[10, 15, 20, 25, 30])
    areas = labels_of(run(BODY, on)).sum(axis=(1, 2))
    assert areas[30] > areas[31] > areas[32] > areas[35] == 0
    assert not labels_of(run(BODY, on, CompletionParameters(round_ends=False)))[(Z < 10) | (Z > 30)].any()


def test_structures_may_have_slices_of_their_own():
    result = run(PAIR, np.where(PAIR == 1, planes(z=range(7, 35, 4)), planes(z=[10, 15, 19, 25, 30])))
    assert min(dice(labels_of(result) == value, value == PAIR) for value in (1, 2)) > 0.95


@pytest.mark.parametrize(
    ("second", "absent"),
    [
        ([8, 12, 16], [0, 4, 20]),  # it ends sooner
        ([0, 4, 12, 16, 20], [8]),  # it has a gap
        ([0, 8, 16], []),  # it is drawn half as often
        ([2, 9, 15], []),  # it has slices of its own
        ([0, 4, 6, 8, 12, 16, 20], []),  # it has one more
    ],
)
def test_a_structure_is_absent_from_another_ones_slices_only_if_they_are_drawn_together(second, absent):
    first, found = left_out_planes([np.arange(0, 21, 4), np.array(second)])
    assert (first.tolist(), found.tolist()) == ([], absent)


def test_a_hundred_structures_that_touch_leave_no_gaps():
    truth = np.where((Z >= 4) & (Z <= 12) & (Y < 40) & (X < 40), 1 + Y // 4 * 10 + X // 4, 0)
    result = run(truth, planes(z=[4, 8, 12]), CompletionParameters(round_ends=False))
    assert (labels_of(result) == truth)[truth > 0].mean() > 0.98


def test_a_whole_structure_stays_as_it_is_and_is_not_entered():
    whole = ellipsoid((22, 22, 34), (3, 5, 5))
    result = run(np.where(whole, 2, BODY), whole | planes(z=[10, 18, 26, 32]))
    np.testing.assert_array_equal(labels_of(result) == 2, whole)
    assert result.notes[0].endswith("Label 2")
    alone = run(BODY, True)
    np.testing.assert_array_equal(labels_of(alone), BODY)
    assert alone.next_slice is None


def test_the_drawing_holds_only_where_it_is_known():
    known = planes(z=[8, 12, 16, 20, 24, 28, 30])
    drawn = np.where(known, BODY & (Z < 30), 1)
    found = labels_of(run(drawn, True, voxels=scan_of(BODY), known=volume(known.astype(np.uint8)))) > 0
    np.testing.assert_array_equal(found[known], drawn[known])
    assert dice(found, BODY & (Z < 30)) > 0.96


@pytest.mark.parametrize(
    "known",
    [
        planes(z=range(8, 34, 4)) & ndimage.binary_dilation(BODY, iterations=2),
        planes(z=[20], x=[24]) | (Y == 22) & (X < 24),
    ],
    ids=["round the outlines", "half a slice"],
)
def test_parts_of_slices_may_be_known(known):
    assert dice(labels_of(run(BODY, known, known=volume(known.astype(np.uint8)))) > 0, BODY) > 0.93


@pytest.mark.parametrize("seed", range(12))
def test_whatever_is_drawn_holds(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(2, 20, 3))
    field = ndimage.gaussian_filter(random.normal(size=shape), random.uniform(0, 3))
    truth = np.digitize(field, np.quantile(field, [0.5, 0.8])).astype(np.uint8)
    known = random.random(shape) < 0.02 * (seed % 3)
    for axis in [0, *random.integers(3, size=3)]:
        np.moveaxis(known, axis, 0)[random.integers(shape[axis])] = True
    known |= field == field.max()
    spacing = random.uniform(0.3, 4, 3).tolist()
    mask = volume(known.astype(np.uint8), spacing) if seed % 2 else None
    result = complete(volume(field, spacing), volume(truth * known, spacing), known=mask)
    holds = known if seed % 2 else known & (truth > 0)
    np.testing.assert_array_equal(labels_of(result)[holds], truth[holds])
    assert ((array(result.confidence) > 0) & (array(result.confidence) <= 1)).all()


def test_segments_keep_their_values_names_colours_and_layers():
    on, core = planes(z=range(8, 34, 4)), ellipsoid(radii=(9, 5, 5))
    segments = Segment(700, "Organ", (0.1, 0.2, 0.3), "code"), Segment(700, "Lesion", layer=1), Segment(3, "Unused")
    layers = tuple(volume((700 * (own & on)).astype(np.int16)) for own in (BODY, core))
    result = complete(volume(scan_of(BODY) + 50 * core), Segmentation(layers, segments))
    assert result.segmentation.segments == segments
    assert dice(labels_of(result) == 700, BODY) > 0.96
    assert dice(labels_of(result, 1) == 700, core) > 0.9


def test_neither_storage_nor_scale_nor_threads_change_the_result(monkeypatch):
    voxels, drawn = scan_of(PAIR), (PAIR * planes(z=[9, 14, 26, 31])).astype(np.uint8)
    image, labels = (volume(own, (1, 1.2, 1.5), (5, -7, 9), OBLIQUE) for own in (voxels, drawn))
    monkeypatch.setattr(threads, "_count", 1)
    first = complete(image, labels)
    monkeypatch.setattr(threads, "_count", 3)

    def restored(own):
        return sitk.Flip(sitk.PermuteAxes(own, (2, 0, 1)), (True, False, True))

    second = complete(restored(image * 1024), restored(labels))
    assert_same_image(second.segmentation.layers[0], restored(first.segmentation.layers[0]))
    np.testing.assert_allclose(second.next_slice.point, first.next_slice.point, atol=1e-6)
    assert (first.next_slice.axis, second.next_slice.axis) == (2, 0)
    assert second.next_slice.index == SHAPE[0] - 1 - first.next_slice.index
    emptied = complete(restored(image), restored(labels), empty_slices=[(0, SHAPE[0] - 1 - 20)])
    assert not labels_of(emptied)[..., 19].any()


def test_the_next_slice_is_in_the_widest_gap_or_across_a_single_slice():
    result = run(BODY, planes(z=[7, 9, 12, 28, 31, 33]))
    assert (result.next_slice.axis, result.next_slice.view) == (2, "axial")
    assert 17 <= result.next_slice.index <= 23
    assert result.summary[0].endswith(
        f"axial slice at S = {result.next_slice.index} mm (k = {result.next_slice.index})"
    )
    single = run(BODY, planes(z=[20]))
    assert single.next_slice.axis != 2
    assert BODY.take(single.next_slice.index, 2 - single.next_slice.axis).sum() > 300
    assert "single slice" in single.notes[0]


def test_a_slice_that_is_left_empty_ends_the_structure_and_is_not_proposed_again():
    on = planes(z=[7, 9, 12, 15, 18, 21])
    result = run(BODY, on, empty_slices=[(2, 22)])
    assert labels_of(run(BODY, on))[22].any()
    assert not labels_of(result)[22:].any()
    assert result.next_slice.index < 21


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: run(BODY, False), "nothing is drawn on the scan"),
        (
            lambda: complete(volume(scan_of(BODY)), volume(BODY.astype(np.uint8), origin=(500, 0, 0))),
            "nothing is drawn",
        ),
        (lambda: run(BODY, Z == 20, known=volume((Z == 3).astype(np.uint8))), "where the mask of known voxels"),
        (lambda: run(BODY, Z == 20, known=volume(np.zeros(SHAPE, np.uint8))), "the mask is empty"),
        (lambda: run(BODY[20:21], True), "single slice"),
        (lambda: run(BODY, Z == 20, empty_slices=[(2, 40)]), "no slice 40 along axis 2"),
        (lambda: run(BODY, Z == 20, voxels=scan_of(BODY).astype(np.complex64)), "complex"),
        (lambda: complete(volume(scan_of(BODY)), volume(scan_of(BODY))), "whole numbers"),
        (lambda: CompletionParameters(image_weight=-1), "Follow the image must be"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_progress_rises_to_one_and_can_cancel():
    fractions = []
    run(PAIR, planes(z=[12, 20, 28]), progress=Progress(lambda fraction, _: fractions.append(round(fraction, 9))))
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    with pytest.raises(Cancelled):
        run(PAIR, planes(z=[12, 20, 28]), progress=Progress(cancelled=lambda: True))


@pytest.mark.parametrize("known", [[], ["--known", "known.nii.gz"]])
def test_the_command(known, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    on, segment = planes(z=range(8, 34, 4)), Segment(7, "Kidney", (0.5, 0.25, 0.0))
    write_image(volume(scan_of(BODY)), "scan.nii.gz")
    write_image(volume(on.astype(np.uint8)), "known.nii.gz")
    write_segmentation(Segmentation((volume((7 * (BODY & on)).astype(np.uint8)),), (segment,)), "drawn.seg.nrrd")
    options = ["--drawn", "drawn.seg.nrrd", *known, "-o", "out.seg.nrrd", "--confidence", "sure.nii.gz"]
    assert main(["complete", "scan.nii.gz", *options]) == 0
    assert "1 structure completed from 7 slices; draw next: the axial slice" in capsys.readouterr().out
    written = read_segmentation("out.seg.nrrd")
    assert [(own.value, own.name, own.color) for own in written.segments] == [(7, "Kidney", segment.color)]
    assert dice(array(written.layers[0]) == 7, BODY) > 0.96
    assert array(read_image("sure.nii.gz")).min() < 1


def test_a_slice_is_moved_as_scipy_does_it():
    random = np.random.default_rng(0)
    source, motion = random.normal(size=(2, 2, 9, 11)).astype(np.float32)
    places = np.indices((9, 11)) + 1.5 * motion
    expected = [ndimage.map_coordinates(own, places, order=1, mode="nearest") for own in source]
    np.testing.assert_allclose(moved(source, motion, 1.5), expected, atol=1e-5)


@pytest.mark.parametrize("finest", [0, 1])
def test_a_shift_between_slices_is_found(finest):
    texture = 20 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1, 64, 64)), (0, 3, 3), mode="wrap")
    first, second = texture.astype(np.float32), np.roll(texture, (3, -2), (1, 2)).astype(np.float32)
    motion = motion_between(first, second, 0.5, 0.01, 2, finest, 3)
    np.testing.assert_allclose(np.median(motion, axis=(1, 2)), (3, -2), atol=0.2)


def test_radial_sums_are_those_of_cubed_distances():
    random = np.random.default_rng(0)
    centres, weights, points = random.normal(size=(3, 7)), random.normal(size=7), random.normal(size=(3, 5))
    np.testing.assert_allclose(radial_sums(centres, weights, points), cdist(points.T, centres.T) ** 3 @ weights)


def test_structures_whose_boxes_all_fill_the_scan_take_few_bytes_for_each_voxel(set_threads):
    set_threads(1)
    _z, y, x = np.indices((80, 96, 96))
    slanted = ((y - x) % 96 // 6 + 1).astype(np.uint8) * ((y - x) % 6 < 3)
    slanted[np.arange(80) % 4 > 0] = 0
    scan, drawn = volume(scan_of(slanted)), volume(slanted)
    run(BODY, planes(z=(12, 20, 28)), SHAPES_ONLY)  # for the imports
    tracemalloc.start()
    try:
        result = complete(scan, drawn, SHAPES_ONLY)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.summary[0].startswith("16 structures completed")
    assert peak / slanted.size / 16 < 7  # bytes for each voxel and structure
