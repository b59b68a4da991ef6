"""What the atlases show of each structure's shape, which a vote is then held to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.fusion.smoothing import smooth_structures, smoothing_sigmas
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.fusion.whole_structures import keep_structures_whole, usual_pieces
from priorseg.progress import SILENT, Progress
from priorseg.sampling import Grid


@dataclass(frozen=True, eq=False)
class UsualShapes:
    """For each class, the `sigmas` that suit its thickness, and its number of `pieces`, on the `grid` of a vote."""

    sigmas: np.ndarray
    pieces: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, stack: AtlasStack, progress: Progress = SILENT) -> UsualShapes:
        """Measure them on the atlases as they lie over the scan."""
        grid = Grid(stack.labels[0][stack.interior].shape, stack.grid.spacing, stack.grid.origin)
        return cls(smoothing_sigmas(stack), usual_pieces(stack, progress), grid)

    def imposed(self, fused: FusedLabels, progress: Progress = SILENT) -> FusedLabels:
        """The vote with its thick structures smoothed, and without surplus pieces and cavities."""
        smooth = smooth_structures(fused, self.sigmas, self.grid, progress)
        return keep_structures_whole(smooth, self.pieces, self.grid, progress)
