"""Learn the boundary's appearance by laying wrong surfaces over the training cases."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg import threads
from priorseg.network import Network, train
from priorseg.progress import Progress
from priorseg.sampling import Volume, transform_points
from priorseg.shape.active.levels import steps_for
from priorseg.shape.active.profiles import DEPTHS, PRIOR_ODDS, Profiles, Reader
from priorseg.shape.examples import Example
from priorseg.shape.geometry import Surface, signed_distance
from priorseg.shape.spreading import spread_points
from priorseg.shape.statistics import PointModel

_ROWS_A_CASE, _FEWEST_ROWS, _MOST_ROWS = 4000, 60_000, 400_000  # at the finest level; the others get half
_ROWS_A_SURFACE, _ANCHORS = 400, 64
_WIDTHS, _PASSES = (96, 48), 6
_CELL = np.arange(-4.0, 4.01, 0.5)  # steps at which the true boundary is sought


def learn_profiles(
    examples: Sequence[Example], model: PointModel, voxel: float, seed: int, progress: Progress
) -> Profiles:
    """Train a network for each level, on surfaces that are about as wrong as that level will meet."""
    reader, steps = (
        Reader(model.mean, spread_points(model.mean, min(_ANCHORS, len(model.mean.points)))),
        steps_for(model, voxel),
    )
    images = [example.anatomy.detail for example in examples if example.anatomy]
    truths = threads.map_in_order(
        lambda item: Volume(signed_distance(item.mask, item.grid)[None], item.grid), examples, progress.part(0, 0.05)
    )
    # Cases go in the order of their shapes, so that their names cannot change the model.
    order = np.argsort((model.aligned**2).sum(axis=(1, 2)), kind="stable")
    rows_a_surface = min(_ROWS_A_SURFACE, len(model.mean.points))

    def learn(level: int) -> Network:
        step, random = float(steps[level]), np.random.default_rng([seed, level])
        total = np.clip(_ROWS_A_CASE * len(examples), _FEWEST_ROWS, _MOST_ROWS) // (1 if step == steps[-1] else 2)
        features, answers = [], []
        for case in np.resize(order, max(total // rows_a_surface, len(order))):
            progress.check()
            surface = _wrong_surface(model, case, step, level == 0, random)
            rows = random.choice(len(surface.points), rows_a_surface, replace=False)
            length = step * np.cbrt(abs(np.linalg.det(model.poses[case]))) ** 0.5 * np.exp(random.normal(0, 0.05))
            features.append(reader.read(images[case], surface, model.poses[case, :3, :3], length, rows))
            answers.append(_inside(truths[case], surface, rows, length))
        table, truth = np.concatenate(features), np.concatenate(answers)
        _disturb(table[:, : table.shape[1] - reader.width(0)], random)
        prior = np.broadcast_to(PRIOR_ODDS, truth.shape)
        share = progress.part(0.1, 1) if level == len(steps) - 1 else progress.silent()
        return train(table, np.zeros(len(table), int), prior, truth, 1, seed, share, _WIDTHS, _PASSES)

    networks = threads.map_in_order(learn, range(len(steps))[::-1], progress.silent())[::-1]
    patterns = [
        reader.pattern(image, model.mean.moved(transform_points(pose, aligned)), steps[-1])
        for image, pose, aligned in zip(images, model.poses, model.aligned, strict=True)
    ]
    total = np.sum(patterns, axis=0, dtype=float)
    likeness = np.median([(own * (total - own)).sum() / (np.linalg.norm(total - own) + 1e-9) for own in patterns])
    return Profiles(reader, steps, tuple(networks), total / (np.linalg.norm(total) + 1e-9), float(likeness))


def _wrong_surface(model: PointModel, case: int, step: float, first: bool, random: np.random.Generator) -> Surface:
    """A case's surface in its frame, drawn part of the way to the mean shape, and bent, swollen and moved at random."""
    mean, own = model.mean, model.aligned[case]
    deep = np.array([not mean.flat, 1, 1])
    likeness = random.uniform(0, 0.7) if first else random.uniform(0.5, 1)
    spread = np.sqrt(((own - mean.points) ** 2).sum(axis=1).mean()) + 1e-9
    points = own + (mean.points - own) * min(1 - likeness, np.inf if first else step / spread)
    radius, size = np.sqrt((mean.points**2).sum(axis=1).mean()), step * random.uniform(0.2, 1)
    points = points + (random.normal(0, 0.7 * size, 3) + points @ random.normal(0, 0.4 * size / radius, (3, 3))) * deep
    waves = np.sin(points @ random.normal(0, 1 / (5 * step), (3, 4)) + random.uniform(0, 2 * np.pi, 4))
    points = (
        points + mean.normals() * (waves @ random.normal(0, 0.35 * size, 4) + random.normal(0, 0.3 * size))[:, None]
    )
    return mean.moved(transform_points(model.poses[case], points))


def _inside(truth: Volume, surface: Surface, rows: np.ndarray, step: float) -> np.ndarray:
    """The share of each of `DEPTHS` that lies before the boundary that faces the same way as the point."""
    points = surface.points[rows, None] + step * _CELL[:, None] * surface.normals()[rows, None]
    depths = truth.sample(points)[..., 0] / step
    before, after = depths[:, :-1], depths[:, 1:]
    crossings = _CELL[:-1] + 0.5 * before / np.maximum(before - after, 1e-6)
    crossings = np.where((before > 0) & (after <= 0), crossings, np.inf)
    nearest = crossings[np.arange(len(rows)), np.abs(crossings).argmin(axis=1)]
    # A normal that misses the boundary at least moves the right way.
    offsets = np.where(np.isfinite(nearest), nearest, depths[:, len(_CELL) // 2])
    return np.clip(offsets[:, None] - DEPTHS + 0.5, 0, 1).astype(np.float32)


def _disturb(values: np.ndarray, random: np.random.Generator) -> None:
    """Vary the contrast, brightness and noise of each row, as other scanners would."""
    for start in range(0, len(values), 20_000):
        part = values[start : start + 20_000]
        gain, shift, noise = random.standard_normal((3, len(part), 1), np.float32)
        part *= 1 + 0.1 * gain
        part += 0.1 * shift + 0.1 * noise * random.standard_normal(part.shape, np.float32)
