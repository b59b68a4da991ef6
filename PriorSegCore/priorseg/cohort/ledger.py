"""What a folder of results remembers of its scans, for resuming and for its table."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from priorseg.cohort.entries import Entry, measured
from priorseg.cohort.records import Measure, Record, Status
from priorseg.errors import InputError
from priorseg.io import atomic_path, read_segmentation
from priorseg.io.tables import write_csv

TABLE = "volumes.csv"
_COLUMNS = ("scan", "result", "status", "label", "structure", "volume_ml", "reliability", "message")
_EDITED = "this result was made or changed by another program"


@dataclass(frozen=True)
class Ledger:
    """A small JSON file for each result, hidden in the results' `folder`. `settings` describes how this run makes them.

    One file a scan lets any number of machines write at once, and a run be killed at any moment.
    """

    folder: Path
    settings: str

    def keep(self, record: Record) -> None:
        """Remember a result that has just been written."""
        fields = {"record": asdict(record), "settings": self.settings, "file": _fingerprint(Path(record.output))}
        with atomic_path(self._path(Path(record.output))) as temporary:
            temporary.write_text(json.dumps(fields), "utf-8")

    def promise(self, output: Path) -> None:
        """Say that a result is about to be replaced. Until `keep`, it counts as unfinished."""
        with atomic_path(self._path(output)) as temporary:
            temporary.write_text("null", "utf-8")

    def earlier(self, entry: Entry) -> Record | None:
        """The record of a finished result, or None if the scan has to be run."""
        if (output := entry.existing()) is None:
            return None
        if not self._path(output).exists():
            return _as_it_is(str(entry.channels[0]), output)
        if (fields := _read(self._path(output))) is None:
            return None
        if fields["settings"] != self.settings:
            raise InputError(f"{output}: was made with other settings; choose another folder, or do not resume")
        return replace(self._current(fields), scan=str(entry.channels[0]), output=str(output), resumed=True)

    def write_table(self, records: Iterable[Record], path: Path) -> None:
        """Write a row for each structure of `records`, and of the results that earlier runs left in the folder."""
        by_name = {Path(record.output).name: record for record in records}
        for fields in filter(None, map(_read, sorted(self._notes.glob("[!.]*.json")))):
            name = Path(fields["record"].output).name
            if name not in by_name and (self.folder / name).is_file():
                by_name[name] = self._current(fields)
        write_csv([_COLUMNS, *(row for name in sorted(by_name) for row in _rows(by_name[name]))], path)

    @property
    def _notes(self) -> Path:
        return self.folder / ".priorseg"

    def _path(self, output: Path) -> Path:
        return self._notes / f"{hashlib.sha256(output.name.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}.json"

    def _current(self, fields: dict[str, Any]) -> Record:
        """The stored record, unless somebody has corrected the result since."""
        record, output = fields["record"], self.folder / Path(fields["record"].output).name
        return record if fields["file"] == _fingerprint(output) else _as_it_is(record.scan, output)


def describe_settings(settings: Mapping[str, object]) -> str:
    """A digest that is the same for the same settings, wherever the command is run from."""
    text = json.dumps(settings, sort_keys=True, default=lambda path: str(Path(path).resolve()))
    return hashlib.sha256(text.encode()).hexdigest()


def _read(path: Path) -> dict[str, Any] | None:
    """A stored note, or None if it is unfinished or damaged."""
    try:
        fields = json.loads(path.read_text("utf-8"))
        record = Record(**fields["record"])
        measures = tuple(Measure(*measure) for measure in record.measures)
        record = replace(record, status=Status(record.status), measures=measures)
        return {"record": record, "settings": fields["settings"], "file": fields["file"]}
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_it_is(scan: str, output: Path) -> Record:
    try:
        measures = measured(read_segmentation(output), {})
    except InputError as error:
        return Record(scan, str(output), Status.ERROR, f"{error}; delete it to have it made again", resumed=True)
    return Record(scan, str(output), Status.OK, _EDITED, measures=measures, resumed=True)


def _rows(record: Record) -> Iterator[tuple[str | float | None, ...]]:
    result = None if record.status is Status.ERROR else Path(record.output).name
    for measure in record.measures or [(None,) * 4]:
        yield record.scan, result, record.status.value, *measure, record.message
