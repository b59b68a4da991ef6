"""Measure the single-method benchmarks of `benchmarks.methods`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.jobs import Method
from benchmarks.measuring import measure

COLUMNS = (
    "Job",
    "Method",
    "Result",
    "CPU s",
    "Wall s",
    "Call's peak MB",
    "Peer's CPU / this",
    "Peer's memory / this",
)


def compare(
    module: str, job: str, pythons: Mapping[str, Path], data: Path, scratch: Path, threads: int
) -> list[list[str]]:
    """A row for each side, "product" or "peer", that has an interpreter in `pythons`."""
    comparison = import_module(module).COMPARISONS[job]
    np.savez(arrays := scratch / "inputs.npz", **comparison.prepare(data))
    rows, costs = {}, {}
    for side, title in (("product", "PriorSeg"), ("peer", comparison.peer_title)):
        if side not in pythons or getattr(comparison, side) is None:
            continue
        method = Method(side, title, "benchmarks.methods:run_side", {"module": module, "job": job, "side": side})
        output = scratch / f"{side}.npz"
        cost = costs[side] = measure(pythons[side], method, {"arrays": str(arrays)}, output, threads)
        with np.load(arrays) as inputs, np.load(output) as outputs:
            figures = comparison.score(dict(inputs), dict(outputs))
        result = "; ".join(
            f"{name} {value if isinstance(value, str) else format(value, '.9g')}" for name, value in figures.items()
        )
        rows[side] = [comparison.title, title, result, f"{cost.cpu_s:.3f}", f"{cost.wall_s:.3f}", f"{cost.peak_mb:.0f}"]
        print(f"{job} {side}: {result}, {cost.cpu_s:.2f} CPU s", file=sys.stderr, flush=True)
    if len(costs) == 2:
        ours, theirs = costs["product"], costs["peer"]
        rows["product"] += [f"{theirs.cpu_s / ours.cpu_s:.1f}x", f"{theirs.peak_mb / max(ours.peak_mb, 1):.1f}x"]
    return [cells + [""] * (len(COLUMNS) - len(cells)) for cells in rows.values()]
