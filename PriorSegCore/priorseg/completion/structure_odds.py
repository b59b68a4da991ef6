"""The log odds of one structure at each voxel of its box, from its outlines and from the image."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from priorseg.completion.appearance import BorderClassifier, BorderSamples, describe, feature_count
from priorseg.completion.implicit_surface import surface_distances
from priorseg.completion.parameters import LEAST_REACH
from priorseg.completion.scaled_scan import ScaledScan
from priorseg.completion.sketches import Sketch
from priorseg.completion.stacks import OutlineStack
from priorseg.completion.trust import LeftOutVoxels, Trust
from priorseg.numerics import evenly_spaced, indices_where
from priorseg.progress import Progress
from priorseg.sampling.grid import bounding_box

_CERTAIN = 8.0  # log odds

_TESTED = 2.5  # distances over their spread, beyond which a voxel tells nothing of the weights
_OPEN = 3.0  # log odds, beyond which the appearance is not asked
_MOST_SAMPLES = 6000
_SURFACE_WEIGHT = 2.5  # against a stack of outlines that is as near
_CAP_WEIGHT = 0.1  # of a stack beyond its ends, where the crossing outlines know better


class StructureEvidence:
    """What the drawn slices teach of one structure. `scan` is the whole frame, or None if only shapes are to count."""

    def __init__(self, sketch: Sketch, scan: np.ndarray | None) -> None:
        self.sketch = sketch
        self._stacks = [OutlineStack(sketch, axis) for axis in sketch.axes]
        drawn = indices_where(sketch.inside)
        self._centre, self._extent = drawn.mean(axis=0), np.ptp(drawn, axis=0) / 2 + LEAST_REACH
        border, halves = self._border()
        image = self._image = None if scan is None or not self._stacks else ScaledScan(scan[:, *sketch.box], border)
        tested, self._tested_halves, self._shaped, self._carried = self._leave_out(image)
        self._tested_inside = sketch.inside[*tested.T]
        features = np.zeros((len(border) + len(tested), feature_count(0 if scan is None else len(scan))), np.float32)
        if image is not None:
            features = describe(image, np.vstack([border, tested]), self._centre, self._extent)
        self.samples = BorderSamples(features[: len(border)], sketch.inside[*border.T], halves)
        self._tested_features = features[len(border) :]

    def trial(self, classifier: BorderClassifier | None, kind: int) -> LeftOutVoxels:
        """How each kind of evidence did on the slices that it had not seen."""
        appearance = np.zeros(len(self._shaped))
        if classifier is not None:
            appearance = np.choose(self._tested_halves, classifier.log_odds(self._tested_features, kind))
        return LeftOutVoxels(self._shaped, self._carried, appearance, self._tested_inside)

    def log_odds(
        self, trust: Trust, classifier: BorderClassifier | None, kind: int, round_ends: bool, progress: Progress
    ) -> np.ndarray:
        """Over the sketch's box. They are certain where the structure is known, and no part of it floats free."""
        sketch, image = self.sketch, self._image
        if len(self._stacks) == 1 and not sketch.loose:
            odds = _stack_odds(self._stacks[0], sketch, image, trust, round_ends, progress)
        else:
            odds = self._crossing_odds(image, trust, round_ends, progress)
        if classifier is not None and image is not None and trust.appearance > 0:
            voxels = indices_where((odds > -_OPEN) & (odds < _OPEN) & ~sketch.known)
            progress.check()
            looks = classifier.log_odds(describe(image, voxels, self._centre, self._extent), kind)
            odds[*voxels.T] += trust.appearance * looks.mean(axis=0)
        odds[sketch.known] = -_CERTAIN
        odds[sketch.inside] = _CERTAIN
        _sink_islands(odds, sketch.inside)
        return odds

    def _border(self) -> tuple[np.ndarray, np.ndarray]:
        """Known voxels near the outlines, and the half of the slices that each lies in."""
        voxels, halves = [np.empty((0, 3), int)], [np.empty(0, int)]
        for stack in self._stacks:
            numbers, *within = indices_where(stack.border).T
            voxels.append(np.insert(within, stack.axis, np.take(stack.planes, numbers), axis=0).T)
            halves.append((numbers + stack.axis) % 2)
        every = np.vstack(voxels)
        usable = np.flatnonzero(self.sketch.known[*every.T])
        chosen = usable[evenly_spaced(len(usable), _MOST_SAMPLES)]
        return every[chosen], np.concatenate(halves)[chosen]

    def _leave_out(self, image: ScaledScan | None) -> list[np.ndarray]:
        """Voxels near the estimates of drawn slices, their halves, and their two distances over their spread."""
        parts = [(np.empty((0, 3), int), np.empty(0, int), np.empty(0), np.empty(0))]
        for stack in self._stacks:
            for plane, window, shaped, carried, spread in stack.left_out(image):
                near = np.abs(shaped + carried) < 2 * _TESTED * spread
                within = np.argwhere(near) + np.array([side.start for side in window])
                half = np.full(len(within), (stack.planes.index(plane) + stack.axis) % 2)
                voxels = np.insert(within, stack.axis, plane, axis=1)
                parts.append((voxels, half, (shaped / spread)[near], (carried / spread)[near]))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        return [column[evenly_spaced(len(column), _MOST_SAMPLES)] for column in columns]

    def _crossing_odds(
        self, image: ScaledScan | None, trust: Trust, round_ends: bool, progress: Progress
    ) -> np.ndarray:
        """One smooth surface through all outlines, and each stack of them as far as it is near."""
        sketch = self.sketch
        step = sketch.grid.spacing / sketch.grid.finest
        nearest = np.full((1, 1, 1), np.inf, np.float32)
        far = []
        for stack in self._stacks:
            shape = np.where(np.arange(3) == stack.axis, -1, 1)
            far.append(np.maximum(stack.remoteness(), 0.1).astype(np.float32).reshape(shape))
            nearest = np.minimum(nearest, far[-1])
        if sketch.loose:
            nearest = np.maximum(ndimage.distance_transform_edt(~sketch.known, step), 0.1).astype(np.float32)
        total = _SURFACE_WEIGHT / nearest**2
        odds = total * np.clip(trust.sharpness * surface_distances(sketch) / np.sqrt(nearest), -_CERTAIN, _CERTAIN)
        for stack, remote in zip(self._stacks, far, strict=True):
            if len(stack.planes) > 1:
                planes = np.arange(remote.size).reshape(remote.shape)
                weight = np.where((planes < stack.planes[0]) | (planes > stack.planes[-1]), _CAP_WEIGHT, 1) / remote**2
                odds += weight * _stack_odds(stack, sketch, image, trust, round_ends, progress)
                total = total + weight
        return (odds / total).astype(np.float32)


