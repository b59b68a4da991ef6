"""What a person made of one result: a small JSON file beside its note."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from priorseg.io.manifests import REVIEW, read_json, write_json


class ReviewedSegment(NamedTuple):
    """A segment as it was saved. `origin` is its place among the method's own segments, or None for a new one.

    It is `edited` if its voxels are no longer those that the method gave it. `known` says which of its voxels were
    marked in 3D, as the text that Slicer's segment holds.
    """

    value: int
    name: str
    volume_ml: float
    completed: bool
    edited: bool
    origin: int | None
    known: str = ""


Review = tuple[ReviewedSegment, ...]


def read_review(path: Path, digest: str) -> Review | None:
    """The review, stored at `path`, of the result's file that has this digest. None if there is none or it is damaged.

    Raises `InputError` for one from a later version, which must not pass for a result that nobody has looked at.
    """
    return _read(path).get(digest)


def write_review(path: Path, digest: str, review: Review, digest_before: str) -> None:
    """Store the review of a file that is about to replace the one with `digest_before`.

    That one's review stays too, so a killed program leaves the right one for either file.
    """
    kept = {key: own for key, own in _read(path).items() if key == digest_before}
    files = {key: [segment._asdict() for segment in own] for key, own in (kept | {digest: review}).items()}
    write_json(REVIEW.header() | {"files": files}, path)


def _read(path: Path) -> dict[str, Review]:
    if not os.path.isfile(path) or path.is_symlink():  # noqa: PTH113 (it never raises)
        return {}
    fields = None
    with suppress(OSError, ValueError):
        fields = read_json(path)
    if not isinstance(fields, dict) or fields.get("format") != REVIEW.name or type(fields.get("version")) is not int:
        return {}
    REVIEW.check(fields, path)
    try:
        return {digest: tuple(map(_segment, own)) for digest, own in fields["files"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return {}


def _segment(fields: dict[str, Any]) -> ReviewedSegment:
    return ReviewedSegment(
        int(fields["value"]),
        str(fields["name"]),
        float(fields["volume_ml"]),
        bool(fields["completed"]),
        bool(fields["edited"]),
        None if fields["origin"] is None else int(fields["origin"]),
        str(fields.get("known", "")),
    )
