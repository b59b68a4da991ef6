"""Segment the cases that a network has not seen, to decide how far each structure follows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorseg.fusion.blending import Opinions
from priorseg.fusion.joint import joint_label_fusion
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.rules import FUSION_RULES
from priorseg.fusion.stack import FusedLabels
from priorseg.fusion.usual_shapes import UsualShapes
from priorseg.learning.plan import Plan
from priorseg.learning.unet import Weights
from priorseg.library.assessing import Hearing
from priorseg.library.atlas_selection import select_atlases
from priorseg.library.atlas_warping import warp_atlases
from priorseg.library.inference import ClassMap, opinions_of, segment_alone
from priorseg.library.learned_model import ATLASES_FAIL, Verdict
from priorseg.library.quality_control import class_agreements
from priorseg.library.store import case_id
from priorseg.library.training_cases import Teachers
from priorseg.library.true_labels import TrueLabels
from priorseg.library.workspace import LocationHint, Workspace, whole_workspace
from priorseg.library.yardstick import LeftOutCase, Yardstick
from priorseg.progress import Progress
from priorseg.sampling import Scan
from priorseg.sampling.grid import Box

_TRUSTS = np.array([0, 0.15, 0.25, 0.35, 0.5, 0.7, 1])  # that are tried
_POOLING = 1.0  # the weight of all structures' mean Dice in one's own choice, which rests on few cases
_AS_WELL = 0.002  # of Dice, that fewer atlases may cost
_FEWEST_ATLASES, _FEWEST_JUDGES = 5, 4  # with fewer held-out cases, all atlases are used
_LARGE = 2_500_000  # voxels of the template
_SCATTERED = 0.3  # Dice between atlases; a few of them may then all miss the structure
_ASKED = 8  # cases that say whether the structures have a usual place, if the held-out ones leave that in doubt
_LOST, _FOUND = 0.25, 0.75  # the Dice of a case's best structure, if the atlases miss and if they find the anatomy


@dataclass(frozen=True, eq=False)
class HeldOutCase:
    """A case as the other cases segment it, by each number of atlases from `atlas_counts`. It holds no scan.

    `mirrors_cost` is the Dice that each of the network's classes gains without the mirror images among the atlases.
    """

    name: str
    box: Box
    spacing: float
    pose: np.ndarray
    fusions: list[FusedLabels]
    shapes: UsualShapes
    truth: TrueLabels
    classes: ClassMap
    hearing: Hearing
    work: int  # voxels times atlases
    is_scattered: np.ndarray  # for each of the network's classes, whether the atlases hardly overlap on it
    mirrors_cost: np.ndarray | None = None

    @classmethod
    def of(cls, teachers: Teachers, name: str, mirrors: bool, progress: Progress) -> HeldOutCase:
        """Register the other cases once, and fuse ever fewer of them."""
        library, structures, image = teachers.library, teachers.structures, teachers.library.case(name).image
        twins = teachers.twins[name]
        selection = select_atlases(
            image, LocationHint(), library, structures, FusionParameters(), progress, twins, mirrors
        )
        warped = warp_atlases(selection, library, FUSION_RULES["joint"], progress)
        classes = ClassMap.of(teachers.class_ids, structures, warped.classes)
        stack, members = replace(warped.stack, classes=len(classes.classes)), warped.members
        shapes, work = UsualShapes.of(stack, progress), stack.labels.size
        shared, sizes = class_agreements(stack)
        is_scattered = (shared < _SCATTERED * sizes)[classes.means]
        unmirrored, plain = None, [index for index, member in enumerate(members) if not member.mirrored]
        if 0 < len(plain) < len(members):
            unmirrored = joint_label_fusion(
                replace(stack, images=stack.images[plain], labels=stack.labels[plain]), progress
            )
        fusions: list[FusedLabels] = []
        for count in atlas_counts(teachers):
            best = selection.fewer(count).starts
            kept = [index for index, member in enumerate(members) if member in best] or [0]
            if len(kept) < len(members) or not fusions:
                stack, members = stack.keep(kept), [members[index] for index in kept]
                fused = joint_label_fusion(stack, progress)
            fusions.append(fused)
        workspace = selection.workspace
        case = cls(
            name=name,
            box=workspace.box,
            spacing=workspace.spacing,
            pose=selection.pose,
            fusions=fusions,
            shapes=shapes,
            truth=TrueLabels.of(library.outlined_atlas(name), structures, classes.classes, workspace.volume.grid),
            classes=classes,
            hearing=replace(Hearing.of(warped), classes=classes.classes),
            work=work,
            is_scattered=is_scattered,
        )
        if unmirrored is None:
            return case
        return replace(case, mirrors_cost=case.dice(unmirrored, progress) - case.dice(fusions[0], progress))

    def dice(self, fused: FusedLabels, progress: Progress) -> np.ndarray:
        """For each of the network's classes, that of the result which a user would get from this vote."""
        return self.rough_dice(self.shapes.imposed(fused, progress))

    def rough_dice(self, fused: FusedLabels) -> np.ndarray:
        """The same for the vote as it is."""
        return self.truth.of_classes(fused.labels)[self.classes.means]

    def as_left_out(self, fused: FusedLabels, atlases: int, progress: Progress) -> LeftOutCase:
        """What the witnesses say of the result from a vote of at most so many atlases, and how good it really is."""
        result, hearing = self.shapes.imposed(fused, progress), self.hearing
        hearing = replace(hearing, atlases=min(atlases, hearing.atlases))
        return hearing.left_out_case(case_id(self.name), result, self.truth.of_structures(result.labels), progress)


