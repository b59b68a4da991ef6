"""Learn the mean shape's distance map and its histograms from training cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.registration.anatomy import Anatomy
from priorseg.sampling import Grid, Volume, Warp
from priorseg.shape.examples import Example
from priorseg.shape.levelset.prior import BINS, DistancePrior

if TYPE_CHECKING:
    from priorseg.shape.statistics import PointModel


def learn_prior(
    examples: Sequence[Example], point_model: PointModel, template: Anatomy | None, progress: Progress = SILENT
) -> DistancePrior:
    """Histogram the mean shape's distance over the inside and outside voxels of each case."""
    mean = point_model.mean
    voxel = float(np.median([example.grid.voxel_width for example in examples]))
    reach, axes = 8 * voxel, examples[0].grid.axes
    low, high = mean.points.min(axis=0) - 1.5 * reach * axes, mean.points.max(axis=0) + 1.5 * reach * axes
    grid = Grid(tuple((np.ceil((high - low) / voxel).astype(int) + 1).tolist()), np.full(3, voxel), low)
    distance = Volume(mean.distance(grid, 1.25 * reach)[None], grid)
    counts = np.zeros((2, 2, BINS))
    for index, (example, pose) in enumerate(zip(examples, point_model.poses, strict=True)):
        progress.update(index / len(examples), "Learning distances")
        values = Warp(np.linalg.inv(pose)).resample(distance, example.grid)[0][0]
        counts += [np.histogram(values[side], BINS, (-reach, reach))[0] for side in (~example.mask, example.mask)]
    return DistancePrior(distance, reach, counts, 0.0)
