"""Segment some of a library's cases from the others, and learn from the errors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from priorseg.fusion.contests import find_contests
from priorseg.fusion.corrector import FOLDS, Lesson, learn_corrector
from priorseg.fusion.methods import METHODS
from priorseg.fusion.parameters import FusionParameters
from priorseg.library.cases import Library
from priorseg.library.knowledge import LEARNABLE, Knowledge
from priorseg.library.laying import lay_atlases
from priorseg.library.planning import make_plan
from priorseg.library.store import Store
from priorseg.library.workspace import Hint
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.sampling import Warp
from priorseg.sampling.label_kernels import ABSTAIN

_MOST_VOXELS, _MOST_CASES = 25_000_000, 150  # in the cases that are segmented, which bounds the time of a build
_SMALL = 300_000  # voxels in a template; the slower fusion is tried up to this size
_TRIAL = 12  # cases that choose the fusion
_WORTHWHILE = 0.002  # the gain in Dice that pays for the slower one
_USUAL, _SLOWER = LEARNABLE


def learn(library: Library, store: Store, progress: Progress) -> Knowledge:
    """The store's knowledge with the better fusion, and a corrector of it if the cases show that one helps.

    `library` reads the same cases. The slower fusion is tried on the first few, and only where it stays quick.
    """
    # Outlines that began as this product's result would teach it that its errors are right.
    names = [name for name in library.names if name not in library.presegmented]
    if len(names) < FOLDS:
        return store.knowledge
    size = store.template.detail.grid.size
    count = min(len(names), _MOST_CASES, max(_MOST_VOXELS // size, FOLDS))
    lessons: dict[str, list[Lesson]] = {_USUAL: []}
    if size <= _SMALL and count >= _TRIAL:
        lessons[_SLOWER] = []
    for done, index in enumerate(evenly_spaced(len(names), count)):
        progress.update(0.9 * done / count, "Segmenting each case from the others")
        for method, lesson in _lessons(library, store.knowledge, names[index], list(lessons), progress.silent()):
            lessons[method].append(lesson)
        if len(lessons) > 1 and len(lessons[_USUAL]) == _TRIAL:
            best = _best(lessons)
            lessons = {best: lessons[best]}
    method = next(iter(lessons))
    return replace(store.knowledge, method=method, corrector=learn_corrector(lessons[method], progress.part(0.9, 1)))


def _best(lessons: dict[str, list[Lesson]]) -> str:
    """The usual method, unless the slower one is clearly better."""
    dice = {method: np.nanmean([item.dice(item.contests.odds) for item in own]) for method, own in lessons.items()}
    return _SLOWER if dice[_SLOWER] - _WORTHWHILE > dice[_USUAL] else _USUAL


def _lessons(
    library: Library, knowledge: Knowledge, name: str, methods: Sequence[str], progress: Progress
) -> Iterator[tuple[str, Lesson]]:
    """What each method makes of one case from the others. A case that they do not fit teaches nothing."""
    plan = make_plan(library.case(name).image, Hint(), library, FusionParameters(), progress, without=name)
    if not plan.as_built:
        return
    laid = lay_atlases(plan, library, METHODS[methods[0]], progress)
    if laid.failure:
        return
    numbers = {frozenset(group): number for number, group in enumerate(knowledge.classes)}
    # A case cannot judge a structure that it was not outlined for.
    lacking = set(laid.structures.lacking(name))
    learned = np.array(
        [ABSTAIN if group & lacking else numbers.get(group, ABSTAIN) for group in laid.classes], np.uint16
    )
    atlas = library.outlined_atlas(name)
    own = atlas.labels_as([numbers.get(laid.structures.of(name, group), ABSTAIN) for group in atlas.classes])
    truth = Warp().resample_labels(own, atlas.label_grid, plan.workspace.volume.grid)
    for method in methods:
        fused = METHODS[method].fuse(laid.stack, progress)
        contests = find_contests(laid.stack, fused)
        contests = replace(contests, classes=learned[contests.classes])
        yield method, Lesson.of(contests, learned[fused.labels], truth, len(numbers))
