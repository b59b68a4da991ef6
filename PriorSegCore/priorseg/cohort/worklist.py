"""The order in which a folder's results are reviewed. This imports quickly, so Slicer's own process can hold it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from priorseg.cohort.records import Record, Status


@dataclass(frozen=True)
class Worklist:
    """A folder's results, the least reliable first.

    The order follows what the method thought of each result, so correcting one does not move it.

    Attributes
    ----------
    folder
        The folder of results.
    records
        The results, as they are now.
    errors
        The scans that have no result, and so cannot be reviewed.
    position
        The index of the record at which the user is, or None before the first step.
    """

    folder: Path
    records: tuple[Record, ...]
    errors: tuple[Record, ...] = ()
    position: int | None = None

    @property
    def current(self) -> Record | None:
        """The record at the `position`."""
        return None if self.position is None else self.records[self.position]

    @property
    def completed(self) -> int:
        """How many results have had all their segments completed."""
        return sum(record.is_completed for record in self.records)

    def following(self) -> int | None:
        """The next other result that is not completed, or None. After the last come those that were passed over."""
        start = 0 if self.position is None else self.position + 1
        indices = (*range(start, len(self.records)), *range(self.position or 0))
        return next((index for index in indices if not self.records[index].is_completed), None)

    def resuming(self) -> int | None:
        """Where to go on: at the `position`, unless that result is completed and another is not."""
        if self.current is not None and not self.current.is_completed:
            return self.position
        choices = (self.following(), self.position, 0 if self.records else None)
        return next((index for index in choices if index is not None), None)

    def index_of(self, name: str) -> int | None:
        """Where the result with this file name is."""
        return next((index for index, own in enumerate(self.records) if Path(own.output).name == name), None)

    def at(self, name: str) -> Worklist:
        """The same results, with the user at the one that has this file name, or nowhere."""
        return replace(self, position=self.index_of(name))


def urgency(record: Record) -> tuple[bool, bool, float]:
    """A key that sorts failed results first, then those with a concern, and each kind by its lowest reliability."""
    known: Sequence[float] = [item.reliability for item in record.measures if item.reliability is not None]
    has_concern = any(own.concerns for own in record.assessments)
    return record.status is not Status.FAILED, not has_concern, min(known, default=math.inf)
