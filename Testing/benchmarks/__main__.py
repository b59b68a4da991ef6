"""Run PriorSeg beside its peers on public scans, and print a Markdown table. Each case is logged to standard error."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import comparing
from benchmarks.jobs import BUILD, COMPILE, JOBS, Inputs, Method
from benchmarks.measuring import Measurement, keep, measure, recall
from benchmarks.methods import discover
from benchmarks.table import markdown, mean_dice, row
from priorseg.errors import InputError

_PYTHON = Path(sys.executable)
_FIRST_RUN = "first-run"


def main() -> None:
    """Measure the chosen jobs, one process at a time."""
    comparisons = discover()
    args = _arguments([*JOBS, *comparisons, _FIRST_RUN])
    sides = (("product", "call", _PYTHON), ("peer", "peer", args.peer_python))
    pythons = {side: python for side, key, python in sides if python and key in args.methods}
    rows: list[list[str]] = []
    compared: list[list[str]] = []
    for name in args.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            if name in comparisons:
                compared += comparing.compare(comparisons[name], name, pythons, args.data, Path(scratch), args.threads)
            else:
                rows += _first_run(args, Path(scratch)) if name == _FIRST_RUN else _job(name, args, Path(scratch))
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8")) or ["Unknown processor"]
    print(f"{processor[0]}; threads: {args.threads}.")
    if rows:
        print(f"\nTimes are means per case.\n\n{markdown(rows)}")
    if compared:
        print(f"\n{markdown(compared, comparing.COLUMNS)}")


def _arguments(names: list[str]) -> argparse.Namespace:
    keys = sorted({method.key for job in JOBS.values() for method in job.methods})
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", default=names, metavar="JOB", help=f"any of {', '.join(names)} (default: all)")
    add("--methods", nargs="+", choices=keys, default=keys, help="the rows to measure (default: all)")
    add("--data", type=_absolute, default=Path(__file__).parents[3] / "shared/data", help="default: %(default)s")
    add("--threads", type=int, default=1, help="for PriorSeg and the peers alike (default: 1)")
    add("--cases", type=int, metavar="N", help="use only the first N cases of each job")
    add("--peer-cases", type=int, metavar="N", help="run a peer on only the first N; kept results still count")
    add("--peer-python", type=_absolute, help="a Python with the peers installed; without it no peer is run")
    add("--keep", type=_absolute, metavar="DIR", help="keep the peers' results here, and reuse those already there")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(names):
        parser.error(f"unknown job {min(unknown)}; choose from {', '.join(names)}")
    if args.threads < 1 or (args.cases is not None and args.cases < 1) or (args.peer_cases or 0) < 0:
        parser.error("--threads and --cases must be at least 1, and --peer-cases at least 0")
    return args


def _absolute(path: str) -> Path:
    return Path(path).absolute()  # following links would lead out of a virtual environment


def _first_run(args: argparse.Namespace, scratch: Path) -> Iterator[list[str]]:
    cost = measure(_PYTHON, COMPILE, {}, scratch / "unused", args.threads, PRIORSEG_CACHE=str(scratch))
    yield row("First run", COMPILE.title, {"": cost}, {})


def _job(name: str, args: argparse.Namespace, scratch: Path) -> Iterator[list[str]]:
    job = JOBS[name]
    cases = dict(list(job.cases(args.data).items())[: args.cases])
    chosen = [method for method in job.methods if method.key in args.methods]
    peers = {method.title: _peer_results(name, method, cases, args, scratch) for method in chosen if method.is_peer}
    first_peer = next(iter(peers.values()), {})
    ours = [method for method in chosen if not method.is_peer]
    if ours:
        measure(_PYTHON, COMPILE, {}, scratch / "unused", args.threads)  # so that no case pays for it
    built = scratch / "library"
    for method in ours:
        if method.built and not built.exists():
            library = {"library": next(iter(cases.values()))["library"]}
            yield row(job.title, BUILD.title, {"": measure(_PYTHON, BUILD, library, built, args.threads)}, {})
        results = {}
        for case, inputs in cases.items():
            given = inputs | ({"library": str(built)} if method.built else {})
            results[case] = measure(_PYTHON, method, given, scratch / f"{case}.nii.gz", args.threads)
            _log(name, method, case, results[case])
        yield row(job.title, method.title, results, first_peer, job.labels)
    yield from (row(job.title, title, results, {}, job.labels) for title, results in peers.items() if results)


def _peer_results(
    name: str, method: Method, cases: dict[str, Inputs], args: argparse.Namespace, scratch: Path
) -> dict[str, Measurement]:
    folder = (args.keep or scratch) / name / f"{method.key}-threads-{args.threads}"
    to_run = list(cases)[: args.peer_cases] if args.peer_python else []
    results = {}
    for case, inputs in cases.items():
        result = recall(method, record := folder / f"{case}.json")
        if result is None and case in to_run:
            result = measure(args.peer_python, method, inputs, folder / f"{case}.nii.gz", args.threads)
            keep(result, method, record)
        if result is not None:
            results[case] = result
            _log(name, method, case, result)
    return results


def _log(name: str, method: Method, case: str, result: Measurement) -> None:
    dice = mean_dice(result, JOBS[name].labels)
    print(f"{name} {method.key} {case}: Dice {dice:.3f}, {result.cpu_s:.1f} CPU s", file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
