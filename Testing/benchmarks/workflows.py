"""Time the work round the methods through each interface: `python -m benchmarks.workflows [GROUP...]`.

The core's and the command's are CPU seconds on one thread, the first with the memory that a step adds, the second with
start-up. The logic's and the panel's are wall seconds in the real Slicer, the last with the window's longest freeze.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before numpy loads

import SimpleITK as sitk

import priorseg
from app.application import Application
from benchmarks import workflow_inputs
from benchmarks.child import Clock
from benchmarks.completion import draw
from benchmarks.methods import CallClock
from benchmarks.table import markdown
from priorseg import library, validation
from priorseg.cli.console import ALL_WELL, RESULT_FAILED
from priorseg.cohort import reviewing
from priorseg.geometry.grids import image_like
from priorseg.io import CaseFiles, read_case
from priorseg.runtime.compilation import ensure_compiled

INTERFACES = ("core", "command", "logic", "panel")


class Step(NamedTuple):
    """It runs in a folder of its interface's own, in that of the inputs. `line` is empty if there is no command."""

    name: str
    call: Callable[[], object]
    line: str = ""


def _on(folder: str, function: Callable[..., object], *arguments: object, **options: object) -> Callable[[], object]:
    return lambda: function(library.open_library(folder), *arguments, **options)


def export_steps() -> Iterator[Step]:
    yield Step("List a folder's structures", _on("../cases", library.list_structures), "library structures ../cases")
    build = _on("../cases", library.build_library, "built", learning=False)
    yield Step("Build", build, "library build ../cases -o built --quick --threads 1")


def library_steps() -> Iterator[Step]:
    def add(cases: library.Library) -> None:
        case = read_case(CaseFiles("new", (Path("../new.nii.gz"),), Path("../outline.nii.gz")))
        library.add_to_library(cases, case, library.AddOptions(accept=True))

    def validate(cases: library.Library) -> None:
        found = validation.validate(cases, ["joint"], validation.ValidationParameters(cases=5, curve=0))
        validation.write_report(found, Path("report.html"))

    def train() -> None:
        priorseg.save_model(priorseg.train_model("built"), "model.npz")

    yield from export_steps()
    built, alone = partial(_on, "built"), "--threads 1"
    yield Step("List the structures", built(library.list_structures), "library structures built")
    yield Step("Check", built(library.check_library), f"library info built {alone}")
    yield Step("Check labels", built(library.find_suspects), f"library info built --labels {alone}")
    yield Step("Rename", built(library.edit_structure, 1, name="Head"), "library edit built 1 --name Head")
    yield Step("Merge", built(library.merge_structures, [2], 1), "library merge built 2 --into 1")
    yield Step("Restore", built(library.restore_structures, [2]), "library restore built 2")
    line = f"library add built ../new.nii.gz ../outline.nii.gz --name new --accept --quick {alone}"
    yield Step("Add", built(add), line)
    yield Step("Remove that case", built(library.remove_cases, ["new"]), f"library remove built new {alone}")
    yield Step("Remove one in the template", built(library.remove_cases, ["000"]), f"library remove built 000 {alone}")
    yield Step("Export", built(library.export_cases, "exported"), "library export built -o exported")
    yield Step("Validate on five", built(validate), f"validate built -o report.html --cases 5 --curve 0 {alone}")
    yield Step("Shape model", train, f"shape train built -o model.npz {alone}")
    yield Step("Drop", built(library.drop_structures, [2]), "library drop built 2")


def cohort_steps() -> Iterator[Step]:
    def run(cases: library.Library) -> None:
        priorseg.segment_folder("../scans", cases, "results", resume=True, confidence=True)

    line = "segment ../scans --library ../cases -o results --confidence results/confidence --resume --threads 1"
    yield Step("Segment", _on("../cases", run), f"{line} --csv results/volumes.csv")
    yield Step("Resume, all done", _on("../cases", run), f"{line} --csv results/volumes.csv")
    yield Step("List", partial(reviewing.read_worklist, Path("results")))
    yield from _review_steps(Path("results"))


