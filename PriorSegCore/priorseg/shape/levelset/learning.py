"""Learn the mean shape, its distance histograms and the calibration from training cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from priorseg import threads
from priorseg.progress import SILENT, Progress
from priorseg.registration.anatomy import Anatomy
from priorseg.registration.metrics import LocalCorrelation
from priorseg.sampling import Grid, Volume, Warp, blur
from priorseg.sampling.grid import bounding_box
from priorseg.shape.examples import Example
from priorseg.shape.geometry import Surface, extract_surface, signed_distance
from priorseg.shape.levelset.aligning import bend, likeness
from priorseg.shape.levelset.calibrating import Trial, calibrate
from priorseg.shape.levelset.densities import distance_odds
from priorseg.shape.levelset.evidence import Evidence
from priorseg.shape.levelset.prior import BAYES, BINS, DistancePrior

if TYPE_CHECKING:
    from priorseg.shape.statistics import PointModel

Item = TypeVar("Item")

_MOST_CASES, _MOST_TRIALS = 40, 12
_LEAST_REACH, _REACH = 8.0, 0.6  # in voxels, and in radii of the ball that is as large as the shape
_MAP_MARGIN = 1.25  # times the reach
_AVERAGED_DEPTH = 2.0  # voxels; clipping keeps one odd case from erasing a thin part
_MISALIGNMENT = 0.5, 1.5  # voxels, with and without images; a new scan is aligned less well than those trained on
_LARGEST_MAP = 8_000_000


@dataclass(frozen=True, eq=False)
class _Aligned:
    """A case with its signed distance map, and its `linear` and `bent` maps to model space."""

    example: Example
    depth: Volume
    linear: Warp
    bent: Warp


def learn_prior(
    examples: Sequence[Example], point_model: PointModel, template: Anatomy | None, progress: Progress = SILENT
) -> DistancePrior:
    """Align each case as a new scan would be, and histogram the mean shape's distance over its inside and outside.

    With a template, the mean shape is the zero level of the cases' mean signed distance map after deformation. Without
    one it is the mean of corresponding points. The paper's mean of nearest points would lean toward the first case.
    Of more than 40 cases, 40 are used, evenly spread by size. A case's `states` count as further shapes.
    """
    sizes = [(example.mask.sum() * example.grid.spacing.prod(), example.name) for example in examples]
    chosen, quiet = _spread(sorted(range(len(sizes)), key=sizes.__getitem__), _MOST_CASES), progress.silent()
    cases = threads.map_in_order(
        lambda index: _align(examples[index], point_model.poses[index], template, quiet),
        chosen,
        progress.part(0, 0.5),
        "Aligning the shapes",
    )
    mean, spacing = point_model.mean, np.median([example.grid.spacing for example in examples], axis=0)
    radius = (mean.volume() / np.pi) ** (1 / 2) if mean.flat else (0.75 * mean.volume() / np.pi) ** (1 / 3)
    voxel = float(np.median([example.grid.voxel_width for example in examples]))
    reach = max(_LEAST_REACH * voxel, _REACH * float(radius))
    if template is not None:
        mean = _mean_shape(cases, _grid_round(mean, reach, spacing), progress.part(0.5, 0.6)) or mean
    grid = _grid_round(mean, _MAP_MARGIN * reach, spacing)
    distance = Volume(mean.distance(grid, _MAP_MARGIN * reach)[None], grid)

    counts = np.zeros((2, 2, BINS))
    for case in cases:
        progress.check()
        counts += [_histograms(case.example, distance, warp, reach) for warp in (case.linear, case.bent)]
    variance = (_MISALIGNMENT[template is None] * voxel * BINS / (2 * reach)) ** 2
    counts = blur(counts.astype(np.float32)[:, :, None], (0, 0, variance))[:, :, 0].astype(np.float64)
    prior = DistancePrior(distance, reach, counts, np.array([BAYES, BAYES]))
    return (
        prior if template is None else _calibrated(prior, _spread(cases, _MOST_TRIALS), template, progress.part(0.6, 1))
    )


def _spread(items: list[Item], most: int) -> list[Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _align(example: Example, pose: np.ndarray, template: Anatomy | None, progress: Progress) -> _Aligned:
    limit = _AVERAGED_DEPTH * example.grid.voxel_width
    depth = Volume(np.clip(signed_distance(example.mask, example.grid), -limit, limit)[None], example.grid)
    if template is None or example.anatomy is None:
        return _Aligned(example, depth, *[Warp(np.linalg.inv(pose))] * 2)
    scan = example.anatomy.detail
    linear = Warp(np.linalg.inv(template.focus(scan, LocalCorrelation, pose, progress=progress).matrix))
    return _Aligned(example, depth, linear, bend(scan, template.detail, LocalCorrelation, linear, progress))


def _grid_round(surface: Surface, margin: float, spacing: np.ndarray) -> Grid:
    axes = np.array([not surface.flat, True, True])
    low, high = surface.points.min(axis=0) - margin, surface.points.max(axis=0) + margin
    spacing = np.minimum(spacing, np.exp(np.log(spacing[axes]).mean()))
    spacing *= max(1, (((high - low) / spacing)[axes].prod() / _LARGEST_MAP) ** (1 / axes.sum()))
    shape = np.ceil((high - low) / spacing * axes).astype(int) + 1
    return Grid(tuple(shape.tolist()), spacing, low * axes)


def _mean_shape(cases: Sequence[_Aligned], grid: Grid, progress: Progress) -> Surface | None:
    total, nodes = np.zeros(grid.shape, np.float32), grid.binned(grid.cell_steps)
    for index, case in enumerate(cases):
        progress.update(index / len(cases), "Averaging the distance maps")
        depth, inside = case.bent.inverse(nodes).resample(case.depth, grid)
        total += np.where(inside, depth[0], case.depth.array.min())
    return extract_surface(total, grid) if total.max() > 0 else None


def _histograms(example: Example, distance: Volume, warp: Warp, reach: float) -> np.ndarray:
    """The counts outside and inside a case, over the whole band even where the case's grid ends before it."""
    widths = example.grid.axes * np.ceil(reach / example.grid.spacing).astype(int)
    grid, mask = example.grid.padded(widths), np.pad(example.mask, np.c_[widths, widths])
    aligned = Volume(warp.resample(distance, grid)[0], grid)
    counts = np.zeros((2, BINS))
    for moved in aligned.array, *(Warp(displacement=state).resample(aligned, grid)[0] for state in example.states):
        near = np.abs(moved[0]) < reach
        bins = np.minimum((moved[0][near] / reach + 1) * (BINS / 2), BINS - 1).astype(np.intp)
        counts += np.bincount(bins + BINS * mask[near], minlength=2 * BINS).reshape(2, BINS)
    return counts


