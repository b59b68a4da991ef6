"""What the aligned mean shape and the grey levels say about each voxel of the band."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priorseg.intensity.lcg import DensityPlot
from priorseg.sampling import Volume
from priorseg.shape.levelset.densities import contrast, grey_odds

_BARRED = -100.0  # log odds beyond the band


@dataclass(frozen=True, eq=False)
class Evidence:
    """`shape` and `grey` are log odds for the voxels where `band` is true. The rest describes the grey levels."""

    band: np.ndarray
    shape: np.ndarray
    grey: np.ndarray
    plots: list[DensityPlot]
    contrast: float

    @classmethod
    def of(
        cls, scan: Volume, distance: np.ndarray, band: np.ndarray, table: tuple[np.ndarray, np.ndarray], plain: bool
    ) -> Evidence:
        """The evidence in `scan`, given the mean shape's `distance` on its grid and a `table` of distances and odds."""
        shape, values = np.interp(distance[band], *table).astype(np.float32), scan.array[:, band]
        return cls(band, shape, *grey_odds(values, shape, plain), contrast(values, distance[band] > 0))

    def odds(self, calibration: Sequence[float]) -> np.ndarray:
        """The log odds that each voxel of the grid is inside."""
        by_shape, by_grey, offset = map(float, calibration)
        odds = np.full(self.band.shape, _BARRED, np.float32)
        odds[self.band] = by_shape * self.shape + by_grey * self.grey + offset
        return odds
