"""The one loop over scans, for the command line, Python and Slicer. A scan that fails does not stop the rest."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from priorseg.cohort.discovery import ScanFiles, choose_series, find_scans, group_channels
from priorseg.cohort.ledger import Ledger, is_in_results_folder
from priorseg.cohort.method_call import MethodCall, offering_series
from priorseg.cohort.records import TABLE, CohortRun, Record
from priorseg.cohort.result_files import Entry, plan_entries
from priorseg.cohort.table import table_in, write_table
from priorseg.errors import OUT_OF_MEMORY, Cancelled, InputError, is_out_of_memory, system_message
from priorseg.io import case_name
from priorseg.io.formats import ResultFormat, extension, parse_format
from priorseg.io.input_files import entries as folder_entries
from priorseg.io.outputs import check_file_name, check_places, clashes
from priorseg.io.segmentations import dicom_source
from priorseg.io.staging import remove_abandoned, remove_leftovers
from priorseg.methods import CONFIDENCE
from priorseg.parameters import Parameters
from priorseg.progress import SILENT, Progress

if TYPE_CHECKING:
    from priorseg.library import Library

Runner = Callable[[MethodCall, Sequence[Entry], Ledger, Progress], Iterator[Record]]


def segment_folder(
    folder: str | Path,
    library: Library | None,
    output: str | Path,
    parameters: Parameters | None = None,
    *,
    method: str = "segment",
    inputs: Mapping[str, Any] | None = None,
    resume: bool = False,
    confidence: bool = False,
    overwrite: bool = False,
    series: str | None = None,
    format: str | None = None,
    progress: Progress = SILENT,
) -> list[Record]:
    """Segment every scan in a folder, and write the results with a table of their volumes, `volumes.csv`.

    A scan that fails is recorded, and the rest go on. The command line and Slicer can resume such a run, and this
    function can resume theirs.

    Parameters
    ----------
    folder
        Each image file and DICOM series in and under it is a scan. For "clean", each is a segmentation.
    library
        The outlined cases for "segment", or those that vote on the priors of "atlas-em". For other methods, None.
    output
        The folder for the results. It is made if need be, and must lie outside `folder`.
    parameters
        The method's own, such as `FusionParameters`. None takes its defaults.
    method
        The name of a command that takes scans, such as "segment", "asm" or "gmm", or else "morphology".
    inputs
        The method's other inputs, under the names of the command's options, such as `{"model": "model.npz"}` or
        `{"mask": "brain.nii.gz"}`. Images, outlines, models and atlases are given as paths. A region is a `Region`,
        and points are in LPS millimetres.
    resume
        Keep the results that are up to date. A folder that was made with other settings is then refused.
    confidence
        Also write each new result's confidence map, into the sub-folder `confidence`.
    overwrite
        Also replace results that were corrected, are read-only or belong to another scan.
    series
        Chooses among the DICOM series of each study, as in `read_image`.
    format
        "dicom-seg", "rtstruct" or "masks". By default, results are `.seg.nrrd` files, which keep names and colours.
        A filter's images keep their scans' formats, and get no table.
    progress
        Reports on the run, and can cancel it. The table then lists what was finished.

    Returns
    -------
    list of Record
        What became of each scan, in the order of their paths.

    Examples
    --------
    >>> import priorseg
    >>> records = priorseg.segment_folder("scans", priorseg.open_library("cases"), "results")
    >>> {str(record.status) for record in records}
    {'ok'}
    >>> records = priorseg.segment_folder("scans", None, "shapes", method="asm", inputs={"model": "model.npz"})
    >>> [measure.name for measure in records[0].measures]
    ['Right nucleus']
    """
    run = run_folder(
        Path(folder),
        MethodCall.of(method, parameters, {"library": library, **(inputs or {})}),
        Path(output),
        resume=resume,
        confidence=confidence,
        overwrite=overwrite,
        series=series,
        format=format,
        progress=progress,
    )
    for note in run.notes:
        warnings.warn(note, stacklevel=2)
    return list(run.records)


def run_folder(
    folder: Path,
    call: MethodCall,
    output: Path,
    *,
    resume: bool,
    confidence: bool,
    overwrite: bool,
    series: str | None,
    format: str | None,
    progress: Progress,
) -> CohortRun:
    """`segment_folder`, with all that its table holds."""
    if not folder_entries(folder) or not (scans := find_scans(folder)):
        raise InputError(f"{folder}: holds no scans in a known format")
    if os.path.isfile(output):  # noqa: PTH113 (it never raises)
        raise InputError(f"{output}: is a file, but the results need a folder")
    if confidence and CONFIDENCE not in call.method.maps:
        raise InputError(f"{call.name} gives no confidence map")
    result_format = check_format(call, output, format)
    inputs = [folder, *call.paths()]
    scans = group_channels(choose_series(scans, series), call.channels())
    if result_format or call.method.gives_image:
        entries = plan_entries(scans, output, {}, inputs, as_folder=True, format=result_format)
    else:
        entries = _plan_seg_nrrd(scans, output, inputs)
    if confidence:
        check_places([confidence_file(entry.output) for entry in entries], inputs, extensions=[""])
        entries = [
            replace(entry, maps={CONFIDENCE.name: confidence_file(entry.output)}, needs_maps=False) for entry in entries
        ]
    return run_cohort(
        call,
        entries,
        inputs,
        series=series,
        format=format,
        resume=resume,
        overwrite=overwrite,
        table=None if call.method.gives_image else output / TABLE,
        progress=progress,
    )


def confidence_file(result: Path) -> Path:
    """Where `segment_folder` puts the confidence map of a result."""
    name = case_name(result) if extension(result) == ".seg.nrrd" else result.name
    return result.parent / "confidence" / f"{name}.nrrd"


def check_format(call: MethodCall, output: Path, format: str | None) -> ResultFormat | None:
    """The format of that name. One that holds only segmentations is refused for a filter."""
    if call.method.gives_image and (format or extension(output) == ".dcm"):
        raise InputError(f"{output}: the result is an image, and {format or 'DICOM'} is only for segmentations")
    return parse_format(format)


def one_by_one(call: MethodCall, entries: Sequence[Entry], ledger: Ledger, progress: Progress) -> Iterator[Record]:
    """The runner that works on this machine."""
    for index, entry in enumerate(entries):
        share = progress.part(index / len(entries), (index + 1) / len(entries))
        if len(entries) > 1:
            share = share.saying(f"Scan {index + 1} of {len(entries)}")
        yield run_scan(call, entry, ledger, share)


def run_cohort(
    call: MethodCall,
    entries: Sequence[Entry],
    inputs: Sequence[Path],
    *,
    series: str | None,
    format: str | None,
    resume: bool,
    overwrite: bool,
    is_named: bool = False,
    table: Path | None = None,
    runner: Runner = one_by_one,
    report: Callable[[Record], None] = lambda record: None,
    progress: Progress = SILENT,
) -> CohortRun:
    """Have `runner` do each entry, `report` each as it ends, and write the table, even if the run is stopped.

    Without a `table`, one that the folder has is kept up to date. A single result whose file `is_named` by the user
    needs no note, unless it lies among a cohort's results.
    """
    if len(entries) > 1 and "drawn" in call.options:
        raise InputError(f"a drawing belongs to one scan, and there are {len(entries)}")
    folder = entries[0].output.parent
    table = table or table_in(folder)
    if table is not None:
        check_places([table], inputs, [".csv"])
        check_file_name(table)
    keeps_notes = not is_named or table is not None or resume or is_in_results_folder(entries[0].output)
    ledger = Ledger(
        folder,
        call.recipe(series, format) if keeps_notes else None,
        resume=resume,
        overwrite=overwrite,
        is_named=is_named,
        is_guided=call.is_guided,
    )
    ledger.check(entries)
    paths = [path for entry in entries for path in (*entry.results, *entry.maps.values())]
    for parent in {path.parent for path in paths}:
        remove_abandoned(parent)
    records: list[Record] = []
    try:
        for record in runner(call, entries, ledger, progress):
            records.append(record)
            report(record)
    except BaseException:
        if table and records:
            with suppress(InputError):  # what stopped the run is the news
                write_table(folder, records, table, overwrite)
        raise
    if resume:  # on another machine, an earlier run's lock cannot be tested
        remove_leftovers(paths)
    return write_table(folder, records, table, overwrite) if table else CohortRun(records)


def run_scan(call: MethodCall, entry: Entry, ledger: Ledger, progress: Progress) -> Record:
    """The record of one scan, whatever goes wrong with it."""
    progress.check()
    try:
        return _keep_or_run(call, entry, ledger, progress)
    except Cancelled:
        raise
    except InputError as error:
        return entry.error_record(str(error))
    except Exception as error:  # a defect that one odd scan brings out must not cost the night's other hundreds
        if is_out_of_memory(error):
            return entry.error_record(OUT_OF_MEMORY)
        if isinstance(error, OSError):
            return entry.error_record(system_message(error))
        return entry.error_record(f"the job failed unexpectedly ({type(error).__name__}: {error}); please report this")


def _keep_or_run(call: MethodCall, entry: Entry, ledger: Ledger, progress: Progress) -> Record:
    if entry.scan.problem:
        raise InputError(entry.scan.problem)
    scan = ledger.scan_digest(entry)
    # A missing scan is named by its reader.
    if all(map(os.path.exists, entry.scan.channels)) and (kept := ledger.earlier(entry, scan)):
        return kept
    if entry.format and entry.format.is_dicom:
        with offering_series():
            dicom_source(entry.output, entry.scan.channels[0], entry.scan.series)
    return ledger.store(entry, scan, call.run(entry, progress))


def _plan_seg_nrrd(scans: Sequence[ScanFiles], output: Path, inputs: Sequence[Path]) -> list[Entry]:
    """Scans whose names differ only in format keep those names. For the rest, the command line's name is an alias."""
    uses = Counter(case_name(scan.result_name).casefold() for scan in scans)
    renamed = []
    for scan in scans:
        name = case_name(scan.result_name)
        renamed.append(scan if uses[name.casefold()] > 1 else replace(scan, result_name=f"{name}.seg.nrrd"))
    entries = plan_entries(renamed, output, {}, inputs, as_folder=True)
    aliases = [output / scan.result_name for scan in scans]
    taken = {entry.output for entry in entries} | {path for path, _ in clashes(aliases, inputs)}
    return [
        entry if alias in taken else replace(entry, alias=alias) for entry, alias in zip(entries, aliases, strict=True)
    ]
