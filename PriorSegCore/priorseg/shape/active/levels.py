"""The scales at which the boundary is sought."""

from __future__ import annotations

import numpy as np

from priorseg.shape.statistics import PointModel

_MOST_LEVELS = 4


def steps_for(model: PointModel, voxel: float) -> np.ndarray:
    """The distances in mm between samples along a normal, from what the shapes' variety needs to about a voxel."""
    offsets = ((model.aligned - model.mean.points) * model.mean.normals()).sum(axis=-1)
    fine = max(0.75 * voxel, model.mean.spacing / 3)
    coarse = max(1.2 * float(np.sqrt((offsets**2).mean())), model.mean.length / 40, 2 * fine)
    return np.geomspace(coarse, fine, min(1 + round(np.log2(coarse / fine)), _MOST_LEVELS))
