"""The Graph cut effect of the Segment Editor."""

from __future__ import annotations

from typing import Any

from slicer.i18n import tr as _

from MRFSegmentLib.cutPreview import CutPreview
from MRFSegmentLib.previewEffect import PreviewEffect
from priorseg.mrf.parameters import CutParameters


class SegmentEditorGraphCutEffect(PreviewEffect):
    file = __file__
    iconName = "PriorSegGraphCut.png"
    previewType = CutPreview
    parametersType = CutParameters

    def __init__(self, scriptedEffect: Any) -> None:
        super().__init__(scriptedEffect)
        scriptedEffect.name = "Graph cut"  # scripts find effects by this name
        scriptedEffect.title = _("Graph cut")

    def helpText(self) -> str:
        return "<html>" + _(
            "Complete segments from a few strokes<br>. Borders follow the source volume's edges and stay smooth. "
            "Strokes always keep their segment.<p><ul style='margin: 0'>"
            "<li>Paint strokes in at least two segments: the structure, and the background all round it.</li>"
            "<li>Click <dfn>Initialize</dfn> to see a preview.</li>"
            "<li>Paint more strokes where it is wrong. The preview follows.</li>"
            "<li>Click <dfn>Apply</dfn>. Undo brings the strokes back.</li></ul><p>"
            "The cut covers the box round the strokes of the visible segments, within the editable area.<p>"
        )
