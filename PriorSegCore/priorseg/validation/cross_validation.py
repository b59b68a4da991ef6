"""Segment a library's cases from one another, so that nothing of a tested person can help, and score the results."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.evaluation import evaluate, write_overlay
from priorseg.fusion.parameters import FusionParameters
from priorseg.geometry.size_units import NO_SLICE_DISTANCE, size_unit
from priorseg.learning.budget import has_pytorch
from priorseg.library import Library, build_library, segment
from priorseg.library.outlines import as_listed, ignored, without_segments
from priorseg.library.partial_outlines import with_gaps_ignored
from priorseg.library.structure_discovery import structures_of
from priorseg.library.structure_list import StructureList
from priorseg.library.twins import find_twins
from priorseg.progress import SILENT, Progress
from priorseg.result import Result
from priorseg.runtime.compilation import ensure_compiled
from priorseg.runtime.wording import counted
from priorseg.segments.matching import match_segments
from priorseg.segments.segmentation import Segment, Segmentation
from priorseg.shape import ShapeModel, fit_shape, level_set, train_model
from priorseg.validation.parameters import FUSION_METHODS, LEARNED_METHODS, METHODS, ValidationParameters
from priorseg.validation.results import Trial, Validation

MOST_SHAPES = 10
_SIZES = (1, 2, 3, 5, 10, 20, 40, 80, 160, 320)
_PICTURES = 6
_NO_NETWORK = "The libraries were built without networks, as PyTorch is not installed."
_SHAPE_METHODS: dict[str, Callable[..., Result]] = {"asm": fit_shape, "levelset": level_set}


@dataclass(frozen=True)
class _Round:
    """One split: the `methods` are trained on the cases `training`, and segment those `tested`."""

    methods: Sequence[str]
    tested: Sequence[str]
    training: Sequence[str]
    is_for_curve: bool = False

    @property
    def cost(self) -> int:
        """A rough measure of its time, for the progress bar."""
        return len(self.methods) * len(self.tested) * min(len(self.training) + 2, 42)


@dataclass(frozen=True)
class Splits:
    """How a library's cases are split into those that are tested and those that help.

    `people` gives the person of every case that has outlines, and `order` lists the people at random.
    """

    people: dict[str, str]
    order: tuple[str, ...]
    presegmented: frozenset[str]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, library: Library, people: Mapping[str, str], seed: int, progress: Progress) -> Splits:
        """Cases without a given person are one each, but copies of one image are always the same person."""
        if unknown := set(people) - set(library.names):
            raise InputError(f"a person is given for {min(unknown)}, which is no case of the library")
        known = find_twins(library, progress)
        notes = [f"Case {name} has nothing outlined, and was left out." for name in library.names if name not in known]
        own = {name: people.get(name, name) for name in known}
        for name, (twin, *_) in known.items():
            if own[twin] != own[name]:
                notes.append(f"Cases {twin} and {name} have the same image, so they count as one person.")
                own = {case: own[twin] if person == own[name] else person for case, person in own.items()}
        persons = sorted(set(own.values()))
        if len(persons) < 2:
            raise library.error("validation needs outlined cases of at least two people")
        order = tuple(persons[index] for index in np.random.default_rng(seed).permutation(len(persons)))
        return cls(own, order, frozenset(library.presegmented), tuple(notes))

    def tested(self, most: int) -> list[str]:
        """Up to `most` cases at random, those that were outlined from scratch first."""
        place = {person: index for index, person in enumerate(self.order)}
        return sorted(self.people, key=lambda name: (name in self.presegmented, place[self.people[name]]))[:most]

    def training_cases(self, tested: Sequence[str]) -> list[str]:
        """The cases that may be used to segment all of `tested`, whole people in random order.

        A pre-segmented case may carry the outlines of any case that was in the library, so it helps none but its like.
        """
        apart = {self.people[name] for name in tested}
        barred = frozenset() if self.presegmented.issuperset(tested) else self.presegmented
        place = {person: index for index, person in enumerate(self.order)}
        allowed = [name for name, person in self.people.items() if person not in apart and name not in barred]
        return sorted(allowed, key=lambda name: place[self.people[name]])

    def folds(self, tested: Sequence[str], count: int) -> list[list[str]]:
        """The tested cases in groups that keep each person whole, with pre-segmented cases in groups of their own."""
        fold = {person: index % count for index, person in enumerate(self.order)}
        groups: dict[tuple[bool, int], list[str]] = {}
        for name in tested:
            groups.setdefault((name in self.presegmented, fold[self.people[name]]), []).append(name)
        return list(groups.values())


class Fold:
    """The methods as trained on one set of cases. Whatever a method learns is learned anew, and kept in `scratch`.

    `training_errors` gives the reason for each structure, by its index, of which no shape model could be trained.
    """

    def __init__(
        self, library: Library, structures: StructureList, scratch: Path, progress: Progress, minutes: float = 0.0
    ) -> None:
        self._library, self._structures, self._scratch, self._progress = library, structures, scratch, progress
        self._minutes = minutes
        self.training_errors: dict[int, str] = {}

    def run(self, method: str, image: sitk.Image) -> Result:
        """A scan's result. That of shape models joins theirs, and has the first failure among them."""
        if method in _SHAPE_METHODS:
            fits = [_SHAPE_METHODS[method](image, model, progress=self._progress) for model in self._models]
            layers = tuple(fit.segmentation.layers[0] for fit in fits)
            segments = tuple(replace(model.segment, layer=layer) for layer, model in enumerate(self._models))
            failure = next((fit.failure for fit in fits if fit.failure), None)
            return Result(Segmentation(layers, segments), failure=failure)
        library = self._built if method == "built" else self._library
        parameters = FusionParameters() if method == "built" else FusionParameters(method)
        return segment(image, library, parameters, progress=self._progress)

    @cached_property
    def _built(self) -> Library:
        return build_library(self._library, self._scratch / "library", minutes=self._minutes, progress=self._progress)

    @cached_property
    def _models(self) -> list[ShapeModel]:
        """A model of each structure that enough of the cases have."""
        cases = [as_listed(self._library.case(name), self._structures) for name in self._library.names]
        models = []
        for index, structure in enumerate(self._structures.segments):
            try:
                models.append(train_model(cases, [structure.name or structure.value], progress=self._progress))
            except InputError as error:
                self.training_errors[index] = str(error)
        if not models:
            raise InputError(self.training_errors[0])
        return models


