"""Runs in the worker: the core's own time, against which Apply's is measured."""

import sys
import time
from pathlib import Path

from priorseg.library import segment

_seconds = []


def time_segmenting(progress):
    """From now on, time the core within each Apply, so that a busy machine slows both sides of the comparison."""

    sys.path.append(str(Path(__file__).parents[2] / "MultiAtlasFusion"))
    from MultiAtlasFusionLib import task

    def timed(*arguments, **options):
        start = time.perf_counter()
        result = segment(*arguments, **options)
        _seconds.append(time.perf_counter() - start)
        return result

    task.segment = timed


def latest_seconds(progress):
    return _seconds.pop()


def cpu_seconds(progress):
    return time.process_time()
