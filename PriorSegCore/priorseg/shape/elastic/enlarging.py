"""From a training case to its states under a rising pressure."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorseg.errors import InputError
from priorseg.progress import SILENT, Progress
from priorseg.sampling import Grid, Volume
from priorseg.sampling.grid import bounding_box
from priorseg.shape.elastic.loading import respond
from priorseg.shape.examples import Example
from priorseg.shape.parameters import TrainingParameters

STATES = 10
_MARGIN = 2  # elements round the shape's box that the states cover


def enlarge(example: Example, parameters: TrainingParameters, progress: Progress = SILENT) -> Example:
    """`example` with its states at a tenth, two tenths, ... and all of the load, unless `parameters.enlarge` is "none".

    A solid bears the pressure of "Level Set Segmentation using Statistical Shape Priors", which changes its volume by
    under 1%. A cavity bears the pressure that moves its wall by `parameters.peak_displacement` at most.
    """
    if parameters.enlarge == "none":
        return example
    progress.update(0, "Deforming the shapes under pressure")
    box, axes, cavity = bounding_box(example.mask), example.grid.axes, parameters.enlarge == "cavity"
    if box is None:
        raise InputError(f"{example.name}: the shape is empty")
    if axes.sum() < 2:
        raise InputError(f"{example.name}: a shape needs two or three dimensions to be deformed")
    tight = example.grid.cropped(box)
    length = tight.extent[axes].max()
    if cavity and parameters.peak_displacement > length / 2:
        raise InputError(
            f"{example.name}: the shape is only {length:.3g} mm long, so a peak displacement of "
            f"{parameters.peak_displacement:g} mm would destroy it; choose {length / 2:.2g} mm or less"
        )
    mask = example.mask[box].reshape(np.array(tight.shape)[axes])
    response = respond(mask, tight.spacing[axes], cavity, progress)
    cells = np.ceil(tight.extent / response.element_width - 1e-6)
    spacing, corner = np.where(axes, tight.extent / cells, tight.spacing), tight.origin - axes * tight.spacing / 2
    grid = Grid(tuple(np.where(axes, cells + 1, 1).astype(int).tolist()), spacing, corner).padded(_MARGIN * axes)
    points = np.indices(grid.shape).reshape(3, -1).T * spacing + grid.origin - corner
    field = np.zeros((3, *grid.shape), np.float32)
    field[axes] = response.displacement(points[:, axes]).T.reshape(-1, *grid.shape)
    load = parameters.peak_displacement / response.peak if cavity else 1.0
    progress.update(1, "Deforming the shapes under pressure")
    return replace(example, states=tuple(Volume(field * (load * (n + 1) / STATES), grid) for n in range(STATES)))
