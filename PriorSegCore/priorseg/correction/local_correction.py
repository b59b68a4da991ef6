"""Move a structure's boundary near some marked voxels, so that it agrees with them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from priorseg.correction import priors
from priorseg.correction.features import describe, distance_to
from priorseg.correction.gaussian_process import BoundaryProcess
from priorseg.correction.reach import Reach
from priorseg.correction.region_growing import stable_region
from priorseg.numerics import binary_dilation, indices_where
from priorseg.sampling import Grid, Volume, Warp
from priorseg.sampling.grid import bounding_box, widened_box

_LARGEST_RADIUS, _MOST_CELLS = 24, 600_000  # a larger structure, or box, is worked on in cells of several voxels
_MOST_MARKS = 500  # that the process is fitted to
_BAND = 2.0  # cells from the boundary, within which right marks count, and by which a change may pass the worst one
_SPECK_WIDTH, _SPECK_SHARE = 5, 0.05  # cells, and of the structure in the box
_FADE = 1 / 3  # the last part of the reach


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of a scan, on the grid of the labels.

    `image` has the shape (channels, z, y, x), and `confidence` has no channels. `alternatives` gives the masks of other
    plausible outlines on a grid in millimetres from the first voxel.
    """

    image: np.ndarray
    spacing: np.ndarray
    confidence: np.ndarray | None = None
    alternatives: Callable[[Grid], np.ndarray] | None = None


