"""Place a model with the matched filter of its cases, which finds the structure at any size and rotation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.registration.detection import APART, CONVINCING, PLAUSIBLE, Detector, merit, relative_distance
from priorseg.registration.matched_filter import SIZE_STEP, Detection, MatchedFilter
from priorseg.registration.metrics import METRICS, Metric
from priorseg.registration.orientations import likely_rotations
from priorseg.registration.registration_image import RegistrationImage
from priorseg.sampling import Scan, Volume, transform_points
from priorseg.sampling.matrices import MIRROR, size_change
from priorseg.segments.laterality import side_of
from priorseg.shape.model import ShapeModel
from priorseg.shape.statistics import PointDistributionModel

_AVERAGED = 32  # cases, those nearest to the mean shape
_POINTS = 2000  # that stand for the inside of the mean shape
_MAX_VOXELS = 2_500_000
_COARSEST = 1.5  # of the filter's voxels; a scan's overview serves unless its own are wider than this
_SURE = 1.1  # the filter's score at a fit beyond which no other is searched for
_CLEARLY_BETTER, _FAR_BETTER = 1.1, 1.5  # ratios of the merits of two detections
_FURTHER_SIZES = 2  # steps beyond the smallest and the largest case that are always searched


def train_filters(images: Sequence[RegistrationImage], points: PointDistributionModel) -> tuple[MatchedFilter, ...]:
    """The cases' matched filter in model space, for each metric under which they have something in common."""
    members, mean = points.order_by_typicality()[:_AVERAGED], points.mean
    flat = any(images[index].is_flat for index in members)
    overviews = [images[index].overview for index in members]
    poses = [thickened(points.poses[index]) if flat else points.poses[index] for index in members]
    finest = np.median([images[index].overview.grid.finest / points.scale(points.poses[index]) for index in members])
    grid = MatchedFilter.grid_round(np.array([mean.points.min(axis=0), mean.points.max(axis=0)]), flat, float(finest))
    filters = (MatchedFilter.of(overviews, poses, grid, metric) for metric in METRICS.values())
    return tuple(matched for matched in filters if matched.typical > 0)


def thickened(matrix: np.ndarray) -> np.ndarray:
    """A 4x4 matrix of the plane that also scales across it, as registration needs to tell size from distortion."""
    return _with_thickness(matrix, size_change(matrix, np.array([False, True, True])))


def flattened(matrix: np.ndarray) -> np.ndarray:
    """The reverse of `thickened`. The poses of a 2D shape or a slab have this form."""
    return _with_thickness(matrix, 1.0)


def _with_thickness(matrix: np.ndarray, factor: float) -> np.ndarray:
    changed = matrix.copy()
    changed[0, 0] = np.copysign(factor, matrix[0, 0])
    return changed


class Found(NamedTuple):
    """A 4x4 `matrix`, and whether it is also the best in the scan as a whole, whatever the seeds say."""

    matrix: np.ndarray
    is_expected: bool


