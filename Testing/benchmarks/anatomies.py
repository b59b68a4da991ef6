"""Accuracy and time of a library on any sets: `python -m benchmarks.anatomies SET...`, on one thread.

A set is a folder with `library` and `test`, such as a public one or one from `benchmarks.hard_cases`.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from benchmarks.child import memory_mb
from benchmarks.jobs import DEEP_STRUCTURES
from priorseg.evaluation import write_overlay
from priorseg.numerics import evenly_spaced
from priorseg.runtime.compilation import ensure_compiled
from priorseg.runtime.threads import set_threads
from priorseg.segments.segmentation import Segmentation

_SCORED = {"brain": DEEP_STRUCTURES}


def most_pieces(segmentation: Segmentation) -> int:
    """The largest number of pieces that a structure is in."""
    labels = sitk.GetArrayFromImage(segmentation.layers[0])
    boxes = enumerate(ndimage.find_objects(labels), 1)
    return max((ndimage.label(labels[box] == value, np.ones((3, 3, 3)))[1] for value, box in boxes if box), default=0)


def innermost_point(segmentation: Segmentation) -> tuple[float, ...]:
    """Where a user would click on the structures."""
    layer = segmentation.layers[0]
    depth = ndimage.distance_transform_edt(sitk.GetArrayFromImage(layer) > 0)
    return layer.TransformIndexToPhysicalPoint(
        [int(own) for own in np.unravel_index(depth.argmax(), depth.shape)[::-1]]
    )


def measure(folder: Path, args: argparse.Namespace, scratch: Path) -> str:
    """The set's row of the table."""
    library = priorseg.open_library(min(folder.glob(args.library), key=lambda path: (len(path.name), path.name)))
    library = library.only(library.names[: args.library_cases])
    cases = library if args.leave_one_out else priorseg.open_library(folder / "test")
    start = time.process_time()
    if args.built:
        built = (args.keep or scratch) / f"{folder.name}-{len(library.names)}"
        library = (
            priorseg.open_library(built)
            if built.exists()
            else priorseg.build_library(library, built, minutes=args.minutes)
        )
    building = f"{time.process_time() - start:.0f} | {memory_mb('VmHWM'):.0f}" if args.built else " | "
    if args.verbose and args.built:
        print(priorseg.library.describe_learning(library), flush=True)
    for name in library.names:  # reading the library is off the clock
        library.coarse_atlas(name)
    dice, seconds, pieces, failed = [], [], [], 0
    for index in evenly_spaced(len(cases.names), args.cases):
        case = cases.case(cases.names[index])
        own = library.only(set(library.names) - {case.name}) if args.leave_one_out else library
        point = innermost_point(case.segmentation) if args.click else None
        start = time.process_time()
        result = priorseg.segment(case.image, own, priorseg.FusionParameters(args.method), point=point)
        seconds.append(time.process_time() - start)
        scores = [score for score in priorseg.evaluate(result.segmentation, case.segmentation) if score.reference_ml]
        scores = [score for score in scores if score.value in _SCORED.get(folder.name, [score.value])]
        dice.append(np.mean([score.dice for score in scores]))
        pieces.append(most_pieces(result.segmentation))
        failed += result.failure is not None
        if args.verbose:
            each = " ".join(f"{score.dice:.2f}" for score in scores[:14])
            code = result.failure.code if result.failure else ""
            print(f"  {case.name} {dice[-1]:.3f} ({each}) {seconds[-1]:.1f} s {code}", flush=True)
        if args.overlays:
            picture = args.overlays / f"{folder.name}-{case.name}.png"
            write_overlay(case.image, result.segmentation, picture, reference=case.segmentation)
    figures = f"{np.mean(dice):.3f} | {min(dice):.3f} | {max(pieces)} | {failed} | {np.mean(seconds):.2f} | {building}"
    return f"| {folder.name} | {len(dice)} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--built", action="store_true", help="build each library first")
    choice("--leave-one-out", action="store_true", help="segment the library's own cases, to choose settings")
    parser.add_argument("--cases", type=int, default=1000, help="at most so many of each set")
    parser.add_argument("--library", default="library*", help="the name of each set's library")
    parser.add_argument("--library-cases", type=int, metavar="N", help="only the library's first cases")
    parser.add_argument("--minutes", type=float, help="how long a built library may learn")
    parser.add_argument("--without-pytorch", action="store_true", help="build as if it were not installed")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep built libraries there, and use those that are"
    )
    parser.add_argument("--click", action="store_true", help="give a point deep in the true outline")
    parser.add_argument("--method", default="joint")
    parser.add_argument("--overlays", type=Path, metavar="FOLDER", help="write a picture of each result there")
    parser.add_argument("--verbose", action="store_true", help="also print each case")
    args = parser.parse_args()
    if args.without_pytorch:
        sys.modules["torch"] = None
    set_threads(1)
    ensure_compiled()
    print("| Set | Cases | Dice | Worst | Most pieces | Failed | CPU s | Build, CPU s | Peak MB |\n" + "|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in args.sets:
            print(measure(folder, args, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
