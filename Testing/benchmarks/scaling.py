"""Time every method on generated inputs of several sizes, and print a Markdown table.

A cell holds the CPU seconds and the added peak megabytes of a command on one thread, with its imports and kernels
already loaded, from reading uncompressed files to writing them. Start-up is what a fresh process adds to the first.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before numpy loads

from benchmarks.child import Clock
from benchmarks.methods import CallClock
from benchmarks.scaling_cases import Size, write_job
from benchmarks.table import markdown
from priorseg import cli
from priorseg.cli.console import ALL_WELL, RESULT_FAILED
from priorseg.fusion.rules import FUSION_RULES
from priorseg.runtime import compilation

SIZES = {
    "Usual": Size(),
    "2D": Size((1, 270, 240)),
    "Thick slices": Size((9, 90, 80)),
    "100 labels": Size(labels=100),
    "10x voxels": Size((78, 96, 87)),
    "10x atlases": Size(atlases=30),
}
_START_UP = "Start-up s"
_BOTH, _LABELS, _OUT = ("labels", "atlases"), ("labels",), "-o out.nii"
_CLEAN_UPS = ("remove-islands", "keep-largest", "fill-holes", "dilate", "erode", "open", "close")


@dataclass(frozen=True)
class Command:
    """A command line, run in a job's folder. It `reads` labels or atlases, and `needs` another command's output."""

    line: str
    reads: tuple[str, ...] = ()
    needs: str | None = None

    def suits(self, size: Size) -> bool:
        """Whether the command reads whatever this size has more of."""
        return all(name in self.reads or getattr(size, name) == getattr(Size(), name) for name in _BOTH)

    def arguments(self) -> list[str]:
        """With patterns expanded, and one thread."""
        words = [sorted(map(str, Path().glob(word))) if "*" in word else [word] for word in self.line.split()]
        return [word for group in words for word in group] + ["--threads", "1"] * (words[0] != ["evaluate"])


COMMANDS = {
    **{
        f"segment {name}": Command(f"segment scan.nii --library cases --method {name} {_OUT}", _BOTH)
        for name in FUSION_RULES
    },
    "register": Command(f"register scan.nii cases/images/1.nii --labels cases/labels/1.nii {_OUT}", _LABELS),
    "library build": Command("library build cases -o built --quick", _BOTH),
    "segment, built": Command(f"segment scan.nii --library built {_OUT}", _BOTH, "library build"),
    "shape train": Command("shape train cases --labels 1 -o model", ("atlases",)),
    **{
        name: Command(f"{name} scan.nii --model model {_OUT}", ("atlases",), "shape train")
        for name in ("asm", "levelset")
    },
    "atlas-em": Command(f"atlas-em scan.nii --template cases/images/1.nii --labels cases/labels/1.nii {_OUT}", _LABELS),
    **{
        f"fuse {name}": Command(f"fuse cases/labels/*.nii --method {name} {_OUT}", _BOTH)
        for name in ("vote", "staple", "shape-average")
    },
    **{name: Command(f"{name} scan.nii {_OUT}") for name in ("threshold", "kmeans", "gmm", "lcg", "mrf", "denoise")},
    "mrf refine": Command(f"mrf scan.nii --refine cases/labels/1.nii {_OUT}", _LABELS),
    "cut": Command(f"cut scan.nii --strokes strokes.nii {_OUT}", _LABELS),
    **{f"clean {name}": Command(f"clean truth.nii --operation {name} {_OUT}", _LABELS) for name in _CLEAN_UPS},
    "evaluate": Command("evaluate cases/labels/1.nii truth.nii", _LABELS),
}


def main() -> None:
    """Measure the chosen commands. Each cell is logged to standard error."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only the rows that start like this (default: all)")
    add("--sizes", nargs="+", choices=SIZES, default=list(SIZES), help="only these columns")
    add("--finer", type=int, default=1, metavar="N", help="N times the voxels along each axis of every input")
    args = parser.parse_args()
    names = [name for name in COMMANDS if name.startswith(tuple(args.names) or "")]
    if not names or args.finer < 1:
        parser.error(f"--finer must be at least 1, and the rows are {'; '.join(COMMANDS)}")
    sizes = {
        title: replace(size, shape=tuple(length * args.finer if length > 1 else 1 for length in size.shape))
        for title, size in SIZES.items()
        if title in args.sizes
    }
    print(markdown(measure_rows(names, sizes), ["Command", *sizes, _START_UP]))


def measure_rows(names: list[str], sizes: dict[str, Size]) -> list[list[str]]:
    """A row for each of the named commands. A cell is empty if its size changes nothing that the command reads."""
    compilation.ensure_compiled()
    cells: dict[tuple[str, str], str] = {}
    for column, (title, size) in enumerate(sizes.items()):
        wanted = {name for name in names if COMMANDS[name].suits(size)}
        wanted |= {COMMANDS[name].needs for name in wanted}
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_job(size, Path(folder))
            started = set()
            for name, command in COMMANDS.items():
                if name not in wanted:
                    continue
                arguments, fresh_s = command.arguments(), None
                if not column and arguments[0] not in started:
                    started.add(arguments[0])
                    fresh_s = _in_a_fresh_process(arguments)
                    _in_this_process(arguments)  # loads what the command imports
                cpu_s, cells[name, title] = _in_this_process(arguments)
                if fresh_s:
                    cells[name, _START_UP] = f"{fresh_s - cpu_s:.1f}"
                print(f"{name}, {title}: {cells[name, title]}", file=sys.stderr, flush=True)
    return [[name, *(cells.get((name, title), "") for title in (*sizes, _START_UP))] for name in names]


def _in_a_fresh_process(arguments: list[str]) -> float:
    with (clock := Clock()):
        subprocess.run([sys.executable, "-m", "priorseg", *arguments], capture_output=True, check=False)
    return clock.cost["cpu_s"]


def _in_this_process(arguments: list[str]) -> tuple[float, str]:
    """The CPU seconds and the cell."""
    if "-o" in arguments:  # a library or model is not written over
        shutil.rmtree(arguments[arguments.index("-o") + 1], ignore_errors=True)
    clock, said = CallClock(threads=1), io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said), clock:
        status = cli.main(arguments)
    cpu_s = clock.cost["cpu_s"]
    if status != ALL_WELL:
        print(said.getvalue(), end="", file=sys.stderr)
    if status not in (ALL_WELL, RESULT_FAILED):
        return cpu_s, "refused"
    return cpu_s, f"{cpu_s:.2f} / {clock.cost['peak_mb']:.0f}" + ", judged a failure" * (status == RESULT_FAILED)


if __name__ == "__main__":
    main()