class LocalCorrection:
    """One correction in the box of its `reach`, where the structure is now `mask`.

    `sides` is 1 for a voxel that is marked as inside, -1 as outside, and else 0. Some marks are new.
    """

    def __init__(
        self,
        mask: np.ndarray,
        sides: np.ndarray,
        is_new: np.ndarray,
        is_outline: bool,
        evidence: Evidence,
        reach: Reach,
    ) -> None:
        origin = evidence.spacing * [side.start for side in reach.box]
        self.voxels = Grid(mask.shape, evidence.spacing, origin)
        self.mask, self.is_outline, self.reach = mask, is_outline, reach
        inside = self._on_cells(mask[None])
        self.cells, self.unit = inside.grid, inside.grid.finest
        self.features = describe(
            inside,
            self._on_cells(evidence.image[:, *reach.box]).array,
            None if evidence.confidence is None else 1 - self._on_cells(evidence.confidence[None, *reach.box]).array,
            evidence.alternatives and evidence.alternatives(self.cells),
            self.voxels.finest,
        )
        self._choose_marks(sides, is_new)

    def solved(self) -> np.ndarray:
        """The mask after the correction. The marks themselves are not yet forced."""
        prior = priors.OUTLINE if self.is_outline else priors.POINTING
        depth, needed = self.features.depth[0], self.margins() - self.sides * self.marks.depth[0]
        process = BoundaryProcess(prior, self.reach.radius / self.unit, self.marks, self.sides, needed, self.share)
        places, fading = self.places()
        moved = np.zeros_like(depth)
        moved.flat[places] = fading * process.displacement(self.features.at_cells(places))
        if not self.is_outline:
            side = self.sides[0]  # that of the wrong marks, which come first
            is_barred = (self._fading <= 0) | (self._cell_sides == -side)
            plain = stable_region(
                self.features.intensity, self._is_wrong, side * depth > 0, is_barred & (side * depth < 0)
            )
            moved[plain] = side - depth[plain]
        specks = self._specks(depth > 0, depth + moved > 0)
        moved[specks] = -depth[specks] - np.sign(depth + moved)[specks]
        if self.cells is self.voxels:
            return depth + moved > 0
        depth, moved = Warp().resample(Volume(np.array([depth + moved, moved]), self.cells), self.voxels).values
        least = np.float32(self.voxels.finest / self.unit / 2)  # less would only smooth what is finer than the cells
        return np.where(self.mask, (depth > 0) | (moved > -least), (depth > 0) & (moved > least))

    def margins(self) -> np.ndarray:
        """How deep each mark should lie on its own side, in cells."""
        depth = self.sides * self.marks.depth[0]
        if self.is_outline:
            return np.where(self.is_new, np.minimum(self.clearance, priors.DEEPEST), np.minimum(depth, 0.5))
        return np.where(depth < 0, priors.BEYOND[0] - priors.BEYOND[1] * depth, np.minimum(depth, 0.5))

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of the cells that may change, and the share of the displacement that each takes."""
        depth = np.abs(self.features.depth[0])
        deepest = (1 if self.is_outline else 2) * depth[self._is_wrong].max() + _BAND
        places = np.flatnonzero((self._fading > 0) & (depth < deepest))
        return places, np.minimum(self._fading.flat[places], 1)

    def _specks(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The cells of the small islands and holes that a change would leave, unless they have a mark."""
        specks = np.zeros(after.shape, bool)
        if (box := bounding_box(before != after)) is None:
            return specks
        box = widened_box(box, _SPECK_WIDTH, after.shape)
        touched = binary_dilation(before[box] != after[box], 1)
        is_held = np.ones(touched.shape, bool)  # at the box's faces, a piece may go on
        is_held[Grid.of_indices(touched.shape).interior(1)] = False
        is_held |= self._cell_sides[box] != 0
        for side, neighbours in ((True, np.ones((3, 3, 3))), (False, None)):
            pieces, count = ndimage.label(after[box] == side, neighbours)
            is_speck = np.zeros(count + 1, bool)
            is_speck[pieces[touched]] = True
            is_speck[pieces[is_held]] = is_speck[0] = False
            specks[box] |= (is_speck & (np.bincount(pieces.ravel()) < _SPECK_SHARE * before.sum()))[pieces]
        return specks

    def _on_cells(self, array: np.ndarray) -> Volume:
        with np.errstate(over="ignore"):
            volume = Volume(array.astype(np.float32, order="C"), self.voxels)
        while self.reach.radius > _LARGEST_RADIUS * volume.grid.finest or volume.grid.size > _MOST_CELLS:
            if (coarser := volume.binned(volume.grid.cell_steps)) is volume:
                break
            volume = coarser
        volume.array[~np.isfinite(volume.array)] = 0
        return volume

    def _nearest_cells(self, voxels: np.ndarray) -> np.ndarray:
        return voxels // np.rint(self.cells.spacing / self.voxels.spacing).astype(int)

    def _choose_marks(self, sides: np.ndarray, is_new: np.ndarray) -> None:
        """A sample of the marks that could bind: wrong or near a boundary, and not deep in what is marked."""
        voxels = indices_where(sides != 0)
        own, at = sides[tuple(voxels.T)], tuple(voxels.T)
        is_wrong = (own > 0) != self.mask[at]
        steps = [sign * step for step in np.eye(3, dtype=int) for sign in (-1, 1)]
        neighbours = np.array([sides[tuple((voxels + step).clip(0, np.array(sides.shape) - 1).T)] for step in steps])
        is_rim, is_exposed = (neighbours == -own).any(axis=0), (neighbours == 0).any(axis=0)
        is_near = np.abs(self.features.depth[0][tuple(self._nearest_cells(voxels).T)]) < _BAND
        useful = np.flatnonzero((is_wrong | is_rim | is_near) & is_exposed)
        useful = useful if useful.size else np.flatnonzero(is_wrong)
        chosen = np.random.default_rng(0).permutation(useful)
        if not self.is_outline:  # a click must not be lost among earlier slices
            chosen = chosen[np.argsort(~is_wrong[chosen], kind="stable")]
        chosen = chosen[:_MOST_MARKS]
        points = voxels * self.voxels.spacing + self.voxels.origin
        marks = self.features.at_points(points[chosen], self.cells)
        self.sides, self.is_new = own[chosen].astype(np.float32), is_new[at][chosen]
        self.marks = marks._replace(depth=np.where(self.mask[at][chosen], np.abs(marks.depth), -np.abs(marks.depth)))
        self._cell_sides, self._is_wrong = np.zeros(self.cells.shape, np.int8), np.zeros(self.cells.shape, bool)
        self._cell_sides[tuple(self._nearest_cells(voxels).T)] = own
        self._is_wrong[tuple(self._nearest_cells(voxels[is_wrong]).T)] = True
        self._fading = (1 - distance_to(self._is_wrong, self.cells.spacing) / self.reach.extend) / _FADE
        self.share = len(chosen) / len(useful) if self.is_outline else 1.0
        self.clearance = np.full(len(chosen), np.inf)
        for side in (-1, 1):
            if len(opposite := points[is_rim & (own == -side)]):
                distances = KDTree(opposite).query(points[chosen][self.sides == side])[0]
                self.clearance[self.sides == side] = (distances - self.voxels.finest / 2) / self.unit
