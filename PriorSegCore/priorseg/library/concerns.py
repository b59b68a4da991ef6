"""Say in plain words why a structure is doubted, by comparing it with the same structure in the library's cases."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from priorseg.assessment import Concern, ConcernCode
from priorseg.library.appearance import Look
from priorseg.library.library_fit import FEWEST_TO_COMPARE

_MORE_OPEN, _JUST_TOUCHING = 1.5, 0.25  # a factor on how far most cases are cut, and what any structure may be
_USUAL_DEVIATIONS, _USUAL_RATIO = 3.0, 1.6  # a size within either is not unusual
_SHORT, _OUT_OF_VIEW = 0.7, 0.25  # shares of the usual size
_FAINT, _SMOOTH, _UNLIKE, _ASTRAY = 0.4, -0.2, 0.5, -0.05  # a `Look`'s contrast, detail, strangeness and alignment
_DOUBTED = 0.3  # the chance of being lost, or of lying elsewhere


class Findings(NamedTuple):
    """What is known of one structure in a result.

    Attributes
    ----------
    size, openness
        As in `StructureExtents`. The size is NaN if the user's region may have cut it.
    usual_sizes, usual_openness
        The same, with a row for each case that has it.
    in_view
        The share of its usual size that the atlases put into the scan.
    is_expected
        Whether most cases have it.
    look, lost, elsewhere
        How it looks, and the chances that it is lost and that it lies at a second place.
    """

    size: float
    openness: np.ndarray
    usual_sizes: np.ndarray
    usual_openness: np.ndarray
    in_view: float
    is_expected: bool
    look: Look
    lost: float
    elsewhere: float


def concerns_about(found: Findings) -> Iterator[Concern]:
    """The reasons to doubt a structure, the plainest first."""
    if not found.usual_sizes.size or (found.size == 0 and not found.is_expected):
        return
    if found.size == 0:
        if found.in_view < _OUT_OF_VIEW:
            yield Concern(ConcernCode.CUT_OFF, "outside the field of view")
        else:
            yield Concern(ConcernCode.ABSENT, "not found")
        return
    logs = np.log(found.usual_sizes)
    ratio, can_compare = found.size / np.exp(np.median(logs)), len(logs) >= FEWEST_TO_COMPARE
    usual_reach = max(_USUAL_DEVIATIONS * logs.std() * (1 + 2 / len(logs)), np.log(_USUAL_RATIO))
    is_unusual = can_compare and abs(np.log(ratio)) > usual_reach
    is_more_open = found.openness > _MORE_OPEN * np.quantile(found.usual_openness, 0.75, axis=0) + _JUST_TOUCHING
    if is_more_open.any() or (is_unusual and ratio < _SHORT and found.openness.max() > _JUST_TOUCHING):
        yield Concern(ConcernCode.CUT_OFF, "cut off by the field of view")
    elif is_unusual:
        amount = f"{ratio:.1f} times" if ratio > 1 else f"{max(ratio, 0.01):.0%} of"
        yield Concern(ConcernCode.UNUSUAL_SIZE, f"{amount} its usual size in the library")
    if found.elsewhere >= _DOUBTED:
        yield Concern(ConcernCode.TWO_PLACES, "another place is about as likely")
    elif can_compare and found.lost >= _DOUBTED:
        yield _why_it_may_be_lost(found.look)


def _why_it_may_be_lost(look: Look) -> Concern:
    if look.contrast < _FAINT or look.detail < _SMOOTH:
        return Concern(ConcernCode.ABSENT, "may be absent, as the scan does not show its usual contrast there")
    if look.strangeness > _UNLIKE:
        return Concern(ConcernCode.UNUSUAL_LOOK, "looks unlike it does in the library")
    if look.alignment < _ASTRAY:
        return Concern(ConcernCode.UNUSUAL_LOOK, "its outline follows the scan's edges less than is usual")
    return Concern(ConcernCode.HARD_TO_PLACE, "the library's cases did not readily agree on where it lies")
