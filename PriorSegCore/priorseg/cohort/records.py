"""What became of each scan. These types import without numba, so that Slicer's own process can hold them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from priorseg.assessment import Assessment
from priorseg.geometry.size_units import MILLILITRES, SizeUnit
from priorseg.result import FailureCode

TABLE, NOTES_FOLDER = "volumes.csv", ".priorseg"  # in a folder of results
OVERWRITE_HINT = "to replace it, use --overwrite"
RESUME_HINT = "do not resume"


class Status(StrEnum):
    """A result that is FAILED was written but must not be trusted. After an ERROR there is no new result."""

    OK = "ok"
    FAILED = "failed"
    ERROR = "error"


class Measure(NamedTuple):
    """One segment of a result, with its volume and its estimated Dice, if that is known."""

    value: int
    name: str
    volume_ml: float
    reliability: float | None


@dataclass(frozen=True)
class Record:
    """What became of one scan of a cohort.

    Attributes
    ----------
    scan, output
        The scan's path as it was given, and that of its result.
    status
        "ok", or "failed" for a result that was written but must not be trusted, or "error" if there is no new result.
    message
        The cause of a failure or an error.
    summary, notes
        As in `Result`.
    measures
        For each segment, its `value`, `name`, `volume_ml` and `reliability`, which is None if unknown.
    resumed
        Whether the result is that of an earlier run.
    channels
        The absolute path of each of the scan's files.
    unit
        The unit in which to show the sizes, since a 2D image or a picture has no volume.
    series
        The choice among the scan's DICOM series.
    assessments
        For each of the measures, the range of its reliability and any concerns. A corrected segment has none.
    failure_code
        The kind of failure, such as "poor-match". It is None unless the status is "failed".
    completed
        For each of the measures, whether a person has checked it. It is empty unless a review was saved from Slicer.
    """

    scan: str
    output: str
    status: Status
    message: str = ""
    summary: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    measures: tuple[Measure, ...] = ()
    resumed: bool = False
    channels: tuple[str, ...] = ()
    unit: SizeUnit = MILLILITRES
    series: str | None = None
    failure_code: FailureCode | None = None
    assessments: tuple[Assessment, ...] = ()
    completed: tuple[bool, ...] = ()

    @property
    def is_completed(self) -> bool:
        """Whether a person has checked every segment that is not empty."""
        return is_accepted([measure.volume_ml for measure in self.measures], self.completed)

    @property
    def assessed_measures(self) -> list[tuple[Measure, Assessment]]:
        """Each measure with its assessment, which is bare if there is none."""
        bare = [Assessment(measure.reliability) for measure in self.measures]
        return list(zip(self.measures, self.assessments if len(self.assessments) == len(bare) else bare, strict=True))


def is_accepted(volumes: Sequence[float], completed: Sequence[bool]) -> bool:
    """Whether a person has vouched for a whole result: some segment is completed, and so is each that is not empty."""
    return any(completed) and all(done or not volume for volume, done in zip(volumes, completed, strict=True))


@dataclass(frozen=True)
class CohortRun:
    """A record for each scan of a run, and the rows of the folder's table, which has those of earlier runs too.

    `table` is the file that got them. `notes` say so if that is not the file that was asked for.
    """

    records: Sequence[Record]
    listed: Sequence[Record] = ()
    table: Path | None = None
    notes: Sequence[str] = ()
