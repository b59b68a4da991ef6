"""The part of segmenting a folder of scans that runs in the worker."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.cohort.batch import confidence_file, run_folder
from priorseg.cohort.discovery import find_scans, group_channels
from priorseg.cohort.ledger import save_correction
from priorseg.cohort.method_call import MethodCall
from priorseg.cohort.notes import read_note
from priorseg.cohort.records import TABLE, CohortRun, Record, Status
from priorseg.cohort.result_files import read_result
from priorseg.cohort.table import list_results, write_table
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.geometry.grids import same_grid
from priorseg.io import case_name, read_channels, read_image, result_name
from priorseg.io.formats import result_stem
from priorseg.progress import Progress
from priorseg.segments.segmentation import Case, Segment
from priorseg_slicer.payload import Cases, ResultData, ScanData, SegmentationData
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
) -> CohortRun:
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
    return replace(run, notes=[*run.notes, *notes])


def listResults(output: Path, progress: Progress) -> list[Record]:
    progress.update(0.0, "Reading the results")
    return list_results(output)


def readResult(record: Record, progress: Progress) -> tuple[ScanData, ResultData]:
    """A scan and its result. One that was corrected or made elsewhere has no confidence map."""
    progress.update(0.0, "Reading the scan")
    output = Path(record.output)
    image, segmentation = (
        read_channels(record.channels or _channels(Path(record.scan), output), series=record.series),
        read_result(output, record.channels, record.measures),
    )
    names = {item.value: item.name for item in record.measures if item.name != Segment(item.value).title}
    named = (replace(item, name=item.name or names.get(item.value)) for item in segmentation.segments)
    segmentation = replace(segmentation, segments=tuple(named))  # the command line's label maps hold no names
    scan, labels = from_case(Case(result_stem(output), image, segmentation), progress)
    known = {
        (item.value, item.name): own
        for item, own in record.assessed_measures
        if record.assessments or own.dice is not None
    }
    estimates = {item: known[key] for item in segmentation.segments if (key := (item.value, item.title)) in known}
    with contextlib.suppress(InputError):  # the map is a help, and may have been deleted to save room
        confidence = _confidence(output) if estimates else None
        if confidence is not None and same_grid(confidence, image) and same_grid(segmentation.layers[0], image):
            labels = with_review(labels, segmentation, confidence, scan, estimates)
            return scan, ResultData(labels, on_scan(confidence, scan))
    pairs = zip(labels.structures, segmentation.segments, strict=True)
    structures = tuple(replace(structure, assessment=estimates.get(item)) for structure, item in pairs)
    return scan, ResultData(replace(labels, structures=structures))


def writeResult(
    record: Record, frame: ScanData, labels: SegmentationData, errors: Sequence[Record], progress: Progress
) -> CohortRun:
    """Replace a result and bring the table up to date. Only the caller remembers the scans that had `errors`."""
    progress.update(0.0, "Saving")
    output = Path(record.output)
    # The file belongs to the scan's file, which knows nothing of a transform in the scene.
    save_correction(to_segmentation(replace(frame, placement=np.eye(4)), labels, grid_only=True)[0], record)
    unread = [item for item in errors if item.status is Status.ERROR]
    run = write_table(output.parent, unread, output.parent / TABLE)
    saved = (item for item in run.listed if item.output == record.output and item not in unread)
    return replace(run, records=[next(saved, record)])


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
