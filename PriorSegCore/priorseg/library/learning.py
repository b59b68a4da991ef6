"""Teach a built library's networks from its cases, from nothing or from their earlier weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorseg.errors import InputError
from priorseg.learning.budget import NO_PYTORCH, LearningParameters, has_pytorch
from priorseg.learning.ensemble import NETWORKS, Lesson, train_ensemble
from priorseg.learning.unet import Weights
from priorseg.library.cases import Library, open_library
from priorseg.library.held_out import Jury
from priorseg.library.learned_model import LearnedModel
from priorseg.library.records import FEWEST_TO_LEARN
from priorseg.library.store import Store, case_id
from priorseg.library.structure_discovery import structures_of
from priorseg.library.training_cases import Teachers, waiting_cases
from priorseg.library.transactions import built_folder, changing
from priorseg.library.yardstick import Yardstick
from priorseg.progress import SILENT, Progress
from priorseg.runtime.compilation import ensure_compiled

_ONE_IN, _MOST_HELD_OUT = 6, 5  # cases, for each network
_SECONDS_A_VOXEL = 5e-7  # of each atlas that a held-out case is segmented from, with all that is tried on it
_LEAST_TRAINING = 0.4  # of the time


def learn(
    library: Library, *, minutes: float | None = None, seed: int = 0, anew: bool = False, progress: Progress = SILENT
) -> Library:
    """Train a built library's networks on its cases, or go on from what they have learned. This needs PyTorch.

    Other programs may use and change the library meanwhile. Its earlier model serves until the new one is whole, and
    stays if it does better on the held-out cases.

    Parameters
    ----------
    library
        A built library, whose folder is changed. At least four cases must count: a pre-segmented one does only if it
        was added as completed.
    minutes
        About how much processor time it may take. By default that is as in `LearningParameters`.
    seed
        With the same cases, seed and minutes, one computer gives the same model.
    anew
        Start from nothing, with a new plan and new held-out cases. That suits a library which has grown severalfold.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Library
        The library, opened again with the change. `describe_learning` says what was learned.

    Examples
    --------
    >>> import priorseg
    >>> library = priorseg.build_library(priorseg.open_library("cases"), "built", learning=False)
    >>> priorseg.library.learn(library)
    Traceback (most recent call last):
    priorseg.errors.InputError: built: learning needs 4 cases that count, and it has 3
    """
    parameters = LearningParameters.of(minutes, seed)
    with changing(built_folder(library), progress.part(0, 0)) as store:  # one that cannot be changed is refused now
        library, stamps, stored = Library.in_store(store), store.stamps(), store.sound_model
    if (count := len(library.names) - len(library.unreviewed)) < FEWEST_TO_LEARN:
        raise library.error(f"learning needs {FEWEST_TO_LEARN} cases that count, and it has {count}")
    if not has_pytorch():
        raise InputError(NO_PYTORCH)
    ensure_compiled(progress)
    if not (trained := trained_model(library, store, None if anew else stored, parameters, progress)):
        raise library.error(f"learning needs {FEWEST_TO_LEARN} cases of different scans, with structures in use")
    model, yardstick = trained
    with changing(store.folder, progress.part(1, 1)) as now:
        present = now.stamps()
        is_intact = all(present.get(case) == stamps[case] for case in model.cases)
        if not is_intact or now.manifest.template.generation != model.generation:
            raise library.error("a case was removed while it was learning, so what was learned is not kept")
        other = now.sound_model  # another program may have learned from more cases meanwhile
        if other is None or set(other.cases) <= set(model.cases):
            earlier_rows = [row for row in (other.history if other else ()) if row[0] < len(model.cases)]
            now.write_model(replace(model, history=np.array([*earlier_rows, *model.history])))
            now.write_yardstick(yardstick)
    return open_library(store.folder)


def trained_model(
    library: Library, store: Store, earlier: LearnedModel | None, parameters: LearningParameters, progress: Progress
) -> tuple[LearnedModel, Yardstick] | None:
    """The model that `store` should have after the `earlier` one and its yardstick, or None if too few cases count.

    `library` reads the same cases.
    """
    teachers = Teachers(library, store, structures_of(library, progress.silent()), progress.part(0, 0.02))
    if len(teachers.names) < FEWEST_TO_LEARN or len({teachers.twins[name][0] for name in teachers.names}) <= NETWORKS:
        return None
    random = np.random.default_rng([parameters.seed, len(teachers.names)])
    held_out = _held_out(teachers, earlier, random)
    jury = Jury(teachers, held_out, progress.part(0.02, 0.15))
    if earlier is not None and earlier.plan.is_placed != jury.atlases_find_the_anatomy:
        earlier = None  # its networks have seen the scans in another frame
    plan = earlier.plan if earlier else teachers.plan(jury.atlases_find_the_anatomy)
    network, is_single = plan.network(len(teachers.classes)), teachers.singles()
    if earlier is None:
        starts, new = [network.initial_weights(random) for _ in held_out], []
    else:
        starts = [_with_classes(weights, earlier.classes, teachers.class_ids) for weights in earlier.networks]
        new = waiting_cases(teachers.names, teachers.structures, earlier)

    minutes = parameters.minutes_for(plan, len(teachers.classes), len(teachers.names), len(new) if earlier else None)
    seconds = max(60 * minutes - _SECONDS_A_VOXEL * jury.work, _LEAST_TRAINING * 60 * minutes)
    networks = train_ensemble(
        network,
        [_lesson(teachers, own, start, new) for own, start in zip(held_out, starts, strict=True)],
        lambda name: teachers.training_cases(name, plan, jury.mirrors),
        seconds=seconds,
        goes_on=earlier is not None,
        random=random,
        progress=progress.part(0.15, 0.94),
    )
    verdict, yardstick = jury.verdict(plan, networks, is_single, progress.part(0.94, 0.97))
    if earlier is not None:
        before = jury.verdict(plan, starts, is_single, progress.part(0.97, 1))
        if before[0].means[1] > verdict.means[1]:
            networks, (verdict, yardstick) = starts, before
    model = LearnedModel(
        plan=plan,
        networks=tuple(networks),
        held_out=tuple(tuple(map(case_id, own)) for own in held_out),
        classes=teachers.class_ids,
        is_single=is_single,
        verdict=verdict,
        mirrors=jury.mirrors,
        cases=tuple(map(case_id, teachers.names)),
        generation=store.manifest.template.generation,
        history=np.array([(len(teachers.names), *verdict.means)]),
    )
    return model, yardstick


def _held_out(teachers: Teachers, earlier: LearnedModel | None, random: np.random.Generator) -> list[list[str]]:
    """The cases that each network must never see. Those that were outlined from scratch are the fairest judges.

    Cases with one image go together. A structure that none of the judges has gets one, if another case can teach it.
    """
    seen, twins = set(earlier.cases if earlier else ()), teachers.twins
    unseen = [str(name) for name in random.permutation(teachers.names) if seen.isdisjoint(map(case_id, twins[name]))]
    unseen.sort(key=lambda name: name in teachers.library.presegmented)
    before = earlier.held_out if earlier else ((),) * NETWORKS
    judges = [{twins[name][0] for name in teachers.names if case_id(name) in own} for own in before]
    scans = {twins[name][0] for name in teachers.names}

    def hold_out(name: str, most: int) -> None:
        if len(fewest := min(judges, key=len)) < most and all(twins[name][0] not in own for own in judges):
            fewest.add(twins[name][0])

    wanted = min(max(len(scans) // _ONE_IN, 1), _MOST_HELD_OUT)
    for name in unseen:
        hold_out(name, wanted)
    for index in range(len(teachers.structures.segments)):
        holders = set(teachers.structures.holders(index)) & set(teachers.names)
        shown_in, free = {twins[name][0] for name in holders}, [name for name in unseen if name in holders]
        if free and len(shown_in) > 1 and all(map(shown_in.isdisjoint, judges)):
            hold_out(free[0], min(2 * _MOST_HELD_OUT, len(scans) // 2))
    return [[name for name in teachers.names if twins[name][0] in own] for own in judges]


def _lesson(teachers: Teachers, held_out: Sequence[str], start: Weights, new: Sequence[str]) -> Lesson:
    names = [name for name in teachers.names if name not in held_out]
    return Lesson(start, names, [name for name in new if name in names], teachers.shapes(names))


def _with_classes(weights: Weights, known: Sequence[tuple[int, ...]], classes: Sequence[tuple[int, ...]]) -> Weights:
    """The weights with a head for today's `classes`. A new one begins like the background, but less likely."""
    rows = [known.index(own) if own in known else 0 for own in classes]
    handicap = np.array([0 if own in known else 4 for own in classes], np.float32)
    return weights | {"head.matrix": weights["head.matrix"][rows], "head.shift": weights["head.shift"][rows] - handicap}
