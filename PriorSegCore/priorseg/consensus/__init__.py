"""Combine several raters' segmentations of one scan.

`combine` works on segmentations. `vote`, `staple` and `shape_average` work on uint16 class maps, shaped (raters, z, y,
x), in which 0 is the background and 65535 means that the rater has no say in that voxel.
"""

from priorseg.consensus.parameters import ConsensusParameters
from priorseg.lazy import exports

__all__ = [
    "Consensus",
    "ConsensusParameters",
    "Rates",
    "combine",
    "raters_from_segments",
    "shape_average",
    "staple",
    "vote",
]
__getattr__ = exports(
    __name__,
    Consensus="results",
    Rates="results",
    combine="combining",
    raters_from_segments="raters",
    shape_average="shapes",
    staple="performance",
    vote="voting",
)
