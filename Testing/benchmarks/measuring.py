"""Run one method on one case in a fresh process, and score what it wrote."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from benchmarks.child import Task
from benchmarks.jobs import Inputs, Method
from priorseg.evaluation import evaluate
from priorseg.io import atomic_path, read_segmentation

_THREAD_VARIABLES = ("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Measurement:
    """What one run cost. `scores` has the label value, Dice and HD95 of each structure that the truth outlines."""

    cpu_s: float
    wall_s: float
    peak_mb: float
    counts: dict[str, int] = field(default_factory=dict)
    scores: list[tuple[int, float, float]] = field(default_factory=list)
    kept: bool = False  # measured in an earlier run


def measure(python: Path, method: Method, inputs: Inputs, output: Path, threads: int, **variables: str) -> Measurement:
    """Run `method` under the interpreter `python`, with further environment `variables`."""
    given = {role: path for role, path in inputs.items() if role != "truth"}
    task = json.dumps(asdict(Task(given, str(output), threads, method.settings)))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:  # ANTs leaves its temporary files behind
        report = Path(scratch, "report.json")
        finished = subprocess.run(
            [python, "-m", "benchmarks.child", method.runner, task, report],
            cwd=Path(__file__).parents[1],
            env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"TMPDIR": scratch} | variables,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        if finished.returncode:
            raise SystemExit(f"{method.title} failed on {task}:\n{finished.stderr}")
        cost = Measurement(**json.loads(report.read_text("utf-8")))
    if "truth" not in inputs:
        return cost
    scores = evaluate(read_segmentation(output), read_segmentation(inputs["truth"]))
    # A structure that the truth lacks was not outlined in that case, so it cannot be judged there.
    return replace(cost, scores=[(item.value, item.dice, item.hd95_mm) for item in scores if item.reference_ml])


def keep(measurement: Measurement, method: Method, path: Path) -> None:
    """Store a measurement with the settings that gave it."""
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps({"settings": method.settings, "measurement": asdict(measurement)}))


def recall(method: Method, path: Path) -> Measurement | None:
    """The stored measurement, if there is one with the method's present settings."""
    if not path.exists() or (record := json.loads(path.read_text("utf-8")))["settings"] != method.settings:
        return None
    return replace(Measurement(**record["measurement"]), kept=True)
