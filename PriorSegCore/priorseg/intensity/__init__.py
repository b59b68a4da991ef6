"""Classify voxels by their values alone: thresholds, k-means and Gaussian mixtures."""

from typing import TYPE_CHECKING

from priorseg import lazy
from priorseg.intensity.parameters import KMeansParameters, LCGParameters, MixtureParameters, ThresholdParameters

if TYPE_CHECKING:
    from priorseg.intensity.classifying import gmm, kmeans, lcg_classes, threshold
    from priorseg.intensity.results import Classified, Histogram

__all__ = [
    "Classified",
    "Histogram",
    "KMeansParameters",
    "LCGParameters",
    "MixtureParameters",
    "ThresholdParameters",
    "gmm",
    "kmeans",
    "lcg_classes",
    "threshold",
]
__getattr__ = lazy.exports(
    __name__,
    Classified="results",
    Histogram="results",
    gmm="classifying",
    kmeans="classifying",
    lcg_classes="classifying",
    threshold="classifying",
)
