"""Corrections hold where they were made, spread to the slices round them, and stay near the error."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage, optimize

import priorseg
from benchmarks import correction_fitting
from benchmarks.corrections import Structure
from core import phantoms
from core.phantoms import array
from priorseg.alternatives import Alternatives
from priorseg.assessment import Assessment, Concern, ConcernCode
from priorseg.cli import main
from priorseg.correction import priors
from priorseg.correction.boundary_classifier import cues_at
from priorseg.correction.features import describe, signed_distance
from priorseg.correction.gaussian_process import BoundaryProcess
from priorseg.correction.local_correction import Evidence
from priorseg.errors import InputError
from priorseg.geometry.grids import image_like, resample_labels
from priorseg.result import Result
from priorseg.sampling import Grid, Volume
from priorseg.segments.segmentation import Segment, Segmentation

ORGAN, NEIGHBOUR = Segment(5, "Organ"), Segment(300, "Neighbour")


def labels_of(item):
    return getattr(item, "segmentation", item).layers[0]


def ball(center, radius, shape=(48, 48, 48)):
    return radius > np.linalg.norm(np.indices(shape).T - center, axis=-1).T


def scan_of(mask, seed=0):
    return sitk.GetImageFromArray((100 * mask + np.random.default_rng(seed).normal(0, 12, mask.shape)).astype("f4"))


def outlined(image, organ, neighbour=False):
    labels = np.where(organ, ORGAN.value, neighbour * NEIGHBOUR.value).astype(np.uint16)
    return Segmentation((image_like(labels, image),), (ORGAN, NEIGHBOUR))


def only(image, index):
    known = np.zeros(image.GetSize()[::-1], np.uint8)
    known[index] = 1
    return image_like(known, image)


def corrected(image, start, truth, index, **options):
    return array(labels_of(priorseg.correct(image, start, truth, only(image, index), **options)))


def bumpy(scale=1):
    """A ball with a bump on either side, and the ball alone."""
    shape = (48 * scale,) * 3
    body, first, second = (
        ball(np.multiply((24, 24, x), scale), r * scale, shape) for x, r in ((24, 12), (36, 6), (12, 6))
    )
    return body | first | second, body


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_redrawn_slice_holds_and_corrects_the_other_slices(axis, scale):
    truth, start = bumpy(scale)
    image, plane = scan_of(truth), (slice(None),) * axis + (24 * scale,)
    found = corrected(image, outlined(image, start), outlined(image, truth), plane) == ORGAN.value
    np.testing.assert_array_equal(found[plane], truth[plane])
    start[plane] = truth[plane]
    assert (found != truth).sum() < 0.5 * (start != truth).sum()


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_click_mends_its_own_error_and_leaves_the_far_one(is_inside):
    truth, start = bumpy()[:: 1 if is_inside else -1]
    image = scan_of(truth)
    found = corrected(image, outlined(image, start), outlined(image, truth), (24, 24, 39)) == ORGAN.value
    assert found[24, 24, 39] == is_inside
    assert (found != truth)[..., 24:].sum() < 0.6 * (start != truth)[..., 24:].sum()
    np.testing.assert_array_equal(found[..., :22], start[..., :22])
    assert ndimage.label(found)[1] == 1


def test_a_neighbour_gives_way_and_follows_unless_it_is_completed():
    whole, left = ball((24, 24, 24), 16), np.indices((48,) * 3)[2] < 24
    image = scan_of(whole & left)
    truth = outlined(image, whole & left, whole)
    for shift, click in ((-4, (24, 24, 22)), (4, (24, 24, 25))):
        start = outlined(image, whole & np.roll(left, shift, axis=2), whole)
        found, before = corrected(image, start, truth, click), array(labels_of(start))
        assert found[click] == array(labels_of(truth))[click]
        assert (found != before).sum() > 50
        assert found[ball((24, 24, 24), 11)].all()  # no gap opens between them
        kept = corrected(image, start, truth, click, completed=[NEIGHBOUR])
        np.testing.assert_array_equal(kept == NEIGHBOUR.value, before == NEIGHBOUR.value)


def test_a_slice_that_is_wrong_all_round_corrects_most_of_the_structure():
    truth, start = ball((24, 24, 24), 13), ball((24, 24, 24), 15)
    image = scan_of(truth)
    found = corrected(image, outlined(image, start), outlined(image, truth), 24) > 0
    assert (found != truth).sum() < 0.2 * (start != truth).sum()


def test_the_classifier_sees_the_same_cues_inside_as_outside_and_only_open_cells():
    random, mask = np.random.default_rng(0), ball((8, 8, 8), 5, (16,) * 3)
    inside = Volume(mask[None].astype("f4"), Grid.of_indices(mask.shape))
    own = describe(inside, random.normal(size=inside.array.shape).astype("f4"), None, None, 1.0)
    other = own._replace(**{name: -getattr(own, name) for name in ("depth", "smooth_depth", "likeness", "opinions")})
    moved, sides = random.normal(size=mask.shape), random.choice([-1, 0, 1], mask.shape, p=(0.02, 0.96, 0.02))
    first, second = (
        cues_at(sides == 0, features, sign * moved, sign * sides, np.abs(moved), inside.grid)
        for features, sign in ((own, 1), (other, -1))
    )
    np.testing.assert_allclose(first.rows, second.rows, atol=1e-6)
    assert len(first.cells) > 500
    assert not sides.flat[first.cells].any()


def test_the_fitted_classifier_learns_from_examples_and_is_printed_as_a_module():
    truth, start = (own[12:37, 12:37] for own in bumpy())
    evidence, random = Evidence(array(scan_of(truth))[None], np.ones(3)), np.random.default_rng(0)
    examples = correction_fitting.examples_of([Structure(start.astype("u1"), 1, truth, evidence)], random)[::20]
    exec(correction_fitting.as_module(correction_fitting.fitted([examples])), module := {})
    (kinds, odds, is_wrong), rows = examples[:, :3].T, examples[:, 3:]
    found = module["NETWORK"].predict(rows, kinds.astype(int), odds)
    assert set(kinds) == {0, 1}
    assert ((found > 0) != is_wrong).mean() < 0.8 * is_wrong.mean()


def test_the_atlas_that_agrees_with_a_slice_shapes_the_others():
    """The image shows nothing, and the right outline leaves the drawn slice at a slant."""
    start, image = ball((24, 24, 24), 12), scan_of(np.zeros((48,) * 3))
    slanted = [start | ball((24 + z, 24, 34), 6) | ball((24, 24 + z, 34), 3) for z in (4, -4)]
    truth, to_patient = slanted[0], np.eye(4)[[2, 1, 0, 3]]
    atlases = Alternatives.of(
        np.uint16([start, *slanted]), Grid.of_indices(start.shape), to_patient, np.eye(2)[::-1] > 0
    )
    errors = [
        (
            (corrected(image, Result(outlined(image, start), alternatives=own), outlined(image, truth), 24) > 0)
            != truth
        ).sum()
        for own in (None, atlases)
    ]
    assert errors[1] < 0.85 * errors[0]


@pytest.mark.parametrize("seed", range(6))
def test_any_marks_hold_exactly_and_a_second_time_change_nothing(seed):
    random = np.random.default_rng(seed)
    shape = [(20, 24, 28), (1, 40, 30), (4, 30, 30)][seed % 3]
    noise = ndimage.gaussian_filter(random.normal(size=(2, 3, *shape)), (0, 0, 3, 3, 3))
    (start, truth), voxels = noise.argmax(axis=1), random.normal(size=(*shape, 2)).astype("f4")
    voxels[0, 0, 0] = np.nan
    image = sitk.GetImageFromArray(voxels, isVector=True)
    image.SetSpacing((0.7, 0.7, [0.7, 1, 6][seed % 3]))
    start, truth = (outlined(image, own == 1, own == 2) for own in (start, truth))
    known = random.random(shape) < [0.002, 0.3][seed // 3]
    known[:, 9] = True
    once = priorseg.correct(image, start, truth, only(image, known))
    np.testing.assert_array_equal(array(labels_of(once))[known], array(labels_of(truth))[known])
    assert once.corrected == (ORGAN, NEIGHBOUR)
    assert priorseg.correct(image, once, truth, only(image, known)).corrected == ()


def test_a_click_starts_a_structure_that_was_not_found():
    truth = ball((24, 24, 24), 5)
    image = scan_of(truth)
    found = corrected(image, outlined(image, truth & False), outlined(image, truth), (24, 24, 24)) > 0
    assert (found & truth).sum() > max(20, 5 * (found & ~truth).sum())


def test_the_way_that_files_are_stored_and_threads_change_nothing(set_threads):
    truth, start = bumpy()
    image = scan_of(truth)
    parts = image, labels_of(outlined(image, start)), labels_of(outlined(image, truth)), only(image, 23)
    results = []
    for count, store in ((1, sitk.Image), (2, lambda own: sitk.Flip(sitk.PermuteAxes(own, (2, 0, 1)), (True,) * 3))):
        set_threads(count)
        scan, first, second, known = map(store, parts)
        result = priorseg.correct(scan, *(Segmentation((own,), (ORGAN,)) for own in (first, second)), known)
        results.append(array(resample_labels(labels_of(result), image)))
    np.testing.assert_array_equal(*results)


def test_without_a_mask_only_labelled_voxels_hold_and_names_decide():
    truth, start = bumpy()
    image, stroke = scan_of(truth), np.zeros(truth.shape, np.uint8)
    stroke[24, 24, 36:40] = 1
    drawn = Segmentation((image_like(stroke, image),), (Segment(1, "organ"), Segment(2, "Never used")))
    found = array(labels_of(priorseg.correct(image, outlined(image, start), drawn))) == ORGAN.value
    assert found[stroke > 0].all()
    assert found[23, 24, 37]
    assert (start & ~found).sum() < 10

    with pytest.raises(InputError, match="the drawing has Liver, which is none of the structures: Organ, Neighbour"):
        priorseg.correct(image, outlined(image, start), replace(drawn, segments=(Segment(1, "Liver"),)))
    with pytest.raises(InputError, match="nothing is drawn within the scan"):
        priorseg.correct(image, outlined(image, start), outlined(image, start & False))
    with pytest.raises(InputError, match="does not lie on the scan's grid"):
        priorseg.correct(image[1:], outlined(image, start), drawn)


def test_a_filled_slice_without_a_mask_does_not_inflate_the_structure():
    truth, start = ball((24, 24, 24), 12), ball((24, 24, 23), 12)
    image = scan_of(truth)
    drawn = outlined(image, truth & (array(only(image, 24)) > 0))
    found = array(labels_of(priorseg.correct(image, outlined(image, start), drawn))) > 0
    assert (found != truth).sum() < (start != truth).sum()
    assert (found & ~truth & ~start).sum() < 0.02 * truth.sum()


@pytest.mark.parametrize("order", [1, -1])
def test_a_click_that_moves_a_shared_border_opens_no_hole_in_either_order(order):
    whole, left = ball((24, 24, 24), 9), np.indices((48,) * 3)[2] < 28
    image = scan_of(whole)
    start = replace(outlined(image, whole & left, whole), segments=(ORGAN, NEIGHBOUR)[::order])
    drawn = outlined(image, whole & False, array(only(image, (24, 30, 25))) > 0)
    found = array(labels_of(priorseg.correct(image, start, drawn)))
    assert found[24, 30, 26] == NEIGHBOUR.value
    assert found[whole].all()


def test_a_corrected_result_keeps_what_is_still_true_and_doubtful_drawings_are_refused():
    truth, start = bumpy()
    image, cut = scan_of(truth), Concern(ConcernCode.CUT_OFF, "cut off")
    result = Result(
        outlined(image, start),
        probabilities=(image_like(start.astype("f4"), image), image * 0),
        assessed={ORGAN: Assessment(0.8, (0.7, 0.9), (cut,)), NEIGHBOUR: Assessment(0.5)},
    )
    found = priorseg.correct(image, result, outlined(image, truth), only(image, 24))
    assert found.assessments == {ORGAN: Assessment(concerns=(cut,)), NEIGHBOUR: Assessment(0.5)}
    np.testing.assert_array_equal(array(found.probabilities[0]), array(labels_of(found)) > 0)
    assert priorseg.correct(image, result, outlined(image, truth), completed=["organ"]).corrected == ()

    elsewhere = outlined(phantoms.moved(image, np.eye(3), (500, 0, 0)), truth)
    unnamed = replace(outlined(image, truth), segments=(Segment(ORGAN.value, "Segment_1"),))
    for message, arguments, options in (
        ("lies outside the scan", (elsewhere, only(image, 24)), {}),
        ("has Segment_1, which is none", (unnamed,), {}),
        ("no segment liver", (unnamed,), {"completed": ["liver"]}),
        ("as from read_segmentation", (image,), {}),
    ):
        with pytest.raises(InputError, match=message):
            priorseg.correct(image, result, *arguments, **options)


def test_the_process_finds_the_minimum_that_a_general_solver_does():
    random, mask = np.random.default_rng(0), ball((8, 8, 8), 5, (16,) * 3)
    inside = Volume(mask[None].astype("f4"), Grid.of_indices(mask.shape))
    features = describe(inside, random.normal(size=inside.array.shape).astype("f4"), None, None, 1.0)
    marks = features.at_cells(random.choice(mask.size, 25, replace=False))
    sides, needed = random.choice([-1.0, 1.0], 25), random.normal(size=25)
    prior = priors.OUTLINE._replace(caution=1e-9)
    process = BoundaryProcess(prior, 8.0, marks, sides, needed, 1.0)
    covariance = process._covariance(*[process._terms(marks)] * 2).astype(float)

    def cost(weights):
        moved = covariance @ weights
        return weights @ moved + np.square(np.maximum(needed - sides * moved, 0)).sum() / prior.noise

    expected = covariance @ optimize.minimize(cost, np.zeros(25), tol=1e-10).x
    np.testing.assert_allclose(process.displacement(marks), expected, atol=0.03)


def test_signed_distances_are_those_of_scipy():
    mask, steps = ball((5, 9, 9), 4, (12, 20, 20)), np.array([3.0, 1, 1])
    inside, outside = (ndimage.distance_transform_edt(own, steps) for own in (mask, ~mask))
    np.testing.assert_allclose(signed_distance(mask, steps), np.where(mask, inside - 0.5, 0.5 - outside), atol=1e-5)


def test_the_command_takes_a_drawing(tmp_path, capsys):
    scan = phantoms.middle_slice(phantoms.scan(), depth=8)
    phantoms.write_folder(tmp_path / "cases", [phantoms.middle_slice(own, depth=8) for own in phantoms.atlases()[:3]])
    grown = sitk.GrayscaleDilate(labels_of(scan), (2, 2, 0))
    for name, image in (("scan", scan.image), ("other", scan.image), ("drawn", grown), ("known", only(grown, 4))):
        priorseg.write_image(image, tmp_path / f"{name}.nii.gz")
    common = ["segment", f"{tmp_path}/scan.nii.gz", "--library", f"{tmp_path}/cases"]
    drawn, known = (["--" + name, f"{tmp_path}/{name}.nii.gz"] for name in ("drawn", "known"))
    assert main([*common, "-o", f"{tmp_path}/plain.nii.gz"]) == 0
    assert main([*common, *drawn, *known, "-o", f"{tmp_path}/drawn-in.nii.gz"]) == 0
    plain, found = (array(priorseg.read_image(tmp_path / f"{name}.nii.gz")) for name in ("plain", "drawn-in"))
    np.testing.assert_array_equal(found[4], array(grown)[4])
    assert (found[3] != array(grown)[3]).sum() < 0.6 * (plain[3] != array(grown)[3]).sum()

    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        main([*common, *known, "-o", f"{tmp_path}/bad.nii.gz"])
    assert main([*common[:2], f"{tmp_path}/other.nii.gz", *common[2:], *drawn, "-o", f"{tmp_path}/many"]) == 1
    errors = capsys.readouterr().err
    assert "--known needs --drawn" in errors
    assert "a drawing belongs to one scan, and there are 2" in errors
