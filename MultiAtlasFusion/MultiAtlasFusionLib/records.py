"""What the calls on libraries and on folders of scans return. Both Slicer and the worker can import this."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from priorseg.cohort.records import Record
from priorseg.cohort.worklist import Worklist
from priorseg.library.records import LearningReport
from priorseg_slicer.payload import ScanData, SegmentationData, VolumeData


@dataclass(frozen=True)
class BuildResult:
    """The new library's folder, and the names of its cases."""

    folder: Path
    cases: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class RemovalResult:
    """The `cases` that are left, and whether the networks were deleted, as they had learned from one that is gone."""

    cases: tuple[str, ...]
    isRetired: bool


@dataclass(frozen=True)
class LearningState:
    """What a library has learned, and whether there is a PyTorch to learn more with."""

    report: LearningReport
    hasPyTorch: bool


@dataclass(frozen=True)
class CaseInfo:
    """One case of a library. `problems` are reasons to look at it. `link` is where it lies, if not in the folder.

    A case that is `presegmented` teaches only if it is `completed`.
    """

    name: str
    presegmented: bool
    problems: tuple[str, ...] = ()
    link: str | None = None
    completed: bool = False


@dataclass(frozen=True)
class FolderResult:
    """A record for each scan, in the order of the results' names, and the CSV file that holds their figures.

    `listed` has all that this table lists, the results of earlier runs included. `worklist` orders them for review.
    """

    records: tuple[Record, ...]
    table: Path
    notes: tuple[str, ...]
    listed: tuple[Record, ...]
    worklist: Worklist


@dataclass(frozen=True)
class SegmentState:
    """What a review has made of a segment. `known` is its tag of marked voxels, and `firstName` the method's for it."""

    edited: bool
    completed: bool
    known: str
    firstName: str


@dataclass(frozen=True)
class StoredResult:
    """A result of a folder with its scan, and the state of each segment."""

    record: Record
    scan: ScanData
    labels: SegmentationData
    confidence: VolumeData | None
    states: tuple[SegmentState, ...]


@dataclass(frozen=True)
class Headline:
    """A method's mean Dice on some `cases`, with its 95% interval, which is NaN for fewer than three people."""

    method: str
    cases: int
    dice: float
    low: float
    high: float
    worst: float


@dataclass(frozen=True)
class ValidationResult:
    """The page, and its first figures. `troubles` names the cases that failed or could not be tested."""

    report: Path
    cases: int
    people: int
    headlines: tuple[Headline, ...]
    troubles: tuple[str, ...]
    notes: tuple[str, ...]
