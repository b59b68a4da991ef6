"""What is remembered of one result: a small JSON file, hidden in its folder.

One file a result lets any number of machines write at once.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from priorseg.assessment import Assessment
from priorseg.cohort.fingerprints import Recipe, file_digest
from priorseg.cohort.records import NOTES_FOLDER, Measure, Record, Status
from priorseg.cohort.result_files import measure_segments, read_result, result_digest, result_exists
from priorseg.cohort.reviews import Review, read_review
from priorseg.errors import InputError
from priorseg.evaluation.segment_masks import voxel_volume
from priorseg.geometry.size_units import SizeUnit
from priorseg.io.confinement import check_confined
from priorseg.io.manifests import REVIEW, read_json
from priorseg.io.outputs import put_in_place, real_path, writing
from priorseg.result import FailureCode
from priorseg.segments.segmentation import Segmentation

VERSION = 2
_EDITED = "this result was made or changed by another program"
_CORRECTED = "this result was corrected in its review"
UNREADABLE = "delete it to have it made again"  # ends the message on a result that cannot be read


@dataclass(frozen=True)
class Note:
    """A result's `record`, and the digests of its `file`, its `maps` and its `scan`.

    `places` says where the scan was: absolutely, and from the results' folder. Without a `recipe`, the result cannot be
    shown to be up to date. `voxel` is a voxel's volume in cubic millimetres. A result that is `listed` has rows in the
    table. One that is not `guarded` lies outside a folder of results, and has a note only for its verdict.
    """

    record: Record
    file: str
    scan: str
    places: tuple[str, ...] = ()
    recipe: Recipe | None = None
    maps: tuple[str, ...] = ()
    voxel: float | None = None
    listed: bool = True
    guarded: bool = True
    version: int = VERSION

    def is_changed(self, output: Path) -> bool:
        """Whether the file is no longer as it was written."""
        return result_digest(output) != self.file

    def review(self, output: Path) -> Review | None:
        """What a person saved of the file as it is now, if anything."""
        path = review_path(output)
        return read_review(path, result_digest(output)) if is_plain_file(path) else None

    def assessment_at(self, index: int | None) -> Assessment:
        """What the method thought of the segment at this place among its measures."""
        assessed = self.record.assessed_measures
        return assessed[index][1] if index is not None and 0 <= index < len(assessed) else Assessment()

    def has_map(self, path: Path) -> bool:
        """Whether `path` is a map that was written with this result. Notes of version 1 list none."""
        return is_plain_file(path) if self.version == 1 else path.is_file() and file_digest(path) in self.maps

    def is_still_failed(self, segmentation: Segmentation) -> bool:
        """Whether the result was a failure, and no structure of `segmentation` has another number of voxels."""
        # Saving a file again may crop it, turn its axes and renumber its segments.
        voxel, record = voxel_volume(segmentation.layers[0]), self.record
        if record.status is not Status.FAILED:
            return False
        return _counts(measure_segments(segmentation, {}), voxel) == _counts(record.measures, self.voxel or voxel)

    def current(self, output: Path, channels: Sequence[Path] = ()) -> Record:
        """The record of the file as it is now. `channels` says where its scan is, if that may have moved."""
        record = replace(self.record, output=str(output), resumed=True)
        if (review := self.review(output)) is not None:
            return self._reviewed(record, review)
        try:
            if not self.is_changed(output):
                return record
            if not self.listed:
                return replace(record, message=_EDITED)
            check_confined(output.parent, [output])
            segmentation = read_result(output, channels or record.channels, record.measures)
        except InputError as error:
            message = f"{error}; {UNREADABLE}"
            return replace(record, status=Status.ERROR, message=message, measures=(), failure_code=None, assessments=())
        if self.is_still_failed(segmentation):
            return record
        names = {measure.value: measure.name for measure in record.measures}  # which a label map cannot hold
        measures = tuple(
            measure._replace(name=segment.name or names.get(segment.value, measure.name))
            for measure, segment in zip(measure_segments(segmentation, {}), segmentation.segments, strict=True)
        )
        return replace(record, status=Status.OK, message=_EDITED, measures=measures, failure_code=None, assessments=())

    def _reviewed(self, record: Record, review: Review) -> Record:
        """An edited segment loses its estimate. A failure stands until a person has vouched for the whole result."""
        assessments = tuple(self.assessment_at(None if own.edited else own.origin) for own in review)
        measures = tuple(Measure(*own[:3], found.dice) for own, found in zip(review, assessments, strict=True))
        is_edited = any(own.edited for own in review) or len(review) != len(record.measures)
        completed = tuple(own.completed for own in review)
        record = replace(record, measures=measures, assessments=assessments, completed=completed)
        if record.status is Status.FAILED and not record.is_completed:
            return record
        return replace(record, status=Status.OK, message=_CORRECTED if is_edited else "", failure_code=None)


def read_note(output: Path) -> Note | None:
    """The note on the result at `output`, or None if there is none or it is damaged."""
    path = _note_path(output)
    if not result_exists(output) or os.path.islink(path.parent):  # noqa: PTH114 (it never raises)
        return None
    pending = _read(path.with_suffix(".pending"))
    return pending if pending and not pending.is_changed(output) else _read(path)


def notes_in(folder: Path) -> dict[Path, Note]:
    """The note on each result in `folder` that is no link."""
    stored = filter(None, map(_read, sorted((folder / NOTES_FOLDER).glob("[!.]*"))))
    outputs = {folder / Path(note.record.output).name for note in stored}
    return {output: note for output in sorted(outputs) if not os.path.islink(output) and (note := read_note(output))}  # noqa: PTH114


@contextmanager
def pending_note(note: Note, output: Path, staging: Path) -> Iterator[None]:
    """Store the note on a result that the block puts in place, by way of the result's `staging` folder.

    Meanwhile both the old note and the new one exist, so a killed run leaves the right one for either file.
    """
    check_notes_folder(output.parent)
    path = _note_path(output)
    with writing(output):
        (staging / path.name).write_text(json.dumps(asdict(note)), "utf-8")
        path.parent.mkdir(exist_ok=True)
    put_in_place(staging / path.name, path.with_suffix(".pending"))
    yield
    put_in_place(path.with_suffix(".pending"), path)


def forget(output: Path) -> None:
    """Delete the note on a result that something else has replaced, and its review."""
    with writing(output):
        for suffix in (".json", ".pending", REVIEW.manifest):
            _note_path(output).with_suffix(suffix).unlink(missing_ok=True)


def forget_review(output: Path) -> None:
    """Delete the review of a result that was made again, perhaps to the very same bytes."""
    if is_plain_file(path := review_path(output)) and not path.parent.is_symlink():
        with writing(output):
            path.unlink()


def review_path(output: Path) -> Path:
    """Where the review of a result is stored."""
    return _note_path(output).with_suffix(REVIEW.manifest)


def check_notes_folder(folder: Path) -> None:
    """Refuse a link or a file where the notes on the results in `folder` would go."""
    if os.path.islink(notes := folder / NOTES_FOLDER) or is_plain_file(notes):  # noqa: PTH114 (it never raises)
        raise InputError(f"{notes}: must be an ordinary folder, for the notes on these results; delete it")


def is_plain_file(path: Path) -> bool:
    """Whether `path` is a file and no link."""
    return os.path.isfile(path) and not path.is_symlink()  # noqa: PTH113 (it never raises)


def _note_path(output: Path) -> Path:
    digest = hashlib.sha256(output.name.encode("utf-8", "surrogatepass")).hexdigest()
    return output.parent / NOTES_FOLDER / f"{digest[:16]}.json"


def _read(path: Path) -> Note | None:
    try:
        fields = read_json(path) if is_plain_file(path) else {}
        stored = fields["record"]
        measures = tuple(
            Measure(int(value), str(name), float(volume), None if reliability is None else float(reliability))
            for value, name, volume, reliability in stored["measures"]
        )
        scan, output, message = (str(stored[key]) for key in ("scan", "output", "message"))
        channels = tuple(map(str, stored.get("channels", ())))
        record = Record(scan, output, Status(stored["status"]), message, measures=measures, channels=channels)
        record = replace(record, assessments=tuple(map(Assessment.from_json, stored.get("assessments", ()))))
        if series := stored.get("series"):
            record = replace(record, series=str(series))
        if stored.get("failure_code") in list(FailureCode):  # a later version may know more
            record = replace(record, failure_code=FailureCode(stored["failure_code"]))
        if unit := stored.get("unit"):
            record = replace(record, unit=SizeUnit(str(unit["symbol"]), float(unit["per_millilitre"])))
        note = Note(record, str(fields["file"]), str(fields["scan"]))
        if "version" not in fields:
            return replace(note, places=(str(real_path(scan)),) if Path(scan).is_absolute() else (), version=1)
        return replace(
            note,
            places=tuple(map(str, fields["places"])),
            recipe=Recipe(**fields["recipe"]) if fields["recipe"] else None,
            maps=tuple(map(str, fields["maps"])),
            voxel=float(fields["voxel"] or 0),
            listed=bool(fields["listed"]),
            guarded=bool(fields["guarded"]),
        )
    except (OSError, ValueError, LookupError, TypeError, OverflowError):
        return None


def _counts(measures: tuple[Measure, ...], voxel: float) -> list[float]:
    return sorted(round(1000 * measure.volume_ml / voxel, 0) for measure in measures if measure.volume_ml)
