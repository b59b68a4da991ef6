"""Spare a listing the reading of results that have not changed since the last. Each saved review lists its folder.

This goes by sizes and times, so it serves only lists and tables. Whether a file may be replaced is judged by its bytes.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from priorseg.cohort.notes import Note, is_plain_file, review_path
from priorseg.cohort.records import Record, Status
from priorseg.cohort.result_files import is_mask_folder

_SETTLED_SECONDS = 3  # FAT counts time in steps of two seconds, within which a second change would not show
_latest: dict[Path, tuple[object, Record]] = {}  # of the last listing only


def current_records(notes: Mapping[Path, Note]) -> dict[Path, Record]:
    """`Note.current` for each of these results."""
    earlier, records = dict(_latest), {}
    _latest.clear()
    for output, note in notes.items():
        state = note, (stamps := _stamps(output))
        known, record = earlier.get(output, (None, note.record))
        records[output] = record = record if known == state else note.current(output)
        if stamps and record.status is not Status.ERROR:  # the cause of an error may lie outside these files
            _latest[output] = state, record
    return records


def _stamps(output: Path) -> list[tuple[int, ...]]:
    """What any change to the result or its review alters. It is empty if that is not sure."""
    try:
        paths = [output, *(sorted(output.iterdir()) if is_mask_folder(output) else ())]
        files = [path.stat() for path in (*paths, *filter(is_plain_file, [review_path(output)]))]
    except OSError:
        return []
    if any(file.st_mtime > time.time() - _SETTLED_SECONDS for file in files):
        return []
    return [(file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