def files_steps() -> Iterator[Step]:
    for kind, (scan, _, _) in workflow_inputs.FILES.items():
        yield Step(f"Read {scan}", partial(priorseg.read_image, f"../{scan}"))
        yield from (step._replace(name=f"{kind}: {step.name}") for step in _review_steps(Path(kind)))
    image, labels = map(priorseg.read_image, ("../ct.nrrd", "../results/NIfTI/ct.nii.gz"))
    drawn = image_like(draw(sitk.GetArrayViewFromImage(labels), "fourth", 0), labels)
    yield Step("Complete from every fourth slice", partial(priorseg.complete, image, drawn))


def _review_steps(folder: Path) -> Iterator[Step]:
    def read() -> None:
        priorseg.read_image(record.channels[0])
        opened.append(reviewing.open_result(reviewing.current_record(record)).segmentation)

    record, opened = reviewing.read_worklist(folder).records[0], []
    yield Step("Open", read)
    yield Step("Save", lambda: reviewing.save_review(record, opened[0], [True] * len(opened[0].segments)))


# A group's inputs, its steps, and its sizes: in cases, patients, scans and slices.
GROUPS = {
    "library": (workflow_inputs.write_library, library_steps, (13, 134)),
    "export": (workflow_inputs.write_export, export_steps, (5, 50)),
    "cohort": (workflow_inputs.write_cohort, cohort_steps, (100, 1000)),
    "files": (workflow_inputs.write_files, files_steps, (139, 300)),
}


def _in_the_core(step: Step) -> list[float]:
    with (clock := CallClock(threads=1)):
        step.call()
    return [clock.cost["cpu_s"], clock.cost["peak_mb"] / 1000]


def _as_a_command(step: Step) -> list[float]:
    with (clock := Clock()):
        finished = subprocess.run(
            [sys.executable, "-m", "priorseg", *step.line.split()], capture_output=True, check=False
        )
    assert finished.returncode in (ALL_WELL, RESULT_FAILED), finished.stderr
    return [clock.cost["cpu_s"]]


def measure(group: str, inputs: Path, interface: str, slicer: Application | None) -> Iterator[tuple[str, list[float]]]:
    """Each step's name and seconds."""
    shutil.rmtree(folder := inputs / interface, ignore_errors=True)
    folder.mkdir()
    if (inputs / "results").is_dir():
        shutil.copytree(inputs / "results", folder, dirs_exist_ok=True)
    if interface in ("logic", "panel"):
        yield from slicer.call("app.workflow_timings:measure", group, interface, folder)
        return
    with contextlib.chdir(folder):
        for step in GROUPS[group][1]():
            if interface == "core" or step.line:
                yield step.name, (_in_the_core if interface == "core" else _as_a_command)(step)


def main() -> None:
    """Print a row for each step as it is measured."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workflows", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)} (default: all)")
    add("--data", type=Path, default=Path("../../shared/data"), help="the folder of public scans")
    add("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    add("--sizes", nargs="+", type=int, help="in place of a group's own")
    add("--keep", type=Path, metavar="FOLDER", help="keep the inputs there, and use those that it has")
    args = parser.parse_args()
    if not set(args.groups) <= set(GROUPS):
        parser.error(f"the groups are {', '.join(GROUPS)}")
    ensure_compiled()
    del os.environ["OPENBLAS_NUM_THREADS"]  # the command and Slicer have to see to that themselves
    with contextlib.ExitStack() as stack:
        scratch, slicer = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if {"logic", "panel"} & set(args.interfaces):
            stack.callback((slicer := Application(scratch)).kill)
            slicer.provide_numba()
        print(markdown([], ("Group", "Size", "Interface", "Step", "Seconds / added GB or freeze")))
        for group in args.groups or GROUPS:
            write, _, sizes = GROUPS[group]
            for size in args.sizes or sizes:
                if not (inputs := (args.keep or scratch).absolute() / f"{group}-{size}").exists():
                    write(inputs, size, args.data)
                for interface in args.interfaces:
                    for name, seconds in measure(group, inputs, interface, slicer):
                        cell = " / ".join(f"{own:.2f}" for own in seconds)
                        print(f"| {group} | {size} | {interface} | {name} | {cell} |", flush=True)


if __name__ == "__main__":
    main()
