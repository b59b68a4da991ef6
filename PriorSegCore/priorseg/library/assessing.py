"""Assess each structure that a library has put on a scan: its expected Dice, a range, and any reasons for doubt."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.assessment import Assessment
from priorseg.consensus.majority_vote import vote
from priorseg.fusion.stack import FusedLabels
from priorseg.library.appearance import Look
from priorseg.library.atlas_warping import WarpedAtlases
from priorseg.library.concerns import Findings, concerns_about
from priorseg.library.extents import StructureExtents
from priorseg.library.library_fit import FEWEST_TO_COMPARE, LibraryFit
from priorseg.library.reliability import Calibration, estimate, evidence_of
from priorseg.library.structure_list import StructureList
from priorseg.library.witnesses import Group, Witnesses, holding
from priorseg.library.workspace import Workspace
from priorseg.library.yardstick import LeftOutCase
from priorseg.progress import Progress
from priorseg.sampling.label_kernels import ABSTAIN


@dataclass(frozen=True, eq=False)
class Hearing:
    """All that is needed to weigh any fusion of some atlases. Unlike them, it is small enough to be kept."""

    witnesses: Witnesses
    fit: LibraryFit
    atlases: int
    structures: StructureList
    classes: list[Group]

    @classmethod
    def of(cls, warped: WarpedAtlases) -> Hearing:
        """That of these atlases."""
        return cls(warped.witnesses, warped.fit, len(warped.members), warped.structures, warped.classes)

    @property
    def holds(self) -> np.ndarray:
        """For each structure, which classes hold it."""
        return holding(self.classes, len(self.structures.segments))

    def evidence(self, fused: FusedLabels, progress: Progress) -> tuple[np.ndarray, list[Look]]:
        """A row for each structure, and its look."""
        looks = self.witnesses.looks(fused.labels, holds := self.holds, progress)
        overlaps = self.witnesses.overlaps(fused if fused.runners_up else self._as_a_vote(fused.labels), holds)
        return evidence_of(looks, overlaps, self.fit, self.atlases), looks

    def left_out_case(self, case: str, fused: FusedLabels, dice: np.ndarray, progress: Progress) -> LeftOutCase:
        """The record of a library's own case, given each structure's true `dice`, or NaN."""
        is_judged = np.isfinite(dice) & (
            self.holds @ np.bincount(fused.labels.ravel(), minlength=len(self.classes)) > 0
        )
        evidence, _ = self.evidence(fused, progress)
        return LeftOutCase(
            case, self.fit.signs, np.array(self.structures.ids)[is_judged], evidence[is_judged], dice[is_judged]
        )

    def _as_a_vote(self, labels: np.ndarray) -> FusedLabels:
        """With the atlases' shares as the confidence. A rule that sees no image, such as STAPLE, is too sure."""
        atlases = self.witnesses.labels
        share = (atlases == labels).sum(axis=0, dtype=np.float32) / np.maximum((atlases != ABSTAIN).sum(axis=0), 1)
        return FusedLabels(
            labels, share, (vote(np.where(atlases == labels, np.uint16(ABSTAIN), atlases)).labels, 1 - share)
        )


def assess(
    fused: FusedLabels,
    warped: WarpedAtlases,
    workspace: Workspace,
    *,
    calibration: Calibration,
    elsewhere: np.ndarray,
    progress: Progress,
) -> list[Assessment]:
    """That of each structure in a fusion of `warped`. `elsewhere` is its chance of lying at a second place."""
    hearing, structures, grid = Hearing.of(warped), warped.structures, workspace.volume.grid
    evidence, looks = hearing.evidence(fused, progress)
    estimates, holds = estimate(evidence, calibration, elsewhere), hearing.holds
    dimensions, is_edge = int(grid.axes.sum()), workspace.ends_with_the_scan
    own = StructureExtents.of(fused.labels, grid, is_edge, len(warped.classes)).of_structures(holds)
    offered = StructureExtents.of(warped.witnesses.labels[0], grid, is_edge, len(warped.classes)).of_structures(holds)
    by_case = {member.name: extents for member, extents in [*zip(warped.members, warped.extents, strict=True)][::-1]}
    cases = [extents.of_structures(holds) for extents in by_case.values()]  # each once, even if it votes mirrored too
    sizes, openness = np.array([case.sizes for case in cases]), np.array([case.openness(dimensions) for case in cases])
    assessments = []
    for index, size in enumerate(own.sizes.tolist()):
        has_it = sizes[:, index] > 0
        findings = Findings(
            size=size if workspace.region is None or size == 0 else np.nan,
            openness=own.openness(dimensions)[index],
            usual_sizes=sizes[has_it, index],
            usual_openness=openness[has_it, index],
            in_view=offered.sizes[index] / sizes[:, index].max(initial=1e-9),
            is_expected=structures.is_common(index) and workspace.region is None,
            look=looks[index],
            lost=estimates.lost[index],
            elsewhere=elsewhere[index],
        )
        concerns = tuple(concerns_about(findings))
        dice, low, high = (float(values[index]) for values in estimates[:3])
        if size == 0:  # rightly or wrongly, and so its Dice is undefined or 0
            assessments.append(Assessment(0.0, (0.0, 0.0), concerns))
        elif len(structures.holders(index)) < FEWEST_TO_COMPARE or len(warped.members) < 2:
            assessments.append(Assessment(concerns=concerns))
        else:
            assessments.append(Assessment(dice, (low, high), concerns))
    return assessments
