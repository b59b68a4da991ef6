"""The preview of the Graph cut effect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from MRFSegmentLib.drawing import DrawnRegion, readDrawing
from MRFSegmentLib.preview import EffectPreview, Outcome
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps

_MARGIN_SHARE = 0.1  # of the longest side of the box round the strokes
_LEAST_MARGIN = 3  # voxels


def readStrokes(editorNode: Any, source: Any, segmentIds: Sequence[str]) -> DrawnRegion:
    """As `readDrawing`, once at least two segments are known to have strokes."""
    marked = readDrawing(editorNode, source, segmentIds, _MARGIN_SHARE, _LEAST_MARGIN)
    if marked is None:
        raise InputError(_("There are no strokes on the source volume. Paint some in at least two visible segments."))
    if len(marked.values) == 1:
        segment = editorNode.GetSegmentationNode().GetSegmentation().GetSegment(segmentIds[marked.values[0] - 1])
        text = _("Only {name} has strokes. Paint some in a second visible segment too, such as one for the background.")
        raise InputError(text.format(name=segment.GetName()))
    return marked


class CutPreview(EffectPreview):
    """Previews the graph cut from the strokes."""

    def solve(self, worker: Any, source: Any, segmentIds: Sequence[str], progress: Progress) -> Steps[Outcome]:
        marked = readStrokes(self.editorNode, source, segmentIds)
        labels = yield from worker.call(
            "priorseg_slicer.worker_side.previews:cut_arrays",
            progress,
            image=marked.image,
            strokes=marked.layers[0],
            editable=marked.editable,
            parameters=self.parameters(),
        )
        # A segment that holds most corners surrounds the others, and would hide them in 3D.
        corners = labels[np.ix_(*([0, -1],) * 3)]
        backgrounds = [value for value in marked.values if (corners == value).sum() > 4]
        return Outcome([labels], marked.grid, dict.fromkeys(marked.values, 0), backgrounds)
