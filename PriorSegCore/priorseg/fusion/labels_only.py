"""Fusion that looks at the atlases' labels alone, as if each atlas were a rater."""

from __future__ import annotations

import numpy as np

from priorseg.consensus.performance import staple
from priorseg.consensus.shapes import shape_average
from priorseg.consensus.voting import vote
from priorseg.fusion.stack import Fused, Stack
from priorseg.progress import SILENT, Progress


def fuse_by_vote(stack: Stack, progress: Progress = SILENT) -> Fused:
    """The majority vote. The confidence is the winner's share."""
    voted = vote(_raters(stack), progress)
    return Fused(voted.labels, voted.confidence)


def fuse_by_staple(stack: Stack, progress: Progress = SILENT) -> Fused:
    """Weigh the atlases by their estimated rates of error. The confidence is the winner's posterior."""
    estimated = staple(_raters(stack), progress)
    return Fused(estimated.labels, estimated.confidence)


def fuse_by_shape(stack: Stack, progress: Progress = SILENT) -> Fused:
    """Average the atlases' signed distances. The confidence is the share of the atlases that agree with the result."""
    averaged = shape_average(_raters(stack), stack.grid.spacing, progress)
    return Fused(averaged.labels, averaged.confidence)


def _raters(stack: Stack) -> np.ndarray:
    return np.ascontiguousarray(stack.labels[:, *stack.interior])
