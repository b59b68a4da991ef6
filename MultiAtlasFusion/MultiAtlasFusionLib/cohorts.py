"""The jobs that segment a folder of scans, and that list its results."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib.records import FolderResult
from priorseg.cohort.records import OVERWRITE_HINT, RESUME_HINT, TABLE, Record
from priorseg.cohort.worklist import Worklist
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg.runtime.wording import SERIES_HINT
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes.inputs import CheckedCases, read_cases

_TASKS = "MultiAtlasFusionLib.cohortTask"


def segment(
    scans: Path, library: CheckedCases, output: Path, progress: Progress, **options: object
) -> Steps[FolderResult]:
    """The `options` are those of `cohortTask.segmentFolder`."""
    cases = yield from read_cases(library)
    try:
        run, worklist = yield from call("segmentFolder", progress, scans=scans, cases=cases, output=output, **options)
    except InputError as error:
        error.args = (str(error).replace(RESUME_HINT, _('untick "Skip scans that have a result"')),)
        raise
    records = sorted(map(_inPanelWords, run.records), key=lambda item: item.output)
    listed = tuple(map(_inPanelWords, run.listed))
    return FolderResult(
        tuple(records), run.table or output / TABLE, tuple(run.notes), listed, _withPanelErrors(worklist)
    )


def listResults(output: Path, progress: Progress) -> Steps[tuple[Record, ...]]:
    return tuple((yield from call("listResults", progress, output=output)))


def readWorklist(output: Path, progress: Progress) -> Steps[Worklist]:
    return _withPanelErrors((yield from call("readWorklist", progress, output=output)))


def _withPanelErrors(worklist: Worklist) -> Worklist:
    return replace(worklist, errors=tuple(map(_inPanelWords, worklist.errors)))


def _inPanelWords(record: Record) -> Record:
    hint = _('to replace it, tick "Replace corrected results"')
    notes = tuple(note.replace(OVERWRITE_HINT, hint) for note in record.notes)
    message = record.message.replace(SERIES_HINT, _('type one of these under "DICOM series"'))
    return replace(record, message=message.replace(OVERWRITE_HINT, hint), notes=notes)


def call(function: str, progress: Progress, /, **arguments: object) -> Steps[Any]:
    """Run a function of `cohortTask` in the worker."""
    return engine.call(f"{_TASKS}:{function}", progress, **arguments)


def callApart(function: str, progress: Progress, /, **arguments: object) -> Steps[Any]:
    """As `call`, in a process of its own. It has the usual priority, since the user may come to wait for it."""
    return engine.call_apart(f"{_TASKS}:{function}", progress, False, **arguments)
