"""The rules of a folder of results: which are kept, which are made again, and how one is replaced."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import notes_on_concerns
from priorseg.cohort.fingerprints import Recipe, file_digest, sampled_scan_digest, scan_digest
from priorseg.cohort.notes import Note, check_notes_folder, forget, forget_review, pending_note, read_note
from priorseg.cohort.records import OVERWRITE_HINT, RESUME_HINT, Record, Status
from priorseg.cohort.result_files import (
    Entry,
    check_distinct,
    check_result_name,
    is_locked,
    is_mask_folder,
    measure_segments,
    place_result,
    read_result,
    result_digest,
    result_exists,
)
from priorseg.cohort.table import table_in, write_table
from priorseg.errors import InputError
from priorseg.evaluation.segment_masks import voxel_volume
from priorseg.geometry.grids import composed, map_indices
from priorseg.io import write_image, write_segmentation
from priorseg.io.formats import WRITABLE, ResultFormat, is_picture
from priorseg.io.images import header_notes, scan_size_unit
from priorseg.io.outputs import atomic_paths, check_file_name, check_places, real_path, staged
from priorseg.io.segmentations import is_dicom_outline
from priorseg.result import Result
from priorseg.segments.segmentation import Segmentation


@dataclass(frozen=True)
class Ledger:
    """How this run treats the results in `folder`, which it makes by `recipe`.

    Without a recipe, the folder is no folder of results: its files are simply replaced, and only a failure is noted.
    `is_named` says that the user gave the result's own file name, and `is_guided` that it began as a person's drawing.
    """

    folder: Path
    recipe: Recipe | None
    resume: bool = False
    overwrite: bool = False
    is_named: bool = False
    is_guided: bool = False

    def check(self, entries: Sequence[Entry]) -> None:
        """Refuse, before any work, to resume results that were made with other settings and not reviewed since."""
        if self.recipe:
            check_notes_folder(self.folder)
        if self.overwrite or not self.resume:
            return
        for entry in entries:
            notes = [(output, note) for output in _existing(entry) if (note := read_note(output))]
            if notes and all(self._has_other_settings(note) and note.review(output) is None for output, note in notes):
                raise InputError(
                    f"{notes[0][0]}: was made with other settings; choose another folder, or {RESUME_HINT}"
                )

    def scan_digest(self, entry: Entry) -> str:
        """What `earlier` and `store` know the scan by, or "" outside a folder of results."""
        return scan_digest(entry.scan.channels) if self.recipe else ""

    def earlier(self, entry: Entry, scan: str) -> Record | None:
        """The record of a result that stays, or None if the scan has to be run.

        Raises `InputError` if a file is in the way that must not be replaced.
        """
        if entry.format is not ResultFormat.MASKS:
            check_file_name(entry.output)
        results = self._own_results(entry, scan)
        for output in results:
            if kept := self._protected(entry, scan, output):
                return kept
        if self.resume and results and (note := read_note(results[0])) and self._is_done(entry, scan, note, results[0]):
            return _kept(entry, note, results[0])
        check_result_name(entry.output)
        for path in entry.maps.values():
            check_replaceable(path, self.overwrite)
        return None

    def store(self, entry: Entry, scan: str, result: Result) -> Record:
        """Write a result with its maps and its note. Nothing is replaced until all of them are whole."""
        output = self._destination(entry, scan, result)
        record = self._record(entry, output, result)
        with ExitStack() as stack:
            files = {path: stack.enter_context(staged(path)) for path in (*entry.maps.values(), output)}
            _write(entry, result, output, files, self.is_guided)
            if result.failure and entry.format and entry.format.is_dicom:
                record = _as_written(record, files[output])
            if kept := self._protected(entry, scan, output):  # it may have been corrected during the work
                return kept
            if self.recipe or result.failure or read_note(output):
                note = self._note(entry, scan, record, result, files)
                staging = files[output].parent
                if self._is_unknown(output):
                    if note.is_changed(output):
                        return self._adopt(entry, note, result, output, staging)
                    del files[output]  # it is this very result, perhaps read-only
                stack.enter_context(pending_note(note, output, staging))
            for path, temporary in files.items():
                place_result(temporary, path)
        forget_review(output)
        if self.overwrite:
            self._forget_other_corrections(entry, scan, output)
        return record

    def _forget_other_corrections(self, entry: Entry, scan: str, output: Path) -> None:
        """A correction in another format would outrank the new result."""
        for other in self._own_results(entry, scan):
            note = read_note(other)
            if other != output and note and _is_users(note, other):
                forget(other)

    def _own_results(self, entry: Entry, scan: str) -> list[Path]:
        """The entry's results, the latest first. A file under another name than its own may be another scan's."""
        return [
            output
            for output in _existing(entry)
            if output == entry.output or not (note := read_note(output)) or self._is_from(entry, scan, note)
        ]

    def _destination(self, entry: Entry, scan: str, result: Result) -> Path:
        """A resumed result keeps its name, so that no stale one stays beside it."""
        if isinstance(result.output, Segmentation) and len(result.output.layers) > 1:
            return entry.layered or entry.output
        results = self._own_results(entry, scan) if self.resume else []
        return results[0] if results else entry.output

    def _protected(self, entry: Entry, scan: str, output: Path) -> Record | None:
        """The record of a result that the user has corrected, reviewed or made read-only, or None for any other."""
        if self.overwrite:
            return None
        if self.recipe is None or (note := read_note(output)) is None:
            if not self._is_unknown(output):
                check_replaceable(output, overwrite=False)
            return None
        if not self._is_from(entry, scan, note):
            raise InputError(f"{output} was made from another scan of this name, so it is kept; {OVERWRITE_HINT}")
        is_reviewed = note.review(output) is not None
        if is_reviewed:
            reason = "was reviewed"
        elif note.is_changed(output):
            reason = "was changed since it was written"
        elif is_locked(output):
            reason = "is read-only"
        else:
            return None
        if not _has_scan(entry, scan, note):
            raise InputError(f"{output} {reason}, so it is kept, but its scan has changed; {OVERWRITE_HINT}")
        if self._has_other_settings(note) and not is_reviewed:  # as a library grows, the rest is run again
            raise InputError(f"{output} {reason}, so it is kept, but it had other settings; {OVERWRITE_HINT}")
        record = _kept(entry, note, output)
        is_corrected = is_reviewed or (note.is_changed(output) and record.status is Status.OK)
        if self.resume and (is_corrected or self._is_done(entry, scan, note, output)):
            return record
        return replace(record, notes=(*record.notes, f"{output.name} {reason}, so it is kept; {OVERWRITE_HINT}"))

    def _is_done(self, entry: Entry, scan: str, note: Note, output: Path) -> bool:
        if not (self.recipe and note.recipe and note.scan == scan and not note.is_changed(output)):
            return False
        is_current = (note.recipe.options, note.recipe.contents) == (self.recipe.options, self.recipe.contents)
        return is_current and (not entry.needs_maps or all(map(note.has_map, entry.maps.values())))

    def _has_other_settings(self, note: Note) -> bool:
        return bool(self.recipe and note.recipe and not self.recipe.has_settings_of(note.recipe))

    def _is_from(self, entry: Entry, scan: str, note: Note) -> bool:
        """Whether the result is that of this scan, which may have been either changed or moved."""
        return not set(note.places).isdisjoint(self._places(entry)) or _has_scan(entry, scan, note)

    def _is_unknown(self, output: Path) -> bool:
        """Whether a file of unknown origin has the result's name, which the user did not choose to have replaced."""
        if self.overwrite or (self.is_named and not self.resume):
            return False
        return result_exists(output) and read_note(output) is None

    def _adopt(self, entry: Entry, note: Note, result: Result, output: Path, staging: Path) -> Record:
        """Keep a file of unknown origin. To resume is to take it as a correction of the result that `note` is on."""
        if not self.resume:
            raise InputError(f"{output} was not written by a run into this folder, so it is kept; {OVERWRITE_HINT}")
        if (record := _kept(entry, note, output)).status is Status.ERROR:
            return record
        if not (is_picture(output) or _is_on_grid(read_result(output, entry.scan.channels).layers[0], _grid(result))):
            raise InputError(f"{output} does not lie on its scan as that is now, but is kept; {OVERWRITE_HINT}")
        with pending_note(replace(note, maps=()), output, staging):
            return record

    def _record(self, entry: Entry, output: Path, result: Result) -> Record:
        record = entry.record(output, Status.OK, "")
        if result.failure:
            record = replace(
                record, status=Status.FAILED, message=str(result.failure), failure_code=result.failure.code
            )
        left_out = [f"left out case {name}: {reason}" for name, reason in result.figures.get("left_out", {}).items()]
        notes = (*record.notes, *header_notes(entry.scan.channels[0]), *left_out, *result.notes)
        notes += tuple(notes_on_concerns(result.assessed or {})) if result.failure is None else ()
        unit = scan_size_unit(_grid(result), entry.scan.channels[0], entry.scan.series)
        record = replace(record, summary=tuple(result.summary), notes=notes)
        if isinstance(result.output, Segmentation) and self._is_listed(result):
            measures, assessments = measure_segments(result.output, result.reliability), result.assessments
            return replace(record, measures=measures, unit=unit, assessments=tuple(assessments.values()))
        return record

    def _note(self, entry: Entry, scan: str, record: Record, result: Result, files: Mapping[Path, Path]) -> Note:
        return Note(
            record,
            file=result_digest(files[Path(record.output)]),
            scan=scan or scan_digest(entry.scan.channels),
            places=self._places(entry),
            recipe=self.recipe,
            maps=tuple(file_digest(files[path]) for path in entry.maps.values()),
            voxel=voxel_volume(_grid(result)),
            listed=self._is_listed(result),
            guarded=self.recipe is not None,
        )

    def _is_listed(self, result: Result) -> bool:
        return isinstance(result.output, Segmentation) and bool(self.recipe or result.failure)

    def _places(self, entry: Entry) -> tuple[str, ...]:
        places = [str(real_path(entry.scan.channels[0]))]
        with suppress(ValueError):  # on another drive
            places.append(Path(os.path.relpath(places[0], real_path(self.folder))).as_posix())
        return tuple(places)


