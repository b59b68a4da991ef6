"""List what a library holds, and what is amiss in it."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from priorseg import threads
from priorseg.compilation import ensure_compiled
from priorseg.library.cases import Library
from priorseg.library.structures import Structures
from priorseg.progress import SILENT, Progress
from priorseg.segmentation import Segment

_WEAK_SCORE = 0.7  # of the typical case's


@dataclass(frozen=True)
class Contents:
    """A library's structures, and for each case whatever there is to say of it."""

    segments: tuple[Segment, ...]
    remarks: dict[str, list[str]]


def check_library(library: Library, progress: Progress = SILENT) -> Contents:
    """Read every case, so that a damaged file is named, and find the empty, incomplete and unusual ones."""
    ensure_compiled(progress)
    sketches = threads.map_in_order(library.sketch, library.names, progress, "Reading the library")
    outlined = {name: sketch.segments for name, sketch in zip(library.names, sketches, strict=True) if sketch}
    structures = Structures(outlined)
    remarks: dict[str, list[str]] = {name: [] for name in library.names}
    for name, said in remarks.items():
        if name not in outlined:
            said.append("nothing is outlined")
        elif lacking := structures.describe_lacking(name):
            said.append(lacking)
    if library.store is not None:
        typical = median(entry.score for entry in library.store.entries.values())
        for name, entry in library.store.entries.items():
            if entry.score < _WEAK_SCORE * typical:
                remarks[name].append(f"matches the others poorly ({entry.score:.2f}, where {typical:.2f} is typical)")
            if entry.presegmented:
                remarks[name].append("pre-segmented by PriorSeg")
    return Contents(structures.segments, remarks)
