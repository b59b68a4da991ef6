"""Remove from training masks what is no part of the shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorseg import threads
from priorseg.progress import SILENT, Progress
from priorseg.sampling import transform_points
from priorseg.shape.examples import Example
from priorseg.shape.statistics.correspondence import content_order, evenly
from priorseg.shape.statistics.posing import Figure, find_poses, most_typical

_LARGE = 0.05  # of a case's largest piece
_WITNESSES = 15  # cases that are asked whether they have a piece
_PROBES = 32  # voxels that stand for a piece
_USUAL = 0.9  # the quantile of the distances between the cases' main parts that is still "the same place"
_NAMED = 5  # cases in a note
_MESSAGE = "Looking for stray islands"


@dataclass(frozen=True, eq=False)
class _Pieces:
    """The connected pieces of a mask. `labels` numbers them from 1, the largest first."""

    labels: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> _Pieces:
        from scipy.ndimage import label

        labels = label(mask, np.ones((3, 3, 3)))[0]
        sizes = np.bincount(labels.ravel())[1:]
        order = np.argsort(-sizes, kind="stable")
        return cls(np.r_[0, np.argsort(order) + 1].astype(np.min_scalar_type(len(sizes)))[labels], sizes[order])

    @property
    def large(self) -> int:
        return int(np.count_nonzero(self.sizes >= _LARGE * self.sizes[0]))


def clean_shapes(examples: Sequence[Example], progress: Progress = SILENT) -> tuple[list[Example], list[str]]:
    """The examples without their stray islands, and notes that name the cases that were changed.

    A case keeps as many of its large pieces as most cases have, such as a pair of organs. It keeps any other piece if
    most of the other cases have some of their shape in that place, as when a thin horn falls apart into beads.
    Raises `InputError` if a shape is empty, or if only some are 2D.
    """
    order = content_order(examples)
    cases = [examples[index] for index in order]
    pieces = threads.map_in_order(lambda case: _Pieces.of(case.mask), cases, progress.part(0, 0.2), _MESSAGE)
    usual = sorted(case.large for case in pieces)[(len(pieces) - 1) // 2]
    mains = [min(usual, case.large) for case in pieces]
    doubtful = [index for index, case in enumerate(pieces) if len(case.sizes) > mains[index]]
    if not doubtful:
        return list(examples), []

    witnesses = evenly(len(cases), _WITNESSES)
    involved = sorted({*doubtful, *witnesses})
    cores = threads.map_in_order(
        lambda index: Figure.of_mask(cases[index].mask & (pieces[index].labels <= mains[index]), cases[index].grid),
        involved,
        progress.part(0.2, 0.4),
        _MESSAGE,
    )
    poses = dict(zip(involved, find_poses(most_typical(cores), cores, progress.part(0.4, 0.7)), strict=True))
    wholes = {index: Figure.of_mask(cases[index].mask, cases[index].grid).surface for index in witnesses}

    def remoteness(index: int, points: np.ndarray) -> np.ndarray:
        """How far each of a case's points is from the shape of most of the other cases."""
        others = [other for other in witnesses if other != index] or [index]
        moved = (wholes[other].transformed(poses[index] @ np.linalg.inv(poses[other])) for other in others)
        return np.median([surface.nearest(points)[2] for surface in moved], axis=0)

    cleaned, changed = list(examples), []
    for number, index in enumerate(doubtful):
        progress.update(0.7 + 0.3 * number / len(doubtful), _MESSAGE)
        case, core = cases[index], cores[involved.index(index)]
        probes = _probes(pieces[index], mains[index])
        distances = remoteness(index, np.vstack([core.samples, transform_points(case.grid.to_frame, probes[:, 1:])]))
        own, extra = np.split(distances, [len(core.samples)])
        near = np.bincount(probes[:, 0], extra <= max(2 * np.quantile(own, _USUAL), case.grid.voxel_width))
        kept = 2 * near >= np.bincount(probes[:, 0])
        if not kept.all():
            kept[0] = False
            cleaned[order[index]] = replace(case, mask=kept[pieces[index].labels])
            changed.append(case.name)
    return cleaned, [_note(sorted(changed))] if changed else []


def _probes(pieces: _Pieces, mains: int) -> np.ndarray:
    """Rows of a piece's number and a voxel's index, for some voxels of each piece but the main ones."""
    voxels = np.argwhere(pieces.labels > mains)
    rows = np.column_stack([pieces.labels[*voxels.T], voxels])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(rows[:, 0], rows[:, 0])
    return rows[ranks % -(-pieces.sizes[rows[:, 0] - 1] // _PROBES) == 0]


def _note(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more cases" if len(names) > _NAMED else ""
    return f"Stray islands, where most cases have nothing, were left out of {', '.join(names[:_NAMED])}{more}."
