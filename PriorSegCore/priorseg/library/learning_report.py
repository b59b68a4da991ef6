"""Say what a library has learned, from how many cases, and what it has yet to learn."""

from __future__ import annotations

import numpy as np

from priorseg.library.cases import Library
from priorseg.library.records import LearnedStructure, LearningReport
from priorseg.library.store import case_id
from priorseg.library.structure_discovery import structures_of
from priorseg.progress import SILENT


def describe_learning(library: Library) -> LearningReport:
    """What a library's networks have learned, as the cases that were held out from them show.

    Parameters
    ----------
    library
        Any library. Only a built one learns.

    Returns
    -------
    LearningReport
        Its `summary` says it in a sentence or two.

    Examples
    --------
    >>> import priorseg
    >>> library = priorseg.build_library(priorseg.open_library("cases"), "built", learning=False)
    >>> print(priorseg.library.describe_learning(library).summary)
    No network has been trained. That needs 4 cases, and 3 count so far.
    """
    counting = [name for name in library.names if name not in library.unreviewed]
    model = library.store.model if library.store else None
    if model is None:
        return LearningReport(len(counting), 0, len(counting), len(library.unreviewed))
    structures, verdict = structures_of(library, SILENT), model.verdict
    rows = []
    for number, ids in enumerate(model.classes):
        if (group := structures.of_ids(ids)) and np.isfinite(verdict.dice[number]):
            name = " within ".join(structures.segments[index].title for index in sorted(group, reverse=True))
            figures = (float(values[number]) for values in (verdict.trust, verdict.atlas_dice, verdict.dice))
            rows.append(LearnedStructure(name, *figures))
    return LearningReport(
        counting=len(counting),
        learned=len(model.cases),
        waiting=sum(case_id(name) not in model.cases for name in counting),
        unreviewed=len(library.unreviewed),
        held_out=sum(map(len, model.held_out)),
        decides_alone=verdict.helps and not model.plan.is_placed,
        structures=tuple(rows),
        history=tuple((int(cases), float(before), float(after)) for cases, before, after in model.history),
    )
