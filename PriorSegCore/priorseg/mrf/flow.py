"""The minimum cut of a grid graph."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from priorseg import threads
from priorseg.mrf import flow_kernels
from priorseg.progress import SILENT, Progress

_SMALLEST_SLAB = 20_000  # nodes
_MOST_SLABS = 8
_STEPS_BETWEEN_CHECKS = 1_000_000


def source_side(nodes: np.ndarray, progress: Progress = SILENT) -> np.ndarray:
    """Which nodes lie on the smallest source side of a minimum cut. `flow_kernels` describes `nodes`, which is used up.

    Slabs are solved side by side. Their flows and search trees are then kept, and only the seams are searched anew.
    """
    trees, parents = np.empty(len(nodes), np.int8), np.empty(len(nodes), np.uint8)

    def finish(search: np.ndarray) -> None:
        while search[flow_kernels.HEAD] >= 0:
            progress.check()
            flow_kernels.push_flow(nodes, trees, parents, search, _STEPS_BETWEEN_CHECKS)

    def solve(slab: tuple[int, int]) -> int:
        search = flow_kernels.new_search(*slab)
        flow_kernels.plant(nodes, trees, parents, search)
        finish(search)
        return int(search[flow_kernels.TIME])

    count = min(max(len(nodes) // _SMALLEST_SLAB, 1), _MOST_SLABS)
    slabs = list(pairwise(len(nodes) * part // count for part in range(count + 1)))
    whole = flow_kernels.new_search(0, len(nodes), max(threads.map_in_order(solve, slabs, progress.silent())))
    for slab in slabs:
        progress.check()
        flow_kernels.wake_border(nodes, whole, *slab)
    finish(whole)
    return trees == flow_kernels.SOURCE
