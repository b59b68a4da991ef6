"""Say what a library has learned, from how many cases, and what it has yet to learn."""

from __future__ import annotations

import numpy as np

from priorseg.library.cases import Library
from priorseg.library.records import LearnedStructure, LearningReport
from priorseg.library.structure_discovery import structures_of
from priorseg.library.training_cases import counting_cases, waiting_cases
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
    model = library.store.sound_model if library.store else None
    if library.store is None:
        counting = [name for name in library.names if name not in library.unreviewed]
    else:
        counting = counting_cases(library, structures := structures_of(library, SILENT))
    if model is None:
        return LearningReport(len(counting), 0, len(counting), len(library.unreviewed))
    figures = np.column_stack([model.verdict.trust, model.verdict.atlas_dice, model.verdict.dice])
    judged: dict[frozenset[int], list[np.ndarray]] = {}  # structures that were merged since have several rows
    for ids, row in zip(model.classes, figures, strict=True):
        if (group := structures.of_ids(ids)) and np.isfinite(row).all():
            judged.setdefault(group, []).append(row)
    rows = [
        LearnedStructure(
            " within ".join(structures.segments[index].title for index in sorted(group, reverse=True)),
            *np.mean(own, axis=0).tolist(),
        )
        for group, own in judged.items()
    ]
    return LearningReport(
        counting=len(counting),
        learned=len(model.cases),
        waiting=len(waiting_cases(counting, structures, model)),
        unreviewed=len(library.unreviewed),
        held_out=sum(map(len, model.held_out)),
        decides_alone=model.verdict.helps and not model.plan.is_placed,
        structures=tuple(rows),
        history=tuple((int(cases), float(before), float(after)) for cases, before, after in model.history),
    )
