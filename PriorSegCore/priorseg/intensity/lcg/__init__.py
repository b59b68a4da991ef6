"""Densities as linear combinations of Gaussians (LCG), with positive and negative components."""

from typing import TYPE_CHECKING

from priorseg import lazy
from priorseg.intensity.lcg.results import LCG, DensityPlot, LCGFit

if TYPE_CHECKING:
    from priorseg.intensity.lcg.fitting import fit_lcg

__all__ = ["LCG", "DensityPlot", "LCGFit", "fit_lcg"]
__getattr__ = lazy.exports(__name__, fit_lcg="fitting")
