"""A built library's cases as a network is planned for them and trained on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorseg.fusion.smoothing import volume_to_surface
from priorseg.fusion.whole_structures import piece_counts
from priorseg.learning.patches import TrainingCase
from priorseg.learning.plan import NetworkView, Plan
from priorseg.library.atlas import Atlas, Member
from priorseg.library.atlas_selection import held_structures, lacking_structures, structures_of_member
from priorseg.library.cases import Library
from priorseg.library.learned_model import LearnedModel
from priorseg.library.partial_outlines import DRAWN
from priorseg.library.store import Store, case_id
from priorseg.library.structure_list import StructureList
from priorseg.library.twins import find_twins
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.sampling import Grid, Scan, Volume, transform_points
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.sampling.matrices import MIRROR

_MEASURED = 12  # cases that the plan and the shapes are taken from
_ANCHOR_SPREAD = 2.0  # voxels; a standard deviation, so that anchors lie on both sides of a border
_POINTS = 200  # of each structure
_NEARLY_ALL = 0.9


class Teachers:
    """The cases of a built `library` that count for learning, by their `names`, and the `classes` that they have.

    `twins` gives, for each case, all those that have its image.
    """

    def __init__(self, library: Library, store: Store, structures: StructureList, progress: Progress) -> None:
        self.library, self.store, self.structures = library, store, structures
        self.names, atlases = counting_cases(library, structures), library.coarse_atlases(progress)
        self.twins = find_twins(library, progress.silent())
        found = {structures.of(name, own) for name in self.names for own in atlases[name].classes}
        self.classes = sorted(found | {frozenset()}, key=sorted)
        self._numbers = {group: number for number, group in enumerate(self.classes)}

    @property
    def class_ids(self) -> tuple[tuple[int, ...], ...]:
        """The structures of each class, by their IDs."""
        return tuple(tuple(sorted(self.structures.ids[index] for index in group)) for group in self.classes)

    def plan(self, is_placed: bool) -> Plan:
        """Configure a network from some of the cases."""
        atlases = [self.library.outlined_atlas(name) for name in self._sample(self.names)]
        thicknesses = np.full((len(atlases), len(self.classes)), np.nan)
        for row, atlas in zip(thicknesses, atlases, strict=True):
            own = volume_to_surface(self._whole_labels(atlas), atlas.label_grid)
            row[: len(own)] = np.where(own > 0, own, np.nan)
        template, channels = self.store.template, len(self.store.template.detail.array)
        if not is_placed:
            grids = [Scan(self.library.case(atlas.name).image).frame.grid for atlas in atlases]
            shape, spacing = np.median([(grid.shape, grid.spacing) for grid in grids], axis=0)
            extent = np.median([np.ptp(atlas.image.outline, axis=0) for atlas in atlases], axis=0)
            grid = Grid(tuple(shape.astype(int).tolist()), spacing, np.zeros(3))
            return Plan.of(grid, channels, np.array([0 * extent, extent]), _least(thicknesses), np.empty((0, 3)))
        plan = Plan.of(template.detail.grid, channels, self._box(), np.inf, self._anchors(atlases))
        sizes = [[plan.size(self.pose(Member(atlas.name)))] for atlas in atlases]
        return Plan.of(template.detail.grid, channels, self._box(), _least(thicknesses / sizes), plan.anchors)

    def singles(self) -> np.ndarray:
        """Which classes are in one piece in nearly every case that has them."""
        atlases = map(self.library.outlined_atlas, self._sample(self.names))
        counts = np.array([piece_counts(self._whole_labels(atlas), len(self.classes)) for atlas in atlases])
        return (counts == 1).sum(axis=0) >= _NEARLY_ALL * np.maximum((counts > 0).sum(axis=0), 1)

    def pose(self, member: Member) -> np.ndarray:
        """The 4x4 matrix from the template into a case's own frame. For its mirror image, that is a reflection."""
        matrix = self.store.read_warp(member).matrix
        return MIRROR @ matrix if member.mirrored else matrix

    def shapes(self, names: Sequence[str]) -> list[Volume]:
        """The displacements from the template to some of these cases, at a low resolution."""
        fields = (self.store.read_warp(Member(name)).displacement for name in self._sample(names))
        return [field.at(2 * field.grid.finest) for field in fields]

    def training_cases(self, name: str, plan: Plan, mirrors: bool) -> list[TrainingCase]:
        """A case, and with `mirrors` its mirror image, if the library has those."""
        atlas, scan = self.library.outlined_atlas(name), Scan(self.library.case(name).image)
        if plan.is_placed:
            pose = self.pose(Member(name))
            view = NetworkView.of(plan, scan, pose, np.r_[plan.corners(pose), atlas.image.outline])
        else:
            view = NetworkView.of(plan, scan, np.eye(4), scan.frame.grid.cropped(scan.content).corners())
        points = _points_of_each(self._whole_labels(atlas), atlas.label_grid)
        cases = [TrainingCase(view, drawn_labels(atlas), atlas.label_grid, *self._table(Member(name), atlas), points)]
        if mirrors and plan.is_placed and self.store.learned_state.mirror:
            table, judged = self._table(mirrored := Member(name, True), atlas)
            cases.append(replace(cases[0], view=replace(view, pose=self.pose(mirrored)), table=table, judged=judged))
        return cases

    def _table(self, member: Member, atlas: Atlas) -> tuple[np.ndarray, np.ndarray]:
        """The class of each of an atlas's labels, and which classes it was outlined for."""
        partners = dict(self.store.learned_state.mirror)
        groups = [structures_of_member(member, own, self.structures, partners) for own in atlas.classes]
        table = np.full(ABSTAIN + 1, ABSTAIN, np.uint16)
        table[: len(groups)] = [self._numbers.get(group, ABSTAIN) for group in groups]
        lacking = lacking_structures(member, self.structures, partners)
        return table, np.array([not group & lacking for group in self.classes])

    def _whole_labels(self, atlas: Atlas) -> np.ndarray:
        labels = self._table(Member(atlas.name), atlas)[0][atlas.labels]
        return np.where(labels == ABSTAIN, np.uint16(0), labels)

    def _box(self) -> np.ndarray:
        return np.array([self.store.template.outline.min(axis=0), self.store.template.outline.max(axis=0)])

    def _anchors(self, atlases: Sequence[Atlas]) -> np.ndarray:
        grid, random, anchors = self.store.template.detail.grid, np.random.default_rng(0), []
        for atlas in atlases:
            points = np.concatenate(_points_of_each(np.minimum(self._whole_labels(atlas), 1), atlas.label_grid))
            anchors.append(transform_points(np.linalg.inv(self.pose(Member(atlas.name))), points))
        points = np.concatenate(anchors)
        return points + random.normal(0, _ANCHOR_SPREAD * grid.finest, points.shape) * (grid.cell_steps > 1)

    @staticmethod
    def _sample(names: Sequence[str]) -> list[str]:
        return [names[index] for index in evenly_spaced(len(names), _MEASURED)]