def _calibrated(
    prior: DistancePrior, cases: Sequence[_Aligned], template: Anatomy, progress: Progress
) -> DistancePrior:
    calibrations = []
    for kind, counts in enumerate(prior.counts):
        table, trials = (prior.centers, distance_odds(counts, prior.centers, False)[0]), []
        for case in cases:
            progress.check()
            trials.append(_trial(case, (case.linear, case.bent)[kind], prior, table))
        calibrations.append(calibrate(trials, progress.part(kind / 2, (kind + 1) / 2)))
    scores = [
        likeness(case.example.anatomy.detail, template.detail, case.bent) for case in cases if case.example.anatomy
    ]
    contrast = float(np.median([evidence.contrast for evidence, _, _ in trials]))
    return replace(prior, calibration=np.array(calibrations), contrast=contrast, likeness=float(np.median(scores)))


def _trial(case: _Aligned, warp: Warp, prior: DistancePrior, table: tuple[np.ndarray, np.ndarray]) -> Trial:
    assert case.example.anatomy is not None
    scan = case.example.anatomy.detail
    distance, truth = warp.resample(prior.distance, scan.grid)[0][0], Warp().resample(case.depth, scan.grid)[0][0] > 0
    band = (distance > -prior.reach) | truth
    box = bounding_box(band) or ()
    scan = scan.cropped(box)
    return Evidence.of(scan, distance[box], band[box], table, False), scan.grid, truth[box]
