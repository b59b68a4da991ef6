"""Are the verdict and the reliability earned? `python -m benchmarks.trust record|fit|score`, on one thread.

`record` segments spoiled cases and scans of the wrong anatomy, and keeps what the witnesses said. `fit` prints the
weights that suit such records of library cases. `score` judges each set's test cases by weights from the other sets.
"""

from __future__ import annotations

import argparse
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
import SimpleITK as sitk
from scipy.special import expit
from scipy.stats import spearmanr

import priorseg
from benchmarks.spoiled_scans import SPOILS
from priorseg.library import Library, assessing, atlas_warping, library_from_cases, multi_atlas, trial
from priorseg.library.library_fit import misfit
from priorseg.library.reliability import LOST, Calibration, estimate, log_odds
from priorseg.library.witness_weights import Weights
from priorseg.library.yardstick import Yardstick
from priorseg.result import FailureCode
from priorseg.runtime.threads import set_threads
from priorseg.segments.segmentation import Case, Segmentation
from priorseg.validation.track_record import BAD, GOOD, TRUSTED

WRONG, SLICE = "wrong anatomy", "-slice"
_ROUND = ("as it is", "cropped", "as it is", "noisy", "removed", "displaced")
_ONCE = ("noisy air", "other contrast", *("other scanner", "coarser") * 2)
# Sets of one part of the body may well show one another's structures.
_PARTS = {
    "head": ("hippocampus", "brain", "head-neck-ct", "fetal-head-us"),
    "trunk": ("heart-cine", "left-atrium", "abdomen-ct", "sliding-organs", "vertebrae"),
    "mouse": ("mouse-brain",),
}
_HIPPOCAMPI, _CROP = (17, 53), np.array([36, 50, 36])
_RIDGE = 0.05
_WRONG_WEIGHT = 2.0  # passing the wrong anatomy costs more than a false alarm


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


def recorded(run: Run, image: sitk.Image, truth: sitk.Image | None, library: Library) -> Run:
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
            result = priorseg.segment(image, library)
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
            kind = (
                f"built{', learned' * bool(library.store.model)}"
                if built
                else f"{size} cases"
                if size < 10
                else "all cases"
            )
            pair = case.image, case.segmentation.layers[0]
            if spoil == WRONG:
                image, truth = wrong_scan(name, min(case.image.GetSize()) == 1, args.data, part, random), None
            else:
                image, truth = SPOILS[spoil](pair, random)
            yield recorded(Run(folder.name, kind, spoil), image, truth, library)


def fitted(runs: Sequence[Run]) -> Weights:
    """Each set counts the same, however many structures it has."""
    judged = [run for run in runs if run.signs is not None and (run.spoil == WRONG or run.mean_dice >= GOOD)]
    is_wrong = np.array([run.spoil == WRONG for run in judged])
    signs = _logistic_regression(
        np.array([run.signs for run in judged]), is_wrong, np.where(is_wrong, _WRONG_WEIGHT, 1)
    )
    runs = [run for run in runs if len(run.dice)]
    evidence, dice = np.concatenate([run.evidence for run in runs]), np.concatenate([run.dice for run in runs])
    _, sets, sizes = np.unique([run.set for run in runs for _ in run.dice], return_inverse=True, return_counts=True)
    shares, found = 100 / sizes[sets], dice >= LOST
    roots = np.sqrt(shares[found])
    slopes = np.linalg.lstsq(evidence[found] * roots[:, None], log_odds(dice[found]) * roots)[0]
    spread = np.sqrt(np.average((log_odds(dice) - evidence @ slopes)[found] ** 2, weights=shares[found]))
    return Weights(signs, _logistic_regression(evidence, ~found, shares), slopes, float(spread))


