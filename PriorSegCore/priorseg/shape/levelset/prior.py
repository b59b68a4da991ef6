"""What training teaches the level set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.sampling import Volume
from priorseg.sampling.arrays import Arrays, finite, pack_volume, unpack_volume

BINS = 96  # across the band, from its outer edge to as deep inside


@dataclass(frozen=True, eq=False)
class DistancePrior:
    """A mean shape, and how far from it the voxels of the training shapes lay.

    `distance` is the mean shape's signed distance map in model space, positive inside. The band reaches `reach` mm to
    either side of the surface. `counts`, shape (2, 2, BINS), holds histograms over the band: after linear and after
    deformable alignment, of the voxels outside and inside the cases. `contrast` is the share of the grey levels that
    told inside from outside in a typical case, and 0 without images.
    """

    distance: Volume
    reach: float
    counts: np.ndarray
    contrast: float

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays to store."""
        scalars = {"reach": np.array(self.reach), "contrast": np.array(self.contrast)}
        return {**pack_volume("distance", self.distance), "counts": self.counts, **scalars}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> DistancePrior:
        """The prior that `to_arrays` stored. Raises `ValueError` if they are damaged."""
        distance, counts = unpack_volume("distance", arrays), finite(arrays["counts"], (2, 2, BINS))
        reach, contrast = (float(finite(arrays[name], ())) for name in ("reach", "contrast"))
        if len(distance.array) != 1 or not distance.array.min() < -reach < 0 <= contrast <= 1:
            raise ValueError("the mean shape's distance map does not cover its band")
        if counts.min() < 0 or not counts.any(axis=2).all():
            raise ValueError("the histograms of distances are empty or negative")
        return cls(distance, reach, counts, contrast)
