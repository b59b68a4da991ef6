"""A level set that is moved by the densities of grey levels and of distances from a mean shape."""

from priorseg.lazy import exports
from priorseg.shape.levelset.parameters import LevelSetParameters

__all__ = ["LevelSetParameters"]
__getattr__ = exports(
    __name__, DistancePrior="prior", Evolved="results", learn_prior="learning", level_set="segmenting"
)
