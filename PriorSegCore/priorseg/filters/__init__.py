"""Clean up segmentations, and filter scans."""

from priorseg.filters.parameters import CleanParameters, DenoiseParameters, MorphologyParameters
from priorseg.lazy import exports

__all__ = [
    "CleanParameters",
    "DenoiseParameters",
    "MorphologyParameters",
    "clean",
    "denoise",
    "estimate_noise",
    "grey_morphology",
]
__getattr__ = exports(__name__, clean="cleaning", denoise="denoising", estimate_noise="noise", grey_morphology="grey")
