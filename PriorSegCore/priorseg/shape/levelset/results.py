"""What the level set returns. These types import without numba, so that Slicer's own process can hold them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import SimpleITK as sitk

from priorseg.intensity.lcg import DensityPlot
from priorseg.review import expected_dice
from priorseg.segmentation import Segment, Segmentation


@dataclass(frozen=True, eq=False)
class Evolved:
    """Where the front came to rest after `iterations` steps, on the scan's own grid.

    `confidence` is the probability of each voxel's label, from 0 to 1. `densities` has a plot for each quantity that
    moved the front, by its name; the classes are the outside and then the inside. `failure` says why the result must
    not be trusted, if so.
    """

    segmentation: Segmentation
    confidence: sitk.Image
    densities: dict[str, DensityPlot]
    iterations: int
    failure: str | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def reliability(self) -> dict[Segment, float]:
        """The segment's expected Dice with the truth; 0 for a failure."""
        return expected_dice(self.segmentation, self.confidence, failed=bool(self.failure))
