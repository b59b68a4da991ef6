"""The table of volumes and reliability for a folder of results."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from priorseg.cohort.known_records import current_records
from priorseg.cohort.notes import UNREADABLE, check_notes_folder, is_plain_file, notes_in
from priorseg.cohort.records import NOTES_FOLDER, TABLE, CohortRun, Record, Status
from priorseg.cohort.result_files import is_mask_folder
from priorseg.errors import InputError
from priorseg.geometry.size_units import size_cells
from priorseg.io import case_name
from priorseg.io.formats import format_for
from priorseg.io.input_files import reading
from priorseg.io.outputs import atomic_paths, is_read_only
from priorseg.io.tables import write_csv

_COLUMNS = ("scan", "result", "status", "label", "structure", "volume_ml", "reliability", "message")
_SIZE_COLUMNS = ("size", "unit")  # only in a table with a 2D image or a picture
_LATER_COLUMNS = ("failure_code", "reliability_low", "reliability_high", "concerns", "concern_codes", "completed")
_SPARE_NAMES = 9


def list_results(folder: Path, records: Iterable[Record] = ()) -> list[Record]:
    """`records` and those of the results that earlier runs left in `folder`, in the order of their names.

    Each `ResultFormat` has its own rows. A scan with both a label map and a .seg.nrrd, which are one result under two
    names, is listed by the one that was corrected, or else by the later one.
    """
    check_notes_folder(folder)
    records = list(records)
    by_name = {Path(record.output).name: record for record in records if record.status is not Status.ERROR}
    rivals: dict[tuple[str, ...], list[tuple[bool, float, Record]]] = {}
    with reading(folder):
        notes = {output: note for output, note in notes_in(folder).items() if note.listed}
        current = current_records({output: note for output, note in notes.items() if output.name not in by_name})
        for output, note in notes.items():
            record = current.get(output) or by_name.pop(output.name)
            rank = bool(record.completed) or record.measures != note.record.measures, output.stat().st_mtime
            name = output.name if format_for(output) or is_mask_folder(output) else case_name(output)
            rivals.setdefault((name, *(note.places[:1] or [output.name])), []).append((*rank, record))
    results = [max(own, key=lambda rival: rival[:2])[2] for own in rivals.values()]
    errors = [record for record in records if record.status is Status.ERROR]
    reported = {(record.output, record.message) for record in errors}
    results = [record for record in results if (record.output, record.message) not in reported]
    return sorted([*results, *by_name.values(), *errors], key=lambda record: Path(record.output).name)


def write_table(folder: Path, records: Sequence[Record], path: Path, overwrite: bool = False) -> CohortRun:
    """Write a row for each structure of `list_results`.

    If `path` is open in a spreadsheet on Windows, is read-only or has the user's own columns, the rows go beside it.
    """
    listed = list_results(folder, records)
    sizes = () if all(record.unit.is_millilitres for record in listed) else _SIZE_COLUMNS
    columns = [*_COLUMNS, *sizes, *_LATER_COLUMNS]
    rows = [columns, *([row.get(column) for column in columns] for record in listed for row in _rows(record))]
    obstacle = _try_to_write(rows, path, overwrite=overwrite, only_ours=path.name == TABLE)
    if obstacle is None:
        return CohortRun(records, listed, path)
    for number in range(1, _SPARE_NAMES + 1):
        spare = path.with_stem(f"{path.stem}-new{number if number > 1 else ''}")
        if _try_to_write(rows, spare, overwrite=False, only_ours=True) is None:
            return CohortRun(records, listed, spare, [f"{obstacle}; the table is in {spare.name} instead"])
    raise InputError(obstacle)


def table_in(folder: Path) -> Path | None:
    """The table that an earlier run wrote in `folder`, if there is one."""
    has_notes = os.path.isdir(folder / NOTES_FOLDER)  # noqa: PTH112 (it never raises)
    return folder / TABLE if has_notes and _has_our_columns(folder / TABLE) else None


def errors_in_table(folder: Path) -> list[Record]:
    """The scans that got no result in the last run. They have no note, so only the folder's table remembers them."""
    rows: list[dict[str, Any]] = []
    if (table := table_in(folder)) is not None:
        with suppress(OSError, csv.Error), table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = [row for row in csv.DictReader(file, restval="") if row["status"] == Status.ERROR]
    return [
        Record(row["scan"], str(folder / Path(row["scan"]).name), Status.ERROR, row["message"])
        for row in rows
        if Path(row["scan"]).name and not row["message"].endswith(UNREADABLE)  # such a file is looked at each time
    ]


def _try_to_write(
    rows: Sequence[Sequence[str | float | None]], path: Path, *, overwrite: bool, only_ours: bool
) -> str | None:
    """None if the table was written, or what stood in its way."""
    if not overwrite and is_read_only(path):
        return f"{path}: is read-only"
    if not overwrite and only_ours and is_plain_file(path) and not _has_our_columns(path):
        return f"{path}: was made or changed by another program"
    try:
        with atomic_paths([path]) as (temporary,):
            write_csv(rows, temporary)
    except InputError as error:
        if isinstance(error.__cause__, PermissionError):
            return str(error)
        raise
    return None


def _has_our_columns(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(1000).strip().split(",")
    except OSError:
        return False
    return any(  # an older table ends earlier
        len(header) >= len(first) and tuple(header) == (*first, *_LATER_COLUMNS)[: len(header)]
        for first in (_COLUMNS, _COLUMNS + _SIZE_COLUMNS)
    )


def _rows(record: Record) -> Iterator[dict[str, Any]]:
    """A row for each structure, or one if there is none."""
    common = {
        "scan": record.scan,
        "result": None if record.status is Status.ERROR else Path(record.output).name,
        "status": record.status.value,
        "message": record.message,
        "failure_code": record.failure_code and record.failure_code.value,
    }
    for index, (measure, assessment) in enumerate(record.assessed_measures):
        (volume,), (size, unit) = size_cells([measure.volume_ml], record.unit)
        own = {"label": measure.value, "structure": measure.name, "reliability": measure.reliability}
        own |= dict(zip(("reliability_low", "reliability_high"), assessment.range or (None, None), strict=True))
        own |= {"concerns": assessment.reasons, "concern_codes": " ".join(code for code, _ in assessment.concerns)}
        own |= {"completed": ("yes" if record.completed[index] else "no") if record.completed else None}
        yield common | own | {"volume_ml": volume, "size": size, "unit": unit}
    if not record.measures:
        yield common
