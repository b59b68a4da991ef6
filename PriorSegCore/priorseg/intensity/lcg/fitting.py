"""From a histogram to its linear combination of Gaussians and its classes."""

from __future__ import annotations

import numpy as np

from priorseg.errors import InputError
from priorseg.intensity import clustering, samples
from priorseg.intensity.histograms import Bins
from priorseg.intensity.lcg import em
from priorseg.intensity.lcg.results import LCG, DensityPlot, LCGFit
from priorseg.intensity.lcg.splitting import split
from priorseg.intensity.parameters import MAX_CLASSES
from priorseg.progress import SILENT, Progress

MAX_BINS = 4096
_BEYOND = 1024  # bins on either side of the bulk; values that lie farther are strays


def fit_lcg(
    centers: np.ndarray, counts: np.ndarray, classes: int = 1, plain: bool = False, progress: Progress = SILENT
) -> LCGFit:
    """Model a histogram by positive and negative Gaussians, and split those among its classes.

    The conventional EM fits a dominant Gaussian to each class, and then mixtures to the histogram's deviations from
    those. The modified EM refines all of them together ("Level Set Segmentation using Statistical Shape Priors",
    section 4). Unlike the paper, this keeps the density above a floor (see `LCG.density`), and returns the dominant
    Gaussians alone if the further ones fit no better or would leave a class nothing.

    Parameters
    ----------
    centers
        The middles of the bins, rising in equal steps. No Gaussian becomes narrower than about half a step.
    counts
        The voxels in each bin. Deviations that so few voxels would show by chance are not modelled.
    classes
        How many dominant modes the histogram has.
    plain
        Keep to the dominant Gaussians, as a control.
    """
    centers, counts = np.asarray(centers, float), np.asarray(counts, float)
    width = _checked_width(centers, counts, classes)
    shares = counts / counts.sum()
    progress.update(0, "Fitting the densities")
    mixture = em.dominant(shares, classes, progress)
    tried = [em.climb(shares, mixture, 0)]
    if not plain:
        voxels = counts.sum() / np.clip(counts[counts > 0].min(), 1e-100, 1)
        start = em.initialise(shares, mixture, voxels, progress)
        if start is not mixture:
            tried.append(em.climb(shares, start))
    progress.update(0.8, "Fitting the densities")
    tried.sort(key=lambda fit: -fit[1])
    found, likelihood, (owners, levels, error) = next(
        (*fit, parts) for fit in tried if (parts := split(fit[0], classes, progress))
    )
    whole = LCG(found.weights, centers[0] + width * found.means, width**2 * found.variances)
    densities = tuple(whole.part(owners == k) for k in range(classes))
    sizes, thresholds = np.bincount(owners, whole.weights), tuple((centers[0] + width * levels).tolist())
    area = counts.sum() * width
    curves = np.array([area * size * density.density(centers) for size, density in zip(sizes, densities, strict=True)])
    components = np.ascontiguousarray(area * whole.components(centers).T)
    plot = DensityPlot(centers, counts, area * whole.density(centers), components, curves, thresholds)
    return LCGFit(whole, densities, tuple(sizes.tolist()), thresholds, error, likelihood - float(np.log(width)), plot)


def histogram(row: np.ndarray, classes: int, progress: Progress = SILENT) -> tuple[np.ndarray, np.ndarray]:
    """The centres and counts of bins that resolve the bulk of `row`, and go on to small classes outside it."""
    summary = clustering.summarise(row[None], classes, progress=progress)
    # The second try is for a bulk that has fewer values than there are classes.
    for some in samples.thinned(row, 2**16), summary.values[0]:
        bulk = Bins.over(some)
        bins = Bins(bulk.start - _BEYOND * bulk.width, bulk.width, bulk.count + 2 * _BEYOND)
        counts = _tally(row, bins, progress)
        if len(used := np.flatnonzero(counts)) >= classes:
            break
    return bins.centers[used[0] : used[-1] + 1], counts[used[0] : used[-1] + 1]


def _tally(row: np.ndarray, bins: Bins, progress: Progress) -> np.ndarray:
    return np.sum(samples.over_ranges(lambda first, last: bins.tally(row[first:last])[0], len(row), 8, progress), 0)


def _checked_width(centers: np.ndarray, counts: np.ndarray, classes: int) -> float:
    if not 1 <= classes <= MAX_CLASSES:
        raise InputError(f"a density has 1 to {MAX_CLASSES} classes, not {classes}")
    if centers.ndim != 1 or centers.shape != counts.shape or not 0 < len(centers) <= MAX_BINS:
        raise InputError(f"a histogram needs a centre and a count for each of 1 to {MAX_BINS} bins")
    if not np.isfinite([centers, counts]).all() or counts.min() < 0:
        raise InputError("a histogram's centres and counts must be finite, and no count may be negative")
    width = (centers[-1] - centers[0]) / (len(centers) - 1) if len(centers) > 1 else 1.0
    if width <= 0 or np.abs(centers - centers[0] - width * np.arange(len(centers))).max() > width / 4:
        raise InputError("a histogram's centres must rise in equal steps")
    if np.count_nonzero(counts) < classes:
        raise InputError(
            f"the values fill {np.count_nonzero(counts)} of the histogram's bins: too few for {classes} classes"
        )
    return float(width)
