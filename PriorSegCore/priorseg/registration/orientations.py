"""The rotations under which the anatomy of one scan may lie in another."""

from __future__ import annotations

import numpy as np

from priorseg.registration.registration_image import RegistrationImage
from priorseg.sampling import Grid
from priorseg.sampling.grid import THICK_SLICE
from priorseg.sampling.matrices import cube_rotations, rotation

_SAME = 0.15  # the largest difference between the entries of two rotations that count as one
_IN_PLANE = np.radians(np.arange(15, 360, 15))
_NEAR = np.cos(np.radians(100))  # two headers that are each oblique lie no further apart


def likely_rotations(
    source: RegistrationImage, source_grid: Grid, to_patient: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """The natural 3x3 rotations from the frame of `source` into another, and others that scanners also give.

    A scan is either square to the patient, so that its header tells, or square to an organ, so that its voxel axes do.
    Slices that were planned on an organ share their normal, but may be turned in their plane. No rotation depends on
    the order in which a file stores its axes. Both grids have the scans' own voxels.
    """
    natural = [matrix[:3, :3] for matrix in source.initial_transforms(to_patient, grid)]
    by_header = natural[0]
    source_normal, normal = _slice_axis(source_grid), _slice_axis(grid)
    if not source.overview.grid.long_with(grid).all():
        others = [rotation(0, angle) @ natural[-1] for angle in _IN_PLANE]
    elif source_normal is not None and normal is not None:
        squares = [turn for turn in cube_rotations() if turn[normal, source_normal] != 0]
        natural.append(max(squares, key=lambda turn: np.vdot(turn, by_header)))
        others = [rotation(normal, angle) @ natural[-1] for angle in _IN_PLANE]
    else:
        others = [turn for turn in cube_rotations() if (np.vdot(turn, by_header) - 1) / 2 > _NEAR]
    distinct: list[np.ndarray] = []
    for turn in reversed(natural):
        if all(np.abs(turn - other).max() > _SAME for other in distinct):
            distinct.append(turn)
    return np.array(distinct), np.reshape(others, (-1, 3, 3))


def _slice_axis(grid: Grid) -> int | None:
    """The axis across thick slices, if there are any."""
    _finest, middle, widest = np.argsort(grid.spacing)
    return int(widest) if grid.spacing[widest] >= THICK_SLICE * grid.spacing[middle] else None
