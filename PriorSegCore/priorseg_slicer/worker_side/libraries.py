"""The part of adding to a library, and of listing its structures, that runs in the worker."""

from __future__ import annotations

from pathlib import Path

from priorseg import library as libraries
from priorseg.library import AddOptions, add_to_library, open_library
from priorseg.library.records import AdditionReport, StructureInfo
from priorseg.progress import Progress
from priorseg.segments.segmentation import Case
from priorseg_slicer.payload import CaseData, Cases
from priorseg_slicer.worker_side.cases import to_segmentation
from priorseg_slicer.worker_side.images import scan_image
from priorseg_slicer.worker_side.run import to_library


def add_case(
    case: CaseData,
    *,
    name: str,
    options: AddOptions,
    cases: Cases | None,
    new_folder: Path | None,
    copy_linked: bool,
    progress: Progress,
) -> tuple[AdditionReport, tuple[str, ...], tuple[str, ...], bool]:
    """Add to the built library `cases`, or build them, if any, together with the new case in `new_folder`.

    Returns the report, the names of all cases, notes on reading the scene, and whether a case that counted is replaced.
    """
    progress.update(0.0, "Preparing the case")
    library, notes = (None, []) if cases is None else to_library(cases, progress, copy_linked)
    segmentation, remarks = to_segmentation(case.scan, case.labels)
    added = Case(name, scan_image(case.scan), segmentation)
    counting = set(library.names) - library.unreviewed if library else set()
    library, report = add_to_library(library, added, options, new_folder=new_folder, progress=progress)
    return report, library.names, (*notes, *remarks), not counting.isdisjoint(report.replaced)


def list_structures(folder: Path, progress: Progress) -> tuple[StructureInfo, ...]:
    return libraries.list_structures(open_library(folder), progress=progress)
