"""The mean anatomy of a library, through which one registration serves for every case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorseg import threads
from priorseg.library.cases import Library
from priorseg.library.placement import Target, consensus_outline, place
from priorseg.library.store import Alignment
from priorseg.progress import Progress
from priorseg.registration.anatomy import Anatomy
from priorseg.registration.deformable import deform
from priorseg.registration.metrics import LocalCorrelation
from priorseg.sampling import Grid, Volume, Warp

_CANDIDATES, _JURY, _AVERAGED = 4, 6, 16  # cases that may lend their shape, that judge them, and that make the mean
_ITERATIONS = (12, 12, 12, 8)
_THUMBNAIL_WIDTH = 36  # voxels


def align(template: Anatomy, moving: Volume, matrix: np.ndarray, progress: Progress) -> Alignment:
    """Deform a case or a scan onto the template, starting from `matrix`, which maps the template into it.

    Scans and cases go the same way round, so that what the registration fails to follow cancels between them.
    """
    detail = template.detail
    warp, score = deform(detail, moving, LocalCorrelation, Warp(matrix), _ITERATIONS, progress)
    small = detail.at(detail.grid.width / _THUMBNAIL_WIDTH).grid
    return Alignment(warp, Volume(warp.resample(moving.at(small.finest), small)[0], small), score)


def make_template(library: Library, anatomies: Sequence[Anatomy], progress: Progress) -> Anatomy:
    """The most typical case's anatomy, with its detail replaced by the mean of the cases that are warped onto it."""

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

    def warped(member: int) -> tuple[np.ndarray, np.ndarray, float]:
        detail = library.outlined_atlas(library.names[members[member]]).anatomy.detail
        start = Warp(np.linalg.inv(placed[member].matrix))
        warp, score = deform(
            reference.detail, detail, LocalCorrelation, start, (*_ITERATIONS[:-1], 2), progress.silent()
        )
        return *warp.resample(detail, reference.detail.grid), score

    results = threads.map_in_order(warped, range(len(members)), progress.part(0.3, 1), "Making the template")
    enough = 0.8 * np.median([score for *_, score in results])
    total, weight = reference.detail.array.copy(), np.ones(reference.detail.grid.shape, np.float32)
    for values, inside, score in results:
        if score >= enough:
            total += values * inside
            weight += inside
    low, high = consensus_outline(placed)
    outline = Grid((2, 2, 2), high - low, low).corners()
    return replace(reference, detail=Volume(total / weight, reference.detail.grid), outline=outline)
