"""A hidden module. Slicer puts its folder, and so `priorseg` and `priorseg_slicer`, on the import path."""

from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _, translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from priorseg_slicer import sample_data

# Slicer makes a top-level module of an effect's file, named after its folder. Hence a folder of its own.
_EFFECT = (
    Path(__file__).with_name("priorseg_slicer") / "panels" / "PriorSegCorrection" / "SegmentEditorCorrectEffect.py"
)


class PriorSegCore(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("PriorSeg core")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["Segmentations"]
        parent.contributors = ["PriorSeg contributors"]
        parent.helpText = _("The code that the PriorSeg modules share.")
        parent.acknowledgementText = ""
        parent.hidden = True
        # The base class lists every module under Self Tests, where one without a test case counts as a failure.
        del slicer.selfTests[self.moduleName]
        slicer.app.connect("startupCompleted()", sample_data.register)

    def setup(self) -> None:
        effect = slicer.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(_EFFECT.as_posix())
        slicer.qSlicerSegmentEditorEffectFactory.instance().registerEffect(effect)
