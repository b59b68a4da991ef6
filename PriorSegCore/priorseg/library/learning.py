"""Segment some of a library's cases from the others, and learn from the errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorseg.fusion.contests import find_contests
from priorseg.fusion.corrector import FOLDS, Lesson, learn_corrector
from priorseg.fusion.methods import METHODS
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.stack import ABSTAIN
from priorseg.library import vetting
from priorseg.library.cases import Library
from priorseg.library.knowledge import Knowledge
from priorseg.library.laying import lay_atlases
from priorseg.library.planning import make_plan
from priorseg.library.store import Store
from priorseg.library.workspace import Hint
from priorseg.progress import Progress
from priorseg.sampling import Warp

_MOST_VOXELS, _MOST_CASES = 25_000_000, 150  # in the cases that are segmented, which bounds the time of a build


def learn(library: Library, store: Store, progress: Progress) -> Knowledge:
    """The store's knowledge with a corrector, if the cases show that one helps. `library` reads the same cases."""
    # Outlines that began as this product's result would teach it that its errors are right.
    names = [name for name in library.names if name not in library.presegmented]
    if len(names) < FOLDS:
        return store.knowledge
    count = min(len(names), _MOST_CASES, max(_MOST_VOXELS // store.template.detail.grid.size, FOLDS))
    joint, classes, lessons = METHODS["joint"], store.knowledge.classes, []
    numbers = {frozenset(group): number for number, group in enumerate(classes)}
    for done, index in enumerate(np.linspace(0, len(names) - 1, count).round().astype(int)):
        progress.update(0.9 * done / count, "Segmenting each case from the others")
        name, quiet = names[index], progress.silent()
        plan = make_plan(library.case(name).image, Hint(), library, FusionParameters(), quiet, without=name)
        if not plan.as_built:
            continue
        laid = lay_atlases(plan, library, joint, quiet)
        if vetting.failure(plan, laid.score, laid.agreement):
            continue
        fused = joint.fuse(laid.stack, quiet)
        contests, lacking = find_contests(laid.stack, fused), set(laid.structures.lacking(name))
        # A case cannot judge a structure that it was not outlined for.
        learned = np.array(
            [ABSTAIN if group & lacking else numbers.get(group, ABSTAIN) for group in laid.classes], np.uint16
        )
        atlas = library.outlined_atlas(name)
        own = atlas.labels_as([numbers.get(laid.structures.of(name, group), ABSTAIN) for group in atlas.classes])
        truth = Warp().resample_labels(own, atlas.label_grid, plan.workspace.volume.grid)
        lessons.append(
            Lesson.of(replace(contests, classes=learned[contests.classes]), learned[fused.labels], truth, len(classes))
        )
    return replace(store.knowledge, corrector=learn_corrector(lessons, progress.part(0.9, 1)))
