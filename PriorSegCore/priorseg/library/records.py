"""What is asked and answered when a library is changed. These import quickly, so Slicer's own process holds them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from priorseg.errors import InputError
from priorseg.runtime.wording import counted

FEWEST_TO_LEARN = 4  # cases


class Unlisted(Enum):
    """What becomes of a segment that is none of the library's structures."""

    NEW = "a new structure"
    LEFT_OUT = "left out"
    DROPPED = "a dropped structure"  # never the user's choice


class Origin(NamedTuple):
    """Whether a case's outlines began as this product's result, and whether the user has `completed` them since."""

    presegmented: bool = False
    completed: bool = False


@dataclass(frozen=True)
class AddOptions:
    """How a case is added.

    `presegmented` records that its outlines began as this product's own result. `matches` says, by a segment's name or
    value, which structure it is; the other segments are matched by code, name and place. With `accept`, every question
    is answered as it proposes. `same_scan` says what to do if the library has this scan already. With
    `only_listed`, a segment that is none of the library's structures is left out, unless `matches` calls it new.
    A pre-segmented case teaches only if the user has checked it, and says so with `completed`.
    """

    presegmented: bool = False
    matches: Mapping[str, str | Unlisted] = field(default_factory=dict)
    accept: bool = False
    same_scan: Literal["refuse", "replace", "keep"] = "refuse"
    only_listed: bool = False
    completed: bool = False

    @property
    def origin(self) -> Origin:
        """Where the outlines come from."""
        return Origin(self.presegmented, self.completed)


@dataclass(frozen=True)
class SegmentMatch:
    """The `structure` that a new case's `segment` is taken for, both by name, and the `reason`.

    A match that `is_question` is only a proposal, and its reason says what is in conflict.
    """

    segment: str
    structure: str | Unlisted
    reason: str
    is_question: bool = False

    def __str__(self) -> str:
        structure = self.structure.value if isinstance(self.structure, Unlisted) else self.structure
        return f"{self.segment} -> {structure} ({self.reason})"


@dataclass(frozen=True)
class CaseReview:
    """How a new case compares with a library, whose `structures` are given by name.

    `doubts` are the reasons not to add the case at all.
    """

    matches: tuple[SegmentMatch, ...]
    doubts: tuple[str, ...]
    structures: tuple[str, ...]

    @property
    def questions(self) -> list[str]:
        """All that the user has to decide."""
        return [*self.doubts, *(f"{match.segment} {match.reason}" for match in self.matches if match.is_question)]


@dataclass(frozen=True)
class AdditionReport:
    """What adding a case did.

    `names` are now in the library, in place of those `replaced`. A library of crops makes a case of each side.

    `problems` say how the new cases differ from the rest.
    """

    names: tuple[str, ...]
    replaced: tuple[str, ...]
    matches: tuple[SegmentMatch, ...]
    notes: tuple[str, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class StructureInfo:
    """One row of a library's list of structures.

    `code` is "scheme:value:meaning". So many `cases` have it outlined, and it counts as absent in the others if
    `absent_if_missing`, and otherwise as not outlined. `retired` says how it went out of use, if it has.
    """

    name: str
    value: int
    color: tuple[float, float, float]
    code: str
    side: str
    cases: int
    absent_if_missing: bool
    retired: str = ""


@dataclass(frozen=True)
class LearnedStructure:
    """The network's share of the vote on a structure, and its held-out Dice without and with the network."""

    name: str
    trust: float
    atlas_dice: float
    dice: float


@dataclass(frozen=True)
class LearningReport:
    """What a library has learned.

    Attributes
    ----------
    counting, unreviewed
        The numbers of cases that can teach, and of pre-segmented ones that cannot, as they were not completed.
    learned, waiting, held_out
        The numbers of cases that the networks have learned from, have yet to, and were judged on.
    decides_alone
        Whether the structures have no usual place, so that the atlases are not used.
    structures
        Those that the held-out cases have.
    history
        For each time that it learned: the number of cases, and the mean held-out Dice without and with the network.
    """

    counting: int
    learned: int
    waiting: int
    unreviewed: int
    held_out: int = 0
    decides_alone: bool = False
    structures: tuple[LearnedStructure, ...] = ()
    history: tuple[tuple[int, float, float], ...] = ()

    @property
    def can_learn(self) -> bool:
        """Whether enough cases count."""
        return self.counting >= FEWEST_TO_LEARN

    @property
    def summary(self) -> str:
        """In a few sentences."""
        if not self.learned:
            parts = ["No network has been trained."]
            parts += (
                [] if self.can_learn else [f"That needs {FEWEST_TO_LEARN} cases, and {self.counting} count so far."]
            )
        else:
            _, before, after = self.history[-1]
            helped = sum(row.trust > 0 for row in self.structures)
            parts = [f"Learned from {counted(self.learned, 'case')}."]
            if helped:
                how = "decides alone on" if self.decides_alone else "has a say in"
                some = f"{helped} of {len(self.structures)} structures"
                parts.append(f"The network {how} {'every structure' if helped == len(self.structures) else some}.")
                parts.append(
                    f"On {counted(self.held_out, 'held-out case')}, Dice goes from {before:.3f} to {after:.3f}."
                )
            else:
                parts.append(
                    f"On {counted(self.held_out, 'held-out case')} the network did not help, so it is not used."
                )
            parts += [f"Yet to be learned: {counted(self.waiting, 'case')}."] if self.waiting else []
        if self.unreviewed:
            parts.append(f"Not counted, as their segments were not completed: {counted(self.unreviewed, 'case')}.")
        return " ".join(parts)


class AlreadyInLibrary(InputError):
    """The library has these `cases` of the scan, and was left as it is."""

    def __init__(self, message: str, cases: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.cases = cases


class OpenQuestions(InputError):
    """A case was not added, as its `review` holds questions for the user."""

    def __init__(self, message: str, review: CaseReview | None = None) -> None:
        super().__init__(message)
        self.review = review or CaseReview((), (), ())


class LinkedCases(InputError):
    """A folder's cases were not copied, as some are links to files elsewhere. `links` gives where each leads."""

    def __init__(self, message: str, links: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.links = dict(links or {})


def numbered(number: int) -> str:
    """A case's name that tells nothing of the patient."""
    return f"case-{number:03d}"
