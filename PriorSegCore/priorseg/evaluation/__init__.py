"""Compare a segmentation with a reference, in figures and in a picture."""

from priorseg.evaluation.overlay import write_overlay
from priorseg.evaluation.scores import Score, evaluate

__all__ = ["Score", "evaluate", "write_overlay"]
