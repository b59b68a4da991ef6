"""Review a folder of results: list them in order, open one with what is known of it, and save it back."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import Assessment
from priorseg.cohort.fingerprints import scan_digest
from priorseg.cohort.ledger import staged_correction
from priorseg.cohort.notes import Note, check_notes_folder, is_plain_file, read_note, review_path
from priorseg.cohort.records import NOTES_FOLDER, TABLE, CohortRun, Measure, Record, Status, is_accepted
from priorseg.cohort.result_files import measure_segments, read_result, result_digest
from priorseg.cohort.reviews import Review, ReviewedSegment, write_review
from priorseg.cohort.table import errors_in_table, list_results, write_table
from priorseg.cohort.worklist import Worklist, urgency
from priorseg.errors import InputError
from priorseg.evaluation.segment_masks import SegmentMask, SegmentMasks
from priorseg.geometry.grids import image_like
from priorseg.io.label_maps import smallest_type
from priorseg.io.manifests import WORKLIST, read_json, write_json
from priorseg.io.outputs import real_path
from priorseg.segments.segmentation import Segment, Segmentation


@dataclass(frozen=True)
class OpenedResult:
    """A result, with the method's `assessments` of its segments, and those that a person has `edited` or `completed`.

    `known` has the marks that were saved with a segment, and `first_names` what the method called it. A result that
    another program has changed has neither, and no assessments.
    """

    segmentation: Segmentation
    assessments: dict[Segment, Assessment]
    edited: frozenset[Segment]
    completed: frozenset[Segment]
    known: dict[Segment, str]
    first_names: dict[Segment, str]


def read_worklist(folder: Path, listed: Sequence[Record] | None = None) -> Worklist:
    """The results in `folder`, and where the user was among them. `listed` spares reading a table that is at hand."""
    listed = list_results(folder, errors_in_table(folder)) if listed is None else listed
    results = [(record, read_note(Path(record.output))) for record in listed if record.status is not Status.ERROR]
    results.sort(key=lambda pair: urgency(pair[1].record if pair[1] else pair[0]))
    errors = tuple(record for record in listed if record.status is Status.ERROR)
    return Worklist(folder, tuple(record for record, _ in results), errors).at(_remembered(folder))


def remember(record: Record) -> None:
    """Store that the user is at this result. A folder that may only be read can still be looked through."""
    output = Path(record.output)
    with suppress(InputError):
        check_notes_folder(output.parent)
        write_json(WORKLIST.header() | {"current": output.name}, output.parent / NOTES_FOLDER / WORKLIST.manifest)


def current_record(record: Record) -> Record:
    """The record as its result is now, with the new place of a scan that was moved together with the results."""
    output = Path(record.output)
    if (note := read_note(output)) is None:
        raise InputError(f"{output}: is gone, or is no longer among the results of its folder")
    channels = [Path(channel) for channel in record.channels]
    if channels and not os.path.exists(channels[0]) and len(note.places) > 1:  # noqa: PTH110 (it never raises)
        first = Path(os.path.normpath(real_path(output.parent) / note.places[1]))
        moved = [first, *(first.with_name(other.name) for other in channels[1:])]
        if all(map(os.path.exists, moved)) and scan_digest(moved) == note.scan:
            channels = moved
    return replace(note.current(output, channels), channels=tuple(map(str, channels)))


def open_result(record: Record) -> OpenedResult:
    """Read the result of a `current_record`, with the names and the empty segments that a label map cannot hold."""
    output = Path(record.output)
    note = read_note(output)
    review = note.review(output) if note else None
    measures = record.measures if review is None else [Measure(*own[:3], None) for own in review]
    segmentation = _restored(read_result(output, record.channels, measures), measures)
    places = dict(zip(segmentation.segments, _places(segmentation.segments, measures), strict=True))
    known = {segment: index for segment, index in places.items() if index is not None}
    if note is None or review is None:
        found = {segment: record.assessed_measures[index][1] for segment, index in known.items()}
        marks, names = {}, {}
    else:
        marks = {segment: review[index] for segment, index in known.items()}
        found = {segment: note.assessment_at(own.origin) for segment, own in marks.items()}
        names = {index: own.name for index, own in enumerate(note.record.measures)}
    return OpenedResult(
        segmentation,
        {segment: own for segment, own in found.items() if own != Assessment()},
        frozenset(segment for segment, own in marks.items() if own.edited),
        frozenset(segment for segment, own in marks.items() if own.completed),
        {segment: own.known for segment, own in marks.items() if own.known},
        {segment: names[own.origin] for segment, own in marks.items() if own.origin in names},
    )


def save_review(
    record: Record,
    segmentation: Segmentation,
    completed: Sequence[bool],
    errors: Sequence[Record] = (),
    known: Sequence[str] = (),
) -> CohortRun:
    """Replace the result of `record` and bring the table up to date. `completed` has an entry for each segment.

    No later run replaces the result unless it is told to overwrite. The run that is returned has its new record.
    `errors` are scans without a result, whose rows are to stay in the table as those that it has already do.
    `known`, if given, has the marks of each segment, which `open_result` gives back.
    """
    output = Path(record.output)
    check_notes_folder(output.parent)
    record, note = current_record(record), read_note(output)
    assert note is not None
    segmentation, review = _reviewed(note, record, segmentation, completed)
    if known:
        review = tuple(own._replace(known=marks) for own, marks in zip(review, known, strict=True))
    failed = note.record.status is Status.FAILED and not is_accepted([own.volume_ml for own in review], completed)
    with staged_correction(segmentation, record, failed) as temporary:
        write_review(review_path(output), result_digest(temporary), review, result_digest(output))
    unread = {own.scan: own for own in (*errors_in_table(output.parent), *errors) if own.status is Status.ERROR}
    run = write_table(output.parent, list(unread.values()), output.parent / TABLE)
    return replace(run, records=[current_record(record)])


def _reviewed(
    note: Note, record: Record, segmentation: Segmentation, completed: Sequence[bool]
) -> tuple[Segmentation, Review]:
    """The segmentation with the label values that its file has, and how each segment compares with that file."""
    output = Path(record.output)
    before = open_result(record)
    old, earlier = before.segmentation.segments, note.review(output)
    places = _places(segmentation.segments, [Measure(own.value, own.title, 0.0, None) for own in old])
    segmentation = _with_values(segmentation, [None if index is None else old[index].value for index in places])
    if earlier is not None:
        stored = _places(old, [Measure(*own[:3], None) for own in earlier])
        origins = [None if index is None else earlier[index].origin for index in stored]
    else:  # what the method thought says nothing of a file that another program has changed
        origins = [None] * len(old) if note.is_changed(output) else _places(old, note.record.measures)
    masks, old_masks = SegmentMasks(segmentation), SegmentMasks(before.segmentation)
    review = []
    for segment, measure, index, done in zip(
        segmentation.segments, measure_segments(segmentation, {}), places, completed, strict=True
    ):
        edited = index is None or old[index] in before.edited or _differ(masks.get(segment), old_masks.get(old[index]))
        review.append(ReviewedSegment(*measure[:3], done, edited, None if index is None else origins[index]))
    return segmentation, tuple(review)


def _places(segments: Sequence[Segment], measures: Sequence[Measure]) -> list[int | None]:
    """Which of the measures each segment is: by name and value, or else by name, or else, as if renamed, by value."""
    places: list[int | None] = [None] * len(segments)
    for by_name, by_value in (True, True), (True, False), (False, True):
        free = [index for index in range(len(measures)) if index not in places]
        for number, segment in enumerate(segments):
            for index in free if places[number] is None else ():
                value, name = measures[index][:2]
                if (not by_name or name == segment.title) and (not by_value or value == segment.value):
                    places[number] = index
                    free.remove(index)
                    break
    return places


def _restored(segmentation: Segmentation, measures: Sequence[Measure]) -> Segmentation:
    """With the names of the `measures` where a segment has none, and a segment for each that is empty."""
    named = [Segment(own.value, None if own.name == Segment(own.value).title else own.name) for own in measures]
    ranked = []
    for segment, index in zip(segmentation.segments, _places(segmentation.segments, measures), strict=True):
        own = segment if index is None else replace(segment, name=segment.name or named[index].name)
        ranked.append((len(measures) if index is None else index, own))
    taken, values = {index for index, _ in ranked}, {segment.value for _, segment in ranked}
    for index, own in enumerate(named):
        if index not in taken and own.value not in values and not measures[index].volume_ml:
            ranked.append((index, own))
            values.add(own.value)
    segments = tuple(segment for _, segment in sorted(ranked, key=lambda pair: pair[0]))
    pixel = smallest_type(list(values), "the result")
    layers = tuple(  # a brush must be able to put an empty segment's value into the layer
        layer if np.can_cast(pixel, voxels.dtype) else image_like(voxels.astype(pixel), layer)
        for layer, voxels in zip(segmentation.layers, map(sitk.GetArrayViewFromImage, segmentation.layers), strict=True)
    )
    return Segmentation(layers, segments)


def _with_values(segmentation: Segmentation, wanted: Sequence[int | None]) -> Segmentation:
    """An editor renumbers a segment that it moves to another layer, and in a label map the value is all it has."""
    taken = {*wanted, *(segment.value for segment in segmentation.segments)}
    free = (value for value in count(1) if value not in taken)
    values = [
        value or (next(free) if segment.value in wanted else segment.value)
        for segment, value in zip(segmentation.segments, wanted, strict=True)
    ]
    segments = tuple(replace(own, value=value) for own, value in zip(segmentation.segments, values, strict=True))
    if segments == segmentation.segments or len({(own.layer, own.value) for own in segments}) < len(segments):
        return segmentation
    stored = list(map(sitk.GetArrayViewFromImage, segmentation.layers))
    layers = [voxels.astype(np.promote_types(voxels.dtype, smallest_type(values, "the result"))) for voxels in stored]
    for own, value in zip(segmentation.segments, values, strict=True):
        if value != own.value:
            layers[own.layer][stored[own.layer] == own.value] = value
    return Segmentation(tuple(image_like(voxels, segmentation.layers[0]) for voxels in layers), segments)


def _differ(first: SegmentMask | None, second: SegmentMask | None) -> bool:
    if first is None or second is None:
        return first is not second
    moved = second.on(first.grid)
    if moved.mask is second.mask:  # on one grid, both are cut to their boxes
        return not (np.array_equal(first.start, moved.start) and np.array_equal(first.mask, moved.mask))
    return not np.array_equal(np.argwhere(first.mask) + first.start, np.argwhere(moved.mask) + moved.start)


def _remembered(folder: Path) -> str:
    """The name of the result at which the user was. The place is only a help, so one that cannot be read is none."""
    path = folder / NOTES_FOLDER / WORKLIST.manifest
    with suppress(InputError), WORKLIST.reading(path):
        if is_plain_file(path):
            WORKLIST.check(fields := read_json(path), path)
            return str(fields["current"])
    return ""
