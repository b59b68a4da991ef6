"""The registration kernels against plain numpy."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

from priorseg.registration import metric_kernels, metrics, step_kernels
from priorseg.registration.deformable import register_deformable, unfold
from priorseg.registration.linear import refine_linear
from priorseg.sampling import Grid, Volume, Warp

SIDES, NOISE = np.array([0.25, 0.2, 0.25], "f4"), 1e-3
STEPS, SCALES = np.array([2, 2, 2]), np.array([0.5, 0.4, 0.3], "f4")
PAIRS = list(itertools.combinations_with_replacement(range(3), 2))


def images(shape=(20, 18, 22)):
    random = np.random.default_rng(0)
    fixed = 8 * ndimage.gaussian_filter(random.normal(size=shape), 1.5)
    return fixed.astype("f4"), (fixed + 0.2 * random.normal(size=shape)).astype("f4")


def cells(voxels):
    return voxels.reshape(*itertools.chain(*((length // 2, 2) for length in voxels.shape))).mean(axis=(1, 3, 5))


def smooth(values):
    for axis, side in enumerate(SIDES.astype(float)):
        values = ndimage.correlate1d(values, [side, 1 - 2 * side, side], axis - 3, mode="nearest")
    return values


def correlations(fixed, warped):
    f, w, ff, ww, fw = (smooth(cells(item)) for item in (fixed, warped, fixed**2, warped**2, fixed * warped))
    return (fw - f * w) / np.sqrt((ff - f * f + NOISE) * (ww - w * w + NOISE))


def gradient(warped):
    return [scale * ndimage.correlate1d(warped, [-1, 0, 1], axis, mode="nearest") for axis, scale in enumerate(SCALES)]


def correlation_model(fixed, warped, ranges):
    model, sums = np.zeros((9, *cells(fixed).shape), "f4"), np.zeros((len(fixed) // 2, 2))
    for first, last in ranges:
        inside = np.ones(fixed.shape, "u1")
        metric_kernels.add_correlation_model(
            fixed, warped, inside, STEPS, SCALES, SIDES, NOISE, model, sums, first, last
        )
    return model, sums


@pytest.mark.parametrize("axis", range(3))
def test_the_force_is_the_gradient_of_the_summed_correlation(axis):
    fixed, warped = images()
    model, sums = correlation_model(fixed, warped, [(0, 10)])
    nudge = np.zeros(fixed.shape)
    nudge[8:10, 6:8, 10:12] = 1e-4 * gradient(warped)[axis][8:10, 6:8, 10:12]
    after, before = (correlations(fixed.astype(float), warped + sign * nudge) for sign in (1, -1))
    assert model[axis, 4, 3, 5] == pytest.approx((after * abs(after) - before * abs(before)).sum() / 4e-4, rel=1e-2)
    assert sums[:, 0].sum() == pytest.approx(correlations(fixed, warped).sum(), rel=1e-4)


def test_the_model_does_not_depend_on_how_slices_are_shared_out():
    whole, parts = correlation_model(*images(), [(0, 10)]), correlation_model(*images(), [(0, 1), (1, 6), (6, 10)])
    np.testing.assert_array_equal(whole[0], parts[0])
    np.testing.assert_array_equal(whole[1], parts[1])


def test_a_voxelwise_model_is_the_cell_mean_of_derivative_times_gradient():
    derivatives, warped = images()
    inside, model = (derivatives > -0.5).astype("u1"), np.zeros((9, 10, 9, 11), "f4")
    metric_kernels.add_voxelwise_model(derivatives, warped, inside, STEPS, SCALES, 3.0, model, 0, 10)
    g = gradient(warped) * inside
    expected = [*(cells(derivatives * derivative) for derivative in g), *(3 * cells(g[a] * g[b]) for a, b in PAIRS)]
    np.testing.assert_allclose(model, expected, atol=1e-5)


def test_the_joint_histogram_and_its_look_up_are_transposes():
    random = np.random.default_rng(1)
    fixed, warped, table = *random.random((2, 4, 5, 6), "f4"), random.random((11, 11), "f4")
    counts, values = np.zeros((11, 11)), np.empty_like(fixed)
    metric_kernels.joint_histogram(fixed, warped, np.ones(fixed.shape, "u1"), 10, counts)
    metric_kernels.look_up_pairs(fixed, warped, 10, table, values, 0, 4)
    np.testing.assert_allclose(
        values, ndimage.map_coordinates(table, [np.rint(fixed * 10), warped * 10], order=1), atol=1e-3
    )
    assert (counts * table).sum() == pytest.approx(values.sum(), rel=1e-4)


def hessians_of(model):
    matrices = np.empty((*model.shape[1:], 3, 3))
    for channel, (a, b) in enumerate(PAIRS, start=3):
        matrices[..., a, b] = matrices[..., b, a] = model[channel]
    return matrices


def test_a_linear_step_solves_the_summed_cells():
    model = correlation_model(*images(), [(0, 10)])[0]
    origin, spacing, center = np.array([-1.0, -0.5, 0.2]), np.array([0.2, 0.1, 0.15]), np.array([3.0, 4, 5])
    start = np.diag([1.1, 1, 0.9, 1]) + np.eye(4, k=1) / 10
    system, derivatives, matrix = np.empty((12, 12)), np.empty(12), start.copy()
    step_kernels.normal_equations(model, origin, spacing, np.eye(12), matrix, 0, 0.1, system, derivatives)
    points = np.insert(np.indices(model.shape[1:]).reshape(3, -1).T * spacing + origin, 3, 1, axis=1)
    expected = np.einsum("nij,na,nb->iajb", hessians_of(model).reshape(-1, 3, 3), points, points).reshape(12, 12)
    np.testing.assert_allclose(derivatives, (model[:3].reshape(3, -1) @ points).ravel(), atol=1e-6)
    np.testing.assert_allclose(system, expected + np.eye(12) * expected.trace() / 12_000, atol=1e-6)

    step = 1.5 * np.linalg.solve(system, derivatives)
    length = step_kernels.take_step(system, derivatives, np.eye(12), 0.1, 20, center, np.zeros(14), matrix)
    assert length == pytest.approx(np.linalg.norm(step))
    point = np.array([7.0, -2, 1])
    displaced = point + 2 * step.reshape(3, 4) @ [*(point - center) / 20, 1]
    np.testing.assert_allclose(matrix @ [*point, 1], start @ [*displaced, 1])


def test_a_cell_step_solves_the_damped_system():
    model = correlation_model(*images(), [(0, 10)])[0]
    steps = np.full((3, *model.shape[1:]), 0.2, "f4")
    step_kernels.cell_steps(model, SIDES, 0.05, 1.5, 0.5, 2.0, steps, 0, 10)
    system, force = hessians_of(smooth(model)) + 0.05 * np.eye(3), np.moveaxis(smooth(model)[:3], 0, -1)
    expected = 0.1 + 1.5 * np.linalg.solve(system, force[..., None])[..., 0]
    expected *= 2 / np.hypot(2, np.linalg.norm(expected, axis=-1, keepdims=True))
    np.testing.assert_allclose(np.moveaxis(steps, 0, -1), expected, atol=1e-4)


def least_determinants(field, spacing):
    padded = np.pad(field, [(0, 0), (1, 1), (1, 1), (1, 1)], mode="edge")
    determinants = []
    for signs in itertools.product((1, -1), repeat=3):
        columns = [
            sign * (np.roll(padded, -sign, axis + 1) - padded) / spacing[axis] for axis, sign in enumerate(signs)
        ]
        determinants.append(np.linalg.det(np.eye(3) + np.moveaxis(columns, (0, 1), (-1, -2)))[1:-1, 1:-1, 1:-1])
    return np.min(determinants, axis=0)


def test_least_jacobians_cover_all_eight_cells():
    field, spacing = np.random.default_rng(2).normal(0, 0.4, (3, 4, 5, 6)).astype("f4"), np.array([1.0, 2, 1.5])
    least = np.empty((4, 5, 6), "f4")
    step_kernels.least_jacobians(field, spacing, least, 0, 4)
    np.testing.assert_allclose(least, least_determinants(field, spacing), atol=1e-5)


@pytest.mark.parametrize("kind", ["spike", "mirror"])
def test_unfolding_ends_with_no_fold(kind):
    grid, field = Grid((30, 30, 30), np.ones(3), np.zeros(3)), np.full((3, 30, 30, 30), 0.5, "f4")
    if kind == "spike":
        field[0, 5, 5, 5] = 4
    else:
        field[2] = -2 * np.arange(30)
    assert least_determinants(field, grid.spacing).min() < 0
    result = unfold(Volume(field, grid)).array
    assert least_determinants(result, grid.spacing).min() > 0
    if kind == "spike":
        np.testing.assert_array_equal(result[:, 20:], field[:, 20:])


def shifted_pair(shape, channels):
    grid = Grid(shape, np.array([2.5, 1, 1]), np.array([3.0, -2, 1]))
    noise = np.random.default_rng(0).normal(size=(channels, *shape))
    fixed = Volume((0.5 + 3 * ndimage.gaussian_filter(noise, (0, 1, 2, 2))).astype("f4"), grid)
    return fixed, Volume(ndimage.shift(fixed.array, (0, 0, 1.3, -0.8), mode="nearest"), grid)


@pytest.mark.parametrize(("shape", "channels"), [((9, 30, 27), 1), ((1, 40, 37), 2)])
def test_a_descent_in_one_kernel_takes_the_steps_of_the_loop_in_python(shape, channels, monkeypatch):
    fixed, moving = shifted_pair(shape, channels)

    def descents():
        metric = metrics.LocalCorrelation(fixed, moving)
        fit = refine_linear(metric, np.eye(4), 8, rigid=False, shear_cost=0.1)
        warp, score = register_deformable(fixed, moving, metrics.LocalCorrelation, Warp(), (4,))
        anchored, _ = register_deformable(fixed, moving, metrics.LocalCorrelation, warp, (3,), anchor=warp)
        found = fit.matrix, fit.score, fit.merit, warp.displacement.array, score, anchored.displacement.array
        return metric.small_pair() is not None, found

    used_kernel, in_kernel = descents()
    monkeypatch.setattr(metrics, "_SMALL", 0)
    still_used, in_python = descents()
    assert (used_kernel, still_used) == (True, False)
    assert np.median(in_kernel[-1], axis=(1, 2, 3)) == pytest.approx([0, 1.3, -0.8], abs=0.15)
    for one, other in zip(in_kernel, in_python, strict=True):
        assert one == pytest.approx(other, abs=2e-3)
