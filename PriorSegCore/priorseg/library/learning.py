"""Teach a built library's networks from its cases, from nothing or from their earlier weights."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from priorseg.errors import InputError
from priorseg.learning.budget import NO_PYTORCH, LearningParameters, has_pytorch
from priorseg.learning.ensemble import NETWORKS, Lesson, train_ensemble
from priorseg.learning.plan import Plan
from priorseg.learning.unet import Weights
from priorseg.library.cases import Library, open_library
from priorseg.library.held_out import Jury
from priorseg.library.learned_model import LearnedModel
from priorseg.library.records import FEWEST_TO_LEARN
from priorseg.library.store import Store, case_id
from priorseg.library.structure_discovery import structures_of
from priorseg.library.training_cases import Teachers
from priorseg.library.transactions import built_folder, changing
from priorseg.progress import SILENT, Progress
from priorseg.runtime.compilation import ensure_compiled

_ONE_IN, _MOST_HELD_OUT = 6, 5  # cases, for each network
_SECONDS_A_VOXEL = 2e-6  # of each atlas that a held-out case is segmented from, with all that is tried on it
_LEAST_TRAINING = 0.4  # of the time


def learn(library: Library, *, minutes: float | None = None, seed: int = 0, progress: Progress = SILENT) -> Library:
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
    parameters, store = LearningParameters.of(minutes, seed), Store(built_folder(library))
    library = Library.in_store(store)
    if (count := len(library.names) - len(library.unreviewed)) < FEWEST_TO_LEARN:
        raise library.error(f"learning needs {FEWEST_TO_LEARN} cases that count, and it has {count}")
    if not has_pytorch():
        raise InputError(NO_PYTORCH)
    ensure_compiled(progress)
    model = trained_model(library, store, parameters, progress)
    if model is None:
        raise library.error(f"learning needs {FEWEST_TO_LEARN} cases with structures that are not dropped")
    with changing(store.folder, progress.part(1, 1)) as now:
        taught = (name for name in store.entries if case_id(name) in model.cases)
        is_intact = all(name in now.entries and now.entries[name].score == store.entries[name].score for name in taught)
        if not is_intact or now.manifest.template.generation != model.generation:
            raise library.error("a case was removed while it was learning, so what was learned is not kept")
        now.write_model(model)
    return open_library(store.folder)


def trained_model(
    library: Library, store: Store, parameters: LearningParameters, progress: Progress
) -> LearnedModel | None:
    """The model that `store` should have next, or None if too few cases count. `library` reads the same cases."""
    teachers = Teachers(library, store, structures_of(library, progress.silent()), progress.part(0, 0.02))
    if len(teachers.names) < FEWEST_TO_LEARN:
        return None
    stored = None
    with suppress(InputError):  # damaged networks are made anew
        stored = store.model
    earlier, random = stored, np.random.default_rng([parameters.seed, len(teachers.names)])
    held_out = _held_out(teachers, earlier, random)
    jury = Jury(teachers, held_out, progress.part(0.02, 0.15))
    if earlier is not None and (earlier.plan.is_placed != jury.atlases_find_the_anatomy):
        earlier = None
    plan = earlier.plan if earlier else teachers.plan(jury.atlases_find_the_anatomy)
    network, is_single = plan.network(len(teachers.classes)), teachers.singles()
    if earlier is None:
        starts = [network.initial_weights(random) for _ in held_out]
    else:
        starts = [_with_classes(weights, earlier.classes, teachers.class_ids) for weights in earlier.networks]

    new_cases = None if earlier is None else len(set(map(case_id, teachers.names)) - set(earlier.cases))
    seconds = 60 * parameters.minutes_for(plan, len(teachers.classes), len(teachers.names), new_cases)
    seconds = max(seconds - _SECONDS_A_VOXEL * sum(case.work for case in jury.cases), _LEAST_TRAINING * seconds)
    lessons = [_lesson(teachers, own, start, earlier) for own, start in zip(held_out, starts, strict=True)]
    networks = train_ensemble(
        network,
        lessons,
        lambda name: teachers.training_cases(name, plan),
        seconds=seconds,
        goes_on=earlier is not None,
        random=random,
        progress=progress.part(0.15, 0.94),
    )
    model = LearnedModel(
        plan=plan,
        networks=tuple(networks),
        held_out=tuple(tuple(map(case_id, own)) for own in held_out),
        classes=teachers.class_ids,
        is_single=is_single,
        verdict=jury.verdict(plan, networks, is_single, progress.part(0.94, 0.97)),
        cases=tuple(map(case_id, teachers.names)),
        generation=store.manifest.template.generation,
        history=np.empty((0, 3)),
    )
    if earlier is not None and earlier.classes == model.classes:
        model = _better_of(model, starts, plan, jury, progress.part(0.97, 1))
    rows = [row for row in (stored.history if stored else ()) if row[0] < len(model.cases)]
    return replace(model, history=np.array([*rows, (len(model.cases), *model.verdict.means)]))


def _held_out(teachers: Teachers, earlier: LearnedModel | None, random: np.random.Generator) -> list[list[str]]:
    """The cases that each network must never see. Those that were outlined from scratch are the fairest judges."""
    seen = set(earlier.cases if earlier else ())
    unseen = [str(name) for name in random.permutation(teachers.names) if case_id(name) not in seen]
    unseen.sort(key=lambda name: name in teachers.library.presegmented)
    before = earlier.held_out if earlier else ((),) * NETWORKS
    held_out = [[name for name in teachers.names if case_id(name) in own] for own in before]
    wanted = min(max(len(teachers.names) // _ONE_IN, 1), _MOST_HELD_OUT)
    for name in unseen:
        if len(fewest := min(held_out, key=len)) < wanted:
            fewest.append(name)
    return held_out


def _lesson(teachers: Teachers, held_out: Sequence[str], start: Weights, earlier: LearnedModel | None) -> Lesson:
    names = [name for name in teachers.names if name not in held_out]
    new = [name for name in names if earlier and case_id(name) not in earlier.cases]
    return Lesson(start, names, new, teachers.shapes(names))


def _with_classes(weights: Weights, known: Sequence[tuple[int, ...]], classes: Sequence[tuple[int, ...]]) -> Weights:
    """The weights with a head for today's `classes`. A new one begins like the background, but less likely."""
    rows = [known.index(own) if own in known else 0 for own in classes]
    handicap = np.array([0 if own in known else 4 for own in classes], np.float32)
    return weights | {"head.matrix": weights["head.matrix"][rows], "head.shift": weights["head.shift"][rows] - handicap}


def _better_of(
    model: LearnedModel, earlier: Sequence[Weights], plan: Plan, jury: Jury, progress: Progress
) -> LearnedModel:
    """The model, or the `earlier` weights in its place if those do better on the same held-out cases."""
    verdict = jury.verdict(plan, earlier, model.is_single, progress)
    return (
        model
        if model.verdict.means[1] >= verdict.means[1]
        else replace(model, networks=tuple(earlier), verdict=verdict)
    )
