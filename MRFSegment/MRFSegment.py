"""The MRF Segment module: what Slicer looks for, joined to the code in MRFSegmentLib."""

from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _, translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleLogic

from MRFSegmentLib import logic, selfTest, widget

# Slicer makes a top-level module of an effect's file, named after its folder. Hence a folder of its own.
_EFFECTS_FOLDER = Path(__file__).with_name("MRFSegmentLib") / "PriorSegEffects"
_EFFECTS = ("SegmentEditorGraphCutEffect.py", "SegmentEditorCompleteFromSlicesEffect.py")


class MRFSegment(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("MRF Segment")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["PriorSegCore", "Segmentations", "Markups", "Plots"]
        parent.contributors = ["PriorSeg contributors"]
        parent.helpText = _(
            "<p>Divides a scan into classes by its intensities: with thresholds, k-means, a Gaussian mixture, a "
            "linear combination of Gaussians, or a Markov random field, which also favours smooth borders. It cleans "
            "up segmentations and denoises scans too. No outlined cases are needed.</p>"
            "<p>Pick the scan and the tool, and press Apply. To outline one structure from a few strokes, use the "
            "<i>Graph cut</i> effect in the Segment Editor, and from a few drawn slices, "
            "<i>Complete from slices</i>.</p>"
            "<p><b>For research only. PriorSeg is not a certified medical device.</b> Check every result.</p>"
        )
        parent.acknowledgementText = _("Part of the PriorSeg extension, under the Apache License 2.0.")

    def setup(self) -> None:
        for name in _EFFECTS:
            effect = slicer.qSlicerSegmentEditorScriptedEffect(None)
            effect.setPythonSource((_EFFECTS_FOLDER / name).as_posix())
            slicer.qSlicerSegmentEditorEffectFactory.instance().registerEffect(effect)


class MRFSegmentLogic(ScriptedLoadableModuleLogic, logic.SegmentLogic):
    """`SegmentLogic` with the module's parameter node."""


class MRFSegmentWidget(widget.SegmentWidget):
    def createLogic(self) -> MRFSegmentLogic:
        return MRFSegmentLogic()


class MRFSegmentTest(selfTest.SegmentSelfTest):
    """The test case that Reload and Test runs."""
