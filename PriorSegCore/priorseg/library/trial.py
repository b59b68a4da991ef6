"""Try a library on a coarse copy of the scan, so that one of the wrong anatomy fails without the full work."""

from __future__ import annotations

from dataclasses import replace

from priorseg.fusion.rules import FusionRule
from priorseg.library.atlas_selection import AtlasSelection
from priorseg.library.atlas_warping import WarpedAtlases, warp_atlases
from priorseg.library.cases import Library
from priorseg.library.library_fit import FEWEST_TO_COMPARE, misfit
from priorseg.library.workspace import Workspace
from priorseg.progress import Progress

HOPELESS = 2.5  # log odds that the library does not fit; a full run fails from 0, and may read up to 1.6 lower
ROUGH = "the work was stopped early, so the labels are rough"
_ATLASES = 5
_MOST_VOXELS = 1_000_000  # on far fewer, unlike anatomy begins to look alike
_QUICK = 4_000_000  # atlases times voxels; so little takes a few seconds in full
_LEAST_SAVING = 4  # times less work than in full


def failed_trial(
    selection: AtlasSelection, library: Library, method: FusionRule, progress: Progress
) -> tuple[AtlasSelection, WarpedAtlases] | None:
    """The best few atlases on a coarse workspace, and their warps, if these fail beyond doubt. Otherwise None.

    There is no trial where the atlases have clearly found the anatomy, or where it would save little.
    """
    joint = selection.joint
    if joint is None or joint.detection is None or (joint.is_convincing and joint.are_independent):
        return None
    if len(selection.starts) < FEWEST_TO_COMPARE or _work(selection) < _QUICK:
        return None
    trial = replace(selection.fewer(_ATLASES), workspace=_coarse(selection.workspace), as_built=False)
    if _LEAST_SAVING * _work(trial) > _work(selection):
        return None
    warped = warp_atlases(trial, library, method, progress)
    odds = misfit(warped.fit.signs, library.store.yardstick if library.store else None)
    return (trial, warped) if odds > HOPELESS else None


def _coarse(workspace: Workspace) -> Workspace:
    while (grid := workspace.volume.grid).size > _MOST_VOXELS and workspace.spacing < grid.extent.max():
        workspace = replace(workspace, spacing=2 * max(workspace.spacing, grid.finest))
    return workspace


def _work(selection: AtlasSelection) -> int:
    return len(selection.starts) * selection.workspace.volume.grid.size
