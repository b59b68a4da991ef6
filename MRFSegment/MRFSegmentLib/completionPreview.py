"""The preview of the Complete from slices effect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from MRFSegmentLib.drawing import readDrawing
from MRFSegmentLib.preview import EffectPreview, Outcome
from priorseg.completion.parameters import LEAST_REACH, REACH_SHARE, NextSlice
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer.geometry import RAS_TO_LPS
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes.transforms import transform_between

_FLIP = np.diag(RAS_TO_LPS)[:3]


class CompletionPreview(EffectPreview):
    """Previews the segments as completed from their drawn slices."""

    emptySlices: tuple[tuple[int, int], ...] = ()  # an axis and an index in the source for each

    def furtherInputs(self) -> object:
        return self.emptySlices

    def solve(self, worker: Any, source: Any, segmentIds: Sequence[str], progress: Progress) -> Steps[Outcome]:
        drawn = readDrawing(self.editorNode, source, segmentIds, REACH_SHARE, LEAST_REACH, overlapping=True)
        if drawn is None:
            raise InputError(_("Nothing is drawn on the source volume. Fill in a visible segment on a few slices."))
        segmentation = self.segmentationNode.GetSegmentation()
        first, last = np.reshape(drawn.grid.GetExtent(), (3, 2)).T.tolist()
        empty = [(axis, index - first[axis]) for axis, index in self.emptySlices if first[axis] <= index <= last[axis]]
        layers, places, notes, nextSlice = yield from worker.call(
            "priorseg_slicer.worker_side.previews:complete_arrays",
            progress,
            image=drawn.image,
            layers=drawn.layers,
            names={value: segmentation.GetSegment(segmentIds[value - 1]).GetName() for value in drawn.values},
            empty_slices=empty,
            editable=drawn.editable,
            parameters=self.parameters(),
        )
        if nextSlice is not None:
            nextSlice = replace(nextSlice, index=nextSlice.index + first[nextSlice.axis])
        return Outcome(layers, drawn.grid, places, notes=notes, advice=nextSlice)

    @property
    def nextSlice(self) -> NextSlice | None:
        """The slice to draw next, with its point and normal where the user sees the segmentation."""
        if self.advice is None:
            return None
        toWorld, point = transform_between(self.segmentationNode, None), _FLIP * self.advice.point
        normal = np.zeros(3)
        toWorld.TransformNormalAtPoint(point, _FLIP * self.advice.normal, normal)
        return replace(
            self.advice,
            point=tuple((_FLIP * toWorld.TransformPoint(point)).tolist()),
            normal=tuple((_FLIP * normal).tolist()),
        )

    def leaveNextSliceEmpty(self) -> None:
        """Take it that nothing is to be drawn on the proposed slice, for as long as this preview lasts."""
        if self.advice is not None:
            self.emptySlices += ((self.advice.axis, self.advice.index),)
