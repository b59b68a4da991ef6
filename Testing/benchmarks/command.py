"""PriorSeg as a whole command. This module imports nothing large, since a child's peak memory includes its parent's."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from benchmarks.child import Clock, Task

_JUDGED_A_FAILURE = 3  # the result is written all the same, and its Dice belongs in the mean


def segment_scan(task: Task, clock: Clock) -> dict[str, int]:
    """Run `priorseg segment`, from start-up to the written file."""
    program = Path(sys.executable).with_name("priorseg")
    options = ["--library", task.inputs["library"], "-o", task.output, "--threads", str(task.threads)]
    with clock:
        finished = subprocess.run([program, "segment", task.inputs["image"], *options], check=False)
    if finished.returncode != _JUDGED_A_FAILURE:
        finished.check_returncode()
        return {}
    return {"results marked as failed": 1}