def is_in_results_folder(output: Path) -> bool:
    """Whether a file that the user has named lies among a cohort's results."""
    return bool((note := read_note(output)) and note.guarded) or table_in(output.parent) is not None


def check_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse, unless told to `overwrite` it, a file that is read-only or is a corrected result of a cohort."""
    check_result_name(path)
    if overwrite:
        return
    if is_locked(path):
        raise InputError(f"{path} is read-only, so it is kept; {OVERWRITE_HINT}")
    if (note := read_note(path)) and note.guarded and _is_users(note, path):
        reason = "was changed since it was written" if note.is_changed(path) else "was reviewed"
        raise InputError(f"{path} {reason}, so it is kept; {OVERWRITE_HINT}")


def check_outputs(
    paths: Sequence[Path], inputs: Sequence[Path], overwrite: bool, extensions: Sequence[str] = WRITABLE
) -> None:
    """Refuse, before the work, files for `replacing` that cannot be written, must be kept, or are one another."""
    check_places(paths, inputs, extensions)
    check_distinct(paths)
    for path in paths:
        check_replaceable(path, overwrite)


@contextmanager
def staged_outputs(paths: Sequence[Path], overwrite: bool) -> Iterator[dict[Path, Path]]:
    """Where to write each file of a command that keeps no notes. All are then put in place, or none."""
    noted = list(filter(read_note, paths))
    with atomic_paths(paths) as temporaries:
        yield dict(zip(paths, temporaries, strict=True))
        for path in paths:
            check_replaceable(path, overwrite)
    for path in noted:
        forget(path)
        if table := table_in(path.parent):
            write_table(path.parent, [], table)


def _write(entry: Entry, result: Result, output: Path, files: Mapping[Path, Path], is_guided: bool) -> None:
    if isinstance(result.output, Segmentation):
        scan, failed = entry.scan, bool(result.failure)
        write_segmentation(
            result.output,
            files[output],
            format=entry.format,
            like=scan.channels[0],
            series=scan.series,
            failed=failed,
            corrected=is_guided,
        )
    else:
        write_image(result.output, files[output], like=entry.scan.channels[0])
    for name, path in entry.maps.items():
        images = getattr(result, name)
        write_image(composed(images) if isinstance(images, tuple) else images, files[path], like=entry.scan.channels[0])


def _as_written(record: Record, path: Path) -> Record:
    """With the volumes on the scan's own slices, by which a failure is known when it is only saved again."""
    written = measure_segments(read_result(path, record.channels), {})
    pairs = zip(record.measures, written, strict=False)  # a result without segments is written with an empty one
    return replace(record, measures=tuple(own._replace(volume_ml=read.volume_ml) for own, read in pairs))


