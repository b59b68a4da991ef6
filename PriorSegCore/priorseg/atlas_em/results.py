"""What atlas EM returns. These types import without numba, so that Slicer's own process can hold them."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk

from priorseg.segmentation import Segmentation


@dataclass(frozen=True)
class ClassSummary:
    """One segment's size and intensities.

    `volume_ml` counts its voxels, and `expected_ml` adds up its posterior probability. `mean` and `deviation` have a
    value for each channel, after the bias field is divided out; they are empty for outliers and for an absent class.
    """

    volume_ml: float
    expected_ml: float
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()


@dataclass(frozen=True)
class AtlasClassified:
    """A scan classified with an atlas, on the scan's own grid.

    Attributes
    ----------
    segmentation
        The atlas's segments, and then the remainder and the outliers if they were asked for.
    classes
        A summary of each segment.
    confidence
        The posterior probability of each voxel's label, which may be 0, the background.
    probabilities
        A posterior map for each segment, if asked for. What they leave of 1 belongs to the background.
    bias_field
        What each channel was divided by, if a field was fitted.
    failure
        Why the result must not be trusted, if so.
    """

    segmentation: Segmentation
    classes: tuple[ClassSummary, ...]
    confidence: sitk.Image
    probabilities: tuple[sitk.Image, ...] = ()
    bias_field: sitk.Image | None = None
    failure: str | None = None
    notes: tuple[str, ...] = ()
