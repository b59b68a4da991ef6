"""Segment a folder of scans from a library."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from priorseg.cohort.entries import plan_entries
from priorseg.cohort.ledger import TABLE, Ledger, describe_settings
from priorseg.cohort.records import Outcome, Record
from priorseg.cohort.running import Bookkeeping, one_by_one, run_cohort
from priorseg.cohort.scans import find_scans, group_channels
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.io import case_name
from priorseg.library import Library, segment
from priorseg.progress import SILENT, Progress
from priorseg.results import Segmented
from priorseg.wording import counted

_DEFAULTS = FusionParameters()


def segment_folder(
    folder: str | Path,
    library: Library,
    output: str | Path,
    parameters: FusionParameters = _DEFAULTS,
    resume: bool = False,
    progress: Progress = SILENT,
    confidence: bool = False,
) -> list[Record]:
    """Segment each image file and DICOM sub-folder of `folder`, into the folder `output`, with its `volumes.csv`.

    Results are `.seg.nrrd` files, which keep names and colours. A scan that fails is recorded, and the rest go on. With
    `resume`, scans that have a result are skipped. With `confidence`, each new result gets a `confidence_file`.
    """
    folder, output = Path(folder), Path(output)
    if not (images := find_scans(folder)):
        raise InputError(f"{folder}: holds no scans in a known format")
    if output.exists() and not output.is_dir():
        raise InputError(f"{output}: is a file, but the results need a folder")
    scans = [
        replace(scan, result_name=f"{case_name(scan.result_name)}.seg.nrrd")
        for scan in group_channels(images, library.channels() > 1)
    ]
    entries = plan_entries(scans, output, {}, [folder, *([library.folder] if library.folder else [])], as_folder=True)
    for entry in entries if confidence else ():
        if not (resume and entry.output.is_file()):  # a missing map must not cost a result that may have been corrected
            entry.maps["confidence"] = confidence_file(entry.output)

    def work(image: sitk.Image, share: Progress) -> Outcome:
        return described(segment(image, library, parameters, progress=share))

    ledger = Ledger(output, describe_settings({"library": library.folder or library.names} | vars(parameters)))
    return run_cohort(entries, partial(one_by_one, work), Bookkeeping(ledger, output / TABLE, resume), progress)


def confidence_file(result: Path) -> Path:
    """Where `segment_folder` puts the confidence map of a result."""
    return result.parent / "confidence" / f"{case_name(result)}.nrrd"


def described(result: Segmented) -> Outcome:
    """The outcome of a segmentation from a library."""
    summary = f"{counted(len(result.segmentation.segments), 'structure')} from {counted(len(result.used), 'case')}"
    notes = [*(f"left out case {name}: {reason}" for name, reason in result.left_out.items()), *result.notes]
    maps = {"confidence": [result.confidence]}
    return Outcome(result.segmentation, [summary], notes, maps, result.failure, result.reliability)