def atlas_counts(teachers: Teachers) -> list[int]:
    """The numbers of atlases that are tried, the usual one first. Each takes memory, so large scans try fewer."""
    usual, cases = FusionParameters().atlases, len(teachers.library.names)
    thirds = (2,) if teachers.store.template.detail.grid.size > _LARGE else (3, 2, 1)
    return list(dict.fromkeys([usual, *(max(min(cases, usual) * own // 3, _FEWEST_ATLASES) for own in thirds)]))


class Jury:
    """Each network's held-out `cases`, which judge it beside the atlases, and say whether `mirrors` do harm."""

    def __init__(self, teachers: Teachers, names: Sequence[Sequence[str]], progress: Progress) -> None:
        self._teachers, self._progress = teachers, progress.silent()
        self._networks = {name: index for index, own in enumerate(names) for name in own}
        self.mirrors, self.cases = True, self._segmented(True, progress.part(0, 0.7))
        self.work = sum(case.work for case in self.cases)
        costs = [case.mirrors_cost for case in self.cases if case.mirrors_cost is not None]
        if costs and _mean(np.reshape(costs, (-1, 1)))[0] > _AS_WELL:  # the sides differ, or were outlined differently
            self.cases.clear()  # to make room
            self.mirrors, self.cases = False, self._segmented(False, progress.part(0.7, 1))
        by_case = np.array([case.dice(case.fusions[0], self._progress) for case in self.cases])
        self.atlas_dice = _mean(by_case)
        self.atlases_find_the_anatomy = self._have_a_usual_place(np.nan_to_num(by_case).max(axis=1).tolist())

    def _segmented(self, mirrors: bool, progress: Progress) -> list[HeldOutCase]:
        cases = []
        for done, name in enumerate(self._networks):
            progress.update(done / len(self._networks), "Segmenting some cases from the others")
            cases.append(HeldOutCase.of(self._teachers, name, mirrors, self._progress))
        return cases

    def _have_a_usual_place(self, best: list[float]) -> bool:
        """Whether the atlases can place a network, given the Dice of each held-out case's `best` structure."""
        if min(best) >= _FOUND:
            return True
        others = [name for name in self._teachers.names if name not in self._networks]
        for name in others[: max(_ASKED - len(best), 0)]:
            case = HeldOutCase.of(self._teachers, name, self.mirrors, self._progress)
            best.append(np.nan_to_num(case.dice(case.fusions[0], self._progress)).max())
        return bool(np.median(best) >= _FOUND or np.count_nonzero(np.less(best, _LOST)) < max(len(best) / 4, 2))

    def verdict(
        self, plan: Plan, networks: Sequence[Weights], is_single: np.ndarray, progress: Progress
    ) -> tuple[Verdict, Yardstick]:
        """How far each structure should follow these networks, and how few atlases then do as well as all."""
        counts = atlas_counts(self._teachers)
        trials = [case.as_left_out(case.fusions[0], counts[0], self._progress) for case in self.cases]
        if not plan.is_placed:
            return self._verdict_alone(plan, networks, is_single, progress), Yardstick.of(trials)
        opinions = []
        for done, case in enumerate(self.cases):
            progress.update(0.5 * done / len(self.cases), "Trying the network on the cases that it has not seen")
            workspace = Workspace(Scan(self._teachers.library.case(case.name).image), case.box, case.spacing, None)
            opinions.append(
                opinions_of(
                    plan,
                    [networks[self._networks[case.name]]],
                    workspace,
                    case.fusions,
                    pose=case.pose,
                    classes=case.classes,
                    anywhere=self.atlas_dice < ATLASES_FAIL,
                    progress=self._progress,
                )
            )
        progress.update(0.5, "Weighing the network against the atlases")
        best, *others = (self._blend([own[rung] for own in opinions], rung, count) for rung, count in enumerate(counts))
        verdict = next((fewer for fewer in reversed(others) if self._does_as_well(fewer, best)), best)
        rung = counts.index(verdict.atlases)
        for case, own in zip(self.cases, opinions, strict=True):
            fused = own[rung].blended(case.fusions[rung], case.classes.trust(verdict.trust))
            trials.append(case.as_left_out(fused, verdict.atlases, self._progress)._replace(with_network=True))
        return verdict, Yardstick.of(trials)

    def _does_as_well(self, fewer: Verdict, best: Verdict) -> bool:
        """Whether the held-out cases show, for every structure, that fewer atlases lose nothing."""
        is_scattered = np.mean([case.is_scattered for case in self.cases], axis=0) > 0.5
        is_at_risk = np.isnan(fewer.dice) | (is_scattered & (fewer.trust < 0.5))
        is_worse = fewer.dice < self.atlas_dice - _AS_WELL
        return (
            len(self.cases) >= _FEWEST_JUDGES
            and fewer.helps
            and fewer.means[1] >= best.means[1] - _AS_WELL / 2
            and not (is_at_risk | is_worse)[1:].any()
        )

    def _blend(self, opinions: Sequence[Opinions], rung: int, atlases: int) -> Verdict:
        def dice(trust: np.ndarray, finished: bool) -> np.ndarray:
            rows = []
            for case, own in zip(self.cases, opinions, strict=True):
                self._progress.check()
                fused = own.blended(case.fusions[rung], case.classes.trust(trust))
                rows.append(case.dice(fused, self._progress) if finished else case.rough_dice(fused))
            return _mean(np.array(rows))

        def without_harm(trust: np.ndarray) -> Verdict:
            trust = np.where(np.isnan(table).all(axis=0), 0, trust)  # no case shows that the network helps there
            while (is_worse := ((found := dice(trust, finished=True)) < self.atlas_dice) & (trust > 0)).any():
                trust[is_worse] = 0
            return Verdict(trust, self.atlas_dice, found, atlases)

        table = np.array([dice(np.full(len(self.atlas_dice), trust), finished=False) for trust in _TRUSTS])
        overall = np.nan_to_num(_mean(table.T))[:, None]
        shared = without_harm(_TRUSTS[overall.argmax(axis=0)])
        own = without_harm(_TRUSTS[(np.where(np.isnan(table), overall, table) + _POOLING * overall).argmax(axis=0)])
        return own if own.means[1] > shared.means[1] + _AS_WELL else shared  # so few cases choose much by chance

    def _verdict_alone(
        self, plan: Plan, networks: Sequence[Weights], is_single: np.ndarray, progress: Progress
    ) -> Verdict:
        teachers, rows, trust = self._teachers, [], np.ones(len(self.atlas_dice))
        classes = ClassMap.of(teachers.class_ids, teachers.structures, ())
        for done, case in enumerate(self.cases):
            progress.update(done / len(self.cases), "Trying the network on the cases that it has not seen")
            workspace = whole_workspace(teachers.library.case(case.name).image, None, plan.finest)
            own = [networks[self._networks[case.name]]]
            fused = segment_alone(plan, own, workspace, classes, is_single, None, self._progress)
            atlas = teachers.library.outlined_atlas(case.name)
            truth = TrueLabels.of(atlas, teachers.structures, classes.classes, workspace.volume.grid)
            rows.append(truth.of_classes(fused.labels)[classes.means])
        dice, atlases = _mean(np.array(rows)), FusionParameters().atlases
        if np.nansum(dice) > np.nansum(self.atlas_dice):
            return Verdict(trust, np.where(np.isnan(dice), np.nan, np.nan_to_num(self.atlas_dice)), dice, atlases)
        return Verdict(0 * trust, self.atlas_dice, self.atlas_dice, atlases)


def _mean(rows: np.ndarray) -> np.ndarray:
    """The mean of each column's numbers, or NaN."""
    counts = np.isfinite(rows).sum(axis=0)
    return np.where(counts > 0, np.nansum(rows, axis=0) / np.maximum(counts, 1), np.nan)
