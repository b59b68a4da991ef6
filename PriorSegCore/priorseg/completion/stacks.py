"""Interpolate a structure's parallel outlines, by their shapes alone and along the motion of the image.

Distances are signed, positive inside, and measured within a slice. Their unit is the grid's finest spacing.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from math import log2
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from priorseg.completion.drawn_planes import other_axes
from priorseg.completion.motion_kernels import motion_between, moved
from priorseg.completion.scaled_scan import ScaledScan
from priorseg.completion.sketches import Sketch
from priorseg.numerics import evenly_spaced
from priorseg.sampling.grid import Box, bounding_box, box_shape, box_union, widened_box
from priorseg.sampling.volume import blur

_STAIR_VARIANCE = (0, 0.5, 0.5)  # pixels squared; smooths the steps of an outline's pixels
_SATURATION = 3.0  # times the structure's depth; so a part without a counterpart dwindles, and does not just vanish
_BORDER = 2.5  # on each side of an outline: the pixels from which its appearance is learned
_MARGIN = 6  # pixels round the outlines
_MOTION_PIXELS = 56 * 56  # on larger slices, the motion is found at a lower resolution
_OUTLINE_DAMPING = 0.02
_IMAGE_DAMPING = 0.12
_CAP_DEPTH = 0.5  # of the last outline's depth: how far outside the structure its first empty slice lies
_MOST_LEFT_OUT = 8  # slices
_OBLIQUE = 0.5  # the weight of the surface's squared slope in the variance
_LEAST_MISMATCH = 0.02  # in the scaled image, squared


class PlaneEstimate(NamedTuple):
    """A structure on one `plane`, within a `window` of it.

    `shaped` is its distance as the outlines alone suggest, and `carried` as the image's motion does. Their errors are
    in proportion to `spread`.
    """

    plane: int
    window: Box
    shaped: np.ndarray
    carried: np.ndarray
    spread: np.ndarray


class OutlineStack:
    """A structure's outlines across one axis. An `image` given to it covers the sketch's box.

    `border` marks the pixels near each outline.
    """

    def __init__(self, sketch: Sketch, axis: int) -> None:
        self.axis = axis
        self.planes: list[int] = sketch.drawn[axis].tolist()
        self._empty, self._cap = sketch.empty[axis], sketch.cap[axis]
        self._length = sketch.grid.shape[axis]
        spacing = sketch.grid.spacing / sketch.grid.finest
        self._thickness = float(spacing[axis])
        outlines = np.moveaxis(sketch.inside, axis, 0)[self.planes]
        self._shape = outlines.shape[1:]
        self._boxes = [(bounding_box(outline[None]) or ())[1:] for outline in outlines]
        distances = np.array([_signed_distances(outline, spacing[other_axes(axis)]) for outline in outlines])
        self.border, self._depths = np.abs(distances) < _BORDER, distances.max(axis=(1, 2))
        once = blur(distances[None], _STAIR_VARIANCE)
        smooth = (2 * once - blur(once, _STAIR_VARIANCE))[0]  # which, unlike one blur, does not shrink thin parts
        limit = _SATURATION * (self._depths.max() + 1)
        self._smooth = np.where(smooth < 0, limit * np.tanh(smooth / limit), smooth)

    def fill(self, image: ScaledScan | None, round_ends: bool) -> Iterator[PlaneEstimate]:
        """The estimates for the planes between the outlines and, with `round_ends`, beyond them."""
        for run in self._runs():
            for below, above in pairwise(run):
                yield from self._between(image, run, below, above, range(self.planes[below] + 1, self.planes[above]))
            if round_ends:
                yield from self._beyond(image, run, -1)
                yield from self._beyond(image, run[::-1], 1)

    def left_out(self, image: ScaledScan | None) -> Iterator[PlaneEstimate]:
        """For some of the inner outlines, the estimate of its plane from the others."""
        inner = [(run, number) for run in self._runs() for number in run[1:-1]]
        for run, number in (inner[index] for index in evenly_spaced(len(inner), _MOST_LEFT_OUT)):
            others = [other for other in run if other != number]
            plane = self.planes[number]
            yield from self._between(image, others, number - 1, number + 1, range(plane, plane + 1))

    def remoteness(self) -> np.ndarray:
        """How far each plane is from the outlines, as the variance of a random walk that is tied at them."""
        planes = np.arange(self._length)[:, None]
        offsets = (planes - self.planes).astype(float)
        below, above = (np.where(side >= 0, np.abs(side), np.inf).min(axis=1) for side in (offsets, -offsets))
        with np.errstate(divide="ignore"):
            return self._thickness / (1 / below + 1 / above)

    def _runs(self) -> list[list[int]]:
        """The outlines' numbers, in groups that no empty plane parts."""
        groups = np.searchsorted(self._empty, self.planes)
        return [np.flatnonzero(groups == group).tolist() for group in np.unique(groups)]

    def _between(
        self, image: ScaledScan | None, run: list[int], below: int, above: int, planes: range
    ) -> Iterator[PlaneEstimate]:
        """The outlines are moved onto one another, and a Catmull-Rom spline through their neighbours bends the way."""
        if not planes:
            return
        window = self._window(below, above)
        first, second = self._smooth[below][window], self._smooth[above][window]
        gap = self.planes[above] - self.planes[below]
        change = second - first
        bend_below, bend_above = (gap * self._slope(run, number, window) - change for number in (below, above))
        motion = _motion(2 * np.tanh(first / 2)[None], 2 * np.tanh(second / 2)[None], 0.5, _OUTLINE_DAMPING, 2, 3)
        oblique = self._obliqueness(change / gap)
        for plane in planes:
            share = (plane - self.planes[below]) / gap
            bend = share * (1 - share) * ((1 - share) * bend_below - share * bend_above)
            sources = (below, 1 - share, -share * motion), (above, share, (1 - share) * motion)
            shaped = bend + sum(weight * self._outline(number, window, way) for number, weight, way in sources)
            carried = shaped if image is None else bend / 2 + self._carried(image, plane, window, sources)
            spread = (share * (1 - share) * gap * self._thickness) ** 0.5 * oblique
            yield PlaneEstimate(plane, window, shaped, carried, spread)

    def _beyond(self, image: ScaledScan | None, run: list[int], direction: int) -> Iterator[PlaneEstimate]:
        """The cap on the first outline of `run`: it keeps its course, and closes in a parabola."""
        end, window = run[0], self._window(run[0])
        ahead = direction * (self._empty - self.planes[end])
        length = int(ahead[ahead > 0].min(initial=self._cap))
        last = self._smooth[end][window]
        slope = np.zeros_like(last)
        if len(run) > 1:  # an adjacent outline's differences are mostly noise
            apart = {number: abs(self.planes[number] - self.planes[end]) for number in run[1:]}
            inner = next((number for number, steps in apart.items() if 2 * steps >= length), run[-1])
            slope = (last - self._smooth[inner][window]) / max(apart[inner], length / 2)
            slope = np.minimum(slope, slope / 2)  # growth is less likely to go on than shrinking
        drop = max(0.0, float((last + length * slope).max() + _CAP_DEPTH * self._depths[end]))
        oblique = self._obliqueness(slope - drop / length)
        still = np.zeros((2, *last.shape), np.float32)
        for step in range(1, length):
            if 0 <= (plane := self.planes[end] + direction * step) < self._length:
                change = step * slope - drop * (step / length) ** 2
                carried = last if image is None else self._carried(image, plane, window, ((end, 1.0, still),))
                yield PlaneEstimate(
                    plane, window, last + change, carried + change, (step * self._thickness) ** 0.5 * oblique
                )

    def _carried(
        self, image: ScaledScan, plane: int, window: Box, sources: tuple[tuple[int, float, np.ndarray], ...]
    ) -> np.ndarray:
        """The mean of outlines that follow their slices onto this plane. Where a slice matches better, it counts more.

        Each source is an outline's number, its weight, and the motion to start from.
        """
        target = image.plane(self.axis, plane, window)
        distances, weights = [], []
        for number, weight, start in sources:
            source = image.plane(self.axis, self.planes[number], window)
            motion = start + _motion(target, moved(source, start, 1.0), 0.0, _IMAGE_DAMPING * len(target), 1, 2)
            mismatch = np.square(target - moved(source, motion, 1.0)).mean(axis=0)
            weights.append(weight / (blur(mismatch[None, None], (0, 2, 2))[0, 0] + _LEAST_MISMATCH))
            distances.append(self._outline(number, window, motion))
        return np.average(distances, axis=0, weights=weights)

    def _outline(self, number: int, window: Box, motion: np.ndarray) -> np.ndarray:
        return moved(np.ascontiguousarray(self._smooth[number][None, *window]), motion, 1.0)[0]

    def _slope(self, run: list[int], number: int, window: Box) -> np.ndarray:
        place = run.index(number)
        before, after = run[max(place - 1, 0)], run[min(place + 1, len(run) - 1)]
        return (self._smooth[after][window] - self._smooth[before][window]) / (self.planes[after] - self.planes[before])

    def _obliqueness(self, slope: np.ndarray) -> np.ndarray:
        """A surface that cuts the slices at a shallow angle shows a small error as a large one within them."""
        return np.sqrt(1 + _OBLIQUE * np.square(slope / self._thickness))

    def _window(self, *numbers: int) -> Box:
        box = box_union(self._boxes[number] for number in numbers)
        return widened_box(box, _MARGIN + max(box_shape(box)) // 10, self._shape)


def _signed_distances(outline: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """To the faces of the pixels. Where the outline is cut by the edge of the scan, it has no border."""
    if outline.all():
        return np.full(outline.shape, max(outline.shape), np.float32)
    half = spacing.min() / 2
    distances = half - ndimage.distance_transform_edt(~outline, spacing)
    box = widened_box((bounding_box(outline[None]) or ())[1:], 1, outline.shape)
    distances[box][outline[box]] = ndimage.distance_transform_edt(outline[box], spacing)[outline[box]] - half
    return distances.astype(np.float32)


def _motion(first: np.ndarray, second: np.ndarray, share: float, damping: float, levels: int, steps: int) -> np.ndarray:
    finest = max(0, round(log2(first[0].size / _MOTION_PIXELS) / 2))
    coarsest = max(finest, min(finest + levels, int(log2(min(first.shape[1:]) / 5))))
    return motion_between(first, second, share, damping, coarsest, finest, steps)
