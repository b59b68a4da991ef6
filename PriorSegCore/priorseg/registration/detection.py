"""Find structures with their matched filter: at the cases' own poses, then at other sizes and rotations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.registration.linear import distortion
from priorseg.registration.matched_filter import SIZE_STEP, Detection, MatchedFilter
from priorseg.runtime import threads
from priorseg.sampling import Volume, transform_points
from priorseg.sampling.matrices import affine, size_change

APART = 0.3  # of the structures' radius; placements that are further apart have found different things
CONVINCING, PLAUSIBLE = 0.8, 0.45  # scores of the matched filter
_ELSEWHERE = 1.5  # of their radius; so far away they overlap little
_AT = 0.2  # of their radius; a point that is nearer than this lies at the structures
_DIFFERENT = 0.15  # of the structures' radius; starts that are nearer than this come to the same fit
_SIZE_STEPS = 5  # smaller and larger than the cases' usual size, which reaches beyond half and double
_MOST_POSES = 32  # in one search
_CLIMBS = 3
_LARGER = 0.3  # the power of its size by which a detection's score counts
_DISTORTION_COST = 0.5  # a fit that is stretched twice as much one way as another loses a fifth of its score
_REFINED = 6  # peaks of a search, and proposals
_PEAKS_IN_2D = 4  # that are refined at each size, among all rotations
_PARTS = 12  # of the structures, that are each tried on the point
_SURE = 1.0  # the score from which no other size or rotation is searched
_UNUSUAL = 0.9  # the factor on the score of a size or rotation that is unlike the cases'
_OVERRULED = 0.5  # of the best score; a point where the anatomy fits worse than this is not followed


class Detector:
    """Searches an `image` with a matched filter.

    `points` are an even sample of the structures, in the filter's frame. `point` lies in the image's structures, if the
    user has said so.
    """

    def __init__(
        self, matched: MatchedFilter, points: np.ndarray, image: Volume, point: np.ndarray | None, progress: Progress
    ) -> None:
        self._matched, self._points, self._image, self._point, self._progress = matched, points, image, point, progress
        self._tried: list[Detection] = []

    def best(
        self, proposals: Sequence[np.ndarray], usual: np.ndarray, natural: np.ndarray, others: np.ndarray
    ) -> Detection:
        """The best of the 4x4 `proposals`, and of a search over the cases' `usual` 3x3 poses, or if need be over any.

        `natural` and `others` are as from `likely_rotations`. Every matrix takes the filter's frame into the image's.
        """
        size = float(np.median([size_change(linear) for linear in usual]))
        usual = np.concatenate([size * natural, usual])
        found = self._refined(proposals) + self._searched(usual)
        if max(detection.score for detection in found) < _SURE:
            sizes = size * SIZE_STEP ** np.arange(-_SIZE_STEPS, _SIZE_STEPS + 1)
            unusual = self.at_each_size(sizes, natural)
            unusual += self._searched(size_change(_leader(found + unusual).matrix) * others)
            found += [Detection(matrix, _UNUSUAL * score) for matrix, score in unusual]
        best, self._tried = self._climbed(_leader(found)), list(found)
        if self._point is None or self._holds_point(best):
            return best
        found += self._searched(usual, self._point) + self._each_refined(self._moved_to_point(best.matrix))
        found += self.at_each_size(size * SIZE_STEP ** np.arange(-2, 3), natural, self._point)
        held = _leader([*filter(self._holds_point, found)] or [best])
        return held if held.score >= _OVERRULED * best.score else best

    def runner_up(self, chosen: Detection) -> float:
        """The merit of the best other place that `best` has tried, as a share of the `chosen` one's."""
        center, radius = self._points.mean(axis=0), rms_radius(transform_points(chosen.matrix, self._points))
        others = [
            merit(own)
            for own in self._tried
            if np.linalg.norm(transform_points(own.matrix - chosen.matrix, center)) > _ELSEWHERE * radius
        ]
        return max(others, default=0.0) / merit(chosen)

    def at_each_size(self, sizes: np.ndarray, turns: np.ndarray, point: np.ndarray | None = None) -> list[Detection]:
        """The best fits at each size under these 3x3 `turns`, perhaps only those near a `point`.

        Each size has its own peaks refined. The small ones have the most positions, and so the highest chance peaks.
        """
        within = None if point is None else np.array([self._points.min(axis=0), self._points.max(axis=0), point])
        is_flat = not self._matched.pattern.grid.long_with(self._image.grid).all()
        starts = []
        for size in sizes:
            peaks = self._matched.search(self._image, size * turns, self._progress, within)
            starts += distinct([peak.matrix for peak in peaks], self._points, _PEAKS_IN_2D if is_flat else 1)
        return self._each_refined(starts)

    def _climbed(self, best: Detection) -> Detection:
        """The best fit from starts that are stretched or shrunk along each axis, which refinement cannot reach."""
        points = self._points
        axes = np.eye(3)[self._matched.pattern.grid.axes]
        for _round in range(_CLIMBS):
            starts = [
                best.matrix @ affine(np.diag(factor**axis), points.mean(axis=0), points.mean(axis=0))
                for axis in (*axes, np.ones(3))
                for factor in (SIZE_STEP, 1 / SIZE_STEP)
            ]
            leader = _leader([best, *self._each_refined(starts)])
            if leader.score < 1.02 * best.score:
                return leader
            best = leader
        return best

    def _searched(self, linears: np.ndarray, point: np.ndarray | None = None) -> list[Detection]:
        points = self._points - self._points.mean(axis=0)
        poses = distinct([affine(linear, np.zeros(3)) for linear in linears], points, _MOST_POSES)
        if not poses:
            return []
        within = None if point is None else np.array([points.min(axis=0), points.max(axis=0), point])
        peaks = self._matched.search(self._image, np.array(poses)[:, :3, :3], self._progress, within)
        return self._refined([peak.matrix for peak in peaks])

    def _refined(self, matrices: Sequence[np.ndarray]) -> list[Detection]:
        """The first few that differ, each refined."""
        return self._each_refined(distinct(matrices, self._points, _REFINED))

    def _each_refined(self, matrices: Sequence[np.ndarray]) -> list[Detection]:
        refine = partial(self._matched.refine, self._image, progress=self._progress)
        return threads.map_in_order(refine, matrices, self._progress)

    def _moved_to_point(self, matrix: np.ndarray) -> list[np.ndarray]:
        """The matrix shifted so that each of a few parts of the structures lies on the point."""
        parts = transform_points(matrix, self._points[evenly_spaced(len(self._points), _PARTS)])
        return distinct([affine(np.eye(3), self._point - part) @ matrix for part in parts], self._points, _PARTS)

    def _holds_point(self, detection: Detection) -> bool:
        assert self._point is not None
        return holds_point(transform_points(detection.matrix, self._points), self._point)


