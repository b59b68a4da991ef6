"""Whether a library fits a scan at all. A result fails only if it does not; each structure is judged by itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorseg.library.atlas_selection import AtlasSelection
from priorseg.library.witness_weights import SIGNS, WEIGHTS, Weights
from priorseg.library.witnesses import Group, OverallMatch, Witnesses
from priorseg.library.yardstick import Yardstick
from priorseg.progress import Progress
from priorseg.registration.header_faults import HALF_TURN, TURNED_BY_HALF
from priorseg.registration.linear import MOST_DISTORTION
from priorseg.registration.metrics import LocalCorrelation
from priorseg.result import Failure, FailureCode

FEWEST_TO_COMPARE = 3  # atlases, or cases; fewer cannot show what is usual
_CLEAR_DETECTION, _FAR = 1.3, 2.0  # beyond these, a score of the matched filter and a move tell no more
_PLENTY_OF_CELLS = 8000  # more make a match no less likely to be chance
# Beyond this no match counts. A thin slab may be stretched more than is usual, and still be right.
_ABSURD_DISTORTION = 3.0
_SCATTERED = 0.3  # Dice between atlases
_HEADROOM = 2.0  # in log odds, between most of a built library's own cases and a failure
# For one or two atlases, which leave only the registration to go by.
_MARGINAL, _FAIR_DISTORTION, _CLEAR_IN_2D = 1.3, 1.55, 0.7


class LibraryFit(NamedTuple):
    """What shows how well a library fits a scan.

    Attributes
    ----------
    match, alignment
        The scan's match with the atlases, and how its edges run along the largest structures, as in `Look`.
    detection, moved
        As in `JointPlacement`. Atlases that were never in doubt count as clearly detected.
    agreement, distortion, score
        The atlases' typical Dice with one another, stretch, and match after registration.
    is_other_contrast
        Whether their intensities had to be mapped to the scan's, which makes any scan match better.
    """

    match: OverallMatch
    alignment: float
    detection: float
    moved: float
    agreement: float
    distortion: float
    score: float
    is_other_contrast: bool

    @classmethod
    def of(
        cls,
        selection: AtlasSelection,
        witnesses: Witnesses,
        classes: Sequence[Group],
        *,
        score: float,
        agreement: float,
        progress: Progress,
    ) -> LibraryFit:
        """An `agreement` of NaN says that no two atlases share a structure, which speaks neither way."""
        joint = selection.joint
        return cls(
            match=witnesses.overall_match(),
            alignment=witnesses.typical_alignment(classes, progress),
            detection=_CLEAR_DETECTION if joint is None or joint.detection is None else joint.detection,
            moved=min(joint.moved, _FAR) if joint else 0.0,
            agreement=0.75 if np.isnan(agreement) else agreement,
            distortion=selection.distortion,
            score=score,
            is_other_contrast=selection.metric is not LocalCorrelation,
        )

    @property
    def signs(self) -> np.ndarray:
        """As `witness_weights.SIGNS` lists them."""
        match = [self.match.correlation, np.log(min(self.match.cells, _PLENTY_OF_CELLS))]
        placement = [min(self.detection, _CLEAR_DETECTION), self.moved, self.agreement, np.log(self.distortion)]
        return np.array([1, *match, min(self.alignment, 0), *placement, self.is_other_contrast], float)


def misfit(signs: np.ndarray, yardstick: Yardstick | None, weights: Weights = WEIGHTS) -> float:
    """The log odds that a library does not fit. One whose own cases come near to failing is given as much room."""
    if signs[SIGNS.index("distortion")] > np.log(_ABSURD_DISTORTION):
        return np.inf
    usual = -np.inf if yardstick is None else np.quantile(yardstick.signs @ weights.misfit, 0.75)
    return float(signs @ weights.misfit - np.clip(usual + _HEADROOM, 0, _HEADROOM))


def find_failure(
    selection: AtlasSelection, fit: LibraryFit, turn: float, yardstick: Yardstick | None
) -> Failure | None:
    """Why a result must not be trusted, given the library's `fit` and its atlases' `turn` against the headers."""
    are_few = len(selection.starts) < FEWEST_TO_COMPARE
    fits = _few_atlases_fit(selection, fit) if are_few else misfit(fit.signs, yardstick) < 0
    if fits and selection.as_hinted:
        return TURNED_BY_HALF if turn > HALF_TURN else None
    if fits:
        code, sign = FailureCode.WRONG_PLACE, "they match best away from the place that was given"
    elif fit.score < selection.metric.poor_score:
        code, sign = FailureCode.POOR_MATCH, f"they match it poorly (score {fit.score:.2f})"
    elif fit.distortion > _FAIR_DISTORTION:
        code, sign = (
            FailureCode.IMPLAUSIBLE_SHAPE,
            f"they fit only when stretched {fit.distortion:.1f} times out of shape",
        )
    elif fit.agreement < _SCATTERED:
        code, sign = (
            FailureCode.ATLASES_DISAGREE,
            f"their labels do not land in the same place (Dice {fit.agreement:.2f})",
        )
    elif selection.joint is not None and not selection.joint.are_independent:
        code = FailureCode.ATLASES_DISAGREE
        sign = "each finds another place, and what they have in common is not clearly seen anywhere"
    else:
        code, sign = FailureCode.POOR_MATCH, "what they outline in it does not look like their own structures"
    if turn > HALF_TURN:
        sign += ", and fit best when turned by half"
    advice = "Check that both show the same anatomy, and that no axis is reversed in the scan's header"
    return Failure(code, f"the library's cases do not fit this scan: {sign}. {advice}")


def _few_atlases_fit(selection: AtlasSelection, fit: LibraryFit) -> bool:
    """A match that is only just enough must come without much stretching. A slice can be stretched onto any other."""
    poor, is_flat = selection.metric.poor_score, not selection.workspace.volume.grid.axes.all()
    is_clear = fit.score >= max(_MARGINAL * poor, _CLEAR_IN_2D * is_flat)
    most = MOST_DISTORTION if is_clear else _FAIR_DISTORTION
    return fit.score >= poor and fit.distortion <= most and fit.agreement >= _SCATTERED * (1 if is_clear else 1.5)
