"""A library's own case as the truth, against which a result on a workspace's grid is scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorseg.library.atlas import Atlas
from priorseg.library.structure_list import StructureList
from priorseg.library.training_cases import drawn_labels
from priorseg.library.witnesses import Group, holding
from priorseg.sampling import Grid, Warp
from priorseg.sampling.label_kernels import ABSTAIN


@dataclass(frozen=True, eq=False)
class TrueLabels:
    """Its `labels` on the grid, each class's `sizes` within and beyond that, and which structures it is `lacking`."""

    labels: np.ndarray
    sizes: np.ndarray
    classes: Sequence[Group]
    lacking: np.ndarray

    @classmethod
    def of(cls, atlas: Atlas, structures: StructureList, classes: Sequence[Group], grid: Grid) -> TrueLabels:
        """It says nothing where it was not outlined, or has an overlap of structures that is not among `classes`."""
        numbers = {group: number for number, group in enumerate(classes)}
        table = [numbers.get(structures.of(atlas.name, group), ABSTAIN) for group in atlas.classes]
        own = replace(atlas, labels=drawn_labels(atlas)).labels_as(table)
        labels = Warp().resample_labels(own, atlas.label_grid, grid)
        sizes = _sizes(own, len(classes)) * atlas.label_grid.spacing.prod() / grid.spacing.prod()
        lacking = np.isin(np.arange(len(structures.segments)), structures.lacking(atlas.name))
        return cls(labels, np.maximum(sizes, _sizes(labels, len(classes))), classes, lacking)

    def of_classes(self, labels: np.ndarray) -> np.ndarray:
        """Each class's Dice. It is NaN for the background, and for one that cannot be judged or is rightly absent."""
        sizes = self.sizes + _sizes(labels[self.labels != ABSTAIN], len(self.classes))
        shared = _sizes(labels[labels == self.labels], len(self.classes))
        is_judged = ~(self.lacking @ holding(self.classes, len(self.lacking)))
        return np.where(is_judged & (sizes > 0), 2 * shared / np.maximum(sizes, 1e-9), np.nan)

    def of_structures(self, labels: np.ndarray) -> np.ndarray:
        """The same for each structure, which may be made up of several classes."""
        holds, count = holding(self.classes, len(self.lacking)), len(self.classes)
        is_known, is_met = self.labels != ABSTAIN, (self.labels != ABSTAIN) & (self.labels != 0) & (labels != 0)
        pairs, counts = np.unique(labels[is_met].astype(np.intp) * count + self.labels[is_met], return_counts=True)
        shared = (holds[:, pairs // count] & holds[:, pairs % count]) @ counts
        sizes = holds @ (self.sizes + _sizes(labels[is_known], count))
        return np.where(~self.lacking & (sizes > 0), 2 * shared / np.maximum(sizes, 1e-9), np.nan)


def _sizes(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels[labels != 0], minlength=classes)[:classes]
