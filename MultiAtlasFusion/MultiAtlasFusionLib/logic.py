"""Multi-atlas segmentation on MRML nodes."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import vtk

from MultiAtlasFusionLib.outcome import Outcome
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.progress import SILENT, Progress
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Job, Pause, Steps
from priorseg_slicer.nodes import reading, writing
from priorseg_slicer.payload import Labels, Scan
from priorseg_slicer.settings import to_json

Pair = tuple[Any, Any]  # a volume node, and the segmentation node that outlines it
Library = str | os.PathLike[str] | Iterable[Pair]
_DEFAULTS = FusionParameters()


@dataclass(frozen=True)
class FusionResult:
    """The new nodes, and how they came about.

    `used` names the cases that voted, and `leftOut` gives the reason for each that could not. `failure` says why the
    result must not be trusted, or is None.
    """

    segmentationNode: Any
    confidenceNode: Any
    used: tuple[str, ...]
    leftOut: dict[str, str]
    failure: str | None
    notes: tuple[str, ...]


class FusionLogic:
    """Segments a volume from a library. In the Python console:

    from MultiAtlasFusion import MultiAtlasFusionLogic
    result = MultiAtlasFusionLogic().segment(getNode("scan"), "/data/library")
    """

    def segment(
        self,
        volumeNode: Any,
        library: Library,
        roiNode: Any | None = None,
        parameters: FusionParameters = _DEFAULTS,
        progress: Progress = SILENT,
    ) -> FusionResult:
        """Add a segmentation and a confidence map to the volume's scene, and return when that is done.

        `library` is a folder, or (volume node, segmentation node) pairs. `roiNode` is a markups ROI round the part to
        segment. Raises `InputError`, `Cancelled`, `SetupNeeded` or `WorkerError`, and then leaves the scene unchanged.
        """
        return self.start(volumeNode, library, roiNode, parameters).wait(progress)

    def start(
        self, volumeNode: Any, library: Library, roiNode: Any | None = None, parameters: FusionParameters = _DEFAULTS
    ) -> Job[FusionResult]:
        """The same work as a job, for a caller that advances it from the event loop."""
        reading.require_volume(volumeNode)
        work = functools.partial(_segment, volumeNode, _checkLibrary(library), roiNode, parameters)
        return Job(work, needs=[volumeNode])


def _checkLibrary(library: Library) -> Path | list[Pair]:
    if isinstance(library, str | os.PathLike):
        return Path(library).expanduser().absolute()  # the worker has a working directory of its own
    try:
        pairs = [(volume, segmentation) for volume, segmentation in library]
    except (TypeError, ValueError):
        raise InputError(_("A library is a folder, or a list of (volume node, segmentation node) pairs.")) from None
    if not pairs:
        raise InputError(_("The library has no cases."))
    return pairs


def _segment(
    volumeNode: Any, library: Path | list[Pair], roiNode: Any | None, parameters: FusionParameters, progress: Progress
) -> Steps[FusionResult]:
    worker = yield from engine.prepare(progress)
    progress.update(0.0, _("Reading the scene"))
    scan = yield from reading.read_scan(volumeNode)
    box = None if roiNode is None else (yield from reading.read_box(roiNode, volumeNode, scan))
    cases = library if isinstance(library, Path) else (yield from _readPairs(library))
    outcome: Outcome = yield from worker.call(
        "MultiAtlasFusionLib.task:segmentScan", progress, scan=scan, library=cases, box=box, parameters=parameters
    )
    progress.update(1.0, _("Adding the result to the scene"))
    segmentation = yield from writing.build_segmentation(outcome.labels)
    confidence = yield from writing.build_image(outcome.confidence.voxels, vtk.vtkImageData())

    record = {
        "Method": "MultiAtlasFusion",
        "Parameters": to_json(parameters),
        "Library": library.name if isinstance(library, Path) else "scene",
    }
    name = _("{scan} segmentation")
    if outcome.failure is not None:
        record["Failure"] = outcome.failure
        name = _("{scan} FAILED segmentation")
    with writing.Landing(volumeNode, scan, record) as landing:
        return FusionResult(
            landing.add_segmentation(name.format(scan=scan.name), segmentation),
            landing.add_map(_("{scan} confidence").format(scan=scan.name), confidence),
            outcome.used,
            outcome.leftOut,
            outcome.failure,
            outcome.notes,
        )


def _readPairs(pairs: list[Pair]) -> Steps[list[tuple[Scan, Labels]]]:
    cases = []
    seen: Counter[str] = Counter()
    for volumeNode, segmentationNode in pairs:
        scan = yield from reading.read_scan(volumeNode)
        labels = yield from reading.read_labels(segmentationNode, volumeNode)
        seen[scan.name] += 1  # nodes may share a name, and one scan may have been outlined twice
        if seen[scan.name] > 1:
            scan = replace(scan, name=f"{scan.name} ({seen[scan.name]})")
        cases.append((scan, labels))
        yield Pause.BUSY
    return cases
