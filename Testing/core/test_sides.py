"""Left and right follow the patient, or the result is marked as failed."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from core import phantoms
from core.phantoms import array, atlases, center_of, cropped, dice, labels_of, moved, rotation, scan, with_geometry
from priorseg.fusion.parameters import FusionParameters
from priorseg.library import library_from_cases, open_library, segment
from priorseg.registration import register
from priorseg.registration.header_faults import turn_against_headers
from priorseg.registration.midline import patient_side
from priorseg.sampling.matrices import affine
from priorseg.segments.laterality import Side
from priorseg.segments.segmentation import Segment

QUICK = FusionParameters("vote", atlases=5)
TRUTH = labels_of(scan())


def reversed_axis(image, axis):
    return moved(image, np.diag(np.where(np.arange(3) == axis, -1, 1)))


def crops_of(values, name=None):
    cases = [cropped(case, values) for case in atlases()]
    segments = tuple(Segment(value, name) for value in values)
    return library_from_cases([replace(c, segmentation=replace(c.segmentation, segments=segments)) for c in cases])


@pytest.mark.parametrize("degrees", [0, 40, 90, 180])
def test_the_turn_is_measured_between_any_two_headers(degrees):
    source, target = (affine(rotation(axis, 70), np.ones(3)) for axis in ((1, 2, 3), (3, 0, 1)))
    in_patient = affine(1.3 * rotation((0, 1, 1), degrees), np.zeros(3))
    matrix = np.linalg.inv(target) @ in_patient @ source
    assert turn_against_headers(matrix, source, target) == pytest.approx(degrees, abs=1e-4)


@pytest.mark.parametrize(("values", "side"), [([2], Side.RIGHT), ([3], Side.LEFT), ([1], None), ([2, 3], None)])
def test_the_side_is_found_wherever_the_scan_is_centred(values, side):
    def disguise(image):
        return moved(
            sitk.Flip(sitk.ConstantPad(image, [60, 0, 0], [0, 0, 0]), [True, False, True]), np.eye(3), (400, 0, 0)
        )

    mask = phantoms.with_voxels(TRUTH, lambda voxels: np.isin(voxels, values).astype(np.uint8))
    assert patient_side(disguise(scan().image), disguise(mask)) is side


def test_a_scan_with_a_reversed_axis_fails_and_names_the_header():
    image = reversed_axis(scan().image, 2)
    result = segment(image, phantoms.library(), QUICK)
    assert "reversed axis in its header" in result.failure
    assert set(result.reliability.values()) == {0}
    assert "reversed axis in its header" in register(scan().image, image).failure


def test_a_slice_that_is_upside_down_fails_only_if_it_has_sides():
    def coronal(case):
        row = int(np.argwhere(array(labels_of(case)) > 1)[:, 1].mean())
        return with_geometry(case, lambda image: image[:, row : row + 1])

    upside_down = phantoms.with_voxels(coronal(scan()).image, lambda voxels: voxels[::-1].copy())
    cases = list(map(coronal, atlases()))
    assert "turned by half" in segment(upside_down, library_from_cases(cases), QUICK).failure
    ventricles = library_from_cases([phantoms.relabelled(case, {2: 0, 3: 0}) for case in cases])
    assert segment(upside_down, ventricles, QUICK).failure is None


@pytest.mark.parametrize(("degrees", "noted"), [(30, False), (90, True)])
def test_a_tilted_scan_does_not_fail(degrees, noted):
    result = segment(moved(scan().image, rotation((1, 0, 0), degrees)), phantoms.library(), QUICK)
    assert (result.failure, any("quarter turn" in note for note in result.notes)) == (None, noted)


def test_a_case_with_a_reversed_axis_is_left_out():
    first, *others = atlases()
    library = library_from_cases([with_geometry(first, lambda image: reversed_axis(image, 2)), *others])
    result = segment(scan().image, library, QUICK)
    assert (list(result.left_out), result.failure) == ([first.name], None)


@pytest.mark.parametrize("name", ["left-atrium/library", "hippocampus/library-20"])
@pytest.mark.parametrize("axis", [0, 2])
def test_anatomy_with_a_side_of_its_own_fails_when_flipped(data, name, axis):
    library = open_library(data / name)
    image = reversed_axis(library.case(library.names[-1]).image, axis)
    assert "only in mirror image" in segment(image, library.only(library.names[:5]), QUICK).failure


def test_a_suspicion_of_a_flip_fails_no_result_that_fits_better_as_it_is(data, monkeypatch):
    monkeypatch.setattr("priorseg.library.sides.fits_only_mirrored", lambda *_arguments: True)
    library = open_library(data / "hippocampus/library-20")
    assert segment(library.case(library.names[-1]).image, library.only(library.names[:5]), QUICK).failure is None


def test_crops_of_both_caudates_keep_their_sides_at_a_point(data):
    def caudates(name):
        case = brains.case(name)
        layer = phantoms.with_voxels(labels_of(case), lambda voxels: voxels * np.isin(voxels, (11, 50)))
        segments = (Segment(11), Segment(50))
        return replace(case, segmentation=replace(case.segmentation, layers=(layer,), segments=segments))

    def crop(case):
        box = tuple(slice(int(axis.min()) - 7, int(axis.max()) + 8) for axis in np.nonzero(array(labels_of(case))))
        return with_geometry(case, lambda image: image[box[::-1]])

    brains = open_library(data / "brain/library")
    library, case = (
        library_from_cases([crop(caudates(name)) for name in brains.names[:3]]),
        caudates(brains.names[5]),
    )
    result = segment(case.image, library, QUICK, point=center_of(case, [11, 50]))
    assert result.segmentation.segments == case.segmentation.segments
    assert min(dice(labels_of(result), labels_of(case), [value]) for value in (11, 50)) > 0.6


@pytest.mark.parametrize(("value", "side"), [(2, "right"), (3, "left")])
def test_crops_without_a_side_give_results_that_say_theirs(value, side):
    result = segment(scan().image, crops_of([2], "Nucleus"), QUICK, point=center_of(scan(), [value]))
    assert (result.failure, [item.name for item in result.reliability]) == (None, [f"Nucleus ({side})"])
    assert dice(labels_of(result), labels_of(phantoms.relabelled(scan(), {2: 0, value: 2})), [2]) > 0.8


@pytest.mark.parametrize(("right", "left"), [("NucleusRight", "NucleusLeft"), ("rh.nucleus", "lh.nucleus")])
def test_crops_that_are_named_for_one_side_fail_on_the_other(right, left):
    library = crops_of([2], right)
    own, other = (segment(scan().image, library, QUICK, point=center_of(scan(), [value])) for value in (2, 3))
    assert (own.failure, own.segmentation.segments[0].name) == (None, right)
    assert (f"so it is not {right}" in other.failure, other.segmentation.segments[0].name) == (True, left)
