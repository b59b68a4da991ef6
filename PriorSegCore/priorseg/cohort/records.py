"""What became of each scan. These types import without numba, so that Slicer's own process can hold them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import SimpleITK as sitk

    from priorseg.progress import Progress
    from priorseg.segmentation import Segment, Segmentation

    Work = Callable[[sitk.Image, Progress], "Outcome"]


@dataclass(frozen=True)
class Outcome:
    """What a method made of one scan.

    `summary` has lines for the user. `maps` holds further images by name; several become the components of one.
    `failure` says why the result must not be trusted, if so.
    """

    segmentation: Segmentation
    summary: Sequence[str]
    notes: Sequence[str] = ()
    maps: Mapping[str, Sequence[sitk.Image]] = field(default_factory=dict)
    failure: str | None = None
    reliability: dict[Segment, float] = field(default_factory=dict)


class Status(StrEnum):
    """A result that is FAILED was written but must not be trusted. After an ERROR there is no new result."""

    OK = "ok"
    FAILED = "failed"
    ERROR = "error"


class Measure(NamedTuple):
    """One segment of a result."""

    value: int
    name: str
    millilitres: float
    reliability: float | None


@dataclass(frozen=True)
class Record:
    """One scan's fate. `message` gives the cause of a failure or an error. `resumed` says that it was not run again."""

    scan: str
    output: str
    status: Status
    message: str = ""
    summary: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    measures: tuple[Measure, ...] = ()
    resumed: bool = False
