"""How errors go together, as found on library cases of unlike anatomies. The same values serve for all of them."""

from __future__ import annotations

import numpy as np

from priorseg.correction.gaussian_process import BoundaryPrior

# A redrawn slice shows where the boundary lies, and so what it looks like. This is for an error of one cell.
OUTLINE = BoundaryPrior(
    look_length=60.0,
    shift_length=6.0,
    growth=0.4,
    look=(0.2, 0.3, 0.4, 0.6, 1.6, 1.5),
    shift=(1.0, 1.2, 0.5, 5.5),
    spread=(3.3, 2.7),
    noise=1.1,
    caution=0.4,
)
DEEPEST = 1.5  # cells; a mark in such a slice is taken to lie no deeper, as the boundary may pass in the next slice

# A click or a stroke shows only a side.
POINTING = BoundaryPrior(
    look_length=3.3,
    shift_length=6.0,
    growth=0.6,
    look=(1.9, 1.2, 2.1, 0.6, 0.0, 1.0),
    shift=(0.4, 0.2, 0.0, 2.5),
    spread=(3.2, 1.4),
    noise=0.55,
    caution=2.3,
)
BEYOND = (2.8, 0.55)  # a wrong voxel that was pointed at lies so many cells deep, plus this factor on its error


def prior_for(is_outline: bool, depths: np.ndarray) -> BoundaryPrior:
    """That for marks that lie so deep on their own sides, in cells. A large error is also a wide one."""
    if not is_outline:
        return POINTING
    wrong = depths[depths < 0]
    error = float(np.sqrt(np.square(wrong).mean())) + 0.5 if wrong.size else 1.0
    return OUTLINE._replace(shift_length=error * OUTLINE.shift_length)
