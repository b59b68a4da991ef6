"""Register the chosen atlases to a scan, with further work only where they disagree after the first levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from priorseg.library.organ_level import align_organs
from priorseg.progress import Progress
from priorseg.registration.deformable import register_deformable
from priorseg.registration.discrete import DiscreteSearch
from priorseg.registration.metrics import Metric
from priorseg.runtime import threads
from priorseg.sampling import Grid, Volume, Warp
from priorseg.sampling.label_kernels import ABSTAIN

PROBED = 5  # atlases, whose disagreement decides for all
CLOSE = 1.2  # voxels between the atlases' boundaries, on average; fusion's own search bridges as much
# How far apart a search may leave them, beside gradient descent. Its warps are rougher, and fuse better than that
# suggests. A slice holds less to go by, so there it must be clearly better.
_SEARCH_SERVES, _SEARCH_SERVES_IN_2D = 1.2, 0.85
_AFTER_SEARCH, _FINISH = 8, 4  # iterations after a search, at half and at full resolution


@dataclass(frozen=True)
class MovingAtlas:
    """An atlas's `image`, its classes as `labels` on `label_grid`, its `start`, and its `iterations` at each level."""

    image: Volume
    labels: np.ndarray
    label_grid: Grid
    start: Warp
    iterations: tuple[int, ...]


def register_atlases(
    fixed: Volume, atlases: Sequence[MovingAtlas], metric: type[Metric], progress: Progress, *, thorough: bool
) -> list[tuple[Warp, float]]:
    """Each atlas's warp from `fixed`, and its score.

    The first few atlases are probes. If gradient descent leaves their labels apart, they also try a discrete search.
    That finds large and sliding motion, but in a noisy image only the noise, and the labels tell which: all atlases
    take it unless it has scattered them further. The organ level follows. Both are left out unless `thorough`.
    """
    quiet, cells, probes = progress.silent(), fixed.grid.cells(), atlases[:PROBED]

    def descended(atlas: MovingAtlas) -> Warp:
        return register_deformable(fixed, atlas.image, metric, atlas.start, (*atlas.iterations[:-1], 0), quiet)[0]

    def searched(atlas: MovingAtlas) -> Warp:
        found = Warp(atlas.start.matrix, search.register(atlas.image, Warp(atlas.start.matrix)))
        return register_deformable(fixed, atlas.image, metric, found, (_AFTER_SEARCH, 0), quiet, anchor=found)[0]

    def labels_under(warps: Sequence[Warp]) -> np.ndarray:
        def resampled(index: int) -> np.ndarray:
            return warps[index].resample_labels(atlases[index].labels, atlases[index].label_grid, cells)

        return np.array(threads.map_in_order(resampled, range(len(warps)), quiet))

    warps = threads.map_in_order(descended, probes, progress.part(0, 0.05), "Aligning atlases")
    is_large = False
    if thorough and (apart := boundary_disagreement(labels_under(warps), cells)) > CLOSE * fixed.grid.finest:
        search = DiscreteSearch(fixed)
        others = threads.map_in_order(searched, probes, progress.part(0.05, 0.1), "Searching for large motion")
        allowed = apart * (_SEARCH_SERVES if cells.axes.all() else _SEARCH_SERVES_IN_2D)
        if is_large := boundary_disagreement(labels_under(others), cells) < allowed:
            warps = others
    remaining = atlases[PROBED:]
    warps += threads.map_in_order(
        searched if is_large else descended, remaining, progress.part(0.1, 0.3), "Aligning atlases"
    )
    images, share = [atlas.image for atlas in atlases], progress.part(0.3, 0.45)
    realigned = align_organs(fixed, images, warps, labels_under(warps), share) if thorough else None
    keeps_detail, warps = is_large or realigned is not None, realigned or warps

    def refined(index: int) -> tuple[Warp, float]:
        atlas, start = atlases[index], warps[index]
        if keeps_detail:
            return register_deformable(fixed, atlas.image, metric, start, (_FINISH,), quiet, anchor=start)
        return register_deformable(fixed, atlas.image, metric, start, atlas.iterations[-1:], quiet)

    return threads.map_in_order(refined, range(len(atlases)), progress.part(0.45, 1), "Aligning atlases")


def boundary_disagreement(labels: np.ndarray, grid: Grid) -> float:
    """The typical distance in millimetres between the boundaries of two of these label maps. It is 0 for a single one.

    That is the volume on which they differ, over the area of a map's boundaries. Thick slices count by their rims.
    """
    distances = []
    fine_axes = np.flatnonzero(grid.cell_steps > 1)
    for first, second in pairwise(labels):
        known = (first != ABSTAIN) & (second != ABSTAIN)
        area = 0.0
        for axis in fine_axes:
            along, usable = np.moveaxis(first, axis, 0), np.moveaxis(known, axis, 0)
            area += np.count_nonzero((along[1:] != along[:-1]) & usable[1:] & usable[:-1]) / grid.spacing[axis]
        if area:
            distances.append(np.count_nonzero((first != second) & known) / area)
    return float(np.median(distances)) if distances else 0.0
