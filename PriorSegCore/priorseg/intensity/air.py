"""Notice a mixture that spends its classes on the air round a patient."""

from __future__ import annotations

import numpy as np

from priorseg.intensity.mixture import Mixture

_NARROW = 0.15  # of the image's spread
_MUCH = 0.25  # of the voxels


def splits_air(mixture: Mixture, spreads: np.ndarray) -> bool:
    """Whether the two darkest of three or more classes hold much of the image, and are both narrow and close.

    Noise in air is far from Gaussian and may be partly zeroed, so the likeliest mixture often describes it twice.
    """
    if mixture.classes < 3 or mixture.weights[:2].sum() < _MUCH:
        return False
    widths = np.sqrt(mixture.covariances[:2].diagonal(axis1=1, axis2=2))
    return bool((np.vstack([widths, np.abs(mixture.means[1] - mixture.means[0])]) < _NARROW * spreads).all())
