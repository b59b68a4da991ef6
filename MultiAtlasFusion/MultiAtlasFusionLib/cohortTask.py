"""The part of segmenting a folder of scans, and of reviewing its results, that runs in the worker."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from MultiAtlasFusionLib.records import SegmentState, StoredResult
from priorseg.cohort.batch import confidence_file, run_folder
from priorseg.cohort.discovery import find_scans, group_channels
from priorseg.cohort.method_call import MethodCall
from priorseg.cohort.notes import read_note
from priorseg.cohort.records import CohortRun, Record
from priorseg.cohort.reviewing import current_record, open_result, read_worklist, remember, save_review
from priorseg.cohort.table import list_results
from priorseg.cohort.worklist import Worklist
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.geometry.grids import same_grid
from priorseg.io import case_name, read_channels, read_image, result_name
from priorseg.io.formats import result_stem
from priorseg.progress import Progress
from priorseg.segments.segmentation import Case
from priorseg_slicer.payload import Cases, ScanData, SegmentationData
from priorseg_slicer.worker_side.cases import from_case, to_segmentation
from priorseg_slicer.worker_side.images import on_scan
from priorseg_slicer.worker_side.run import to_library
from priorseg_slicer.worker_side.to_scene import with_review


def segmentFolder(
    scans: Path,
    cases: Cases,
    output: Path,
    *,
    parameters: FusionParameters,
    resume: bool,
    overwrite: bool,
    series: str | None,
    format: str | None,
    progress: Progress,
) -> tuple[CohortRun, Worklist]:
    library, notes = to_library(cases, progress)
    run = run_folder(
        scans,
        MethodCall.of("segment", parameters, {"library": library}),
        output,
        resume=resume,
        confidence=True,
        overwrite=overwrite,
        series=series,
        format=format,
        progress=progress,
    )
    return replace(run, notes=[*run.notes, *notes]), read_worklist(output, run.listed)


def listResults(output: Path, progress: Progress) -> list[Record]:
    progress.update(0.0, "Reading the results")
    return list_results(output)


def readWorklist(output: Path, progress: Progress) -> Worklist:
    progress.update(0.0, "Reading the results")
    return read_worklist(output)


def rememberPlace(record: Record, progress: Progress) -> None:
    remember(record)


def readResult(record: Record, progress: Progress) -> StoredResult:
    """A scan and its result as the file is now. One that another program has changed has no confidence map."""
    progress.update(0.0, "Reading the scan")
    record, output = current_record(record), Path(record.output)
    image = read_channels(record.channels or _channels(Path(record.scan), output), series=record.series)
    opened = open_result(record)
    segmentation, estimates = opened.segmentation, opened.assessments
    scan, labels = from_case(Case(result_stem(output), image, segmentation), progress)
    pairs = zip(labels.structures, segmentation.segments, strict=True)
    structures = tuple(replace(structure, assessment=estimates.get(item)) for structure, item in pairs)
    states = tuple(
        SegmentState(
            own in opened.edited, own in opened.completed, opened.known.get(own, ""), opened.first_names.get(own, "")
        )
        for own in segmentation.segments
    )
    with contextlib.suppress(InputError):  # the map is a help, and may have been deleted to save room
        confidence = _confidence(output) if estimates or record.assessments else None
        if confidence is not None and same_grid(confidence, image) and same_grid(segmentation.layers[0], image):
            labels = with_review(labels, segmentation, confidence, scan, estimates)
            return StoredResult(record, scan, labels, on_scan(confidence, scan), states)
    return StoredResult(record, scan, replace(labels, structures=structures), None, states)


def writeResult(
    record: Record,
    frame: ScanData,
    labels: SegmentationData,
    *,
    completed: Sequence[bool],
    known: Sequence[str],
    errors: Sequence[Record],
    progress: Progress,
) -> CohortRun:
    progress.update(0.0, "Saving")
    # The file belongs to the scan's file, which knows nothing of a transform in the scene.
    segmentation = to_segmentation(replace(frame, placement=np.eye(4)), labels, grid_only=True)[0]
    return save_review(record, segmentation, completed, errors, known)


def _confidence(output: Path) -> sitk.Image | None:
    """The map that was made with this result, here or by `--confidence` with the same folder."""
    note, own = read_note(output), confidence_file(output)
    paths = own, own.with_name(f"{result_stem(output)}.nrrd"), own.with_name(output.name)
    return next((read_image(path) for path in paths if note and note.has_map(path)), None)


def _channels(first: Path, output: Path) -> Sequence[Path]:
    """A note of version 1 names only a scan's first file. If there are more, the result's name lacks their number."""
    if case_name(result_name(first)) == case_name(output) or not first.exists():
        return [first]
    scans = find_scans(first.parent)
    groups = (scan.channels for scan in group_channels(scans, len(scans)))
    return next((channels for channels in groups if first in channels), [first])