def _grid(result: Result) -> sitk.Image:
    return result.output.layers[0] if isinstance(result.output, Segmentation) else result.output


def _is_on_grid(saved: sitk.Image, grid: sitk.Image) -> bool:
    """Whether `saved` may be `grid` after an editor has cropped it or turned its axes."""
    corners = map_indices(np.outer((0, 1), np.subtract(saved.GetSize(), 1)), saved, grid)
    is_within = ((corners > -0.5) & (corners < np.subtract(grid.GetSize(), 0.5))).all()
    return bool(is_within) and math.isclose(voxel_volume(saved), voxel_volume(grid), rel_tol=0.01)


def _existing(entry: Entry) -> list[Path]:
    return sorted(filter(result_exists, entry.results), key=os.path.getmtime, reverse=True)


def _is_users(note: Note, output: Path) -> bool:
    """Whether a person's work would be lost with the result."""
    return note.is_changed(output) or note.review(output) is not None


def _has_scan(entry: Entry, scan: str, note: Note) -> bool:
    return note.scan == (sampled_scan_digest(entry.scan.channels) if note.version == 1 else scan)


def _kept(entry: Entry, note: Note, output: Path) -> Record:
    now = note.current(output, entry.scan.channels)
    record = entry.record(output, now.status, now.message)
    record = replace(record, measures=now.measures, assessments=now.assessments, unit=now.unit)
    return replace(record, failure_code=now.failure_code, completed=now.completed, resumed=True)


@contextmanager
def staged_correction(segmentation: Segmentation, record: Record, failed: bool) -> Iterator[Path]:
    """Write what is to replace the result of `record`, in the format that it has. It does so if the block succeeds."""
    output = Path(record.output)
    if is_locked(output):
        raise InputError(f"{output}: is read-only, so it is kept; make it writable")
    scan = next(iter(record.channels), record.scan)
    with staged(output) as temporary:
        write_segmentation(
            segmentation,
            temporary,
            format=_format(output),
            like=scan,
            series=record.series,
            failed=failed,
            corrected=True,
        )
        yield temporary
        place_result(temporary, output)


def _format(output: Path) -> ResultFormat | None:
    if not is_dicom_outline(output):
        return ResultFormat.MASKS if is_mask_folder(output) else None
    from priorseg.io.dicom.headers import SeriesKind
    from priorseg.io.dicom.outlines import outline_kind

    return ResultFormat.RTSTRUCT if outline_kind(output) is SeriesKind.RTSTRUCT else ResultFormat.DICOM_SEG