def validate(
    library: Library,
    methods: Sequence[str] = ("joint",),
    parameters: ValidationParameters | None = None,
    *,
    people: Mapping[str, str] | None = None,
    progress: Progress = SILENT,
) -> Validation:
    """Cross-validate a library. Neither a case, nor its person's other cases, nor anything learned from them, helps it.

    Parameters
    ----------
    library
        Of a built library only the cases are used, since its template and networks have seen them all.
    methods
        Names from `METHODS`: a fusion method on the plain cases; "built", a library built for each fold; or "asm" and
        "levelset", with a shape model of each structure trained for each fold.
    parameters
        How many folds there are, how many cases are tested, and the random seed.
    people
        The person of each case. By default every case is another person.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Validation
        Its `trials` have the scores of each method on each tested case. `write_report` and `write_scores` show them.

    Examples
    --------
    >>> import priorseg
    >>> validation = priorseg.validate(priorseg.open_library("cases"), ["vote"])
    >>> len(validation.trials), min(trial.dice for trial in validation.trials) > 0.8
    (3, True)
    """
    parameters = parameters or ValidationParameters()
    methods = tuple(dict.fromkeys(methods))
    if not methods or not set(methods) <= set(METHODS):
        raise InputError(f"the methods must be among {', '.join(METHODS)}, not {', '.join(methods) or 'none'}")
    library.check_may_copy()
    ensure_compiled(progress)
    structures = structures_of(library, progress.part(0, 0.02))
    splits = Splits.of(library, people or {}, parameters.seed, progress.part(0.02, 0.03))
    if set(_SHAPE_METHODS) & set(methods) and len(structures.segments) > MOST_SHAPES:
        raise InputError(
            f"shape models are validated for up to {MOST_SHAPES} structures, not {len(structures.segments)}"
        )

    tested = splits.tested(parameters.cases)
    fusions = [method for method in methods if method in FUSION_METHODS]
    learned = [method for method in methods if method in LEARNED_METHODS]
    rounds = []
    if fusions:
        rounds += [_Round(fusions, [name], splits.training_cases([name])) for name in tested]
    if learned:
        rounds += [
            _Round(learned, fold, splits.training_cases(fold)) for fold in splits.folds(tested, parameters.folds)
        ]
    curve_method = fusions[0] if fusions else "joint"
    rounds += _size_curve_rounds(splits, tested[: parameters.curve], curve_method, parameters.seed)

    costs = [one_round.cost for one_round in rounds]
    ends = 0.03 + 0.97 * np.cumsum([0, *costs]) / sum(costs)
    runner = _TrialRunner(library, splits, structures, parameters.minutes)
    trials: list[Trial] = []
    curve: list[Trial] = []
    for index, one_round in enumerate(rounds):
        results = curve if one_round.is_for_curve else trials
        results += runner.run(one_round, progress.part(ends[index], ends[index + 1]))
    if not any(trial.scores for trial in trials):
        raise library.error(f"no case could be tested: {trials[0].failure}")
    untrained = (
        f"{title} had no shape model in some folds, and counts as missed there: {reason}."
        for trial in trials
        for title, reason in trial.training_errors
    )
    return Validation(
        library=library.folder.resolve().name if library.folder else "Cases in memory",
        cases=len(splits.people),
        people=len(splits.order),
        methods=methods,
        trials=tuple(trials),
        curve=tuple(curve),
        overlays=tuple(runner.worst),
        notes=(
            *splits.notes,
            *dict.fromkeys(untrained),
            *([_NO_NETWORK] if "built" in methods and not has_pytorch() else []),
        ),
    )


