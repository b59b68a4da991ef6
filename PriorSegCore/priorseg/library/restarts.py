"""Find the anatomy with all atlases together, and restart those that did not find it by themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorseg.library.label_alignment import LabelledPoints, align_by_labels
from priorseg.progress import Progress
from priorseg.registration.contrast import CLEAR_AGREEMENT, GradientAgreement, gradient_agreement
from priorseg.registration.detection import (
    APART,
    CONVINCING,
    PLAUSIBLE,
    Detector,
    holds_point,
    relative_distance,
    rms_radius,
)
from priorseg.registration.linear import SHEAR_COST
from priorseg.registration.matched_filter import MatchedFilter
from priorseg.registration.metrics import Metric
from priorseg.registration.orientations import likely_rotations
from priorseg.registration.placement import Placement, PlacementTarget, place_atlases, typical_agreement
from priorseg.registration.registration_image import LocalAlignment
from priorseg.runtime import threads
from priorseg.sampling import transform_points
from priorseg.sampling.matrices import pyramid_step

_FEWEST_ATLASES, _MOST_AVERAGED = 3, 32
_AS_GOOD, _FAR_WORSE = 0.9, 0.5  # shares of the typical placement's score


class JointPlacement(NamedTuple):
    """Each atlas's placement, and the `agreement` of a good one.

    If they were in doubt, `detection` is the matched filter's score, and `moved` is how far that took a typical atlas
    from where it had gone by itself, in radii of the structures. `earlier` has those places if they were given up.
    `runner_up` is how well the filter fits at its second place, beside the first, unless a point has decided.
    """

    placements: list[Placement]
    agreement: GradientAgreement
    detection: float | None = None
    moved: float = 0.0
    earlier: Sequence[Placement] = ()
    runner_up: float = 0.0

    @property
    def is_convincing(self) -> bool:
        """Whether the filter matches about as well as it does a case."""
        return self.detection is not None and self.detection >= CONVINCING

    @property
    def are_independent(self) -> bool:
        """Whether most atlases came to their places by themselves, so that it means something if they agree."""
        return self.moved < APART


def place_jointly(
    atlases: Sequence[LabelledPoints], target: PlacementTarget, metric: type[Metric], progress: Progress
) -> JointPlacement:
    """Place each atlas by itself, and if that leaves any doubt, all together."""
    placements, agreement = place_atlases([atlas.image for atlas in atlases], target, metric, progress.part(0, 0.7))
    if not _are_in_doubt(atlases, placements, target):
        return JointPlacement(placements, agreement)
    restarted = _restart(atlases, placements, target, metric, progress.part(0.7, 1))
    if restarted is None:
        return JointPlacement(placements, agreement, detection=0.0)
    # An unconvincing restart may have made a wrong contrast fit somewhere, which must not pass for a match.
    return restarted if restarted.is_convincing else restarted._replace(agreement=agreement)


def _are_in_doubt(atlases: Sequence[LabelledPoints], placements: Sequence[Placement], target: PlacementTarget) -> bool:
    """Whether the atlases match weakly, lie apart or miss the user's point."""
    if len(placements) < _FEWEST_ATLASES:
        return False
    lows, highs = (np.array([end(placement.outline, axis=0) for placement in placements]) for end in (np.min, np.max))
    low, high = np.median(lows, axis=0), np.median(highs, axis=0)
    if target.point is not None:
        placed = (transform_points(own.matrix, atlas.points) for atlas, own in zip(atlases, placements, strict=True))
        if 2 * sum(holds_point(points, target.point) for points in placed) < len(atlases):
            return True
    strays = np.linalg.norm((lows + highs - low - high) / 2, axis=1) > APART * np.linalg.norm(high - low) / 4
    return bool(np.median([placement.score for placement in placements]) < CLEAR_AGREEMENT or strays.mean() > 0.1)


