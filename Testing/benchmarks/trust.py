"""Are the verdict and the reliability earned? `python -m benchmarks.trust record|fit|score`, on one thread.

`record` segments spoiled cases and scans of the wrong anatomy, and keeps what the witnesses said. `fit` prints the
weights that suit such records of library cases. `score` judges each set's test cases by weights from the other sets.
"""

from __future__ import annotations

import argparse
import pickle
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.spoiled_scans import SPOILS
from benchmarks.trust_fitting import fitted
from benchmarks.trust_runs import IN_HEADS, SLICE, WRONG, Run, runs_in_heads, runs_of
from priorseg.library.library_fit import misfit
from priorseg.library.reliability import Calibration, estimate
from priorseg.runtime.threads import set_threads
from priorseg.validation.track_record import BAD, GOOD, TRUSTED


def score(training: Sequence[Run], runs: Sequence[Run]) -> None:
    """Print a row for each set, library and spoil. Means over several sets count each the same."""
    rows, failed = [], {}
    for name in dict.fromkeys(run.set for run in runs):
        weights = fitted([run for run in training if _source(run.set) != _source(name)])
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


def _source(name: str) -> str:
    return name.removesuffix(SLICE).removesuffix(IN_HEADS)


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
    add(
        "sets",
        nargs="+",
        type=Path,
        metavar="SET",
        help=f"add {SLICE} for its middle slices, or give hippocampus{IN_HEADS}",
    )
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
            runs = (runs_in_heads if folder.name.endswith(IN_HEADS) else runs_of)(folder, args)
            (args.output / folder.name).write_bytes(pickle.dumps(list(map(vars, runs))))
    elif args.job == "fit":
        for name, values in fitted(_read(sorted(args.training.iterdir())))._asdict().items():
            print(name, np.round(values, 2).tolist())
    else:
        score(_read(sorted(args.training.iterdir())), _read(sorted(args.tests.iterdir())))


if __name__ == "__main__":
    main()
