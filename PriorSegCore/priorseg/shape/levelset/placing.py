"""Lay a model's mean shape on a scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.progress import Progress
from priorseg.registration.anatomy import MAX_VOXELS
from priorseg.registration.metrics import LocalCorrelation
from priorseg.sampling import Volume, Warp, transform_points
from priorseg.shape.levelset.aligning import bend
from priorseg.shape.levelset.free_form import free_form
from priorseg.shape.locating import Located
from priorseg.shape.model import ShapeModel


@dataclass(frozen=True, eq=False)
class Placed:
    """The scan round the structure, and on its grid the mean shape's signed `distance` in the model's millimetres.

    `bent` says whether the shape was deformed as in training. `likeness` needs a model with the same contrast.
    """

    scan: Volume
    distance: np.ndarray
    bent: bool
    likeness: float | None


def place(located: Located, model: ShapeModel, alignment: str, progress: Progress) -> Placed:
    """Go on from the affine map of `located` by one of the alignments. Only a model with images can be deformed."""
    distance = located.sided(model.prior.distance)
    scan = located.scan.around(transform_points(located.matrix, distance.grid.corners()), 0, MAX_VOXELS)
    warp, likeness = Warp(np.linalg.inv(located.matrix)), None
    bent = model.template is not None and alignment == "diffeomorphic"
    if model.template is not None:
        template = located.sided(model.template.detail)
        fixed, split = scan.at(template.grid.finest), 0.1 if alignment == "bspline" else 1
        # Every alignment is judged by this one: only a deformed match tells another person from other anatomy.
        deformed, likeness = bend(fixed, template, located.metric, warp, progress.part(0, split), coarsely=not bent)
        if alignment == "bspline":
            warp = free_form(fixed, template, distance, warp, progress.part(split, 1))
        elif bent:
            warp = deformed
    likeness = likeness if located.metric is LocalCorrelation else None
    return Placed(scan, warp.resample(distance, scan.grid).values[0], bent, likeness)
