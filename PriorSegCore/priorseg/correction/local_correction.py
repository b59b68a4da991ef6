"""Move a structure's boundary near some marked voxels, so that it agrees with them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from priorseg.correction import priors
from priorseg.correction.boundary_classifier import Cues, cues_at, depths_across
from priorseg.correction.features import describe, distance_to
from priorseg.correction.gaussian_process import BoundaryProcess
from priorseg.correction.mark_sample import cells_of, sample_marks
from priorseg.correction.reach import Reach
from priorseg.correction.region_growing import stable_region
from priorseg.numerics import binary_dilation, indices_where
from priorseg.sampling import Grid, Volume, Warp
from priorseg.sampling.grid import bounding_box, widened_box

_LARGEST_RADIUS, _MOST_CELLS = 24, 600_000  # a larger structure, or box, is worked on in cells of several voxels
_BAND = 2.0  # cells by which a change may go deeper than the worst mark
_SPECK_WIDTH, _SPECK_SHARE = 5, 0.05  # cells, and of the structure in the box
_HALF = 0.5  # cells
_STIRRED = 0.03  # cells; what a click moves less than this is too far from its error to be decided anew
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
        self.mask, self.reach = mask, reach
        inside = self.on_cells(mask[None])
        self.cells, self.unit = inside.grid, inside.grid.finest
        self.features = describe(
            inside,
            self.on_cells(evidence.image[:, *reach.box]).array,
            None if evidence.confidence is None else 1 - self.on_cells(evidence.confidence[None, *reach.box]).array,
            evidence.alternatives and evidence.alternatives(self.cells),
            self.voxels.finest,
        )
        self.marks = sample_marks(mask, sides, is_new, is_outline, self.voxels, self.cells, self.features)
        marked = indices_where(sides != 0)
        own = sides[tuple(marked.T)]
        is_wrong = (own > 0) != mask[tuple(marked.T)]
        self._wrong_side = int(own[is_wrong][0])  # that of a click or stroke, which has only one
        self._cell_sides, self._is_wrong = np.zeros(self.cells.shape, np.int8), np.zeros(self.cells.shape, bool)
        self._cell_sides[cells_of(marked, self.voxels, self.cells)] = own
        self._is_wrong[cells_of(marked[is_wrong], self.voxels, self.cells)] = True
        self._apart = distance_to(self._is_wrong, self.cells.spacing)
        self._fading = (1 - self._apart / reach.extend) / _FADE

    def solved(self) -> np.ndarray:
        """The mask after the correction. The marks themselves are not yet forced."""
        depth, (moved, cues) = self.features.depth[0], self.proposed()
        across = depths_across(cues, self.marks.is_outline, self._fading.flat[cues.cells].clip(max=1))
        turned = cues.cells[across > 0]
        sides = -np.sign(depth.flat[turned] + moved.flat[turned])
        moved.flat[turned] = sides * across[across > 0].clip(max=_HALF) - depth.flat[turned]
        specks = self._specks(depth > 0, depth + moved > 0)
        moved[specks] = -depth[specks] - np.sign(depth + moved)[specks]
        if self.cells is self.voxels:
            return depth + moved > 0
        depth, moved = Warp().resample(Volume(np.array([depth + moved, moved]), self.cells), self.voxels).values
        least = np.float32(self.voxels.finest / self.unit / 2)  # less would only smooth what is finer than the cells
        return np.where(self.mask, (depth > 0) | (moved > -least), (depth > 0) & (moved > least))

    def proposed(self) -> tuple[np.ndarray, Cues]:
        """By how much the marks make each cell's depth grow, and the cues of the cells that this leaves in doubt."""
        marks, depth = self.marks, self.features.depth[0]
        prior = priors.prior_for(marks.is_outline, marks.sides * marks.features.depth[0])
        radius = self.reach.radius / self.unit
        process = BoundaryProcess(prior, radius, marks.features, marks.sides, marks.needed, marks.share)
        deepest = (1 if marks.is_outline else 2) * np.abs(depth[self._is_wrong]).max() + _BAND
        places = np.flatnonzero((self._fading > 0) & (np.abs(depth) < deepest))
        moved = np.zeros_like(depth)
        moved.flat[places] = self._fading.flat[places].clip(max=1) * process.displacement(
            self.features.at_cells(places)
        )
        is_open = (self._fading > 0) & (self._cell_sides == 0)
        if not marks.is_outline:
            side = self._wrong_side
            is_barred = ((self._fading <= 0) | (self._cell_sides == -side)) & (side * depth < 0)
            plain = stable_region(self.features.intensity, self._is_wrong, side * depth > 0, is_barred)
            moved[plain] = side - depth[plain]
            is_open &= ~plain & (np.abs(moved) >= _STIRRED)
        return moved, cues_at(is_open, self.features, moved, self._cell_sides, self._apart / self.unit, self.cells)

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

    def on_cells(self, array: np.ndarray) -> Volume:
        with np.errstate(over="ignore"):
            volume = Volume(array.astype(np.float32, order="C"), self.voxels)
        while self.reach.radius > _LARGEST_RADIUS * volume.grid.finest or volume.grid.size > _MOST_CELLS:
            if (coarser := volume.binned(volume.grid.cell_steps)) is volume:
                break
            volume = coarser
        volume.array[~np.isfinite(volume.array)] = 0
        return volume
