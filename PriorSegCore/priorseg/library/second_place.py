"""Try whether the atlases fit about as well somewhere else, such as one vertebra further on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg.library.atlas import CoarseAtlas
from priorseg.library.atlas_selection import AtlasSelection
from priorseg.library.atlas_warping import WarpedAtlases
from priorseg.library.cases import Library
from priorseg.progress import Progress
from priorseg.registration.detection import rms_radius
from priorseg.registration.linear import SHEAR_COST
from priorseg.runtime import threads
from priorseg.sampling import transform_points
from priorseg.sampling.matrices import affine, pyramid_step

_ONE_IN, _MOST_TRIED = 5, 3  # atlases
_ALIKE, _IN_A_ROW, _STRAIGHT = 1.6, 0.6, 0.9  # a ratio of sizes, a share of the labels, and one of the variance
# A second place's score beside the first's, and the chances that go with it: by the filter, and along a row.
_RATIOS, _CHANCES = ((0.7, 0.97), (0.85, 1.03)), ((0, 0.35), (0, 0.6))


def chance_of_second_place(
    selection: AtlasSelection, warped: WarpedAtlases, library: Library, progress: Progress
) -> float:
    """The chance that all the structures belong at the matched filter's second place, or a step along their row."""
    ratios = (
        selection.joint.runner_up if selection.joint else 0.0,
        _fit_a_step_away(selection, warped, library, progress),
    )
    return float(max(map(np.interp, ratios, _RATIOS, _CHANCES)))


def _fit_a_step_away(selection: AtlasSelection, warped: WarpedAtlases, library: Library, progress: Progress) -> float:
    """The best atlases' score one step along a row of like structures, as a share of theirs in place; or else 0."""
    own = [
        (member, matrix) for member, matrix in zip(warped.members, warped.matrices, strict=True) if not member.mirrored
    ]
    if not (own := own[: min(len(warped.members) // _ONE_IN + 1, _MOST_TRIED)]):
        return 0.0
    atlases, matrices = [library.outlined_atlas(member.name) for member, _ in own], [matrix for _, matrix in own]
    sample = library.coarse_atlas(atlases[0].name)
    assert sample is not None
    points, outline = transform_points(matrices[0], sample.points), transform_points(matrices[0], sample.image.outline)
    if len(shifts := [np.zeros(3), *_steps_along_a_row(points, sample)]) == 1:
        return 0.0
    nearby = [selection.target.around(outline + shift, np.ptp(outline, axis=0).max() / 4) for shift in shifts]

    def score(pair: tuple[int, int]) -> float:
        atlas, shift = pair
        start, center = affine(np.eye(3), shifts[shift]) @ matrices[atlas], atlases[atlas].image.outline.mean(axis=0)
        fit = atlases[atlas].image.refine_locally(
            nearby[shift], selection.metric, start, progress=progress, shear_cost=SHEAR_COST, size=pyramid_step(start)
        )
        gone = np.linalg.norm(transform_points(fit.matrix - matrices[atlas], center))
        return fit.score if gone >= np.linalg.norm(shifts[shift]) / 2 else 0.0  # or else it has slid back

    pairs = [(atlas, shift) for shift in range(len(shifts)) for atlas in range(len(atlases))]
    first, *others = np.reshape(threads.map_in_order(score, pairs, progress), (len(shifts), -1)).mean(axis=1)
    return float(max(others) / max(first, 1e-6))


def _steps_along_a_row(points: np.ndarray, atlas: CoarseAtlas) -> Sequence[np.ndarray]:
    """From one structure to the next and back, if most of an atlas's labelled `points` are three or more in a row."""
    codes, sizes = np.unique(atlas.codes, return_counts=True)
    is_alike = np.abs(np.log(sizes / np.median(sizes))) < np.log(_ALIKE)
    if is_alike.sum() < 3 or sizes[is_alike].sum() < _IN_A_ROW * sizes.sum():
        return ()
    centers = np.array([points[atlas.codes == code].mean(axis=0) for code in codes[is_alike]])
    variances, directions = np.linalg.eigh(np.cov(centers.T))
    if variances[-1] < _STRAIGHT * variances.sum():
        return ()
    steps = np.diff(centers[np.argsort(centers @ directions[:, -1])], axis=0)
    if np.linalg.norm(steps, axis=1).min() <= rms_radius(points) / len(centers):
        return ()  # one lies within another, as in a heart
    return np.median(steps, axis=0), -np.median(steps, axis=0)
