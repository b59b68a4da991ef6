"""How far one segment of a result can be trusted. This imports neither numba nor SimpleITK, as `result` does not."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from priorseg.segments.segmentation import Segment

__all__ = ["Assessment", "Concern", "ConcernCode"]


class ConcernCode(StrEnum):
    """The kinds of reason for which a structure is doubted. The wording of a reason may change; these do not."""

    CUT_OFF = "cut-off"
    """The field of view ends within it, or before it, so its size is not the whole structure's."""
    ABSENT = "absent"
    """It was not found, or the scan does not show it where it was outlined."""
    UNUSUAL_SIZE = "unusual-size"
    """It is far larger or smaller than in the library's cases."""
    UNUSUAL_LOOK = "unusual-look"
    """What was outlined does not look as the structure does in the library's cases."""
    TWO_PLACES = "two-places"
    """Another place is about as likely."""
    HARD_TO_PLACE = "hard-to-place"
    """It looks as usual, but the library's cases disagree on it, or found it only together."""


class Concern(NamedTuple):
    """A reason to doubt a structure: a `code` for programs, and for people a `text` that follows its name."""

    code: ConcernCode
    text: str


@dataclass(frozen=True)
class Assessment:
    """What a method thinks of one of its segments.

    Attributes
    ----------
    dice
        The Dice to expect against a correct outline, or None if that cannot be known.
    range
        The lowest and highest Dice to expect in nine results of ten, or None.
    concerns
        Why it is doubted, if it is. Each has a `code` and a `text`.

    Examples
    --------
    >>> import priorseg
    >>> result = priorseg.segment(priorseg.read_image("scan.nii.gz"), priorseg.open_library("cases"))
    >>> first, *others = result.assessments.values()
    >>> first.range[0] < first.dice < first.range[1], first.concerns
    (True, ())
    """

    dice: float | None = None
    range: tuple[float, float] | None = None
    concerns: tuple[Concern, ...] = ()

    @property
    def reasons(self) -> str:
        """The concerns in one line, which is empty if there are none."""
        return "; ".join(concern.text for concern in self.concerns)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Assessment:
        """The reverse of `dataclasses.asdict` after a trip through JSON. A later version's concerns are left out."""
        dice, ends = fields["dice"], fields["range"]
        return cls(
            None if dice is None else float(dice),
            None if ends is None else (float(ends[0]), float(ends[1])),
            tuple(
                Concern(ConcernCode(code), str(text)) for code, text in fields["concerns"] if code in list(ConcernCode)
            ),
        )


def notes_on_concerns(assessments: Mapping[Segment, Assessment]) -> list[str]:
    """A note for each concern. Structures that share one are named together."""
    titles: dict[str, list[str]] = {}
    for segment, assessment in assessments.items():
        for concern in assessment.concerns:
            titles.setdefault(concern.text, []).append(segment.title)
    return [f"{', '.join(own)}: {text}" for text, own in titles.items()]
