"""Score many poses of the mean shape at once, and improve them by differential evolution.

A pose is seven numbers: the place of the shape's centre, a rotation vector, and the logarithm of the scale.
"""

from __future__ import annotations

import numpy as np

from priorseg.progress import Progress
from priorseg.sampling import Volume, blur
from priorseg.sampling.grid import MIN_LENGTH
from priorseg.shape.model import ShapeModel

_POINTS = 100  # of the surface, at which a pose is judged
_POPULATION, _GENERATIONS = 60, 50
_CROSSOVER = 0.8  # the chance that a child takes a number from the bred pose
_TURN, _SCALE = 0.12, 0.1  # the deviations of random poses, in radians and as a share
_ODDNESS_COST = 0.003  # of a squared deviation
_CONTRAST = 0.08  # in standard intensities; a difference that counts half
_POSES_AT_ONCE = 2000


class Judge:
    """Compares the scan round a posed shape with the model's mean image or, without one, looks for edges under it."""

    def __init__(self, model: ShapeModel, field: Volume, seeds: np.ndarray, reach: float) -> None:
        mean = model.points.mean
        chosen = mean.spread_indices(_POINTS)
        self.flat, self.size = field.grid.shape[0] < MIN_LENGTH, mean.length
        # Nothing leaves the plane of a 2D image or slab, so there the shape lies at this height.
        self._height = field.grid.center[0] - (mean.points[:, 0].min() + mean.points[:, 0].max()) / 2
        self._sizes = np.log(model.sizes) if self.flat else np.zeros(1)
        self.points, self.normals = mean.points[chosen], mean.normals()[chosen]
        self.step = max(self.size / 30, field.grid.voxel_width)
        depths = np.array([-1.0, 1.0, -2.0] if model.template is None else [-1.0, 1.0, 3.5]) * self.step
        self._places = (self.points + depths[:, None, None] * self.normals).astype(np.float32)
        self._expected = None if model.template is None else model.template.detail.sample(self._places)
        variances = field.grid.axes * np.minimum((0.6 * self.step / field.grid.spacing) ** 2, 3)
        self._field, self._seeds, self._reach = Volume(blur(field.array, variances), field.grid), seeds, reach
        self._filling = np.median(self._field.sample(seeds), axis=0) if len(seeds) else None

    @property
    def rises(self) -> np.ndarray | None:
        """How the intensity is expected to change outward at each point, if that was learned."""
        return None if self._expected is None else (self._expected[1] - self._expected[0]).mean(axis=-1)

    @property
    def spreads(self) -> np.ndarray:
        """How far apart two poses are, in each of their numbers, before they need separate searches."""
        rise, tilt = (0.0, 0.0) if self.flat else (self.step, _TURN)
        return np.array([rise, self.step, self.step, _TURN, tilt, tilt, _SCALE])

    def random_poses(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Poses near the origin. Patients lie much alike, but a 2D object may have any turn and many sizes."""
        poses = random.normal(size=(count, 7)) * self.spreads
        if self.flat:
            poses[::2, 3] = random.uniform(-np.pi, np.pi, len(poses[::2]))
            poses[:, 6] = 3 * poses[:, 6] + random.uniform(self._sizes.min(), self._sizes.max(), count)
        return poses

    def linears(self, poses: np.ndarray) -> np.ndarray:
        """Each pose's 3x3 matrix."""
        from scipy.spatial.transform import Rotation

        scales = np.exp(poses[:, 6:] * ((0, 1, 1) if self.flat else (1, 1, 1)))
        return Rotation.from_rotvec(poses[:, 3:6]).as_matrix() * scales[:, None, :]

    def shifts(self, poses: np.ndarray) -> np.ndarray:
        """Where each pose puts the shape's centre."""
        return np.where((self.flat, False, False), self._height, poses[:, :3])

    def scores(self, poses: np.ndarray) -> np.ndarray:
        """How well each pose fits, up to about 1."""
        linears, shifts = self.linears(poses), self.shifts(poses)
        places = self._places.reshape(-1, 3) @ linears.mT.astype(np.float32) + shifts[:, None].astype(np.float32)
        values = self._field.sample(places).reshape(len(poses), *self._places.shape[:2], -1)
        if self._expected is None:
            scores = self._contrasts(values)
        else:
            own, expected = (_centered(array) for array in (values, self._expected[None]))
            lengths = np.sqrt((own**2).sum(axis=1) * (expected**2).sum())
            scores = own @ expected[0] / (lengths + 0.02 * len(self.points) ** 0.5)
        growth = poses[:, 6] - poses[:, 6].clip(self._sizes.min(), self._sizes.max())
        oddness = (growth / _SCALE) ** 2
        if not self.flat:
            oddness += (poses[:, 3:6] ** 2).sum(axis=1) / _TURN**2
        return scores - _ODDNESS_COST * oddness - self._misses(linears, shifts)

    def _contrasts(self, values: np.ndarray) -> np.ndarray:
        """How evenly each pose is filled, with the seeds' intensity if there are any, and how unlike its outside is."""
        within = values[:, ::2]
        filling = np.median(within, axis=(1, 2), keepdims=True) if self._filling is None else self._filling
        inner, outer = (np.linalg.norm(part - filling, axis=-1) for part in (within, values[:, 1:2]))
        # An outline that differs all round beats a few strong edges.
        return (outer / (outer + _CONTRAST)).mean(axis=(1, 2)) - (inner / (inner + _CONTRAST)).mean(axis=(1, 2))

    def _misses(self, linears: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """A cost for leaving a seed outside the shape."""
        if not len(self._seeds):
            return np.zeros(len(shifts))
        seeds = (self._seeds - shifts[:, None]) @ np.linalg.inv(linears).mT
        ways = seeds[:, :, None] - self.points
        nearest = (ways**2).sum(axis=-1).argmin(axis=-1)
        way = np.take_along_axis(ways, nearest[..., None, None], axis=2)[:, :, 0]
        gaps = np.linalg.norm(way, axis=-1) * ((way * self.normals[nearest]).sum(axis=-1) > 0)
        return 0.2 * (gaps.max(axis=1) / self._reach) ** 2


def evolve(
    judge: Judge, poses: np.ndarray, random: np.random.Generator, progress: Progress
) -> tuple[np.ndarray, float]:
    """The best pose, with its score, that differential evolution breeds from the fittest of `poses`.

    A child first competes with its own parent only, and differs from it little, so that rival places all mature.
    """
    first = []
    for start in range(0, len(poses), _POSES_AT_ONCE):
        progress.check()
        first.append(judge.scores(poses[start : start + _POSES_AT_ONCE]))
    fittest = np.resize(np.argsort(-np.concatenate(first), kind="stable")[:_POPULATION], _POPULATION)
    population, scores = poses[fittest], np.concatenate(first)[fittest]
    for generation in range(_GENERATIONS):
        progress.check()
        children = population + random.normal(size=population.shape) * judge.spreads * 0.7 * 0.95**generation
        if generation >= _GENERATIONS // 2:
            one, other = population[random.integers(_POPULATION, size=(2, _POPULATION))]
            bred = population[scores.argmax()] + (one - other) / 2 + children - population
            children = np.where(random.random(population.shape) < _CROSSOVER, bred, population)
        theirs = judge.scores(children)
        population, scores = np.where((theirs > scores)[:, None], children, population), np.maximum(theirs, scores)
    return population[scores.argmax()], float(scores.max())


def _centered(values: np.ndarray) -> np.ndarray:
    """Samples of shape (poses, depths, points, channels) less each point's mean, as a row for each pose."""
    return (values - values.mean(axis=1, keepdims=True)).reshape(len(values), -1)
