"""The part of segmenting a folder of scans that runs in the worker."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from MultiAtlasFusionLib.exchange import Opened
from MultiAtlasFusionLib.task import toLibrary
from priorseg.cohort.folders import confidence_file, segment_folder
from priorseg.cohort.ledger import TABLE, Ledger
from priorseg.cohort.records import Record, Status
from priorseg.cohort.scans import find_scans, group_channels
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.grids import same_grid
from priorseg.io import case_name, read_channels, read_image, read_segmentation, result_name, write_segmentation
from priorseg.progress import Progress
from priorseg.segmentation import Case
from priorseg_slicer.payload import Cases, Labels, Scan
from priorseg_slicer.remote.cases import from_case, to_segmentation
from priorseg_slicer.remote.review import reviewed


def segmentFolder(
    scans: Path, cases: Cases, output: Path, parameters: FusionParameters, resume: bool, progress: Progress
) -> tuple[list[Record], list[str]]:
    """The records of this run's scans, and notes on the library."""
    library, notes = toLibrary(cases, progress)
    return segment_folder(scans, library, output, parameters, resume, progress, confidence=True), notes


def listResults(output: Path, progress: Progress) -> list[Record]:
    progress.update(0.0, "Reading the results")
    # The folder may have been moved since.
    return [replace(item, output=str(output / Path(item.output).name)) for item in Ledger(output, "").with_earlier()]


def readResult(record: Record, progress: Progress) -> Opened:
    progress.update(0.0, "Reading the scan")
    output = Path(record.output)
    image, segmentation = read_channels(_channels(Path(record.scan), output)), read_segmentation(output)
    scan, labels = from_case(Case(case_name(output), image, segmentation), progress)
    known = {(item.value, item.name): item.reliability for item in record.measures if item.reliability is not None}
    estimates = {item: known[key] for item in segmentation.segments if (key := (item.value, item.title)) in known}
    with contextlib.suppress(InputError):  # the map is a help, and may have been deleted to save room
        confidence = read_image(confidence_file(output))
        if estimates and same_grid(confidence, image) and same_grid(segmentation.layers[0], image):
            labels = reviewed(labels, segmentation, confidence, scan, estimates)
            return Opened(scan, labels, sitk.GetArrayFromImage(confidence))
    pairs = zip(labels.structures, segmentation.segments, strict=True)
    structures = tuple(replace(structure, reliability=estimates.get(item)) for structure, item in pairs)
    return Opened(scan, replace(labels, structures=structures), None)


def writeResult(record: Record, frame: Scan, labels: Labels, errors: Sequence[Record], progress: Progress) -> Record:
    """Replace a result and bring the table up to date. Only the caller remembers the scans that had `errors`."""
    progress.update(0.0, "Saving")
    output = Path(record.output)
    # The file belongs to the scan's file, which knows nothing of a transform in the scene.
    write_segmentation(to_segmentation(replace(frame, placement=np.eye(4)), labels, grid_only=True)[0], output)
    ledger = Ledger(output.parent, "")
    records = ledger.with_earlier(item for item in errors if item.status is Status.ERROR)
    ledger.write_table(records, output.parent / TABLE)
    return next((item for item in records if Path(item.output).name == output.name), record)


def _channels(first: Path, output: Path) -> Sequence[Path]:
    """A record names only the first of a scan's files. If there are more, the result's name lacks their number."""
    if case_name(result_name(first)) == case_name(output) or not first.exists():
        return [first]
    groups = (scan.channels for scan in group_channels(find_scans(first.parent), True))
    return next((channels for channels in groups if first in channels), [first])
