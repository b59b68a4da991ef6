"""Similarity metrics: how well two images match, and which way each part of one should move to match better."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from priorseg.registration import metric_kernels
from priorseg.runtime import threads
from priorseg.runtime.compilation import Kernel
from priorseg.sampling import Volume, Warp, blur
from priorseg.sampling.scan import BACKGROUND, BRIGHTEST

_WINDOW = 0.5  # variance in cells squared
_SMALL = 100_000  # values in a level; fewer gain nothing from being shared among threads
_NOISE = 0.01  # in standard intensities; flatter windows count for less


@dataclass(frozen=True)
class MetricValue:
    """A metric's value under one warp, with its derivatives.

    `model` is described in `metric_kernels`; its lengths are in `Metric.unit`. `score` is near 0 for unrelated images
    and rises toward 1. `overlap` counts the cells with content that both images cover.
    """

    model: np.ndarray
    score: float
    overlap: float

    @classmethod
    def of_sums(cls, model: np.ndarray, correlation: float, overlap: float) -> MetricValue:
        """From the sums that the kernels of the local correlation give."""
        return cls(model, correlation / (overlap + 1e-6), overlap)

    @property
    def merit(self) -> float:
        """For choosing between alignments of the same pair: a small overlap is easier to match, and proves less."""
        return self.score * self.overlap**0.5


class Metric(ABC):
    """A similarity between `fixed` and a warped `moving`, with its gradient and curvature in each cell.

    Cells are two voxels wide, except across thick slices. With `interior`, edges against the background are ignored.
    They mislead where one image was masked or cut off.
    """

    name: ClassVar[str]
    poor_score: ClassVar[float]  # after deformation; unrelated anatomy stays below it

    def __init__(self, fixed: Volume, moving: Volume, interior: bool = False) -> None:
        self.fixed, self.moving, self._interior = fixed, moving, interior
        grid = fixed.grid
        self._steps = grid.cell_steps
        self.cells = grid.cells()
        self.unit = float(self.cells.spacing[grid.axes].min() / 2)  # mm; about one voxel
        self._gradient_scales = (self.unit / (2 * grid.spacing)).astype(np.float32)
        self._isotropic = grid.axes * (2 * self.unit / self.cells.spacing) ** 2

    def variances(self, variance: float) -> tuple[float, ...]:
        """The argument of `blur` that spreads over cells equally far in millimetres along every axis."""
        return tuple((variance * self._isotropic).tolist())

    @abstractmethod
    def match(self, warp: Warp) -> MetricValue:
        """Compare the images under `warp`."""

    @staticmethod
    @abstractmethod
    def feature_image(volume: Volume) -> np.ndarray:
        """An array of the volume's shape that correlates between images which this metric finds alike."""

    def small_pair(self) -> tuple[object, ...] | None:
        """The images and settings as `descent_kernels` takes them, if those serve this metric at this size."""
        return None

    def blank_model(self) -> np.ndarray:
        """Room for `MetricValue.model`."""
        return np.zeros((9, *self.cells.shape), np.float32)

    def _warp_moving(self, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
        warped, inside = warp.resample(self.moving, self.fixed.grid)
        if self._interior:
            inside = shared_interior(self.fixed.array, warped, inside).view(np.uint8)
        return warped, inside

    def _add_model(
        self, kernel: Kernel, fixed: np.ndarray, warped: np.ndarray, inside: np.ndarray, *more: object
    ) -> None:
        threads.over_slices(
            kernel, self.cells.shape[0], fixed.size, fixed, warped, inside, self._steps, self._gradient_scales, *more
        )


class LocalCorrelation(Metric):
    """Local normalised cross-correlation: the sum of r|r| over windows about five voxels wide.

    Windows are centred on cells, so the exact gradient costs an eighth of the usual work.
    """

    name, poor_score = "correlation", 0.45

    def __init__(self, fixed: Volume, moving: Volume, interior: bool = False) -> None:
        super().__init__(fixed, moving, interior)
        self._sides = np.array(self.variances(_WINDOW), np.float32) / 2

    def match(self, warp: Warp) -> MetricValue:
        warped, inside = self._warp_moving(warp)
        model = self.blank_model()
        sums = np.zeros((self.cells.shape[0], 2))
        for fixed, moved in zip(self.fixed.array, warped, strict=True):
            self._add_model(
                metric_kernels.add_correlation_model, fixed, moved, inside, self._sides, _NOISE**2, model, sums
            )
        return MetricValue.of_sums(model, *sums.sum(axis=0).tolist())

    def small_pair(self) -> tuple[object, ...] | None:
        if self._interior or self.fixed.array.size >= _SMALL:
            return None
        images = self.fixed.array, self.moving.array, self.fixed.grid.to_frame, self.moving.grid.to_index
        return *images, self._steps, self._gradient_scales, self._sides, np.float32(_NOISE**2)

    @staticmethod
    def feature_image(volume: Volume) -> np.ndarray:
        return volume.array


class MutualInformation(Metric):
    """Normalised mutual information (Studholme) from a smoothed joint histogram, for images of different contrast.

    The score is the information as a share of the two images' mean entropy.
    """

    name, poor_score = "mutual-information", 0.22

    def __init__(self, fixed: Volume, moving: Volume, interior: bool = False) -> None:
        super().__init__(fixed, moving, interior)
        self._bins = int(np.clip(1.5 * fixed.grid.size ** (1 / 3), 24, 64))
        self._bins_a_unit = (self._bins - 1) / BRIGHTEST

    def match(self, warp: Warp) -> MetricValue:
        warped, inside = self._warp_moving(warp)
        model = self.blank_model()
        derivatives = np.empty(inside.shape, np.float32)
        shares = []
        for fixed, moved in zip(self.fixed.array, warped, strict=True):
            counts = np.zeros((self._bins, self._bins))
            metric_kernels.joint_histogram(fixed, moved, inside, self._bins_a_unit, counts)
            table, curvature, share = self._information(counts)
            threads.over_slices(
                metric_kernels.look_up_pairs,
                len(fixed),
                fixed.size,
                fixed,
                moved,
                self._bins_a_unit,
                table,
                derivatives,
            )
            self._add_model(metric_kernels.add_voxelwise_model, derivatives, moved, inside, curvature, model)
            shares.append(share)
        return MetricValue(model, float(np.mean(shares)), float(counts.sum() / self._steps.prod()))

    @staticmethod
    def feature_image(volume: Volume) -> np.ndarray:
        return np.linalg.norm(volume.gradient(), axis=0)

    def _information(self, counts: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The gain from raising the moving intensity of each pair, its mean square, and the score."""
        joint = _smooth(counts) + 0.05
        joint /= joint.sum()
        fixed, moving, both = (-(p * np.log(p)).sum() for p in (joint.sum(axis=1), joint.sum(axis=0), joint))
        normalised = (fixed + moving) / both
        gains = _smooth(normalised * np.log(joint) - np.log(joint.sum(axis=0)))
        derivatives = np.gradient(gains, axis=1) * np.float32(self._bins_a_unit)
        return derivatives, float((joint * derivatives**2).sum()), float(2 - 2 / normalised)


class SquaredDifference(Metric):
    """The sum of squared differences, for distance maps, whose values mean the same in both images."""

    name, poor_score = "squared-difference", 0.0

    def match(self, warp: Warp) -> MetricValue:
        warped, inside = self._warp_moving(warp)
        model = self.blank_model()
        self._add_model(
            metric_kernels.add_voxelwise_model, self.fixed.array[0] - warped[0], warped[0], inside, 1.0, model
        )
        return MetricValue(model, 0.0, float(self.cells.size))

    @staticmethod
    def feature_image(volume: Volume) -> np.ndarray:
        return volume.array


def shared_interior(fixed: np.ndarray, warped: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The voxels that are neither background in one of two aligned images, nor next to it."""
    content = inside & (np.minimum(fixed.max(axis=0), warped.max(axis=0)) > BACKGROUND)
    return blur(content[None].astype(np.float32), (0.5, 0.5, 0.5))[0] > 0.85


def _smooth(table: np.ndarray) -> np.ndarray:
    return blur(table.astype(np.float32)[None, None], (0, 0.5, 0.5))[0, 0]


METRICS: dict[str, type[Metric]] = {metric.name: metric for metric in (LocalCorrelation, MutualInformation)}
