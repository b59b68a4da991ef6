"""Completing from slices, on one thread: `python -m benchmarks.completion JOB SET... --peer-python PYTHON`.

A set is a folder with `images` and `labels`. The drawings are cut from its labels, and nothing says which slices they
are on. The jobs:

- `fourth`: every fourth axial slice of the scan, beside Fill between slices. The first slice changes with the case.
- `ends`: each structure's own first and last axial slice, and about every fourth between, beside the same.
- `views`: the three slices through the middle of each structure's box, beside the same.
- `next`: from three axial slices, three more that are proposed, beside three at random and three in the widest gaps.

The error is 1 - Dice over the whole volume, averaged over structures and then cases.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from benchmarks.table import markdown
from priorseg.completion import CompletionParameters
from priorseg.geometry.grids import resample_labels
from priorseg.runtime.compilation import ensure_compiled
from priorseg.runtime.threads import set_threads
from priorseg.sampling.frames import Frame, image_on_grid
from priorseg.sampling.grid import Grid
from priorseg.sampling.warping import encode

_FURTHER_SLICES = 3
_RANDOM_TRIALS = 3


class Outlined(NamedTuple):
    """A case whose first array axis is the axial one. `truth` holds 1, 2, 3 and so on."""

    image: sitk.Image
    truth: np.ndarray
    grid: Grid

    def completed(self, drawn: np.ndarray, parameters: CompletionParameters, **inputs) -> priorseg.Result:
        return priorseg.complete(self.image, image_on_grid(drawn, self.grid, np.eye(4)), parameters, **inputs)

    def error(self, labels: np.ndarray | priorseg.Result) -> float:
        if isinstance(labels, priorseg.Result):
            labels = sitk.GetArrayFromImage(labels.segmentation.layers[0])
        true, found, both = (
            np.bincount(own[own > 0], minlength=self.truth.max() + 1)[1:]
            for own in (self.truth, labels, labels[labels == self.truth])
        )
        return float(1 - np.mean(2 * both / (true + found)))


def read_cases(folder: Path, count: int | None) -> Iterator[Outlined]:
    for path in sorted((folder / "images").iterdir())[:count]:
        image = priorseg.read_image(path)
        labels = resample_labels(priorseg.read_segmentation(folder / "labels" / path.name).layers[0], image)
        frame = Frame(image)
        scan = image_on_grid(frame.view(image)[0].copy(), frame.grid, np.eye(4))
        yield Outlined(scan, encode(frame.view(labels)[0])[0], frame.grid)


def draw(truth: np.ndarray, job: str, number: int) -> np.ndarray:
    """What a user would have drawn of the `number`-th case."""
    drawn = np.zeros_like(truth)
    if job == "fourth":
        drawn[number % 4 :: 4] = truth[number % 4 :: 4]
        return drawn
    for value, box in enumerate(ndimage.find_objects(truth), 1):
        inside = truth[box] == value
        chosen = np.zeros_like(inside)
        if job == "ends":
            last = len(inside) - 1
            chosen[np.linspace(0, last, max(2, round(last / 4) + 1)).round().astype(int)] = True
        else:
            for axis, length in enumerate(inside.shape):
                np.moveaxis(chosen, axis, 0)[length // 2] = True
        drawn[box][inside & chosen] = value
    return drawn


def beside_the_peer(folder: Path, args: argparse.Namespace, parameters: CompletionParameters) -> list[float]:
    """The cases, the peer's error and ours, our worst, and both CPU times."""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for number, case in enumerate(read_cases(folder, args.cases)):
            drawn = draw(case.truth, args.job, number)
            np.savez(Path(scratch, f"{number}.npz"), drawn=drawn, spacing=case.grid.spacing)
            start = time.process_time()
            result = case.completed(drawn, parameters)
            seconds = time.process_time() - start
            ours.append((case.error(result), seconds))
        subprocess.run([args.peer_python, Path(__file__).with_name("fill_between_slices.py"), scratch], check=True)
        for number, case in enumerate(read_cases(folder, args.cases)):
            with np.load(Path(scratch, f"{number}.npz")) as filled:
                theirs.append((case.error(filled["labels"]), float(filled["seconds"])))
    (error, seconds), (peer_error, peer_seconds) = np.mean(ours, axis=0), np.mean(theirs, axis=0)
    worse = sum(own > peer for (own, _), (peer, _) in zip(ours, theirs, strict=True))
    return [len(ours), peer_error, error, 100 * (1 - error / peer_error), worse, peer_seconds, seconds]


def further_slices(case: Outlined, number: int, parameters: CompletionParameters) -> list[float]:
    """The error at first, and after more slices: at random, in the widest gaps, and as proposed.

    The first two choose among the slices that hold a structure. A proposed slice that holds none counts all the same.
    """
    occupied = np.flatnonzero(case.truth.any(axis=(1, 2)))
    start = [(2, int(occupied[len(occupied) * sixth // 6])) for sixth in (1, 3, 5)]

    def completed(slices: list[tuple[int, int]]) -> priorseg.Result:
        drawn = np.zeros_like(case.truth)
        for axis, index in slices:
            np.moveaxis(drawn, 2 - axis, 0)[index] = case.truth.take(index, 2 - axis)
        empty = [(axis, index) for axis, index in slices if not case.truth.take(index, 2 - axis).any()]
        return case.completed(drawn, parameters, empty_slices=empty)

    proposed, even = list(start), list(start)
    result = first = completed(start)
    for _ in range(_FURTHER_SLICES):
        if result.next_slice is not None:
            proposed.append((result.next_slice.axis, result.next_slice.index))
            result = completed(proposed)
        apart = np.abs(occupied[:, None] - [index for _, index in even]).min(axis=1)
        even.append((2, int(occupied[apart.argmax()])))
    free, random = np.setdiff1d(occupied, [index for _, index in start]), np.random.default_rng(number)
    trials = [[(2, index) for index in random.permutation(free)[:_FURTHER_SLICES]] for _ in range(_RANDOM_TRIALS)]
    by_chance = float(np.mean([case.error(completed(start + trial)) for trial in trials]))
    return [case.error(first), by_chance, case.error(completed(even)), case.error(result)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["fourth", "ends", "views", "next"])
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--peer-python", type=Path, help="has itk-morphologicalcontourinterpolation")
    parser.add_argument("--cases", type=int, help="only so many of each set")
    parser.add_argument("--image-weight", type=float, default=1.0)
    parser.add_argument("--flat-ends", action="store_true")
    args = parser.parse_args()
    if args.job != "next" and args.peer_python is None:
        parser.error("this job needs --peer-python")
    parameters = CompletionParameters(args.image_weight, not args.flat_ends)
    set_threads(1)
    ensure_compiled()
    if args.job == "next":
        columns = "Set", "Cases", "At first", "Random", "Widest gap", "Proposed"
        formats = ".0f", ".3f", ".3f", ".3f", ".3f"
    else:
        columns = "Set", "Cases", "Peer's error", "Error", "Less by, %", "Cases worse", "Peer's CPU s", "CPU s"
        formats = ".0f", ".3f", ".3f", ".0f", ".0f", ".2f", ".2f"
    print(markdown([], columns))
    for folder in args.sets:
        if args.job == "next":
            cases = enumerate(read_cases(folder, args.cases))
            errors = [further_slices(case, number, parameters) for number, case in cases]
            values = [len(errors), *np.mean(errors, axis=0)]
        else:
            values = beside_the_peer(folder, args, parameters)
        print(f"| {'/'.join(folder.parts[-2:])} | {' | '.join(map(format, values, formats))} |", flush=True)


if __name__ == "__main__":
    main()
