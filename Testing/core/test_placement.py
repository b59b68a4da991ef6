"""Finding the anatomy at any size and among distractions, with all of a library's cases together."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from core import phantoms
from core.phantoms import array, dice, labels_of
from priorseg.library import build_library, find_suspects, library_from_cases, open_library, segment
from priorseg.library.atlas import CoarseAtlas, prepare_atlas
from priorseg.library.label_alignment import LabelledPoints, align_by_labels
from priorseg.progress import Progress
from priorseg.sampling import transform_points
from priorseg.sampling.matrices import affine, rotation
from priorseg.segments.segmentation import Case, Segment, Segmentation


def rings(seed, heads, shape=(160, 200)):
    """Bright rings of the given (row, column, radius) in speckle, among bright streaks. The first ring is outlined."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(shape)
    streaks = ndimage.gaussian_filter(random.normal(size=shape), (2, 9))
    picture = 0.3 + 0.25 * np.maximum(streaks / streaks.std(), 0)
    distances = [np.hypot((rows - row) * 1.15, columns - column) / radius for row, column, radius in heads]
    for distance in distances:
        picture = np.where(distance < 1, 0.25, picture) + 0.7 * np.exp(-(((distance - 0.95) / 0.07) ** 2))
    picture *= np.exp(ndimage.gaussian_filter(random.normal(size=shape), 1))
    image, labels = (sitk.GetImageFromArray(own[None]) for own in (picture.astype("f4"), np.uint8(distances[0] < 1)))
    return Case(f"ring-{seed}", image, Segmentation((labels,), (Segment(1),)))


@cache
def ring_library():
    random = np.random.default_rng(0)
    places = [(random.uniform(60, 100), random.uniform(60, 140), random.uniform(28, 44)) for _ in range(8)]
    return library_from_cases([rings(seed, [place]) for seed, place in enumerate(places)])


def sample_of(case):
    atlas = CoarseAtlas.of(prepare_atlas(case))
    return LabelledPoints(atlas.image, atlas.label_grid, atlas.points, atlas.codes.astype(int))


@pytest.mark.parametrize("seed", range(4))
def test_labels_give_back_the_size_and_the_turn_between_two_cases(seed):
    random, reference = np.random.default_rng(seed), sample_of(phantoms.scan())
    size = 2 ** random.uniform(-1, 1)
    true = affine(size * rotation(seed % 3, random.uniform(-0.4, 0.4)), random.uniform(-50, 50, 3))
    expected = transform_points(true, reference.points)
    found = align_by_labels(reference, replace(reference, points=expected))
    assert np.linalg.norm(transform_points(found, reference.points) - expected, axis=1).max() < 3 * size


def test_cases_that_share_no_structure_are_not_aligned():
    reference = sample_of(phantoms.scan())
    assert align_by_labels(reference, replace(reference, structures=reference.structures + 10)) is None


@pytest.mark.parametrize("head", [(45, 150, 19), (90, 70, 36), (80, 100, 70)])
def test_a_structure_is_found_whole_from_half_to_double_size(head):
    case = rings(20, [head])
    result = segment(case.image, ring_library())
    assert dice(labels_of(result), labels_of(case), [1]) > 0.93
    inside = array(labels_of(result))[0]
    assert (ndimage.label(inside)[1], ndimage.label(inside == 0)[1]) == (1, 1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_point_chooses_between_like_structures(order):
    heads = [(60, 52, 36), (100, 145, 30)][::order]
    case, (row, column, radius) = rings(21, heads), heads[0]
    result = segment(case.image, ring_library(), point=(column + radius / 2, row, 0))
    assert dice(labels_of(result), labels_of(case), [1]) > 0.93


def test_a_point_also_moves_a_built_librarys_template_to_the_smaller_of_two_like_structures(tmp_path):
    def discs(seed, places):
        (rows, columns), random = np.indices((120, 200)), np.random.default_rng(seed)
        inside = [np.hypot((rows - 60) * 1.3, columns - column) < radius for column, radius in places]
        eyes = [np.hypot(rows - 55, columns - column - radius / 3) < radius / 4 for column, radius in places]
        picture = 0.3 + 0.6 * np.any(inside, axis=0) - 0.4 * np.any(eyes, axis=0) + random.normal(0, 0.03, rows.shape)
        image, labels = (sitk.GetImageFromArray(own[None]) for own in (picture.astype("f4"), np.uint8(inside[0])))
        return Case(f"disc-{seed}", image, Segmentation((labels,), (Segment(1),)))

    cases = library_from_cases([discs(seed, [(90 + 4 * seed, 24 + seed % 3)]) for seed in range(5)])
    library, case = build_library(cases, tmp_path, learning=False), discs(9, [(55, 20), (125, 25)])
    assert dice(labels_of(segment(case.image, library, point=(55, 62, 0))), labels_of(case), [1]) > 0.95


@pytest.mark.parametrize("seed", range(30, 33))
def test_cases_that_were_put_in_one_place_do_not_vouch_for_a_scan_without_the_structure(seed):
    assert segment(rings(seed, [(-500, -500, 30)]).image, ring_library()).failure


@pytest.mark.parametrize("size", [0.5, 2.0])
def test_a_head_of_half_or_double_size_is_segmented(size):
    case = phantoms.with_geometry(phantoms.scan(), lambda image: phantoms.stretched(image, size))
    assert dice(labels_of(segment(case.image, phantoms.library())), labels_of(case)) > 0.9


def test_a_template_that_cannot_stand_for_its_cases_is_not_used(data, tmp_path):
    cases = open_library(data / "fetal-head-us" / "library")
    case, folder = cases.case(cases.names[10]), cases.only(cases.names[::3])
    built, messages = build_library(folder, tmp_path / "built", learning=False), set()
    result = segment(case.image, built, progress=Progress(lambda _, message: messages.add(message)))
    assert "Choosing atlases" not in messages
    assert dice(labels_of(result), labels_of(segment(case.image, folder)), [1]) > 0.995
    assert dice(labels_of(result), labels_of(case), [1]) > 0.95


def test_sound_cases_of_unusual_size_are_no_suspects_but_a_misplaced_outline_is():
    cases = [rings(seed, [(80, 100, radius)]) for seed, radius in enumerate((40, 20, 36, 44, 70, 38, 34, 42))]
    assert find_suspects(library_from_cases(cases)) == {}
    cases[3] = replace(cases[3], segmentation=rings(0, [(50, 135, 44)]).segmentation)
    assert list(find_suspects(library_from_cases(cases))) == [cases[3].name]
