"""The U-Net, what it is shown of a scan, and how its opinion is blended with the atlases'."""

import numpy as np
import pytest
from scipy import ndimage

from core import phantoms
from priorseg.fusion.blending import Opinions, opinions_in
from priorseg.fusion.stack import FusedLabels
from priorseg.learning.patches import Batch, TrainingCase, random_batch
from priorseg.learning.plan import NetworkView, Plan
from priorseg.learning.unet import UNet, _convolution
from priorseg.sampling import Grid, Scan, Volume, Warp
from priorseg.sampling.grid import whole_box
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.sampling.matrices import affine, cube_rotations, rotation

ANCHORS = np.zeros((1, 3))


@pytest.fixture
def training():
    pytest.importorskip("torch")
    from priorseg.learning import unet_training

    with unet_training.one_thread_each():
        yield unet_training


@pytest.mark.parametrize("planes", [1, 3])
def test_a_convolution_is_scipys_correlation_summed_over_the_channels(planes):
    random = np.random.default_rng(0)
    values, kernel = random.standard_normal((5, 6, 7, 3), "f4"), random.standard_normal((2, 3, planes, 3, 3), "f4")
    expected = [sum(ndimage.correlate(values[..., c], own[c], mode="constant") for c in range(3)) for own in kernel]
    assert _convolution(values, kernel) == pytest.approx(np.stack(expected, axis=-1), abs=1e-4)


def stripes(network, random, judged=(True, True, True)):
    """Bright voxels are class 1 and dark ones class 2."""
    shape = (2, 1, 32, 32) if network.is_flat else (2, 16, 16, 16)
    image = 8 * ndimage.gaussian_filter(random.normal(size=shape), (0, 1.5, 1.5, 1.5))
    image /= image.std()
    labels = np.select([image > 0.6, image < -0.6], [1, 2]).astype(np.uint16)
    return Batch(image[..., None].astype("f4"), labels, np.arange(3), np.array([judged] * 2))


def odds_of(network, weights, image):
    features = network.features(weights, np.moveaxis(image, -1, 0))
    return np.tensordot(weights["head.matrix"], features, 1) + weights["head.shift"].reshape(-1, 1, 1, 1)


@pytest.mark.parametrize("is_flat", [True, False])
def test_a_network_learns_and_numpy_then_gives_pytorchs_features(training, is_flat, monkeypatch):
    monkeypatch.setattr(training, "has_bfloat16", lambda: False)
    network, random = UNet(1, 3, is_flat), np.random.default_rng(0)
    trainer = training.Trainer(network, network.initial_weights(random))
    for step in range(60):
        trainer.step(stripes(network, random), 1 - step / 60, is_settled=step > 30)
    new = stripes(network, random)
    in_numpy = network.features(trainer.weights, np.moveaxis(new.images[0], -1, 0))
    assert (
        pytest.approx(np.array(trainer.features(new.images)[0].tolist()), abs=2e-3)
        == in_numpy.reshape(len(in_numpy), -1).T
    )
    assert (odds_of(network, trainer.weights, new.images[0]).argmax(axis=0) == new.labels[0]).mean() > 0.9


def test_unknown_voxels_and_classes_that_were_not_outlined_teach_nothing(training):
    network, random = UNet(1, 3, True), np.random.default_rng(0)
    start, batch = network.initial_weights(random), stripes(network, random, judged=(True, True, False))
    start["head.matrix"] = random.standard_normal(start["head.matrix"].shape, "f4")
    batch.labels[batch.labels == 2] = 0
    trainer = training.Trainer(network, start)
    trainer.step(batch, 1)
    assert (trainer.weights["head.matrix"] != start["head.matrix"]).all(axis=1).tolist() == [True, True, False]
    trainer = training.Trainer(network, start)
    assert trainer.step(batch._replace(labels=np.full_like(batch.labels, ABSTAIN)), 1) == 0
    assert np.array_equal(trainer.weights["head.matrix"], start["head.matrix"])


def plan_for(shape, spacing, thinnest=5.0, anchors=ANCHORS):
    grid = Grid(shape, np.array(spacing, float), np.zeros(3))
    return Plan.of(grid, 1, np.array([np.zeros(3), grid.extent - grid.spacing]), thinnest, anchors), grid


@pytest.mark.parametrize(
    ("shape", "spacing", "thinnest", "axes", "is_flat", "pixel"),
    [
        ((40, 50, 36), (1, 1, 1), 2, (0, 1, 2), False, 1),
        ((80, 9, 80), (1.5, 10, 1.5), 2.5, (1, 0, 2), True, 1.5),
        ((1, 385, 385), (1, 0.25, 0.25), 30, (0, 1, 2), True, 1),
        ((1, 513, 513), (1, 0.25, 0.25), 0.2, (0, 1, 2), True, 0.25),
        ((65, 257, 257), (4, 1, 1), 30, (0, 1, 2), False, 4),
    ],
)
def test_the_plan_follows_the_slices_and_the_thinnest_structure(shape, spacing, thinnest, axes, is_flat, pixel):
    plan, _ = plan_for(shape, spacing, thinnest)
    assert (tuple(plan.axes), plan.is_flat, plan.finest) == (axes, is_flat, pytest.approx(pixel))
    assert not (np.array(plan.patch) % plan.network(2).multiple).any()


