"""The boundary as the largest gradient along each normal."""

from __future__ import annotations

import numpy as np

from priorseg.sampling import Volume
from priorseg.shape.active.profiles import Evidence
from priorseg.shape.geometry import Surface

_DEPTHS = np.arange(-4.5, 4.6, 0.5)  # steps
_SHARPNESS = 4  # the power of a slope that makes its chance of being the boundary


def search_edges(volume: Volume, surface: Surface, step: float, expected: np.ndarray | None = None) -> Evidence:
    """The steepest place along each normal, with nearer ones preferred.

    `expected`, shape (n, channels), is how the intensity should change outward. Without it, an edge counts for more if
    it runs the way that most of the outline's do. Rival edges and weak ones get a large variance.
    """
    slopes = edge_slopes(volume, surface, step)
    steepness, seen = np.linalg.norm(slopes, axis=-1), _uncut(volume, surface, step)
    if expected is None:
        expected = slopes[:, np.abs(_DEPTHS[1:-1]) <= 2].mean(axis=(0, 1))[None]
    direction = expected / (np.linalg.norm(expected, axis=1, keepdims=True) + 1e-12)
    strength = np.maximum((slopes * direction[:, None]).sum(axis=-1), 0.5 * steepness)
    depths = _DEPTHS[1:-1]
    usual = np.median(strength.max(axis=1)[seen]) if seen.any() else np.inf
    chances = ((strength / (usual + 1e-9)) ** _SHARPNESS + 0.01) * np.exp(-(depths**2) / 8)
    chances /= chances.sum(axis=1, keepdims=True)
    peaks = depths[chances.argmax(axis=1)]
    near = chances * (np.abs(depths - peaks[:, None]) <= 1)
    offsets = near @ depths / near.sum(axis=1)
    return Evidence(step * offsets, step**2 * (chances * (depths - offsets[:, None]) ** 2).sum(axis=1))


def edge_support(volume: Volume, surface: Surface, step: float) -> float:
    """How alike the changes across the surface are all over it, and how far they exceed those beside it, up to 1."""
    seen = _uncut(volume, surface, step)
    if not seen.any():
        return 0.0
    slopes, depths = edge_slopes(volume, surface, step)[seen], np.abs(_DEPTHS[1:-1])
    on, beside = slopes[:, depths == 0][:, 0], float(np.median(np.linalg.norm(slopes[:, depths >= 2], axis=-1)))
    return float(np.linalg.norm((on / (np.linalg.norm(on, axis=-1, keepdims=True) + 3 * beside + 1e-3)).mean(axis=0)))


def edge_slopes(volume: Volume, surface: Surface, step: float) -> np.ndarray:
    """The change over a step along each normal, shape (n, depths, channels)."""
    values = volume.at(step).sample(surface.points[:, None] + step * _DEPTHS[:, None] * surface.normals()[:, None])
    return values[:, 2:] - values[:, :-2]


def _uncut(volume: Volume, surface: Surface, step: float) -> np.ndarray:
    """Which points can have an edge. Where the scan's border cuts the shape off, there is none."""
    return volume.grid.holds(surface.points + step * surface.normals())
