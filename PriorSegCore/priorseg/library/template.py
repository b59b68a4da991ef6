"""The mean anatomy of a library, through which one registration serves for every case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from priorseg.library.atlas import Atlas, CoarseAtlas
from priorseg.library.cases import Library
from priorseg.library.label_alignment import LabelledPoints
from priorseg.library.restarts import place_jointly
from priorseg.library.store import Alignment
from priorseg.library.structure_list import StructureList
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.registration.deformable import register_deformable
from priorseg.registration.detection import APART, relative_distance
from priorseg.registration.metrics import LocalCorrelation
from priorseg.registration.placement import Placement, PlacementTarget, common_box, place_atlases
from priorseg.registration.registration_image import RegistrationImage, check_comparable
from priorseg.runtime import threads
from priorseg.sampling import Grid, Volume, Warp
from priorseg.sampling.grid import box_corners
from priorseg.sampling.warping import ResampledVolume

_CANDIDATES = 4  # cases that may lend the template their shape
_COMPARED = 6  # cases that each of those is compared with
_AVERAGED = 16  # cases that make the mean
_FAIR_SCORE = 0.8  # of the typical score; a case that matches worse is left out of the mean
_ITERATIONS = (12, 12, 12, 8)  # at each level
_BRIEF, _CLEARLY_BETTER = (8, 8), 1.1  # iterations that judge a placement, and the ratio of scores that decides
_UNSUPPORTED = 0.25  # of the typical score; with less, the image shows nothing where the labels put a case
_THUMBNAIL_WIDTH = 36  # voxels


def align_to_template(template: RegistrationImage, moving: Volume, matrix: np.ndarray, progress: Progress) -> Alignment:
    """Deform a case or a scan onto the template, starting from `matrix`, which maps the template into it.

    Scans and cases go the same way round, so that what the registration fails to follow cancels between them. The
    thumbnail is not deformed, because similarity in shape is what makes a good atlas.
    """
    detail = template.detail
    warp, score = register_deformable(detail, moving, LocalCorrelation, Warp(matrix), _ITERATIONS, progress)
    small = detail.at(detail.grid.width / _THUMBNAIL_WIDTH).grid
    return Alignment(warp, Volume(Warp(matrix).resample(moving.at(small.finest), small).values, small), score)


def labels_under(warp: Warp, atlas: Atlas, structures: StructureList, grid: Grid) -> np.ndarray:
    """A case's structures, counted from 1, on a `grid` of the template. Of several in one voxel, the first is given."""
    numbers = [min(structures.of(atlas.name, group), default=-1) + 1 for group in atlas.classes]
    return warp.resample_labels(atlas.labels_as(numbers), atlas.label_grid, grid)


def place_cases(atlases: Sequence[CoarseAtlas], target: RegistrationImage, progress: Progress) -> list[Placement]:
    """Place cases on a template, or on the case that lends it its shape.

    A restart goes by the labels, which may be the very thing that is wrong with a case. So where it has moved one far,
    the images must bear that out, and not match clearly better at the earlier place.
    """
    numbers: dict[str, int] = {}

    def sample(atlas: CoarseAtlas) -> LabelledPoints:
        titles = (min((segment.title for segment in group), default="") for group in atlas.classes)
        structures = np.array([numbers.setdefault(title, len(numbers)) for title in titles])
        return LabelledPoints(atlas.image, atlas.label_grid, atlas.points, structures[atlas.codes])

    samples, fixed = list(map(sample, atlases)), target.coarse().detail
    joint = place_jointly(samples, PlacementTarget.of(target), LocalCorrelation, progress.part(0, 0.8))

    unmatched = unsupported(joint.placements)

    def better(index: int) -> Placement:
        atlas, restarted, earlier = atlases[index], joint.placements[index], joint.earlier[index]

        def match(placement: Placement) -> float:
            start, quiet = Warp(np.linalg.inv(placement.matrix)), progress.silent()
            return register_deformable(fixed, atlas.image.detail, LocalCorrelation, start, _BRIEF, quiet)[1]

        if relative_distance(restarted.matrix, earlier.matrix, atlas.points) < APART:
            return restarted
        if index in unmatched:
            return earlier
        return earlier if match(earlier) > _CLEARLY_BETTER * match(restarted) else restarted

    if not joint.earlier:
        return joint.placements
    return threads.map_in_order(better, range(len(atlases)), progress.part(0.8, 1), "Placing atlases")


def unsupported(placements: Sequence[Placement]) -> list[int]:
    """The indices of the placements at which the images hardly match, beside the typical one."""
    scores = np.array([placement.score for placement in placements])
    return np.flatnonzero(scores < _UNSUPPORTED * np.median(scores)).tolist()


def template_cases(names: Sequence[str]) -> list[str]:
    """Those of the cases given to `make_template` whose scans may be in its result."""
    indices = {*evenly_spaced(len(names), _CANDIDATES), *evenly_spaced(len(names), _AVERAGED)}
    return [names[index] for index in sorted(indices)]


def make_template(library: Library, coarse_atlases: Mapping[str, CoarseAtlas], progress: Progress) -> RegistrationImage:
    """The mean of the library's cases that have `coarse_atlases`, warped onto the most typical of them.

    Raises `InputError` if they differ in their number of dimensions or channels.
    """
    names, atlas_images = list(coarse_atlases), [coarse_atlas.image for coarse_atlas in coarse_atlases.values()]
    for name, atlas_image in zip(names, atlas_images, strict=True):
        check_comparable(atlas_image.overview, f"case {name}", atlas_images[0].overview, f"case {names[0]}")

    def typicality(index: int) -> float:
        others = [other for other in evenly_spaced(len(names), _COMPARED + 1) if other != index]
        sample = [atlas_images[other] for other in others[:_COMPARED] or [index]]
        placed, _ = place_atlases(sample, PlacementTarget.of(atlas_images[index]), LocalCorrelation, progress.silent())
        return float(np.median([placement.score for placement in placed]))

    candidates = evenly_spaced(len(names), _CANDIDATES)
    scores = threads.map_in_order(typicality, candidates, progress.part(0, 0.2), "Choosing a typical case")
    reference = library.outlined_atlas(names[candidates[int(np.argmax(scores))]]).image
    members = evenly_spaced(len(names), _AVERAGED)
    placed = place_cases([coarse_atlases[names[index]] for index in members], reference, progress.part(0.2, 0.3))

    def warped(member: int) -> tuple[float, list[ResampledVolume]]:
        own = library.outlined_atlas(names[members[member]]).image
        start, iterations = Warp(np.linalg.inv(placed[member].matrix)), (*_ITERATIONS[:-1], 2)
        warp, score = register_deformable(
            reference.detail, own.detail, LocalCorrelation, start, iterations, progress.silent()
        )
        return score, [
            warp.resample(own.overview, reference.overview.grid),
            warp.resample(own.detail, reference.detail.grid),
        ]

    results = threads.map_in_order(warped, range(len(members)), progress.part(0.3, 1), "Making the template")
    enough = _FAIR_SCORE * np.median([score for score, _ in results])
    overviews, details = zip(*(parts for score, parts in results if score >= enough), strict=True)
    outline = box_corners(*common_box(placed))
    return RegistrationImage(
        reference.to_patient, _mean(reference.overview, overviews), _mean(reference.detail, details), outline
    )


def _mean(reference: Volume, warped: Sequence[ResampledVolume]) -> Volume:
    total = reference.array + sum(values * inside for values, inside in warped)
    return Volume(total / sum((inside for _, inside in warped), np.float32(1)), reference.grid)
