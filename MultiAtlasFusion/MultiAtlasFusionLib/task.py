"""The part of a job that runs in the worker."""

from __future__ import annotations

from pathlib import Path

from MultiAtlasFusionLib.outcome import Outcome
from priorseg.fusion.parameters import FusionParameters
from priorseg.library import library_from_cases, open_library, segment
from priorseg.progress import Progress
from priorseg_slicer.payload import Box, Labels, Scan
from priorseg_slicer.remote.cases import to_case
from priorseg_slicer.remote.images import on_scan, scan_image, to_region
from priorseg_slicer.remote.labels import to_labels


def segmentScan(
    scan: Scan,
    library: Path | list[tuple[Scan, Labels]],
    box: Box | None,
    parameters: FusionParameters,
    progress: Progress,
) -> Outcome:
    notes: list[str] = []
    if isinstance(library, Path):
        opened = open_library(library)
    else:
        cases = []
        for atlas in library:
            progress.update(0.0, "Preparing the cases")
            case, remarks = to_case(*atlas)
            cases.append(case)
            notes += remarks
        opened = library_from_cases(cases)
    region = None if box is None else to_region(box)
    result = segment(scan_image(scan), opened, parameters=parameters, region=region, progress=progress.part(0.0, 0.92))
    return Outcome(
        to_labels(result.segmentation, scan, progress.part(0.92, 1.0)),
        on_scan(result.confidence, scan),
        result.used,
        result.left_out,
        result.failure,
        (*notes, *result.notes),
    )
