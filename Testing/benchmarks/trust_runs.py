"""Segment spoiled cases and scans of the wrong anatomy, and keep what the witnesses said of each."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
import SimpleITK as sitk

import priorseg
from benchmarks.spoiled_scans import SPOILS
from priorseg.geometry.grids import image_like
from priorseg.library import Library, assessing, atlas_warping, library_from_cases, multi_atlas, trial
from priorseg.library.yardstick import Yardstick
from priorseg.result import FailureCode
from priorseg.segments.segmentation import Case, Segment, Segmentation

WRONG, SLICE, IN_HEADS = "wrong anatomy", "-slice", "-in-heads"
_ROUND = ("as it is", "cropped", "as it is", "noisy", "removed", "displaced")
_ONCE = ("noisy air", "other contrast", *("other scanner", "coarser") * 2)
# Sets of one part of the body may well show one another's structures.
_PARTS = {
    "head": ("hippocampus", "brain", "head-neck-ct", "fetal-head-us"),
    "trunk": ("heart-cine", "left-atrium", "abdomen-ct", "sliding-organs", "vertebrae"),
    "mouse": ("mouse-brain",),
}
_HIPPOCAMPI, _HIPPOCAMPI_IN_HEADS, _CROP = (17, 53), (47, 48), np.array([36, 50, 36])


@dataclass
class Run:
    """One scan. It has `signs` unless it was refused, and a row of `evidence` for each structure that was found."""

    set: str
    library: str
    spoil: str
    signs: np.ndarray | None = None
    is_overruled: bool = False  # by a rule that no weight changes, such as that on headers
    is_stopped: bool = False  # whether the trial, with the present weights, would have ended it early
    mean_dice: float = 0.0
    evidence: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    dice: np.ndarray = field(default_factory=lambda: np.empty(0))
    ids: np.ndarray = field(default_factory=lambda: np.empty(0))
    elsewhere: np.ndarray = field(default_factory=lambda: np.empty(0))
    concerns: Sequence[Sequence[str]] = ()
    yardstick: Yardstick | None = None
    with_network: bool = False
    seconds: tuple[float, float] = (0.0, 0.0)  # for judging, and in all


def recorded(
    run: Run, image: sitk.Image, truth: sitk.Image | None, library: Library, point: Sequence[float] | None = None
) -> Run:
    """Segment a scan, and fill in the run."""
    seen: dict[str, tuple] = {}
    judging = 0.0

    def spy(owner: object, name: str, is_judging: bool = True) -> object:
        function: Callable = getattr(owner, name)

        def call(*arguments: object, **options: object) -> object:
            nonlocal judging
            start = time.process_time()
            seen[name] = arguments, (value := function(*arguments, **options))
            judging += is_judging * (time.process_time() - start)
            return value

        return patch.object(owner, name, call)

    with (
        spy(multi_atlas, "warp_atlases", is_judging=False),
        spy(assessing, "estimate", is_judging=False),
        spy(multi_atlas, "assess"),
        spy(multi_atlas, "chance_of_second_place"),
        spy(atlas_warping.Witnesses, "of"),
        spy(atlas_warping.LibraryFit, "of"),
        spy(atlas_warping.StructureExtents, "of_atlas"),
        spy(trial, "misfit", is_judging=False),
        patch.object(trial, "HOPELESS", np.inf),
        patch("priorseg.library.library_fit.misfit", return_value=-1),
    ):
        start = time.process_time()
        try:
            result = priorseg.segment(image, library, point=point)
        except priorseg.InputError:
            return run
        run.seconds = judging, time.process_time() - start
    warped = seen["warp_atlases"][1]
    run.signs, run.yardstick = warped.fit.signs, library.store and library.store.yardstick
    run.is_overruled = result.failure is not None and result.failure.code is not FailureCode.POOR_MATCH
    run.is_stopped = "misfit" in seen and seen["misfit"][1] > trial.HOPELESS
    run.with_network = result.summary[0].endswith("network")
    if truth is not None:
        scores = priorseg.evaluate(result.segmentation, Segmentation((truth,), result.segmentation.segments))
        dice = {score.value: score.dice for score in scores if score.result_ml}
        run.mean_dice = np.mean([score.dice for score in scores if score.reference_ml] or [0])
        if result.failure is None:
            segments, (evidence, _, elsewhere) = result.segmentation.segments, seen["estimate"][0]
            found = [index for index, own in enumerate(segments) if own.value in dice and own in result.reliability]
            run.evidence, run.elsewhere, run.ids = (
                evidence[found],
                elsewhere[found],
                np.array(warped.structures.ids)[found],
            )
            run.dice = np.array([dice[segments[index].value] for index in found])
            run.concerns = [[str(own.code) for own in result.assessments[segments[index]].concerns] for index in found]
    return run


def middle_slice(case: Case) -> Case:
    """The slice through the middle of the structures."""
    layer = case.segmentation.layers[0]
    index = int(np.median(np.nonzero(sitk.GetArrayViewFromImage(layer))[0]))
    own = np.s_[:, :, index : index + 1]
    return Case(case.name, case.image[own], Segmentation((layer[own],), case.segmentation.segments))


def crop_elsewhere(brain: Case, random: np.random.Generator) -> sitk.Image:
    """A crop of a brain, as large as the hippocampus set's, that holds no hippocampus."""
    labels = sitk.GetArrayViewFromImage(brain.segmentation.layers[0]).T
    labelled = np.argwhere(labels)
    while True:
        first = np.clip(random.choice(labelled) - _CROP // 2, 0, labels.shape - _CROP)
        box = tuple(map(slice, first.tolist(), (first + _CROP).tolist()))
        if not np.isin(labels[box], _HIPPOCAMPI).any():
            return brain.image[box]


def wrong_scan(name: str, is_flat: bool, data: Path, part: str, random: np.random.Generator) -> sitk.Image:
    """A scan of another part of the body, or for hippocampi as often another part of a brain."""

    def any_case(other: str) -> Case:
        library = priorseg.open_library(min((data / other).glob(f"{part}*")))
        return library.case(str(random.choice(library.names)))

    if name == "hippocampus" and random.random() < 0.5:
        return crop_elsewhere(any_case("brain"), random)
    others = [other for group in _PARTS.values() if name not in group for other in group]
    others = [other for other in others if (data / other / "test").is_dir() and (is_flat or other != "fetal-head-us")]
    case = any_case(str(random.choice(others)))
    return middle_slice(case).image if is_flat else case.image


def runs_in_heads(folder: Path, args: argparse.Namespace) -> Iterator[Run]:
    """The library of hippocampus crops on whole heads from other scanners, with a click. Half the heads are tests."""

    def one_structure(case: Case, values: Sequence[int]) -> Case:
        layer = case.segmentation.layers[0]
        mask = image_like(np.isin(sitk.GetArrayViewFromImage(layer), values).astype(np.uint8), layer)
        return Case(case.name, case.image, Segmentation((mask,), (Segment(1),)))

    random = np.random.default_rng([args.library_cases, *folder.name.encode()])
    crops = priorseg.open_library(args.data / "hippocampus" / "library-20")
    whole = library_from_cases([one_structure(crops.case(name), (1, 2)) for name in crops.names])
    heads = priorseg.open_library(args.data / "whole-head-2mm")
    brains = priorseg.open_library(args.data / "brain" / ("library" if args.library_cases else "test"))
    sources = (heads, heads.names[args.library_cases :: 2], _HIPPOCAMPI_IN_HEADS), (brains, brains.names, _HIPPOCAMPI)
    for size in args.sizes:
        for spoil in ("as it is", "as it is", "as it is", "noisy", "removed") * args.rounds:
            source, names, values = sources[int(random.random() < 1 / 3)]
            case = one_structure(source.case(str(random.choice(names))), [random.choice(values)])
            inside = np.argwhere(sitk.GetArrayViewFromImage(case.segmentation.layers[0]).T)
            middle = inside[np.linalg.norm(inside - inside.mean(axis=0), axis=1).argmin()]
            image, truth = SPOILS[spoil]((case.image, case.segmentation.layers[0]), random)
            library = whole.only([str(name) for name in random.permutation(whole.names)[:size]])
            point = image.TransformIndexToPhysicalPoint(middle.tolist())
            yield recorded(Run(folder.name, _size_in_words(size), spoil), image, truth, library, point)


def _size_in_words(size: int) -> str:
    return f"{size} cases" if size < 10 else "all cases"


def runs_of(folder: Path, args: argparse.Namespace) -> Iterator[Run]:
    """A set's runs, each from its own random cases. With `SLICE` after its name, a set is cut down to 2D."""
    name, part = folder.name.removesuffix(SLICE), "library" if args.library_cases else "test"
    random = np.random.default_rng([args.library_cases, *folder.name.encode()])
    whole, tests = (
        priorseg.open_library(min(folder.with_name(name).glob(f"{own}*"), key=lambda path: len(path.name)))
        for own in ("library", part)
    )
    if name != folder.name:
        whole, tests = (library_from_cases([middle_slice(own.case(n)) for n in own.names]) for own in (whole, tests))
    built = [priorseg.open_library(path) for path in args.built if path.name.startswith(f"{folder.name}-")]
    for size in built or args.sizes:
        for spoil in args.spoils or (*_ROUND * args.rounds, *_ONCE, *[WRONG] * (2 * args.rounds)):
            case = tests.case(str(random.choice(tests.names)))
            others = [str(own) for own in random.permutation(whole.names) if not args.library_cases or own != case.name]
            library = size if built else whole.only(others[:size])
            kind = f"built{', learned' * bool(library.store.model)}" if built else _size_in_words(size)
            pair = case.image, case.segmentation.layers[0]
            if spoil == WRONG:
                image, truth = wrong_scan(name, min(case.image.GetSize()) == 1, args.data, part, random), None
            else:
                image, truth = SPOILS[spoil](pair, random)
            yield recorded(Run(folder.name, kind, spoil), image, truth, library)
