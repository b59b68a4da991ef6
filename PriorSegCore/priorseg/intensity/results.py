"""What classifying returns. These types import without numba, so that Slicer's own process can hold them."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk

from priorseg.intensity.lcg.results import LCGFit
from priorseg.segmentation import Segmentation


@dataclass(frozen=True)
class Histogram:
    """One channel's voxels in bins of equal width, to plot.

    `centers` and `counts` have a value for each bin. So has each class's row of `curves`: the voxels that its Gaussian
    predicts there or, without a mixture, those that it was given.
    """

    centers: tuple[float, ...]
    counts: tuple[float, ...]
    curves: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class Classified:
    """An image's voxels in classes 1..K from dark to bright, with 0 for those left out, on the image's own grid.

    Attributes
    ----------
    shares
        Each class's share of the classified voxels.
    thresholds
        The intensities between classes, where the same ones hold everywhere.
    means
        Each class's mean in each channel, from k-means and the mixture.
    inertia
        The sum of squared distances from the features to their class's centre, from k-means.
    weights, covariances, log_likelihood
        The rest of the mixture, and the mean log density that it gives a voxel.
    probabilities
        A posterior map for each class, if asked for.
    bias_field
        What each channel was divided by, if asked for. The mixture and the histogram describe the quotient.
    densities
        The linear combination of Gaussians, with its components and classes to plot, from `lcg_classes`.
    """

    segmentation: Segmentation
    histogram: Histogram
    shares: tuple[float, ...]
    thresholds: tuple[float, ...] = ()
    means: tuple[tuple[float, ...], ...] = ()
    inertia: float | None = None
    weights: tuple[float, ...] = ()
    covariances: tuple[tuple[tuple[float, ...], ...], ...] = ()
    log_likelihood: float | None = None
    probabilities: tuple[sitk.Image, ...] = ()
    bias_field: sitk.Image | None = None
    notes: tuple[str, ...] = ()
    densities: LCGFit | None = None
