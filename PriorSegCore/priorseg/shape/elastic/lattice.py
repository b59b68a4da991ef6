"""Box-shaped finite elements between planes along each axis, in two or three dimensions."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from priorseg.progress import SILENT, Progress

_LAYERS = 3  # of growing elements, between the shape's box and the free surface of its surroundings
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
        while not _affordable(np.ceil(extent / width) + 1 + (2 * _LAYERS if surroundings else 0)):
            width *= 1.03
        beyond = np.empty(0)
        if surroundings:
            beyond = np.geomspace(1.5 * width, max(surroundings, 3 * _LAYERS * width), _LAYERS)
        inner = [np.linspace(0, length, int(np.ceil(length / width)) + 1) for length in extent]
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
        pictures = []
        for picture in mask.reshape(-1, *mask.shape[-2:]):
            progress.check()
            pictures.append(overlaps[-2] @ picture.astype(np.float32) @ overlaps[-1].T)
        filled = np.tensordot(overlaps[0], np.array(pictures), 1) if mask.ndim == 3 else pictures[0]
        return np.clip(filled.astype(float), 0, 1)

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
