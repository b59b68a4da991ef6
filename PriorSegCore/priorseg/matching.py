"""Decide which segment of one segmentation is which of another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from priorseg.segmentation import Segment

_PLACEHOLDER = re.compile(r"(segment|label) \d+")
_SIDE = re.compile(r"\b(left|right|(l|r|lt|rt|lh|rh)\b)")
_SIDE_CODES = ("7771000", "24028007", "G-A101", "G-A100")  # SNOMED's left and right, new and old
_TISSUE = ("85756007", "T-D0050")  # the type that Slicer gives every new segment


def match_segments(
    result: Sequence[Segment], reference: Sequence[Segment]
) -> list[tuple[Segment | None, Segment | None]]:
    """Pairs of (result, reference) in the reference's order, then the result's extras; None stands for no partner.

    Terminology decides first, then the name, then the value. Two segments that both say what they are, and disagree,
    are never paired by value.
    """
    partners: dict[Segment, Segment] = {}
    for key in (_codes_and_name, _codes, _name, _name_and_place, _value, _place):
        taken = set(partners.values())
        ours = _unique([item for item in result if item not in taken], key)
        for label, theirs in _unique([item for item in reference if item not in partners], key).items():
            if label in ours and not (key in (_value, _place) and _disagree(ours[label], theirs)):
                partners[theirs] = ours[label]
    taken = set(partners.values())
    return [
        *((partners.get(item), item) for item in reference),
        *((item, None) for item in result if item not in taken),
    ]


def has_side(segment: Segment) -> bool:
    """Whether a segment's name or terminology says left or right."""
    return bool(_SIDE.search(_name(segment))) or any(code[-1] in _SIDE_CODES for code in _codes(segment))


def _unique(segments: Sequence[Segment], key: Callable[[Segment], Hashable]) -> dict[Hashable, Segment]:
    """The segments that `key` tells apart from all the others."""
    labels = [key(segment) for segment in segments]
    counts = Counter(labels)
    return {label: item for label, item in zip(labels, segments, strict=True) if label and counts[label] == 1}


def _disagree(a: Segment, b: Segment) -> bool:
    codes, names = (_codes(a), _codes(b)), (_name(a), _name(b))
    if all(codes) and codes[0] != codes[1]:
        return True
    return all(name and not _PLACEHOLDER.fullmatch(name) for name in names) and names[0] != names[1]


def _codes(segment: Segment) -> tuple[tuple[str, ...], ...]:
    """The scheme and code of the type, its modifier, the region and its modifier. Wording and category may vary."""
    parts = (segment.terminology or "").split("~")
    if len(parts) != 7:
        return ()
    codes = tuple(tuple(parts[index].split("^")[:2]) for index in (2, 3, 5, 6))
    return codes if codes[0][-1] not in ("", *_TISSUE) else ()


def _name(segment: Segment) -> str:
    return " ".join(segment.title.replace("_", " ").casefold().split())


def _codes_and_name(segment: Segment) -> Hashable:
    return _codes(segment) and (_codes(segment), _name(segment))


def _name_and_place(segment: Segment) -> Hashable:
    return _name(segment) and (_name(segment), _place(segment))


def _value(segment: Segment) -> Hashable:
    return segment.value


def _place(segment: Segment) -> Hashable:
    return segment.layer, segment.value
