"""Place a model by registering its mean image with the scan, anywhere or round the user's seeds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from priorseg.matching import has_side
from priorseg.progress import Progress
from priorseg.registration.anatomy import MAX_VOXELS, Anatomy, Focused
from priorseg.registration.contrast import Dependence, choose_metric
from priorseg.registration.linear import MOST_DISTORTION, distortion, nearest_rigid, refine
from priorseg.registration.metrics import LocalCorrelation, Metric
from priorseg.registration.placement import is_crop_of
from priorseg.registration.search import search
from priorseg.sampling import Scan, transform_points
from priorseg.sampling.matrices import affine
from priorseg.shape.geometry import Surface
from priorseg.shape.model import ShapeModel
from priorseg.shape.starts import by_shape
from priorseg.shape.starts.found import Found, seed_gap, seed_reach

_CONVINCING = 0.7  # of the typical match; no further search is made beyond it
_CONVINCING_2D = 0.9  # an outline that is turned the wrong way still matches along much of its length
_OTHER_SIDE = 1.15  # how much better a mirror image must match
_ANCHORS = 8  # parts of the shape that are tried on the seeds
_WRONG_SIDE = "the seed lies on the other side of the body from the model's structure"
_NOWHERE = Focused(np.eye(4), Dependence(0.0, 0.0), -1.0)  # stands for a fit that misses the seeds


def place(scan: Scan, model: ShapeModel, template: Anatomy, seeds: np.ndarray, progress: Progress) -> Found:
    """The best affine map of the template into the scan that puts the structure at the seeds, if there are any.

    Crops do not say which side of the body they are from, so a model of crops also serves in mirror image, unless
    its segment is named for a side. Any other model fails on the other side, as its segment would be misnamed there.
    """
    mean = model.points.mean
    enough = (_CONVINCING_2D if mean.flat else _CONVINCING) * model.typical_match
    find = partial(_find, scan, model, seeds, enough, progress.silent())

    def align(metric: type[Metric]) -> tuple[Focused, Dependence]:
        fit = find(template, mean, metric)
        return fit, fit.dependence

    metric, fit = choose_metric("auto", align)
    found = Found(fit.matrix, fit.score, metric)
    if len(seeds) and not mean.flat:
        is_crop = is_crop_of(template, scan.frame.grid)
        if is_crop or fit.score < model.typical_match:
            other = find(template.mirrored(), mean.mirrored(), metric)
            if is_crop and other.score > fit.score:
                found = Found(other.matrix, other.score, metric, mirrored=True)
                if has_side(model.segment):
                    return replace(found, failure=_WRONG_SIDE)
            elif not is_crop and other.score > max(_OTHER_SIDE * fit.score, enough) and _apart(fit, scan, template):
                return replace(found, failure=_WRONG_SIDE)
    if found.score == _NOWHERE.score:
        matrix = affine(np.eye(3), seeds.mean(axis=0))
        return Found(matrix, found.score, metric, failure="nothing at the seed looks like the model's structure")
    if distortion(found.matrix) > MOST_DISTORTION:
        return replace(found, failure="the model fits only when stretched out of shape")
    return found


def _apart(fit: Focused, scan: Scan, template: Anatomy) -> bool:
    """Whether the scan as a whole puts the structure elsewhere than `fit` does."""
    overview = scan.overview
    guesses = template.header_guesses(scan.frame.to_patient, overview)
    whole = search(template.overview, overview, LocalCorrelation, guesses, any_rotation=False).matrix
    width = np.ptp(template.outline, axis=0)[2]
    return fit is _NOWHERE or bool(np.linalg.norm(whole[:3, 3] - fit.matrix[:3, 3]) > width / 2)


def _find(
    scan: Scan,
    model: ShapeModel,
    seeds: np.ndarray,
    enough: float,
    progress: Progress,
    template: Anatomy,
    mean: Surface,
    metric: type[Metric],
) -> Focused:
    """Try ever slower searches until one convinces."""
    overview, detail, reach = scan.overview, template.detail.grid, seed_reach(mean, model.voxel)
    guesses = template.header_guesses(scan.frame.to_patient, overview)

    def focused(start: np.ndarray) -> Focused:
        if seed_gap(mean, seeds, start) > 3 * reach:
            return _NOWHERE
        nearby = scan.around(transform_points(start, detail.corners()), detail.width / 8, MAX_VOXELS, detail.finest)
        fit = template.focus(nearby, metric, start, progress=progress)
        return fit if seed_gap(mean, seeds, fit.matrix) <= reach else _NOWHERE

    def anywhere(any_rotation: bool) -> np.ndarray:
        field = overview
        if len(seeds) and is_crop_of(template, scan.frame.grid):
            field = scan.around(seeds, template.overview.grid.extent.max(), MAX_VOXELS, template.overview.grid.finest)
        return search(template.overview, field, metric, guesses, any_rotation=any_rotation, progress=progress).matrix

    searches: list[Callable[[], np.ndarray]] = [
        partial(anywhere, any_rotation=False),
        partial(anywhere, any_rotation=True),
    ]
    if len(seeds):
        searches.insert(1, partial(_at_seeds, scan, seeds, reach, template, mean, metric, guesses[-1], progress))
    if mean.flat and metric is LocalCorrelation:  # an object in a picture may have any background and many sizes
        searches.append(lambda: by_shape.place(scan, model, seeds, "evolution", 0, progress).matrix)
    best = _NOWHERE
    for start in searches:
        fit = focused(start())
        # A good fit may still be turned, but it does not move to a look-alike, such as the other of a pair.
        elsewhere = np.linalg.norm(fit.matrix[:3, 3] - best.matrix[:3, 3]) > np.ptp(mean.points, axis=0).max() / 2
        if fit.score > best.score and not (elsewhere and best.score >= _CONVINCING * model.typical_match):
            best = fit
        if best.score >= enough:
            break
    return best


def _at_seeds(
    scan: Scan,
    seeds: np.ndarray,
    reach: float,
    template: Anatomy,
    mean: Surface,
    metric: type[Metric],
    guess: np.ndarray,
    progress: Progress,
) -> np.ndarray:
    """The best rigid map from starts that put one part of the shape or another on the seeds."""
    detail, center = template.detail, seeds.mean(axis=0)
    spacing = detail.grid.width / (32 if mean.flat else 14)
    nearby = scan.around(seeds, detail.grid.extent.max(), MAX_VOXELS, spacing)
    coarse = metric(detail.at(spacing), nearby.at(spacing))
    turn, anchors = nearest_rigid(guess, np.zeros(3))[:3, :3], [np.zeros(3), *(0.7 * mean.spread(_ANCHORS))]
    fits = [refine(coarse, affine(turn, center, anchor), 10, rigid=True, progress=progress) for anchor in anchors]
    return max(fits, key=lambda fit: (seed_gap(mean, seeds, fit.matrix) <= reach, fit.merit)).matrix