@dataclass(frozen=True, eq=False)
class FilterSearch:
    """A model's matched filter on one scan. Its matrices take model space, `mirrored` or not, to the scan's frame."""

    scan: Scan
    model: ShapeModel
    matched: MatchedFilter
    template: RegistrationImage
    mirrored: bool
    progress: Progress

    @classmethod
    def of(
        cls,
        scan: Scan,
        model: ShapeModel,
        template: RegistrationImage,
        metric: type[Metric],
        mirrored: bool,
        progress: Progress,
    ) -> FilterSearch | None:
        """The search under `metric`, if the model has a filter for it. `mirrored` says that the `template` is."""
        matched = next((own for own in model.filters if own.metric is metric), None)
        if matched is None:
            return None
        if mirrored:
            matched = replace(matched, pattern=matched.pattern.mirrored())
        return cls(scan, model, matched, template, mirrored, progress)

    def find(self, seeds: np.ndarray, rival: np.ndarray | None = None) -> Found | None:
        """The best fit that holds the seeds, if it is plausible and clearly better than the `rival` matrix."""
        rivals = []
        if rival is not None:
            rivals.append(self._refined(rival))
            if rivals[0].score >= _SURE:
                return None
        found = anywhere = self._detect(rivals, None)
        if not self._holds(found, seeds):
            found = self._detect(rivals, seeds[np.linalg.norm(seeds - seeds.mean(axis=0), axis=1).argmin()])
        if found.score < PLAUSIBLE or not self._holds(found, seeds):
            return None
        if any(merit(found) < self._margin(own, found) * merit(own) for own in rivals):
            return None
        return Found(self._as_pose(found.matrix), self._agree(found.matrix, anywhere.matrix))

    def confirms(self, matrix: np.ndarray) -> bool:
        """Whether the filter finds the structure at a matrix, or near it."""
        return self._refined(matrix).score >= CONVINCING

    def _refined(self, matrix: np.ndarray) -> Detection:
        return self.matched.refine(self._image, self._for_filter(matrix), self.progress)

    def _margin(self, rival: Detection, found: Detection) -> float:
        """How many times better than its rival a detection must be.

        A good fit should not move to a look-alike. A smaller one in the same place may be only a part of the structure.
        """
        size, gap = size_change(rival.matrix), np.linalg.norm(found.matrix[:3, 3] - rival.matrix[:3, 3])
        if size_change(found.matrix) > SIZE_STEP * size and self._holds(found, rival.matrix[None, :3, 3]):
            return 1.0
        elsewhere = gap > self.model.points.mean.length * size / 2
        return _FAR_BETTER if elsewhere and rival.score >= CONVINCING else _CLEARLY_BETTER

    def _detect(self, proposals: Sequence[Detection], point: np.ndarray | None) -> Detection:
        frame, points, flip = self.scan.frame, self.model.points, MIRROR if self.mirrored else np.eye(4)
        natural, others = likely_rotations(self.template, self.template.detail.grid, frame.to_patient, frame.grid)
        if self._flat and side_of(self.model.segment) is not None:  # turned further, it would fit the other side
            others = others[np.einsum("rij,ij->r", others, natural[0]) > 1]
        turns = np.concatenate([natural, others]) if points.mean.flat else natural
        steps = np.rint(np.log(self.model.sizes) / np.log(SIZE_STEP))
        sizes = SIZE_STEP ** np.arange(steps.min() - _FURTHER_SIZES, steps.max() + _FURTHER_SIZES + 1)
        detector = Detector(self.matched, self._inside, self._image, point, self.progress)
        found = [*proposals, *detector.at_each_size(sizes, turns, point)]
        usual = [self._for_filter(flip @ pose @ flip)[:3, :3] for pose in points.poses[points.order_by_typicality()]]
        ranked = [detection.matrix for detection in sorted(found, key=merit, reverse=True)]
        return detector.best(ranked, np.array(usual), natural, others)

    def _holds(self, found: Detection, seeds: np.ndarray) -> bool:
        mean = self.model.points.mean.mirrored() if self.mirrored else self.model.points.mean
        in_model = transform_points(np.linalg.inv(self._as_pose(found.matrix)), seeds)
        return mean.distance_outside(in_model) <= self.model.seed_reach

    def _agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        return relative_distance(first, second, self._inside) <= APART

    @cached_property
    def _flat(self) -> bool:
        return not self.matched.pattern.grid.long_with(self.scan.overview.grid).all()

    @cached_property
    def _image(self) -> Volume:
        spacing = self.matched.pattern.grid.finest * float(self.model.sizes.min())
        if self.scan.overview.grid.finest <= _COARSEST * spacing:
            return self.scan.overview
        return self.scan.volume(self.scan.content, _MAX_VOXELS, spacing)

    @cached_property
    def _inside(self) -> np.ndarray:
        distance = self.model.prior.distance
        voxels = np.argwhere(distance.array[0] >= min(0, distance.array.max()))
        points = transform_points(distance.grid.to_frame, voxels[evenly_spaced(len(voxels), _POINTS)])
        return transform_points(MIRROR, points) if self.mirrored else points

    def _for_filter(self, matrix: np.ndarray) -> np.ndarray:
        return thickened(matrix) if self._flat else matrix

    def _as_pose(self, matrix: np.ndarray) -> np.ndarray:
        return flattened(matrix) if self._flat else matrix
