"""Joint label fusion with local search."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from priorseg import threads
from priorseg.fusion import patch_kernels
from priorseg.fusion.stack import Fused, Stack
from priorseg.progress import SILENT, Progress
from priorseg.sampling import Grid, blur

_PATCH, _VOTE = (1.35, 2.5), (2.2, 3.8)  # each window's sigma and radius, in voxels
_SEARCH_RADIUS = 1.8  # voxels: the 26 neighbours
_NOISE = 0.01  # in standard intensities; flatter patches are not stretched to full contrast
_RIDGE = 0.5  # of the mean squared error; spreads the weight over more atlases
_SHARPNESS = 0.7  # an intensity difference of the usual size cuts a vote to 1 / 1.7 ** 2
_BATCH = 100_000  # items times atlases between two reports of progress


def fuse_jointly(stack: Stack, progress: Progress = SILENT) -> Fused:
    """Weigh the atlases patch by patch so that their shared errors cancel, and let each patch vote.

    After Wang et al., "Multi-atlas segmentation with joint label fusion", IEEE TPAMI 2013. Departures: patches have a
    Gaussian window and are centred on every second voxel; weights are never negative, so that a share
    of the vote is a probability; and each vote is also weighed by the intensity of its own voxel, which patches of
    zero mean cannot see. An exact tie goes to the lowest class. Only voxels on which the atlases
    differ are visited.
    """
    count, grid = len(stack.labels), stack.grid
    labels = stack.labels.reshape(count, -1)
    images = stack.target.reshape(len(stack.target), -1), stack.images.reshape(count, len(stack.target), -1)
    fused, voxels, centers = _disputes(stack)

    patch = _window(grid, *_PATCH)
    offsets, noise = _flat(patch[0], grid.shape), _NOISE**2
    shifts = np.zeros((len(centers), count), np.int32)
    search = (*images, centers, offsets, patch[1], *_search_block(grid, patch[0]), noise, shifts)
    _in_batches(patch_kernels.best_shifts, len(centers), count, search, progress.part(0, 0.5), "Matching patches")

    weights = np.empty((len(centers), count), np.float32)
    weigh = (*images, centers, shifts, offsets, patch[1], noise, _RIDGE, weights)
    _in_batches(patch_kernels.joint_weights, len(centers), count, weigh, progress.part(0.5, 0.75), "Weighing atlases")

    center_at = np.full(grid.size, -1, np.int32)
    center_at[centers] = np.arange(len(centers))
    reach, window = _window(grid, *_VOTE)
    winners, shares = np.empty((2, len(voxels)), np.uint16), np.empty((2, len(voxels)), np.float32)
    sharpness = _sharpness(*images, voxels)
    vote = (
        *images,
        sharpness,
        labels,
        voxels,
        center_at,
        shifts,
        weights,
        _flat(reach, grid.shape),
        window,
        stack.classes,
        winners,
        shares,
    )
    _in_batches(patch_kernels.patch_vote, len(voxels), count, vote, progress.part(0.75, 1), "Voting")

    maps = [fused, np.ones(grid.shape, np.float32), np.zeros_like(fused), np.zeros(grid.shape, np.float32)]
    for whole, values in zip(maps, (winners[0], shares[0], winners[1], shares[1]), strict=True):
        whole.flat[voxels] = values
    leaders, confidence, rivals, rival_shares = (np.ascontiguousarray(whole[stack.interior]) for whole in maps)
    return Fused(leaders, confidence, (rivals, rival_shares))


def _disputes(stack: Stack) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The agreed labels, and the flat indices of the disputed voxels and of the patch centres next to them."""
    grid = stack.grid
    agreed, anywhere = np.empty(grid.shape, np.uint16), np.empty(grid.shape, bool)
    labels = stack.labels.reshape(len(stack.labels), -1)
    threads.over_slices(patch_kernels.find_disputes, grid.size, labels.size, labels, agreed.ravel(), anywhere.ravel())
    disputed, lattice = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, bool)
    disputed[stack.interior] = anywhere[stack.interior]
    lattice[stack.interior][tuple(slice(None, None, step) for step in grid.cell_steps)] = True
    near = blur(disputed[None], 0.5 * (grid.cell_steps - 1))[0] > 0
    return agreed, np.flatnonzero(disputed), np.flatnonzero(lattice & near)


def _sharpness(target: np.ndarray, atlases: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """For each channel, the factor on a squared intensity difference in `patch_vote`."""
    sample = voxels[:: len(voxels) // 10_000 + 1]
    usual = ((atlases[:, :, sample] - target[:, sample]) ** 2).sum(axis=(0, 2)) / max(len(atlases) * len(sample), 1)
    return (_SHARPNESS / len(target) / (usual + _NOISE**2)).astype(np.float32)


def _window(grid: Grid, sigma: float, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The (z, y, x) offsets in a ball and their Gaussian weights. Lengths are in voxels of the finest axis."""
    scale = grid.spacing / grid.finest
    reach = (radius / scale).astype(int) * grid.axes
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    squares = ((offsets * scale) ** 2).sum(axis=1)
    weights = np.exp(-squares / (2 * sigma**2))[squares <= radius**2]
    return offsets[squares <= radius**2], (weights / weights.sum()).astype(np.float32)


def _search_block(grid: Grid, patch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments `block`, `places` and `moves` of `best_shifts`. The shortest moves come first."""
    moves, weights = _window(grid, 1.0, _SEARCH_RADIUS)
    reach = patch.max(axis=0) + moves.max(axis=0)
    shape = tuple(2 * reach + 1)
    block = np.indices(shape).reshape(3, -1).T - reach
    return (
        _flat(block, grid.shape),
        _flat(patch + reach, shape),
        _flat(moves[np.argsort(-weights, kind="stable")], shape),
    )


def _flat(offsets: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return (offsets @ (shape[1] * shape[2], shape[2], 1)).astype(np.int32)


def _in_batches(
    kernel: Callable[..., None], items: int, atlases: int, arguments: tuple, progress: Progress, message: str
) -> None:
    edges = np.linspace(0, items, max(items * atlases // _BATCH, 8) + 1).astype(int).tolist()
    threads.map_in_order(lambda batch: kernel(*arguments, *batch), list(pairwise(edges)), progress, message)
