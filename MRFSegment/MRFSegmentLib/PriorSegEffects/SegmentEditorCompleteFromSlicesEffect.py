"""The Complete from slices effect of the Segment Editor."""

from __future__ import annotations

from typing import Any

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from MRFSegmentLib.completionPreview import CompletionPreview
from MRFSegmentLib.previewEffect import PreviewEffect, evenRow
from priorseg.completion.parameters import CompletionParameters
from priorseg_slicer.geometry import RAS_TO_LPS
from priorseg_slicer.nodes.transforms import read_matrix, to_array, to_vtk_matrix, transform_between
from priorseg_slicer.panels import views
from priorseg_slicer.panels.controls import push_button
from priorseg_slicer.panels.notice import wrapping_label

_PARALLEL = 1 - 1e-6  # the cosine between the normals of a view and of a slice that it shows whole


class SegmentEditorCompleteFromSlicesEffect(PreviewEffect):
    file = __file__
    iconName = "PriorSegCompleteFromSlices.png"
    previewType = CompletionPreview
    parametersType = CompletionParameters
    mainParameters = ("round_ends",)

    def __init__(self, scriptedEffect: Any) -> None:
        super().__init__(scriptedEffect)
        scriptedEffect.name = "Complete from slices"  # scripts find effects by this name
        scriptedEffect.title = _("Complete from slices")

    def helpText(self) -> str:
        return "<html>" + _(
            "Complete segments from a few drawn slices<br>. The rest follows their shapes and the source volume. What "
            "you drew stays as it is.<p><ul style='margin: 0'>"
            "<li>Fill in each structure on a few slices, in any views. The background needs no segment.</li>"
            "<li>Click <dfn>Initialize</dfn> to see a preview.</li>"
            "<li>Go to the slice that is proposed, and fill in the whole structure there. The preview follows.</li>"
            "<li>Click <dfn>Apply</dfn>. Undo brings the slices back.</li></ul><p>"
            "All visible segments are completed, within the editable area.<p>"
        )

    def addControls(self) -> None:
        self.nextSliceLabel = wrapping_label(qt.Qt.PlainText)
        self.nextSliceButton = push_button(
            _("Go there"), _("Show the slice whose drawing is expected to improve the result most."), self.onNextSlice
        )
        self.emptySliceButton = push_button(
            _("It is empty"),
            _("There is nothing to draw on the proposed slice, so the segments end before it."),
            self.onEmptySlice,
        )
        self.scriptedEffect.addOptionsWidget(self.nextSliceLabel)
        self.scriptedEffect.addOptionsWidget(evenRow(self.nextSliceButton, self.emptySliceButton))

    def enableButtons(self) -> None:
        super().enableButtons()
        proposal = self.preview and self.preview.nextSlice
        for button in self.nextSliceButton, self.emptySliceButton:
            button.enabled = proposal is not None and not self.runner.running
        if proposal is None:
            self.nextSliceLabel.text = _("No slice is proposed.")
        else:
            view = {"axial": _("axial"), "coronal": _("coronal"), "sagittal": _("sagittal")}[proposal.view]
            self.nextSliceLabel.text = _("Draw next: {view}, {position}").format(view=view, position=proposal.position)

    def onEmptySlice(self) -> None:
        if self.preview is not None:
            self.preview.leaveNextSliceEmpty()
            self.onPreview()

    def onNextSlice(self) -> None:
        """Take the slice views to the proposed slice. If none of them is parallel to it, turn them onto the grid."""
        if (proposal := self.preview and self.preview.nextSlice) is None:
            return
        point, normal = np.diag(RAS_TO_LPS)[:3] * [proposal.point, proposal.normal]
        sliceNodes = slicer.util.getNodesByClass("vtkMRMLSliceNode")
        if not any(abs(to_array(node.GetSliceToRAS())[:3, 2] @ normal) >= _PARALLEL for node in sliceNodes):
            toWorld = transform_between(self.preview.segmentationNode, None)
            axes = read_matrix(self.scriptedEffect.sourceVolumeImageData().GetImageToWorldMatrix)
            inner = toWorld.GetInverse().TransformPoint(point)
            axes[:3, :3] = np.transpose([toWorld.TransformVectorAtPoint(inner, axis) for axis in axes[:3, :3].T.copy()])
            for node in sliceNodes:
                node.RotateToAxes(to_vtk_matrix(axes))
        views.jump_slices(point)
