"""Joint label fusion with local search.

References
----------
- Wang H, Suh JW, Das SR, Pluta JB, Craige C, Yushkevich PA. Multi-atlas segmentation with joint label fusion. IEEE
  Transactions on Pattern Analysis and Machine Intelligence 35, 2013. https://doi.org/10.1109/TPAMI.2012.143
"""

from __future__ import annotations

import numpy as np

from priorseg.fusion import patch_kernels
from priorseg.fusion.appearance import weigh_by_appearance
from priorseg.fusion.organ_choice import favour_scattered_structures, weigh_by_organ
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.fusion.voting import DisputedVoxels, PatchMatches, SearchWindow, in_batches
from priorseg.progress import SILENT, Progress

_SEARCH_RADIUS = 1.8  # voxels: the 26 neighbours
_RIDGE = 0.5  # of the mean squared error; spreads the weight over more atlases


def joint_label_fusion(stack: AtlasStack, progress: Progress = SILENT) -> FusedLabels:
    """Weigh the atlases patch by patch so that their shared errors cancel, and let each patch vote.

    Departures from the paper: patches have a Gaussian window and are centred on every second voxel; weights are never
    negative, so that a share of the vote is a probability; and each vote is also weighed by the intensity of its own
    voxel, which patches of zero mean cannot see, and by what the rival classes look like in the scan. Atlases are
    also chosen for each organ as a whole, as in `organ_choice`.
    """
    disputed, search = DisputedVoxels(stack), SearchWindow.on(stack.grid, _SEARCH_RADIUS)
    centers, atlases = len(disputed.centers), disputed.count

    shifts = np.zeros((centers, atlases), np.int32)
    match = disputed.bind(
        patch_kernels.best_shifts, block=search.block, places=search.places, moves=search.moves, shifts=shifts
    )
    in_batches(match, centers, atlases, progress.part(0, 0.5), "Matching patches")

    weights = np.empty(shifts.shape, np.float32)
    weigh = disputed.bind(patch_kernels.joint_weights, shifts=shifts, ridge=_RIDGE, weights=weights)
    in_batches(weigh, centers, atlases, progress.part(0.5, 0.75), "Weighing atlases")

    matches = PatchMatches(np.tile(np.arange(atlases, dtype=np.uint16), (centers, 1)), shifts)
    top = disputed.vote_by_patch(matches, weigh_by_organ(disputed, weights), progress.part(0.75, 1))
    top = weigh_by_appearance(top, disputed.target[:, disputed.voxels])
    return disputed.result(favour_scattered_structures(disputed, top))