@pytest.mark.parametrize("seed", range(6))
def test_a_scan_that_lies_nearly_square_keeps_its_voxels_and_any_other_is_turned_upright(seed):
    random, (plan, grid) = np.random.default_rng(seed), plan_for((40, 40, 40), (1, 1, 1), 1)
    square = random.choice(cube_rotations())
    nearly = affine(1.1 * square @ rotation(seed % 3, 0.2), random.normal(size=3))
    assert plan.lattice(nearly, grid)[:3, :3] == pytest.approx(square)
    turned = affine(2 * square @ rotation(seed % 3, 0.6), random.normal(size=3))
    assert plan.lattice(turned, grid)[:3, :3] == pytest.approx(turned[:3, :3])


def test_thick_slices_stay_in_their_plane_and_those_of_another_plane_do_not_fit():
    plan, grid = plan_for((9, 80, 80), (10, 1.5, 1.5))
    lattice = plan.lattice(affine(rotation(0, 0.7) @ rotation(1, 0.2), np.zeros(3)), grid)
    assert lattice[:3, :3] == pytest.approx(rotation(0, 0.7) * plan.spacing, abs=0.03)
    assert (lattice[0, 1:3] == 0).all()
    assert plan.fits(np.eye(4), grid)
    assert not plan.fits(affine(rotation(1, np.pi / 2), np.zeros(3)), grid)


def test_a_view_does_not_depend_on_the_scale_of_intensities():
    image, (plan, _) = phantoms.scan().image, plan_for((40, 40, 40), (1, 1, 1))
    scans = Scan(image), Scan(phantoms.with_voxels(image, lambda voxels: 700 * voxels.astype("f4") - 90))
    points = scans[0].overview.grid.corners()
    plan = Plan(**vars(plan) | {"anchors": np.random.default_rng(0).uniform(points.min(0), points.max(0), (500, 3))})
    first, second = (NetworkView.of(plan, scan, np.eye(4), points).volume.array for scan in scans)
    assert first.std() > 0.3
    assert first == pytest.approx(second, abs=1e-3)


@pytest.mark.parametrize(("shape", "spacing"), [((40, 44, 36), (1, 1, 1)), ((8, 70, 60), (8, 1, 1))])
def test_augmented_patches_differ_and_their_labels_stay_on_their_images(shape, spacing):
    random, (plan, grid) = np.random.default_rng(0), plan_for(shape, spacing, 1)
    labels = (ndimage.gaussian_filter(random.normal(size=shape), 5 / np.array(spacing)) > 0).astype(np.uint16)
    view = NetworkView(plan, Volume(6 * labels[None].astype("f4") - 3, grid), np.eye(4))
    points = [np.argwhere(labels) * grid.spacing]
    case = TrainingCase(view, labels, grid, np.arange(ABSTAIN + 1, dtype=np.uint16), np.ones(2, bool), points)
    shapes = [Volume(random.normal(0, 3, (3, 3, 3, 3)).astype("f4"), Grid((3, 3, 3), grid.extent / 2, grid.origin))]
    shapes.append(Warp().displacement_on(grid.cells()))
    batches = [random_batch([case], shapes, random) for _ in range(5)]
    for batch in batches:
        known = batch.labels != ABSTAIN
        assert known.mean() > 0.3
        assert ((batch.images[..., 0] > 0) == batch.labels)[known].mean() > 0.97
    assert len({batch.labels.tobytes() for batch in batches}) == 5


def opinions_on_a_row(votes, probabilities):
    """From each voxel's shares of three classes, by the atlases and by the network."""
    order = np.argsort(-np.array(votes), axis=1, kind="stable").T.reshape(3, 1, 1, -1)
    shares = -np.sort(-np.array(votes, "f4"), axis=1).T.reshape(3, 1, 1, -1)
    fused = FusedLabels(order[0].astype("u2"), shares[0], (order[1].astype("u2"), shares[1]))
    given = np.array(probabilities, "f4").T
    parts = opinions_in(whole_box(fused.labels.shape), fused, np.arange(3), lambda block, own: given[own][:, block[2]])
    return fused, Opinions.joined(list(parts))


def test_the_blend_is_the_weighted_geometric_mean():
    random = np.random.default_rng(0)
    votes, probabilities = (np.c_[random.dirichlet((1, 1), 200), np.zeros(200)] for _ in range(2))
    fused, opinions = opinions_on_a_row(votes, probabilities)
    for trust in 0.2, 0.5, 1:
        expected = ((1 - trust) * np.log(votes + 0.02) + trust * np.log(probabilities + 0.02)).argmax(axis=1)
        assert np.array_equal(opinions.blended(fused, np.full(3, trust)).labels.ravel(), expected)


def test_a_structure_without_trust_keeps_exactly_its_voxels_while_the_others_change():
    random = np.random.default_rng(0)
    fused, opinions = opinions_on_a_row(*random.dirichlet((0.4, 0.4, 0.4), (2, 500)))
    labels = opinions.blended(fused, np.array([0, 1, 0])).labels
    assert np.array_equal(labels == 2, fused.labels == 2)
    assert (labels != fused.labels).mean() > 0.1


def test_a_trusted_network_may_find_what_no_atlas_has():
    fused, opinions = opinions_on_a_row([(0, 1, 0), (1, 0, 0)], [(0, 0.1, 0.9), (1, 0, 0)])
    assert opinions.voxels.tolist() == [0]
    assert opinions.blended(fused, np.array([0, 0.3, 1])).labels.ravel().tolist() == [2, 0]
