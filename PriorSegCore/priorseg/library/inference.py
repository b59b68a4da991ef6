"""Run a library's networks over a scan's workspace, and set their probabilities beside the atlases' vote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np

from priorseg.fusion.blending import Opinions, opinions_in
from priorseg.fusion.stack import FusedLabels
from priorseg.fusion.whole_structures import keep_one_piece
from priorseg.learning.plan import NetworkView, Plan
from priorseg.learning.unet import Weights
from priorseg.library.structure_list import StructureList
from priorseg.library.workspace import Workspace
from priorseg.progress import Progress
from priorseg.runtime import threads
from priorseg.sampling import Grid, Volume, Warp, transform_points
from priorseg.sampling.grid import Box
from priorseg.sampling.matrices import affine

Group = frozenset[int]

_TILE = 1_500_000  # voxels whose features are held at once
_HALO = 4  # of the network's voxels, round a tile


@dataclass(frozen=True)
class ClassMap:
    """A fusion's `classes`, with those that only the network knows, and the one that each of the network's `means`."""

    classes: list[Group]
    means: np.ndarray

    @classmethod
    def of(cls, learned: Sequence[Sequence[int]], structures: StructureList, classes: Sequence[Group]) -> ClassMap:
        """`learned` has the IDs of each class's structures. Merged ones count together, and dropped ones as nothing."""
        groups = [structures.of_ids(ids) for ids in learned]
        numbers = {group: number for number, group in enumerate(dict.fromkeys([frozenset(), *classes, *groups]))}
        return cls(list(numbers), np.array([numbers[group] for group in groups]))

    def trust(self, learned: np.ndarray) -> np.ndarray:
        """For each class, the least `learned` trust of the network's classes that mean it, or 0 if there is none."""
        least = np.full(len(self.classes), np.inf)
        np.minimum.at(least, self.means, learned)
        return np.where(np.isinf(least), 0, least)


def opinions_of(
    plan: Plan,
    networks: Sequence[Weights],
    workspace: Workspace,
    fusions: Sequence[FusedLabels],
    *,
    pose: np.ndarray,
    classes: ClassMap,
    anywhere: np.ndarray,
    click: np.ndarray | None = None,
    progress: Progress,
) -> list[Opinions]:
    """The networks' mean opinion beside each of some `fusions` of the workspace.

    `anywhere` flags the network's classes that are sought even where no atlas has them.
    """
    grid = workspace.volume.grid
    view, free = NetworkView.of(plan, workspace.scan, pose, grid.corners()), classes.means[anywhere]
    parts: list[list[Opinions]] = [[] for _ in fusions]
    tiles = _tiles(grid)
    for index, tile in enumerate(tiles):
        progress.update(index / len(tiles), "Running the network")
        run = partial(_features, view, grid.cropped(tile), click, progress.silent())
        probabilities = partial(_probabilities, networks, threads.map_in_order(run, networks), classes.means)
        for own, fused in zip(parts, fusions, strict=True):
            own.extend(opinions_in(tile, fused, free, probabilities))
    return list(map(Opinions.joined, parts))


def segment_alone(
    plan: Plan,
    networks: Sequence[Weights],
    workspace: Workspace,
    classes: ClassMap,
    is_single: np.ndarray,
    click: np.ndarray | None,
    progress: Progress,
) -> FusedLabels:
    """The networks' own labels. Each of their classes that `is_single` keeps one piece: that at the `click`, if any."""
    grid, everything = workspace.volume.grid, np.ones(len(classes.means), bool)
    background, ones = np.zeros(grid.shape, np.uint16), np.ones(grid.shape, np.float32)
    blank = FusedLabels(background, ones, (background, 0 * ones))
    (opinions,) = opinions_of(
        plan,
        networks,
        workspace,
        [blank],
        pose=np.eye(4),
        classes=classes,
        anywhere=everything,
        click=click,
        progress=progress,
    )
    is_own = np.bincount(classes.means, minlength=len(classes.classes)) == 1  # merged structures are several pieces
    single = is_own & np.isin(np.arange(len(is_own)), classes.means[is_single])
    return keep_one_piece(opinions.blended(blank, np.ones(len(is_own))), single, grid, click)


def _tiles(grid: Grid) -> list[Box]:
    """They are near to cubes, which need the least of the network's volume, however that is turned against them."""
    counts = np.ones(3, int)
    while grid.size > _TILE * counts.prod():
        counts[np.argmax(grid.shape / counts)] += 1
    edges = (
        np.linspace(0, length, count + 1).astype(int).tolist() for length, count in zip(grid.shape, counts, strict=True)
    )
    return list(product(*([slice(*ends) for ends in pairwise(own)] for own in edges)))


def _features(
    view: NetworkView, grid: Grid, click: np.ndarray | None, progress: Progress, weights: Weights
) -> np.ndarray:
    """One network's features on `grid`. Its head is linear, so interpolating these interpolates the log odds."""
    network = view.plan.network(len(weights["head.shift"]))
    indices = transform_points(np.linalg.inv(view.lattice), grid.corners())
    low, high = np.floor(indices.min(axis=0) + 1e-3), np.ceil(indices.max(axis=0) - 1e-3)
    needed = high - low + 1 + 2 * _HALO * (network.multiple > 1)
    shape = (np.ceil(needed / network.multiple) * network.multiple).astype(int)
    matrix = view.lattice @ affine(np.eye(3), low - (shape - (high - low + 1)) // 2)
    lattice = Grid.of_indices(tuple(shape.tolist()))
    inputs = Warp(matrix).resample(view.volume, lattice).values, view.positions(matrix, lattice.shape, click)
    features = network.features(weights, np.concatenate(inputs), progress)
    return Warp(np.linalg.inv(matrix)).resample(Volume(features, lattice), grid).values


def _probabilities(
    networks: Sequence[Weights], features: Sequence[np.ndarray], means: np.ndarray, block: Box, candidates: np.ndarray
) -> np.ndarray:
    """The mean softmax over the network's classes that mean one of the `candidates`."""
    own = np.flatnonzero(np.isin(means, candidates))
    total = np.float32(0)
    for weights, values in zip(networks, features, strict=True):
        odds = (
            weights["head.matrix"][own] @ values[:, *block].reshape(len(values), -1) + weights["head.shift"][own, None]
        )
        odds = np.exp(np.maximum(odds - odds.max(axis=0), -30))
        total = total + odds / (len(networks) * odds.sum(axis=0))
    return (candidates[:, None] == means[own]).astype(np.float32) @ total
