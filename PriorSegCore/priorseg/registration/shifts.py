"""The exhaustive search for the shift between two images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg.registration.metrics import Metric
from priorseg.sampling import Grid, Volume, Warp, blur
from priorseg.sampling.matrices import affine

_MOST_SHIFTS = 96**3  # positions in one search


class Shifts:
    """Correlates the local patterns of two images at every shift at once, by Fourier transform."""

    def __init__(self, fixed: Volume, moving: Volume, metric: type[Metric], spacing: float) -> None:
        self._axes = fixed.grid.long_with(moving.grid)
        reach = (moving.grid.extent + fixed.grid.width / 2)[self._axes]  # at least half of the smaller image overlaps
        spacing = max(spacing, (reach.prod() / _MOST_SHIFTS) ** (1 / len(reach)))
        self._fixed = _pattern(fixed.at(spacing), metric, spacing)
        self._window = self._lattice(np.full(3, fixed.grid.extent[fixed.grid.axes].max()), spacing, np.zeros(3))
        self._field = self._lattice(moving.grid.extent, spacing, moving.grid.center)
        lengths = np.array(self._field.shape) + np.array(self._window.shape) // 2
        self._shape = tuple(np.where(self._axes, -(-np.maximum(lengths, self._window.shape) // 4) * 4, 1).tolist())
        self._spectrum = self._transform(_pattern(moving.at(spacing), metric, spacing), np.eye(4)[None], self._field)

    def best(self, linears: Sequence[np.ndarray] | np.ndarray, count: int) -> list[tuple[float, np.ndarray]]:
        """The `count` highest separate peaks, each with its matrix, for the fixed image turned by each 3x3 matrix."""
        to_fixed = np.tile(np.eye(4), (len(linears), 1, 1))
        to_fixed[:, :3, :3], to_fixed[:, :3, 3] = np.linalg.inv(linears), self._fixed.grid.center
        product = (self._spectrum * self._transform(self._fixed, to_fixed, self._window).conj()).sum(axis=1)
        half = np.array(self._window.shape) // 2
        peaks = []
        for linear, scores in zip(linears, np.fft.irfftn(product, self._shape, axes=(1, 2, 3)), strict=True):
            for remaining in reversed(range(count)):
                index = np.array(np.unravel_index(scores.argmax(), scores.shape))
                steps = (index + half) % self._shape - half  # the correlation wraps round
                center = self._field.origin + steps * self._field.spacing - self._window.origin
                peaks.append((float(scores[tuple(index)]), affine(linear, center, self._fixed.grid.center)))
                if remaining:  # hide this peak
                    scores[np.ix_(*((index[:, None] + np.arange(-2, 3)) % np.array(self._shape)[:, None]))] = -np.inf
        return peaks

    def _lattice(self, extent: np.ndarray, spacing: float, center: np.ndarray) -> Grid:
        shape = np.where(self._axes, np.ceil(extent / spacing).astype(int), 1)
        return Grid(tuple(shape.tolist()), np.full(3, spacing), center - (shape - 1) * spacing / 2)

    def _transform(self, pattern: Volume, matrices: np.ndarray, grid: Grid) -> np.ndarray:
        values = np.array([np.multiply(*Warp(matrix).resample(pattern, grid)) for matrix in matrices])
        return np.fft.rfftn(values, self._shape, axes=(2, 3, 4))


def _pattern(volume: Volume, metric: type[Metric], spacing: float) -> Volume:
    """The landmarks with their local mean and contrast taken out, so that a peak is sharp and needs no normalising."""
    variances = volume.grid.axes * np.minimum((spacing / volume.grid.spacing) ** 2, 4)
    landmarks = blur(metric.landmarks(volume), variances * 0.2)
    detail = landmarks - blur(landmarks, 2 * variances)
    energy = blur(detail * detail, 2 * variances)
    return Volume(detail / np.sqrt(energy + 0.1 * energy.mean() + 1e-12), volume.grid)
