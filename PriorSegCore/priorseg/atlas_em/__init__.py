"""Classify a scan with a probabilistic atlas. `priorseg.library.probabilistic` makes atlases from libraries."""

from typing import TYPE_CHECKING

from priorseg import lazy
from priorseg.atlas_em.parameters import AtlasParameters

if TYPE_CHECKING:
    from priorseg.atlas_em.atlas import ProbabilisticAtlas
    from priorseg.atlas_em.classifying import atlas_em
    from priorseg.atlas_em.results import AtlasClassified, ClassSummary

__all__ = ["AtlasClassified", "AtlasParameters", "ClassSummary", "ProbabilisticAtlas", "atlas_em"]
__getattr__ = lazy.exports(
    __name__, AtlasClassified="results", ClassSummary="results", ProbabilisticAtlas="atlas", atlas_em="classifying"
)
