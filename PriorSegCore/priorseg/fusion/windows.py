"""The voxels that a patch or a search covers, as the flat offsets that kernels take."""

from __future__ import annotations

import numpy as np

from priorseg.sampling import Grid

PATCH = 1.35, 2.5  # the sigma and the radius of the window that is compared, in voxels


def window(grid: Grid, sigma: float, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The (z, y, x) offsets in a ball and their Gaussian weights. Lengths are in voxels of the finest axis."""
    scale = grid.spacing / grid.finest
    reach = (radius / scale).astype(int) * grid.axes
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    squares = ((offsets * scale) ** 2).sum(axis=1)
    weights = np.exp(-squares / (2 * sigma**2))[squares <= radius**2]
    return offsets[squares <= radius**2], (weights / weights.sum()).astype(np.float32)


def patch_of(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The flat offsets of the patch that is compared, and their weights."""
    offsets, weights = window(grid, *PATCH)
    return flat(offsets, grid.shape), weights


def search_block(grid: Grid, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments `block`, `places` and `moves` of a search within `radius` voxels. The shortest moves come first."""
    patch, (moves, weights) = window(grid, *PATCH)[0], window(grid, 1.0, radius)
    reach = patch.max(axis=0) + moves.max(axis=0)
    shape = tuple(2 * reach + 1)
    block = np.indices(shape).reshape(3, -1).T - reach
    return flat(block, grid.shape), flat(patch + reach, shape), flat(moves[np.argsort(-weights, kind="stable")], shape)


def flat(offsets: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(z, y, x) offsets as steps along a flattened array of this shape."""
    return (offsets @ (shape[1] * shape[2], shape[2], 1)).astype(np.int32)
