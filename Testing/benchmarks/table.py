"""The Markdown table of measurements."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from benchmarks.measuring import Measurement

Results = Mapping[str, Measurement]  # by case

COLUMNS = (
    "Job",
    "Method",
    "Cases",
    "Mean Dice",
    "Worst case",
    "HD95 mm",
    "CPU s",
    "Wall s",
    "Peak MB",
    "Peer's CPU / this",
    "Dice / peer's, same cases",
    "Notes",
)


def row(job: str, method: str, results: Results, peer: Results, labels: Sequence[int] = ()) -> list[str]:
    """One method's cells. Dice is averaged over `labels` (default: all) and then cases, and times are means."""
    runs = list(results.values())
    accuracy = ["", "", ""]
    if runs[0].scores:
        dice = [mean_dice(run, labels) for run in runs]
        distances = _finite_mean(_finite_mean(hd95 for _, _, hd95 in _scored(run, labels)) for run in runs)
        accuracy = [f"{fmean(dice):.3f}", f"{min(dice):.3f}", f"{distances:.2f}"]
    cost = [
        f"{fmean(run.cpu_s for run in runs):.2f}",
        f"{fmean(run.wall_s for run in runs):.2f}",
        f"{max(run.peak_mb for run in runs):.0f}",
    ]
    return [job, method, str(len(runs)), *accuracy, *cost, *_beside(results, peer, labels), _notes(runs, labels)]


def markdown(rows: Iterable[Sequence[str]], columns: Sequence[str] = COLUMNS) -> str:
    """The rows under their headings."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *rows))


def mean_dice(run: Measurement, labels: Sequence[int] = ()) -> float:
    """One case's Dice, averaged over `labels` or over all."""
    return fmean(dice for _, dice, _ in _scored(run, labels))


def _scored(run: Measurement, labels: Sequence[int]) -> list[tuple[int, float, float]]:
    return [score for score in run.scores if not labels or score[0] in labels]


def _finite_mean(values: Iterable[float]) -> float:
    return fmean([value for value in values if math.isfinite(value)] or [math.inf])


def _beside(results: Results, peer: Results, labels: Sequence[int]) -> list[str]:
    if not (shared := results.keys() & peer.keys()):
        return ["", ""]
    ratio = sum(peer[case].cpu_s for case in shared) / sum(results[case].cpu_s for case in shared)
    ours, theirs = (fmean(mean_dice(side[case], labels) for case in shared) for side in (results, peer))
    return [f"{ratio:.1f}x", f"{ours:.3f} / {theirs:.3f} (n = {len(shared)})"]


def _notes(runs: Sequence[Measurement], labels: Sequence[int]) -> str:
    counts: Counter[str] = Counter()
    for run in runs:
        counts.update(run.counts)
        if missed := sum(math.isinf(hd95) for _, _, hd95 in _scored(run, labels)):
            counts["structures missed and left out of HD95"] += missed
        if run.kept:
            counts["cases kept from an earlier run"] += 1
    notes = [f"{name}: {count}" for name, count in counts.items()]
    if labels and runs[0].scores:
        notes.insert(0, f"Dice on all labels: {fmean(map(mean_dice, runs)):.3f}")
    return "; ".join(notes)
