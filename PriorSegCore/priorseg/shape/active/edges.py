"""The boundary as the largest gradient along each normal."""

from __future__ import annotations

import numpy as np

from priorseg.sampling import Volume
from priorseg.shape.active.profiles import Evidence
from priorseg.shape.geometry import Surface

_READ = np.arange(-4.5, 4.6, 0.5)  # steps along the normal at which the image is read
_DEPTHS = _READ[1:-1]  # and those that have a slope
_SHARPNESS = 4  # the power of a slope that makes its chance of being the boundary


def search_edges(volume: Volume, surface: Surface, step: float, expected: np.ndarray | None = None) -> Evidence:
    """The steepest place along each normal, with nearer ones preferred.

    `expected`, shape (n, channels), is how the intensity should change outward. Without it, an edge counts for more if
    it runs the way that most of the outline's do. Rival edges and weak ones get a large variance.
    """
    slopes = _slopes(volume, surface, step)
    steepness, seen = np.linalg.norm(slopes, axis=-1), _uncut(volume, surface, step)
    if expected is None:
        expected = slopes[:, np.abs(_DEPTHS) <= 2].mean(axis=(0, 1))[None]
    direction = expected / (np.linalg.norm(expected, axis=1, keepdims=True) + 1e-12)
    strength = np.maximum((slopes * direction[:, None]).sum(axis=-1), 0.5 * steepness)
    usual = np.median(strength.max(axis=1)[seen]) if seen.any() else np.inf
    chances = ((strength / (usual + 1e-9)) ** _SHARPNESS + 0.01) * np.exp(-(_DEPTHS**2) / 8)
    chances /= chances.sum(axis=1, keepdims=True)
    peaks = _DEPTHS[chances.argmax(axis=1)]
    near = chances * (np.abs(_DEPTHS - peaks[:, None]) <= 1)
    offsets = near @ _DEPTHS / near.sum(axis=1)
    return Evidence(step * offsets, step**2 * (chances * (_DEPTHS - offsets[:, None]) ** 2).sum(axis=1))


def edge_support(volume: Volume, surface: Surface, step: float) -> float:
    """How alike the changes across the surface are all over it, and how far they exceed those beside it, up to 1."""
    seen = _uncut(volume, surface, step)
    if not seen.any():
        return 0.0
    slopes, depths = _slopes(volume, surface, step)[seen], np.abs(_DEPTHS)
    on, beside = slopes[:, depths == 0][:, 0], float(np.median(np.linalg.norm(slopes[:, depths >= 2], axis=-1)))
    return float(np.linalg.norm((on / (np.linalg.norm(on, axis=-1, keepdims=True) + 3 * beside + 1e-3)).mean(axis=0)))


def _slopes(volume: Volume, surface: Surface, step: float) -> np.ndarray:
    """The change over a step along each normal, shape (n, depths, channels)."""
    values = volume.at(step).sample(surface.points[:, None] + step * _READ[:, None] * surface.normals()[:, None])
    return values[:, 2:] - values[:, :-2]


def _uncut(volume: Volume, surface: Surface, step: float) -> np.ndarray:
    """Which points can have an edge. Where the scan's border cuts the shape off, there is none."""
    return volume.grid.holds(surface.points + step * surface.normals())
