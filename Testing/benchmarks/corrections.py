"""A simulated user corrects results: `python -m benchmarks.corrections SET...`, on one thread.

Each time, the user takes the worst place left of one structure. That is the slice with most wrong voxels, in any view
unless the slices are thick, or the wrong voxel that lies deepest among wrong ones.
"""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import priorseg
from benchmarks.jobs import DEEP_STRUCTURES
from priorseg.correction.features import distance_to
from priorseg.correction.local_correction import Evidence
from priorseg.correction.spreading import Marks, correct_structure
from priorseg.library import Library
from priorseg.numerics import evenly_spaced
from priorseg.result import Result
from priorseg.runtime.threads import set_threads
from priorseg.sampling import Frame
from priorseg.sampling.grid import THICK_SLICE, bounding_box, widened_box
from priorseg.segments.segmentation import Case

SLICES, CLICKS = 3, 5
_POOR, _HARM = 0.75, 0.005  # Dice
_MOST_STRUCTURES = 14


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return (2 * np.count_nonzero(first & second) + 1e-9) / (first.sum() + second.sum() + 1e-9)


def hd95(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> float:
    rims = [mask & ~ndimage.binary_erosion(mask) for mask in (first, second)]
    return max(np.percentile(distance_to(one, spacing)[other], 95) for one, other in (rims, rims[::-1]))


def worst_slice(is_wrong: np.ndarray, steps: np.ndarray) -> tuple:
    """An index into the box, and so in a larger array a whole slice."""
    axes = [int(steps.argmax())] if steps.max() > THICK_SLICE else range(3)
    areas = {axis: np.moveaxis(is_wrong, axis, 0).sum(axis=(1, 2)) / steps[axis] for axis in axes}
    axis = max(areas, key=lambda own: areas[own].max())
    return (*[slice(None)] * axis, areas[axis].argmax())


def worst_voxel(is_wrong: np.ndarray, steps: np.ndarray) -> tuple:
    """Of equally deep ones, that with most wrong voxels round it."""
    depth = distance_to(~is_wrong, np.minimum(steps, 2)) + ndimage.gaussian_filter(is_wrong.astype("f4"), 1.5 / steps)
    return np.unravel_index(np.where(is_wrong, depth, 0).argmax(), depth.shape)


def session(
    labels: np.ndarray, value: int, truth: np.ndarray, evidence: Evidence, choose: Callable, count: int, figures: dict
) -> tuple[np.ndarray, np.ndarray]:
    """The structure after so many corrections, and what is known of it."""
    labels, known = labels.copy(), np.zeros(labels.shape, bool)
    for _ in range(count):
        if not (is_wrong := (before := labels == value) != truth).any():
            break
        marked = np.zeros_like(known)
        marked[choose(is_wrong, evidence.spacing / evidence.spacing.min())] = True
        marks, start = Marks(np.flatnonzero(marked), truth[marked]), time.process_time()
        change = correct_structure(labels, value, marks, evidence, known={value: np.flatnonzero(known)})
        figures["seconds"].append(time.process_time() - start)
        labels.flat[change.voxels], known = change.values, known | marked
        figures["harm"].append(dice(labels == value, truth) < dice(before, truth) - _HARM)
    return labels == value, known


class Structure(NamedTuple):
    """A box of a result's `labels` round one `value`, and its `truth` there."""

    labels: np.ndarray
    value: int
    truth: np.ndarray
    evidence: Evidence


def structures_of(case: Case, result: Result, values: Sequence[int] | None) -> Iterator[Structure]:
    """Some of those that the case has, or of the given `values`."""
    frame, offered = Frame(case.image), [own.value for own in result.segmentation.segments]
    images = result.segmentation.layers[0], case.segmentation.layers[0], result.confidence
    found, right, confidence = (frame.view(own)[0] for own in images)
    values = values or np.intersect1d(right, offered).tolist()
    for value in (values[index] for index in evenly_spaced(len(values), _MOST_STRUCTURES)):
        box = widened_box(bounding_box((found == value) | (right == value)), 12, found.shape)
        to_patient, spacing = frame.to_patient.copy(), frame.grid.spacing
        to_patient[:, 3] = to_patient @ [*frame.grid.cropped(box).origin, 1]
        masks = partial(result.alternatives.masks, offered.index(value), to_patient=to_patient)
        evidence = Evidence(frame.view(case.image)[:, *box].copy(), spacing, confidence[box].copy(), masks)
        yield Structure(found[box].copy(), value, right[box] == value, evidence)


def open_library_of(folder: Path) -> Library:
    return priorseg.open_library(min(folder.glob("library*"), key=lambda path: len(path.name)))


def results_of(folder: Path, args: argparse.Namespace) -> Iterator[Structure]:
    library = open_library_of(folder)
    cases = library if args.leave_one_out else priorseg.open_library(folder / "test")
    for case in (cases.case(cases.names[index]) for index in evenly_spaced(len(cases.names), args.cases)):
        others = library.only(set(library.names) - {case.name}) if args.leave_one_out else library
        values = DEEP_STRUCTURES if folder.name == "brain" else None
        for own in structures_of(case, priorseg.segment(case.image, others), values):
            yield own._replace(evidence=replace(own.evidence, alternatives=None)) if args.without_atlases else own


def measure(structures: Iterable[Structure]) -> list[float]:
    """A set's row of the table."""
    figures = defaultdict(list)
    for labels, value, truth, evidence in structures:
        start, run = labels == value, partial(session, labels, value, truth, evidence, figures=figures)
        end, known = run(worst_slice, SLICES)
        errors = [1 - dice(own & ~known, truth & ~known) for own in (start, end)]
        figures["slices"].append(errors)
        figures["poor"] += [errors] * int(dice(start, truth) < _POOR)
        if start.any():
            figures["clicks"].append(
                [hd95(own, truth, evidence.spacing) for own in (start, run(worst_voxel, CLICKS)[0])]
            )
    gains = [
        1 - np.divide(*np.mean(figures[key], axis=0)[::-1]) if figures[key] else np.nan
        for key in ("slices", "poor", "clicks")
    ]
    return [
        len(figures["slices"]),
        len(figures["poor"]),
        *gains,
        np.mean(figures["harm"]),
        np.median(figures["seconds"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    parser.add_argument("--cases", type=int, default=10, help="at most so many of each set")
    parser.add_argument("--leave-one-out", action="store_true", help="correct the library's own cases")
    parser.add_argument("--without-atlases", action="store_true", help="as for another method's result")
    args = parser.parse_args()
    set_threads(1)
    titles = (
        "Structures | Under 0.75 | Slices: less error | Those under 0.75 | Clicks: less HD95 | Harmful steps | CPU s"
    )
    print(f"| Set | {titles} |\n" + "|---" * 8 + "|")
    rows, line = [], "| {} | {:.0f} | {:.0f} | {:.0%} | {:.0%} | {:.0%} | {:.1%} | {:.3f} |"
    for folder in args.sets:
        rows.append(measure(results_of(folder, args)))
        print(line.format(folder.name, *rows[-1]), flush=True)
    print(line.format("Mean", *np.nanmean(rows, axis=0)))


if __name__ == "__main__":
    main()
