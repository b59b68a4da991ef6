"""A level set that is moved by the densities of grey levels and of distances from a mean shape."""

from priorseg.lazy import exports
from priorseg.shape.levelset.parameters import LevelSetParameters
from priorseg.shape.levelset.results import Evolved

__all__ = ["Evolved", "LevelSetParameters"]
__getattr__ = exports(__name__, DistancePrior="prior", learn_prior="learning", level_set="segmenting")
