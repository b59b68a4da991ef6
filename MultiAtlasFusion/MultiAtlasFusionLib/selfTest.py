"""The module's own test: segment a generated phantom through the panel, as a user would."""

from __future__ import annotations

import time

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from priorseg_slicer.jobs import POLL_SECONDS
from priorseg_slicer.phantoms import add_phantoms

_LEAST_DICE = 0.85


class FusionSelfTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self, **_options: object) -> None:
        self.setUp()
        self.test_phantomIsSegmentedFromCasesInTheScene()

    def test_phantomIsSegmentedFromCasesInTheScene(self) -> None:
        self.delayDisplay("Generating six outlined phantoms")
        (scan, truth), *_library = add_phantoms(slicer.mrmlScene, 6)

        self.delayDisplay("Segmenting the first from the other five")
        if slicer.util.mainWindow() is not None:
            slicer.util.selectModule("MultiAtlasFusion")
        widget = slicer.util.getModuleWidget("MultiAtlasFusion")
        widget.scanSelector.setCurrentNode(None)
        widget.scanSelector.setCurrentNode(scan)
        widget.sceneButton.click()
        widget.refreshNow()
        widget.jobPanel.button.click()
        while widget.jobPanel.running:
            slicer.app.processEvents()
            time.sleep(POLL_SECONDS)

        result = widget.settings.segmentation
        self.assertIsNotNone(result, widget.jobPanel.notice.text)
        for segmentId in truth.GetSegmentation().GetSegmentIDs():
            name = truth.GetSegmentation().GetSegment(segmentId).GetName()
            foundId = result.GetSegmentation().GetSegmentIdBySegmentName(name)
            self.assertTrue(foundId, f"The result lacks {name}")
            expected = slicer.util.arrayFromSegmentBinaryLabelmap(truth, segmentId, scan) > 0
            found = slicer.util.arrayFromSegmentBinaryLabelmap(result, foundId, scan) > 0
            self.assertGreater(2 * (expected & found).sum() / (expected.sum() + found.sum()), _LEAST_DICE, name)
        self.delayDisplay("Test passed")