def counting_cases(library: Library, structures: StructureList) -> list[str]:
    """The cases that can teach: they are not this product's own unchecked result, and have a structure in use."""
    reviewed = (name for name in library.names if name not in library.unreviewed)
    return [name for name in reviewed if held_structures(Member(name), structures, {})]


def waiting_cases(names: Sequence[str], structures: StructureList, model: LearnedModel) -> list[str]:
    """Those of these cases that a model has not seen, or that have a structure for which it has no class."""
    known = model.known_structures(structures)
    return [
        name
        for name in names
        if case_id(name) not in model.cases or not held_structures(Member(name), structures, {}) <= known
    ]


def drawn_labels(atlas: Atlas) -> np.ndarray:
    """An atlas's labels, with `ABSTAIN` wherever they were not outlined but only filled in."""
    return atlas.labels if atlas.status is None else np.where(atlas.status == DRAWN, atlas.labels, np.uint16(ABSTAIN))


def _least(thicknesses: np.ndarray) -> float:
    """The least of the structures' median thicknesses, from a row for each case."""
    return min(float(np.nanmedian(own)) for own in thicknesses.T[1:] if np.isfinite(own).any())


def _points_of_each(labels: np.ndarray, grid: Grid) -> list[np.ndarray]:
    """An even sample of each label's voxels, in the grid's frame."""
    voxels = np.flatnonzero(labels)
    voxels = voxels[np.argsort(labels.ravel()[voxels], kind="stable")]
    parts = np.split(voxels, np.unique(labels.ravel()[voxels], return_index=True)[1][1:])
    samples = (np.unravel_index(part[evenly_spaced(len(part), _POINTS)], labels.shape) for part in parts)
    return [transform_points(grid.to_frame, np.column_stack(sample)) for sample in samples]