def _logistic_regression(rows: np.ndarray, answers: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """By Newton's method, with a slight ridge on the standardised columns."""
    weights, ridge = np.zeros(rows.shape[1]), np.diag(_RIDGE + 10 * _RIDGE * rows.var(axis=0)) * (rows.var(axis=0) > 0)
    for _ in range(40):
        chances = expit(rows @ weights)
        curvature = rows.T * (shares * chances * (1 - chances)) @ rows + ridge + 1e-9 * np.eye(len(weights))
        weights += 0.5 * np.linalg.solve(curvature, rows.T @ (shares * (answers - chances)) - ridge @ weights)
    return weights


def score(training: Sequence[Run], runs: Sequence[Run]) -> None:
    """Print a row for each set, library and spoil. Means over several sets count each the same."""
    rows, failed = [], {}
    for name in dict.fromkeys(run.set for run in runs):
        weights = fitted([run for run in training if run.set.removesuffix(SLICE) != name.removesuffix(SLICE)])
        for run in (run for run in runs if run.set == name):
            failed[id(run)] = run.signs is None or run.is_overruled or misfit(run.signs, run.yardstick, weights) >= 0
            if len(run.dice):
                calibration = Calibration.of(run.yardstick, run.ids, run.with_network, weights)
                own = np.array(estimate(run.evidence, calibration, run.elsewhere, weights)[:3])
                own = own * np.array([[0], [np.nan], [np.nan]]) if failed[id(run)] else own
                rows += [(run, *values) for values in zip(run.dice, *own, strict=True)]
    titles = "False alarms | Wrong anatomy passed | Misses | Distance | As they are | Range holds | Rank | Judging"
    for key in ("set", "library", "spoil"):
        print(f"\n| {key.title()} | {titles} |\n" + "|---" * 9 + "|")
        for value in (*dict.fromkeys(getattr(run, key) for run in runs), *["All"] * (key == "set")):
            own = [run for run in runs if value in ("All", getattr(run, key))]
            good = [failed[id(run)] for run in own if run.mean_dice >= GOOD]
            wrong = [not failed[id(run)] for run in own if run.spoil == WRONG]
            sets = [
                _figures([row for row in rows if row[0].set == name and value in ("All", getattr(row[0], key))])
                for name in dict.fromkeys(run.set for run in own)
            ]
            misses, *others = (
                np.mean(column[known]) if (known := np.isfinite(column)).any() else np.nan
                for column in np.array(sets).T
            )
            judging = np.median([run.seconds[0] / (run.seconds[1] - run.seconds[0]) for run in own if run.seconds[1]])
            print(
                f"| {value} | {sum(good)} of {len(good)} | {sum(wrong)} of {len(wrong)} | {misses:.0%} |"
                " {:.3f} | {:.3f} | {:.0%} | {:.2f} |".format(*others),
                f"{judging:.0%} |",
            )
    for title, own in (
        ("Good results", [run for run in runs if run.mean_dice >= GOOD]),
        ("Wrong anatomy", [run for run in runs if run.spoil == WRONG]),
    ):
        print(f"\n{title} that the trial stops: {sum(run.is_stopped for run in own)} of {len(own)}")


def _figures(rows: Sequence[tuple]) -> list[float]:
    if not rows:
        return [np.nan] * 5
    dice, estimates, low, high = np.array([row[1:] for row in rows]).T
    is_clean = np.array([row[0].spoil == "as it is" for row in rows])
    distances, holds = np.abs(estimates - dice), (low <= dice) & (dice <= high)
    parts = (estimates[dice < BAD] >= TRUSTED, distances, distances[is_clean], holds[np.isfinite(low)])
    rank = spearmanr(estimates, dice)[0] if dice.std() > 0.05 and estimates.std() > 0 else np.nan
    return [*(part.mean() if part.size else np.nan for part in parts), rank]


def _read(paths: Sequence[Path]) -> list[Run]:
    return [Run(**fields) for path in paths for fields in pickle.loads(path.read_bytes())]


def main() -> None:
    """Run one of the three."""
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    add = jobs.add_parser("record").add_argument
    add("output", type=Path, help="a folder, which gets a file for each set")
    add("sets", nargs="+", type=Path, metavar="SET", help=f"add {SLICE} for its middle slices")
    add("--library-cases", action="store_true", help="segment those from one another, to fit weights")
    add("--sizes", nargs="+", type=int, default=(3, 5, 20), help="of the libraries")
    add("--built", nargs="+", type=Path, default=(), help="use these instead, as `anatomies --keep` names them")
    add("--rounds", type=int, default=2, help="of six scans, for each library")
    add("--spoils", nargs="+", choices=[*SPOILS, WRONG], help="only these, in place of the rounds")
    add("--data", type=Path, default=Path(__file__).parents[3] / "shared" / "data")
    jobs.add_parser("fit").add_argument("training", type=Path, help="the records of library cases")
    add = jobs.add_parser("score").add_argument
    add("training", type=Path, help="the records of library cases")
    add("tests", type=Path, help="those of test cases")
    args = parser.parse_args()
    set_threads(1)
    if args.job == "record":
        args.output.mkdir(parents=True, exist_ok=True)
        for folder in args.sets:
            (args.output / folder.name).write_bytes(pickle.dumps(list(map(vars, runs_of(folder, args)))))
    elif args.job == "fit":
        for name, values in fitted(_read(sorted(args.training.iterdir())))._asdict().items():
            print(name, np.round(values, 2).tolist())
    else:
        score(_read(sorted(args.training.iterdir())), _read(sorted(args.tests.iterdir())))


if __name__ == "__main__":
    main()
