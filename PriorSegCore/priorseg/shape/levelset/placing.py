"""Lay a model's mean shape on a scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.progress import Progress
from priorseg.registration.anatomy import MAX_VOXELS
from priorseg.registration.metrics import LocalCorrelation
from priorseg.sampling import Volume, Warp, transform_points
from priorseg.shape.levelset.aligning import bend, likeness
from priorseg.shape.levelset.free_form import free_form
from priorseg.shape.locating import Located
from priorseg.shape.model import ShapeModel


@dataclass(frozen=True, eq=False)
class Placed:
    """The scan round the structure, and on its grid the mean shape's signed `distance` in the model's millimetres.

    `bent` says whether the shape was deformed. `likeness` is known only if it was so deformed as in training.
    """

    scan: Volume
    distance: np.ndarray
    bent: bool
    likeness: float | None


def place(located: Located, model: ShapeModel, alignment: str, progress: Progress) -> Placed:
    """Go on from the affine map of `located` by one of the alignments. Only a model with images can be deformed."""
    reach, distance = model.prior.reach, model.prior.distance
    distance = distance.mirrored() if located.mirrored else distance
    scan = located.scan.around(transform_points(located.matrix, distance.grid.corners()), 0, MAX_VOXELS)
    warp, score = Warp(np.linalg.inv(located.matrix)), None
    if model.template is not None and alignment != "affine":
        template = model.template.detail.mirrored() if located.mirrored else model.template.detail
        fixed = scan.at(template.grid.finest)
        if alignment == "bspline":
            warp = free_form(fixed, template, Volume(distance.array + np.float32(reach), distance.grid), warp, progress)
        else:
            warp = bend(fixed, template, located.metric, warp, progress)
            score = likeness(fixed, template, warp) if located.metric is LocalCorrelation else None
    return Placed(scan, warp.resample(distance, scan.grid)[0][0], warp.displacement.grid.size > 1, score)
