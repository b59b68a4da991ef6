"""Spread a correction of one structure from the voxels that were marked to those round them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from priorseg.correction.local_correction import Evidence, LocalCorrection
from priorseg.correction.reach import Reach
from priorseg.numerics import binary_dilation, indices_of, indices_where
from priorseg.progress import SILENT, Progress

_MOSTLY_RIGHT = 0.8
_MOST_SEARCHES = 10_000
_MOST_GESTURES = 50  # clicks and strokes on one structure that are taken one by one


class Marks(NamedTuple):
    """The flat indices of `voxels`, and whether the user has said that each is `inside` a structure, or outside."""

    voxels: np.ndarray
    inside: np.ndarray

    def where(self, flags: np.ndarray) -> Marks:
        """Some of them."""
        return Marks(self.voxels[flags], self.inside[flags])

    def show_an_outline(self, is_inside_now: np.ndarray) -> bool:
        """Whether they are a redrawn slice, even an empty one, rather than a click or a stroke."""
        return bool(self.inside.any() != self.inside.all() or (self.inside == is_inside_now).mean() >= _MOSTLY_RIGHT)


class Change(NamedTuple):
    """The flat indices of the `voxels` that get other label `values`."""

    voxels: np.ndarray
    values: np.ndarray


def pieces_of(voxels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For some flat indices, the number of the connected component that each is in."""
    indices = indices_of(voxels, shape)
    indices -= indices.min(axis=0)
    marked = np.zeros(indices.max(axis=0) + 1, bool)
    marked[tuple(indices.T)] = True
    return ndimage.label(marked, np.ones((3, 3, 3)))[0][tuple(indices.T)]


def gestures_among(marks: Marks, pieces: np.ndarray, labels: np.ndarray, value: int) -> list[Marks]:
    """Marks that were made in several steps: all redrawn slices together, and then each click or stroke by itself."""
    is_inside = labels.flat[marks.voxels] == value
    if len(wrong := np.unique(pieces[marks.inside != is_inside])) > _MOST_GESTURES:
        return [marks]
    pointed = [own for own in wrong if not marks.where(pieces == own).show_an_outline(is_inside[pieces == own])]
    return [marks.where(~np.isin(pieces, pointed)), *(marks.where(pieces == own) for own in pointed)]


def correct_in_place(
    labels: np.ndarray,
    value: int,
    gestures: Sequence[Marks],
    evidence: Evidence,
    *,
    known: Mapping[int, np.ndarray],
    locked: Collection[int] = (),
    size: int | None = None,
    progress: Progress = SILENT,
) -> None:
    """`correct_structure` for each gesture in turn. A later one leaves alone what an earlier one has marked."""
    for marks in gestures:
        progress.check()
        change = correct_structure(labels, value, marks, evidence, known=known, locked=locked, size=size)
        labels.flat[change.voxels] = change.values
        known = {**known, value: np.append(known.get(value, marks.voxels[:0]), marks.voxels)}


def correct_structure(
    labels: np.ndarray,
    value: int,
    marks: Marks,
    evidence: Evidence,
    *,
    known: Mapping[int, np.ndarray],
    locked: Collection[int] = (),
    size: int | None = None,
) -> Change:
    """What changes in a label map if the structure `value` has to agree with new `marks`.

    Its neighbours give way, and take over what it leaves, except for the `locked` ones. `known` has the flat indices
    that were marked earlier for each structure, where only a new mark may change whether they belong to it. `size` is
    the structure's number of voxels, if `labels` shows only a part of it.
    """
    now = labels.flat[marks.voxels]
    is_free = ~(marks.inside & np.isin(now, list(locked)))
    marks, is_inside = marks.where(is_free), now[is_free] == value
    if not (wrong := marks.voxels[marks.inside != is_inside]).size:
        return Change(wrong, np.empty(0, labels.dtype))
    size = int(np.count_nonzero(labels == value)) if size is None else size
    reach = Reach.of(indices_of(wrong, labels.shape), size, evidence.spacing, labels.shape)
    part = labels[reach.box]
    mask = part == value

    def within(voxels: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        indices = indices_of(voxels, labels.shape) - [side.start for side in reach.box]
        is_held = ((indices >= 0) & (indices < part.shape)).all(axis=1)
        return tuple(indices[is_held].T), is_held

    sides, is_new = np.zeros(part.shape, np.int8), np.zeros(part.shape, bool)
    earlier = within(known.get(value, wrong[:0]))[0]
    sides[earlier] = np.where(mask[earlier], 1, -1)
    marked, is_held = within(marks.voxels)
    sides[marked], is_new[marked] = np.where(marks.inside[is_held], 1, -1), True
    problem = LocalCorrection(mask, sides, is_new, marks.show_an_outline(is_inside), evidence, reach)
    wanted = np.where(sides == 0, problem.solved(), sides > 0)

    changed = np.unravel_index(np.flatnonzero(wanted != mask), mask.shape)
    before, is_taken = part[changed], wanted[changed]
    after = np.full(len(before), value, labels.dtype)
    after[~is_taken] = _heirs(part, mask, np.column_stack(changed)[~is_taken], evidence.spacing)
    voxels = np.ravel_multi_index(
        [own + side.start for own, side in zip(changed, reach.box, strict=True)], labels.shape
    )
    for other in set(np.append(before, after).tolist()) - {0, value}:
        is_known = np.zeros(part.shape, bool)
        is_known[within(known.get(other, wrong[:0]))[0]] = True
        is_settled = is_known[changed] | (other in locked)
        after[is_settled & (after == other)] = 0
        after[is_settled & (before == other) & ~is_new[changed]] = other
    return Change(voxels[after != before], after[after != before])


def _heirs(labels: np.ndarray, mask: np.ndarray, vacated: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """For voxels that leave the `mask`, the label of the nearest one outside it, so that a neighbour follows."""
    if not len(vacated):
        return np.empty(0, labels.dtype)
    shell = indices_where(binary_dilation(mask, 1) & ~mask)
    if not (around := labels[tuple(shell.T)]).any():
        return np.zeros(len(vacated), labels.dtype)
    step = int(np.ceil(np.cbrt(len(vacated) / _MOST_SEARCHES)))  # a large change is shared out in blocks
    blocks = np.ravel_multi_index(tuple((vacated // step).T), mask.shape)
    _blocks, firsts, members = np.unique(blocks, return_index=True, return_inverse=True)
    tree = KDTree(shell * spacing, balanced_tree=False)
    return around[tree.query(vacated[firsts] * spacing)[1]][members]