def _size_curve_rounds(splits: Splits, tested: Sequence[str], method: str, seed: int) -> list[_Round]:
    """The rounds of the learning curve. Each case draws its own training cases, and each size holds the one before."""
    alike = [name for name in tested if (name in splits.presegmented) == (tested[0] in splits.presegmented)]
    random = np.random.default_rng(seed)
    pools = {name: random.permutation(splits.training_cases([name])).tolist() for name in alike}
    most = min(map(len, pools.values()), default=0)
    if most < 2:
        return []
    sizes = [size for size in _SIZES if 1.3 * size < most] + [most]
    return [_Round([method], [name], pool[:size], is_for_curve=True) for size in sizes for name, pool in pools.items()]


class _TrialRunner:
    """Runs trials, and keeps a picture of the `worst`."""

    def __init__(self, library: Library, splits: Splits, structures: StructureList, minutes: float) -> None:
        self._library, self._splits, self._structures, self._minutes = library, splits, structures, minutes
        titles = Counter(item.title for item in structures.segments)
        self._titles = [
            item.title if titles[item.title] == 1 else f"{item.title} ({index + 1})"
            for index, item in enumerate(structures.segments)
        ]
        self.worst: list[tuple[Trial, bytes]] = []

    def run(self, one_round: _Round, progress: Progress) -> list[Trial]:
        trials: list[Trial] = []
        with tempfile.TemporaryDirectory(prefix="priorseg-") as scratch:
            cases = self._library.only(one_round.training)
            fold = Fold(cases, self._structures, Path(scratch), progress.silent(), self._minutes)
            for index, name in enumerate(one_round.tested):
                step = f"Testing {name} with {counted(len(one_round.training), 'case')}"
                progress.update(index / len(one_round.tested), step)
                trials += self._test_case(name, fold, one_round, Path(scratch), progress.silent())
        return trials

    def _test_case(
        self, name: str, fold: Fold, one_round: _Round, scratch: Path, progress: Progress
    ) -> Iterator[Trial]:
        case = as_listed(self._library.case(name), self._structures)
        reference = self._titled(with_gaps_ignored(case.segmentation))
        drawn = self._titled(without_segments(case, ignored(case.segmentation)).segmentation)
        unjudged = {self._titles[index] for index in self._structures.lacking(name)}
        for method in one_round.methods:
            trial = Trial(
                method=method,
                case=name,
                person=self._splits.people[name],
                presegmented=name in self._splits.presegmented,
                training_cases=len(one_round.training),
            )
            try:
                if not one_round.training:
                    raise InputError("no case of another person may help it")
                outcome = fold.run(method, case.image)
            except InputError as error:
                yield replace(trial, failure=str(error))
                continue
            result = self._titled(outcome.segmentation)
            assessments = zip((own.title for own in result.segments), outcome.assessments.values(), strict=True)
            scores = [score for score in evaluate(result, reference, progress=progress) if score.name not in unjudged]
            if case.image.HasMetaDataKey(NO_SLICE_DISTANCE):
                scores = [replace(score, unit=size_unit(case.image)) for score in scores]
            trial = replace(trial, scores=tuple(scores), failure=outcome.failure, assessments=tuple(assessments))
            if method in _SHAPE_METHODS:
                errors = tuple((self._titles[index], reason) for index, reason in fold.training_errors.items())
                trial = replace(trial, training_errors=errors)
            if not one_round.is_for_curve and trial.scores and self._is_among_worst(trial):
                write_overlay(case.image, result, scratch / "overlay.png", reference=drawn)
                others = [pair for pair in self.worst if pair[0].case != name]
                self.worst = [*others, (trial, (scratch / "overlay.png").read_bytes())]
                self.worst = sorted(self.worst, key=lambda pair: pair[0].dice)[:_PICTURES]
            yield trial

    def _is_among_worst(self, trial: Trial) -> bool:
        own = [other for other, _ in self.worst if other.case == trial.case]
        return all(trial.dice < other.dice for other in own or [other for other, _ in self.worst[_PICTURES - 1 :]])

    def _titled(self, segmentation: Segmentation) -> Segmentation:
        """The same voxels with the library's own titles, by which scores are told apart."""
        known = self._structures.segments
        titles = {
            own: self._titles[known.index(usual)]
            for own, usual in match_segments(segmentation.segments, known)
            if own and usual
        }
        segments = (
            Segment(own.value, titles.get(own, own.name), own.color, None, own.layer) for own in segmentation.segments
        )
        return replace(segmentation, segments=tuple(segments))