def holds_point(points: np.ndarray, point: np.ndarray) -> bool:
    """Whether a `point` lies in or at the structures of which `points` are an even sample."""
    return bool(np.linalg.norm(points - point, axis=1).min() < _AT * rms_radius(points))


def merit(detection: Detection) -> float:
    """What ranks detections. The larger of two explains more of the scan, and the less distorted is likelier."""
    matrix, score = detection
    return float(score * size_change(matrix) ** _LARGER * np.exp(-_DISTORTION_COST * np.log(distortion(matrix)) ** 2))


def _leader(found: Sequence[Detection]) -> Detection:
    return max(found, key=merit)


def distinct(matrices: Sequence[np.ndarray], points: np.ndarray, most: int) -> list[np.ndarray]:
    """The first 4x4 matrices, up to `most`, that put the points in different places."""
    kept: list[np.ndarray] = []
    points = points[:: len(points) // 100 + 1]
    for matrix in matrices:
        if len(kept) < most and all(relative_distance(matrix, other, points) > _DIFFERENT for other in kept):
            kept.append(matrix)
    return kept


def relative_distance(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> float:
    """How far apart two 4x4 matrices put the points, as a share of their radius."""
    placed = transform_points(first, points)
    return float(np.sqrt(((placed - transform_points(second, points)) ** 2).sum(axis=1).mean())) / rms_radius(placed)


def rms_radius(points: np.ndarray) -> float:
    """The root mean square distance of points from their centre."""
    return float(np.sqrt(points.var(axis=0).sum()))
