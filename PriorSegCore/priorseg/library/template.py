"""The mean anatomy of a library, through which one registration serves for every case."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg import threads
from priorseg.library.cases import Library
from priorseg.library.store import Alignment
from priorseg.progress import Progress
from priorseg.registration.anatomy import Anatomy
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import LocalCorrelation
from priorseg.registration.placement import Target, consensus_outline, place
from priorseg.sampling import Grid, Volume, Warp

_CANDIDATES, _JURY, _AVERAGED = 4, 6, 16  # cases that may lend their shape, that judge them, and that make the mean
_ITERATIONS = (12, 12, 12, 8)
_THUMBNAIL_WIDTH = 36  # voxels


def align(template: Anatomy, moving: Volume, matrix: np.ndarray, progress: Progress) -> Alignment:
    """Deform a case or a scan onto the template, starting from `matrix`, which maps the template into it.

    Scans and cases go the same way round, so that what the registration fails to follow cancels between them. The
    thumbnail is not deformed, because a likeness of shape is what makes a good atlas.
    """
    detail = template.detail
    warp, score = deform(detail, moving, LocalCorrelation, Warp(matrix), _ITERATIONS, progress)
    small = detail.at(detail.grid.width / _THUMBNAIL_WIDTH).grid
    return Alignment(warp, Volume(Warp(matrix).resample(moving.at(small.finest), small)[0], small), score)


def make_template(library: Library, anatomies: Sequence[Anatomy], progress: Progress) -> Anatomy:
    """The mean of the cases, warped onto the most typical of them."""

    def spread(count: int) -> list[int]:
        return np.unique(np.linspace(0, len(anatomies) - 1, count).round().astype(int)).tolist()

    def typicality(index: int) -> float:
        jury = [anatomies[other] for other in spread(_JURY + 1) if other != index][:_JURY] or [anatomies[index]]
        placed, _ = place(jury, Target.of(anatomies[index]), LocalCorrelation, progress.silent())
        return float(np.median([placement.score for placement in placed]))

    candidates = spread(_CANDIDATES)
    scores = threads.map_in_order(typicality, candidates, progress.part(0, 0.2), "Choosing a typical case")
    reference = library.outlined_atlas(library.names[candidates[int(np.argmax(scores))]]).anatomy
    members = spread(_AVERAGED)
    placed, _ = place(
        [anatomies[index] for index in members], Target.of(reference), LocalCorrelation, progress.part(0.2, 0.3)
    )

    def warped(member: int) -> tuple[float, list[tuple[np.ndarray, np.ndarray]]]:
        own = library.outlined_atlas(library.names[members[member]]).anatomy
        start, iterations = Warp(np.linalg.inv(placed[member].matrix)), (*_ITERATIONS[:-1], 2)
        warp, score = deform(reference.detail, own.detail, LocalCorrelation, start, iterations, progress.silent())
        return score, [
            warp.resample(own.overview, reference.overview.grid),
            warp.resample(own.detail, reference.detail.grid),
        ]

    results = threads.map_in_order(warped, range(len(members)), progress.part(0.3, 1), "Making the template")
    enough = 0.8 * np.median([score for score, _ in results])
    overviews, details = zip(*(parts for score, parts in results if score >= enough), strict=True)
    low, high = consensus_outline(placed)
    outline = Grid((2, 2, 2), high - low, low).corners()
    return Anatomy(
        reference.to_patient, _mean(reference.overview, overviews), _mean(reference.detail, details), outline
    )


def _mean(reference: Volume, warped: Sequence[tuple[np.ndarray, np.ndarray]]) -> Volume:
    total = reference.array + sum(values * inside for values, inside in warped)
    return Volume(total / sum((inside for _, inside in warped), np.float32(1)), reference.grid)
