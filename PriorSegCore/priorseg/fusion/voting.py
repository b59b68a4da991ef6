"""What the fusion rules share: patches and search windows, the voxels in dispute, and the count of their votes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from priorseg.fusion import patch_kernels
from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.progress import SILENT, Progress
from priorseg.runtime import threads
from priorseg.sampling import Grid, blur
from priorseg.sampling.label_kernels import ABSTAIN

_PATCH_SIGMA, PATCH_RADIUS = 1.35, 2.5  # voxels; of the window that is compared
NOISE = 0.01  # in standard intensities; flatter patches are not stretched to full contrast
_VOTE_SIGMA, _VOTE_RADIUS = 2.2, 3.8  # voxels; of the window that a patch votes on
_SHARPNESS = 0.7  # an intensity difference of the usual size cuts a vote to 1 / 1.7 ** 2
_BATCH = 100_000  # items times their cost between two reports of progress


class Patch(NamedTuple):
    """A ball of voxels, as int32 `offsets` along a flattened array, and the Gaussian `window` that weighs them."""

    offsets: np.ndarray
    window: np.ndarray


def patch_of(grid: Grid, sigma: float = _PATCH_SIGMA, radius: float = PATCH_RADIUS) -> Patch:
    """A patch on `grid`, by default the one that is compared between the target and the atlases."""
    offsets, window = gaussian_ball(grid, radius, sigma)
    return Patch(flat_offsets(offsets, grid.shape), window)


@dataclass(frozen=True)
class SearchWindow:
    """The shifts that a patch search tries, laid out for the kernels that copy a neighbourhood into one short run.

    `block` holds the flat offsets of that neighbourhood in the image. `places` says where the patch lies in the run,
    and `moves` how far along it each shift goes, the shortest first.
    """

    block: np.ndarray
    places: np.ndarray
    moves: np.ndarray

    @classmethod
    def on(cls, grid: Grid, radius: float) -> SearchWindow:
        """The search within `radius` voxels."""
        patch, _ = gaussian_ball(grid, PATCH_RADIUS)
        moves, weights = gaussian_ball(grid, radius)
        reach = patch.max(axis=0) + moves.max(axis=0)
        shape = tuple(2 * reach + 1)
        return cls(
            block=flat_offsets(np.indices(shape).reshape(3, -1).T - reach, grid.shape),
            places=flat_offsets(patch + reach, shape),
            moves=flat_offsets(moves[np.argsort(-weights, kind="stable")], shape),
        )


@dataclass(frozen=True)
class PatchMatches:
    """For each centre, a row of atlas patches: their uint16 atlases, and their flat int32 shifts from the centre."""

    sources: np.ndarray
    shifts: np.ndarray


@dataclass(frozen=True)
class TopTwoLabels:
    """The two leading classes at each disputed voxel, and their shares of the vote. Both have the shape (2, voxels)."""

    winners: np.ndarray
    shares: np.ndarray

    @classmethod
    def empty(cls, voxels: int) -> TopTwoLabels:
        """Room for a kernel to fill."""
        return cls(np.empty((2, voxels), np.uint16), np.empty((2, voxels), np.float32))

    def reweighted(self, voxels: np.ndarray, factors: np.ndarray) -> TopTwoLabels:
        """With the two shares at some `voxels` multiplied by `factors`. Their sum stays, and the lead may change."""
        rivals, weighed = self.winners[:, voxels], self.shares[:, voxels] * factors
        weighed *= self.shares[:, voxels].sum(axis=0) / weighed.sum(axis=0)
        leading = np.lexsort((rivals, -weighed), axis=0)
        winners, shares = self.winners.copy(), self.shares.copy()
        winners[:, voxels], shares[:, voxels] = (np.take_along_axis(own, leading, 0) for own in (rivals, weighed))
        return TopTwoLabels(winners, shares)


class DisputedVoxels:
    """The flat indices `voxels` at which a stack's atlases differ, with the stack flattened as kernels take it.

    Only those voxels are voted on, and only their two leading classes are kept, so memory does not grow with the number
    of classes. An exact tie goes to the lowest class.
    """

    def __init__(self, stack: AtlasStack) -> None:
        self.stack, self.grid, self.count = stack, stack.grid, len(stack.labels)
        self.labels = stack.labels.reshape(self.count, -1)
        self.target = stack.target.reshape(len(stack.target), -1)
        self.images = stack.images.reshape(self.count, *self.target.shape)
        self.agreed, differs = np.empty(self.grid.shape, np.uint16), np.empty(self.grid.shape, bool)
        find = partial(patch_kernels.find_disputes, self.labels, self.agreed.ravel(), differs.ravel())
        threads.over_slices(find, self.grid.size, self.labels.size)
        self._disputed = np.zeros(self.grid.shape, bool)
        self._disputed[stack.interior] = differs[stack.interior]
        self.voxels = np.flatnonzero(self._disputed)

    @cached_property
    def centers(self) -> np.ndarray:
        """The flat indices of the patch centres: every second voxel along each fine axis, next to a disputed one."""
        steps, lattice = self.grid.cell_steps, np.zeros(self.grid.shape, bool)
        lattice[self.stack.interior][tuple(slice(None, None, step) for step in steps)] = True
        near = blur(self._disputed[None].astype(np.float32), 0.5 * (steps - 1))[0] > 0
        return np.flatnonzero(lattice & near)

    @cached_property
    def organs_at_centers(self) -> np.ndarray:
        """The organ that most atlases put at each centre, or else the background."""
        organs = self.labels[:, self.centers]
        weights = ((organs != 0) & (organs != ABSTAIN)).astype(np.float32, order="C")
        top = self._vote_at(self.centers, weights, SILENT)
        return np.where(top.shares[0] > 0, top.winners[0], 0)

    def bind(self, kernel: Callable[..., None], **arguments: Any) -> Callable[..., None]:
        """A kernel that compares patches, with the images, the centres and the patch given besides `arguments`."""
        patch = patch_of(self.grid)
        return partial(
            kernel,
            target=self.target,
            atlases=self.images,
            centers=self.centers,
            offsets=patch.offsets,
            window=patch.window,
            noise=NOISE**2,
            **arguments,
        )

    def vote_by_voxel(self, weights: np.ndarray, progress: Progress) -> TopTwoLabels:
        """Let each atlas vote at each disputed voxel, with float32 `weights` of the shape (atlases, voxels)."""
        return self._vote_at(self.voxels, weights, progress)

    def vote_at_centers(self, weights: np.ndarray) -> TopTwoLabels:
        """Let each atlas vote at each centre, with float32 `weights` of the shape (centres, atlases)."""
        return self._vote_at(self.centers, np.ascontiguousarray(weights.T), SILENT)

    def vote_by_patch(self, matches: PatchMatches, weights: np.ndarray, progress: Progress) -> TopTwoLabels:
        """Let each patch vote on all the voxels round its centre, with float32 `weights` shaped like the matches.

        No atlas has a say where it abstains, and a voxel that no patch votes on gets the plain vote.
        """
        center_at = np.full(self.grid.size, -1, np.int32)
        center_at[self.centers] = np.arange(len(self.centers))
        covered = patch_of(self.grid, _VOTE_SIGMA, _VOTE_RADIUS)
        top = TopTwoLabels.empty(len(self.voxels))
        vote = partial(
            patch_kernels.patch_vote,
            target=self.target,
            atlases=self.images,
            sharpness=self._sharpness(),
            labels=self.labels,
            voxels=self.voxels,
            center_at=center_at,
            sources=matches.sources,
            shifts=matches.shifts,
            weights=weights,
            offsets=covered.offsets,
            window=covered.window,
            classes=self.stack.classes,
            winners=top.winners,
            shares=top.shares,
        )
        in_batches(vote, len(self.voxels), weights.shape[1], progress, "Voting")
        unvoted = np.flatnonzero(top.shares[0] == 0)
        if unvoted.size:
            equal = np.ones((self.count, unvoted.size), np.float32)
            plain = self._vote_at(self.voxels[unvoted], equal, progress.silent())
            top.winners[:, unvoted], top.shares[:, unvoted] = plain.winners, plain.shares
        return top

    def result(self, top: TopTwoLabels) -> FusedLabels:
        """The agreed labels, with the winners at the disputed voxels."""

        def filled(elsewhere: np.ndarray | int, values: np.ndarray) -> np.ndarray:
            whole = np.full(self.grid.shape, elsewhere, values.dtype)
            whole.flat[self.voxels] = values
            return np.ascontiguousarray(whole[self.stack.interior])

        runners_up = filled(0, top.winners[1]), filled(0, top.shares[1])
        return FusedLabels(filled(self.agreed, top.winners[0]), filled(1, top.shares[0]), runners_up)

    def _vote_at(self, voxels: np.ndarray, weights: np.ndarray, progress: Progress) -> TopTwoLabels:
        top, classes = TopTwoLabels.empty(len(voxels)), self.stack.classes
        vote = partial(patch_kernels.voxel_vote, self.labels, voxels, weights, classes, top.winners, top.shares)
        in_batches(vote, len(voxels), 1, progress, "Voting")
        return top

    def _sharpness(self) -> np.ndarray:
        """For each channel, the factor on a squared intensity difference in `patch_vote`."""
        sample = self.voxels[:: len(self.voxels) // 10_000 + 1]
        squares = (self.images[:, :, sample] - self.target[:, sample]) ** 2
        usual = squares.sum(axis=(0, 2)) / max(self.count * len(sample), 1)
        return (_SHARPNESS / len(self.target) / (usual + NOISE**2)).astype(np.float32)


def in_batches(kernel: Callable[..., None], items: int, cost: int, progress: Progress, message: str) -> None:
    """Call `kernel(first=, last=)` on all items. An item's `cost` is about the microseconds that it takes."""
    edges = np.linspace(0, items, max(items * cost // _BATCH, 8) + 1).astype(int).tolist()
    threads.map_in_order(lambda batch: kernel(first=batch[0], last=batch[1]), list(pairwise(edges)), progress, message)


def gaussian_ball(grid: Grid, radius: float, sigma: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The (z, y, x) offsets in a ball and their Gaussian weights. Lengths are in voxels of the finest axis."""
    scale = grid.spacing / grid.finest
    reach = (radius / scale).astype(int) * grid.axes
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    squares = ((offsets * scale) ** 2).sum(axis=1)
    weights = np.exp(-squares / (2 * sigma**2))[squares <= radius**2]
    return offsets[squares <= radius**2], (weights / weights.sum()).astype(np.float32)


def flat_offsets(offsets: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(z, y, x) offsets as steps along a flattened array of this shape."""
    return (offsets @ (shape[1] * shape[2], shape[2], 1)).astype(np.int32)