def _restart(
    atlases: Sequence[LabelledPoints],
    placements: Sequence[Placement],
    target: PlacementTarget,
    metric: type[Metric],
    progress: Progress,
) -> JointPlacement | None:
    """Place the atlases where their matched filter finds the anatomy. None if it finds nothing like it.

    The atlases are aligned with one another by their labels, so one detection gives each its start. It takes the best
    of that start, a refinement and its own placement, as far as those lie near the start.
    """
    reference = _most_typical(atlases)
    matrices = threads.map_in_order(lambda atlas: align_by_labels(reference, atlas), atlases, progress.part(0, 0.1))
    aligned = {index: matrix for index, matrix in enumerate(matrices) if matrix is not None}
    if len(aligned) < _FEWEST_ATLASES:
        return None
    averaged = list(aligned)[:: -(-len(aligned) // _MOST_AVERAGED)]
    box = np.array([reference.points.min(axis=0), reference.points.max(axis=0)])
    box += np.outer([-0.5, 0.5], reference.grid.spacing * reference.grid.axes)
    overviews = [atlases[index].image.overview for index in averaged]
    grid = MatchedFilter.grid_round(box, reference.image.is_flat, reference.image.overview.grid.finest)
    matched = MatchedFilter.of(overviews, [aligned[index] for index in averaged], grid, metric)
    if matched.typical <= 0:
        return None
    ranked = sorted(aligned, key=lambda index: -placements[index].score)

    def rotations(case: LabelledPoints) -> tuple[np.ndarray, np.ndarray]:
        return likely_rotations(case.image, case.grid, target.to_patient, target.grid)

    detector = Detector(matched, reference.points, target.overview, target.point, progress.silent())
    found = detector.best(
        [placements[index].matrix @ aligned[index] for index in ranked],
        np.array([rotations(atlases[index])[0][0] @ aligned[index][:3, :3] for index in averaged]),
        *rotations(reference),
    )
    if found.score < PLAUSIBLE:
        return None
    corners = transform_points(found.matrix, reference.image.outline)
    nearby = target.around(corners, np.ptp(corners, axis=0).max() / 4)

    def restart(index: int) -> LocalAlignment:
        image, points = atlases[index].image, atlases[index].points

        def scored(matrix: np.ndarray) -> LocalAlignment:
            return LocalAlignment.scored(matrix, gradient_agreement(image.detail, nearby, matrix), metric)

        if index not in aligned:
            return scored(placements[index].matrix)
        start = found.matrix @ np.linalg.inv(aligned[index])
        fits = [
            scored(start),
            scored(placements[index].matrix),
            image.refine_locally(
                nearby, metric, start, progress=progress.silent(), shear_cost=SHEAR_COST, size=pyramid_step(start)
            ),
        ]
        near = [fit for fit in fits if relative_distance(start, fit.matrix, points) <= APART]
        return max(near, key=lambda fit: fit.score)

    fits = threads.map_in_order(restart, range(len(atlases)), progress.part(0.7, 1), "Placing atlases")
    restarted = [Placement.of(atlas.image, fit) for atlas, fit in zip(atlases, fits, strict=True)]
    moves = [
        relative_distance(old.matrix, new.matrix, atlas.points)
        for old, new, atlas in zip(placements, restarted, atlases, strict=True)
    ]
    if (moved := float(np.median(moves))) < APART:
        # Most found the anatomy by themselves. One that matched as well as they, and far better than where its labels
        # put it, has wrong labels. It stays, so that they are seen to disagree.
        usual = np.median([placement.score for placement in restarted])
        restarted = [
            old if old.score >= _AS_GOOD * usual and new.score < _FAR_WORSE * usual else new
            for old, new in zip(placements, restarted, strict=True)
        ]
    runner_up = detector.runner_up(found) if target.point is None else 0.0
    return JointPlacement(restarted, typical_agreement(fits), found.score, moved, placements, runner_up)


def _most_typical(atlases: Sequence[LabelledPoints]) -> LabelledPoints:
    """Of the atlases with the most structures, that of the middle size."""
    counts = [len(atlas.structures_in_sample()) for atlas in atlases]
    complete = [atlas for atlas, count in zip(atlases, counts, strict=True) if count >= np.median(counts)]
    return sorted(complete, key=lambda atlas: rms_radius(atlas.points))[len(complete) // 2]
