"""What a folder of results remembers of its scans, for resuming and for its table."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from priorseg.cohort.entries import Entry, measured
from priorseg.cohort.records import Measure, Record, Status
from priorseg.errors import InputError
from priorseg.io import atomic_path, read_segmentation
from priorseg.io.confinement import check_confined, read_json
from priorseg.io.dicom import series_files
from priorseg.io.tables import write_csv

TABLE = "volumes.csv"
_COLUMNS = ("scan", "result", "status", "label", "structure", "volume_ml", "reliability", "message")
_SAMPLE_BYTES = 2**18
_EDITED = "this result was made or changed by another program"


@dataclass(frozen=True)
class Ledger:
    """A small JSON file for each result, hidden in the results' `folder`. `settings` describes how this run makes them.

    One file a scan lets any number of machines write at once, and a run be killed at any moment.
    """

    folder: Path
    settings: str

    def __post_init__(self) -> None:
        if self._notes.is_symlink() or self._notes.is_file():
            raise InputError(f"{self._notes}: must be an ordinary folder, for the notes on these results; delete it")

    def keep(self, record: Record, entry: Entry) -> None:
        """Remember a result that has just been written."""
        fields = {"record": asdict(record), "settings": self.settings, "file": _fingerprint(Path(record.output))}
        fields["scan"] = _sample(entry.channels)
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
        if all(map(os.path.exists, entry.channels)) and fields["scan"] != _sample(entry.channels):
            message = f"{output} was made from another scan of this name; delete it to have it made again"
            return Record(str(entry.channels[0]), str(output), Status.ERROR, message, resumed=True)
        return replace(self._current(fields, output), scan=str(entry.channels[0]), output=str(output), resumed=True)

    def write_table(self, records: Iterable[Record], path: Path) -> None:
        """Write a row for each structure of `records`, and of the results that earlier runs left in the folder."""
        write_csv([_COLUMNS, *(row for record in self.with_earlier(records) for row in _rows(record))], path)

    def with_earlier(self, records: Iterable[Record] = ()) -> list[Record]:
        """`records` and those of the results that earlier runs left in the folder, in the order of their names."""
        by_name = {Path(record.output).name: record for record in records}
        for fields in filter(None, map(_read, sorted(self._notes.glob("[!.]*.json")))):
            output = self.folder / Path(fields["record"].output).name
            if output.name not in by_name and _is_plain_file(output):
                by_name[output.name] = self._current(fields, output)
        return [by_name[name] for name in sorted(by_name)]

    @property
    def _notes(self) -> Path:
        return self.folder / ".priorseg"

    def _path(self, output: Path) -> Path:
        return self._notes / f"{hashlib.sha256(output.name.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}.json"

    @staticmethod
    def _current(fields: dict[str, Any], output: Path) -> Record:
        """The stored record, unless somebody has corrected the result since."""
        record = fields["record"]
        return record if fields["file"] == _fingerprint(output) else _as_it_is(record.scan, output)


def describe_settings(settings: Mapping[str, object]) -> str:
    """A digest that is the same for the same settings, wherever the command is run from."""
    text = json.dumps(settings, sort_keys=True, default=lambda path: str(Path(path).resolve()))
    return hashlib.sha256(text.encode()).hexdigest()


def _read(path: Path) -> dict[str, Any] | None:
    """A stored note, or None if it is unfinished or damaged."""
    try:
        fields = read_json(path) if _is_plain_file(path) else {}
        stored = fields["record"]
        measures = tuple(
            Measure(int(value), str(name), float(volume), None if reliability is None else float(reliability))
            for value, name, volume, reliability in stored["measures"]
        )
        scan, output, message = (str(stored[key]) for key in ("scan", "output", "message"))
        record = Record(scan, output, Status(stored["status"]), message, measures=measures)
        return {"record": record} | {key: fields[key] for key in ("settings", "file", "scan")}
    except (OSError, ValueError, LookupError, TypeError, OverflowError):
        return None


def _is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not path.is_symlink()  # noqa: PTH113 (unlike Path.is_file, it never raises)


def _sample(channels: Sequence[Path]) -> str:
    """A digest that tells scans apart wherever they are moved, from the middle and the end of their files."""
    digest = hashlib.sha256()
    for channel in channels:
        files = series_files(channel) if channel.is_dir() else [channel]
        with suppress(OSError, ValueError), max(files, key=os.path.getsize).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            for start in size // 2, max(size - _SAMPLE_BYTES, 0):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_it_is(scan: str, output: Path) -> Record:
    try:
        check_confined(output.parent, [output])
        measures = measured(read_segmentation(output), {})
    except InputError as error:
        return Record(scan, str(output), Status.ERROR, f"{error}; delete it to have it made again", resumed=True)
    return Record(scan, str(output), Status.OK, _EDITED, measures=measures, resumed=True)


def _rows(record: Record) -> Iterator[tuple[str | float | None, ...]]:
    result = None if record.status is Status.ERROR else Path(record.output).name
    for measure in record.measures or [(None,) * 4]:
        yield record.scan, result, record.status.value, *measure, record.message
