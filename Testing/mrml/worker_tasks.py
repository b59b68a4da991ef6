"""Functions for the tests to run in a worker."""

import ctypes
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from priorseg.errors import InputError
from priorseg_slicer.worker_side import pip_runner


def echo(value, progress):
    print("Libraries print to standard output", flush=True)
    return value


def count(steps, progress):
    for step in range(steps):
        progress.update(step / steps, f"Step {step}")
        time.sleep(0.01)
    return steps


def hold_the_gil(progress):
    progress.update(0.5, "Stuck")
    ctypes.PyDLL(None).sleep(600)


def niceness(progress):
    return os.nice(0)


def crash(progress):
    os.abort()


def exhaust_memory(progress):
    np.empty(2**60, np.uint8)


def refuse(progress):
    raise InputError("scan.nii: is truncated")


def divide(progress):
    return 1 / 0


def locate(module, progress):
    __import__(module)
    return sys.modules[module].__file__


def sleep(progress, seconds=600):
    progress.update(0.5, "Asleep")
    time.sleep(seconds)


def variable(name, progress):
    return os.environ.get(name)


def files_made_privately(target, wheels, progress):
    """Install numba, and tell for each package whether it was moved there from a temporary folder."""
    temporary, moved = [], []

    def watch(event, arguments):
        if event == "tempfile.mkdtemp":
            temporary.append(Path(arguments[0]))
        elif event == "os.rename" and set(Path(arguments[0]).parents) & {*temporary, *moved}:
            moved.append(Path(arguments[1]))

    sys.addaudithook(watch)
    pip_runner.install(target, ["--isolated", "--no-index", "--find-links", str(wheels), "numba"], progress)
    assert moved
    return {path.name: path in moved for path in target.iterdir() if not path.name.endswith(".dist-info")}


def leave_a_temporary_file(progress):
    return Path(tempfile.mkstemp()[1])