def _stack_odds(
    stack: OutlineStack, sketch: Sketch, image: ScaledScan | None, trust: Trust, round_ends: bool, progress: Progress
) -> np.ndarray:
    odds = np.full(sketch.grid.shape, -_CERTAIN, np.float32)
    planes = np.moveaxis(odds, stack.axis, 0)
    outlines = np.moveaxis(sketch.inside, stack.axis, 0)[stack.planes]
    planes[stack.planes] = np.where(outlines, np.float32(_CERTAIN), np.float32(-_CERTAIN))
    for plane, window, shaped, carried, spread in stack.fill(image, round_ends):
        progress.check()
        own = trust.sharpness * (shaped + trust.motion * (carried - shaped)) / spread
        planes[plane][window] = np.minimum(np.maximum(own, planes[plane][window]), _CERTAIN)  # two caps may meet
    return odds


def _sink_islands(odds: np.ndarray, drawn: np.ndarray) -> None:
    """Turn round the odds of every piece that touches nothing drawn."""
    box = bounding_box(odds > 0) or ()
    pieces, count = ndimage.label(odds[box] > 0, np.ones((3, 3, 3)))
    floating = np.bincount(pieces[drawn[box]], minlength=count + 1) == 0
    floating[0] = False
    if floating.any():
        odds[box][floating[pieces]] *= -1
