"""Box-shaped finite elements between planes along each axis, in two or three dimensions."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from math import ceil, log, prod

import numpy as np

from priorseg.progress import SILENT, Progress

_GROWTH = {2: 1.6, 3: 5.5}  # for so many axes, the most by which the planes' distances from the box grow outside it
_MOST_NODES = 25_000
_MOST_ENTRIES = 2**24  # of the stiffness matrix's band
_MOST_WORK = 1.5e10  # arithmetic steps to factorise it


@dataclass(frozen=True, eq=False)
class Lattice:
    """`planes` holds the rising positions of the nodes along each axis, in millimetres."""

    planes: tuple[np.ndarray, ...]

    @classmethod
    def over(cls, extent: np.ndarray, finest: float, surroundings: float) -> Lattice:
        """The finest lattice that is quick to solve, over the box from 0 to `extent` and `surroundings` mm round it.

        Elements in the box are nearly cubes, and about `finest` wide at the least.
        """
        width = max(finest, extent.max() / 1024)
        while True:
            beyond = np.empty(0)
            if surroundings:
                layers = 1 + ceil(log(max(surroundings / (1.5 * width), 1), _GROWTH[len(extent)]))
                beyond = np.geomspace(1.5 * width, surroundings, layers)
            elements = np.ceil(extent / width).astype(int)
            if _affordable(elements + 1 + 2 * len(beyond)):
                break
            width *= 1.03
        inner = [np.linspace(0, length, count + 1) for length, count in zip(extent, elements, strict=True)]
        return cls(tuple(np.concatenate([-beyond[::-1], along, along[-1] + beyond]) for along in inner))

    @property
    def nodes(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(map(len, self.planes))

    def fractions(self, mask: np.ndarray, spacing: np.ndarray, progress: Progress = SILENT) -> np.ndarray:
        """The share of each element that `mask` fills. The outer corner of its first voxel lies at 0."""
        overlaps = []
        for planes, length, step in zip(self.planes, mask.shape, spacing, strict=True):
            faces = np.clip(step * np.arange(length + 1), planes[:-1, None], planes[1:, None])
            overlaps.append((np.diff(faces) / np.diff(planes)[:, None]).astype(np.float32))
        filled = []
        for layer in mask:
            progress.check()
            filled.append(layer.astype(np.float32) @ overlaps[-1].T)
            if mask.ndim == 3:
                filled[-1] = overlaps[1] @ filled[-1]
        return np.clip(np.tensordot(overlaps[0], np.array(filled), 1).astype(float), 0, 1)

    def shadows(self, mask: np.ndarray, spacing: np.ndarray, axis: int, progress: Progress = SILENT) -> np.ndarray:
        """The share of each element's cross-section that `mask` blocks, seen along `axis`."""
        edges = np.clip(self.planes[axis] / spacing[axis], 0, mask.shape[axis])
        layers, seen = np.moveaxis(mask, axis, 0), []
        for first, last in pairwise(edges):
            progress.check()
            seen.append(layers[int(first + 1e-6) : int(np.ceil(last - 1e-6))].any(axis=0))
        planes, steps = list(self.planes), spacing.astype(float)
        planes[axis], steps[axis] = np.arange(len(edges)), 1
        return Lattice(tuple(planes)).fractions(np.stack(seen, axis), steps, progress)

    def sample(self, field: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A `field` of shape (*nodes, axes) at `points` of shape (n, axes). Edge values continue outward."""
        from scipy.ndimage import map_coordinates

        places = [np.interp(x, planes, np.arange(len(planes))) for x, planes in zip(points.T, self.planes, strict=True)]
        return np.stack(
            [map_coordinates(part, places, order=1, mode="nearest") for part in np.moveaxis(field, -1, 0)], 1
        )


def _affordable(nodes: np.ndarray) -> bool:
    count = prod(nodes.tolist())
    unknowns = len(nodes) * count
    band = unknowns / nodes.max()
    return count <= _MOST_NODES and unknowns * band <= _MOST_ENTRIES and unknowns * band**2 <= _MOST_WORK
