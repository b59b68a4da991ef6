"""The module's own test: classify a generated phantom through the panel, and cut it with the effect."""

from __future__ import annotations

import time

import numpy as np
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from MRFSegmentLib.methods import FIELD, METHODS
from priorseg_slicer.jobs import POLL_SECONDS
from priorseg_slicer.phantoms import add_phantoms

_LEAST_SHARE = 0.8


class SegmentSelfTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()
        [(self.scan, truth)] = add_phantoms(slicer.mrmlScene, 1)
        key = truth.GetSegmentation().GetSegmentIdBySegmentName("Ventricle")
        self.ventricle = slicer.util.arrayFromSegmentBinaryLabelmap(truth, key, self.scan) > 0
        slicer.mrmlScene.RemoveNode(truth)

    def runTest(self, **_options: object) -> None:
        for test in (self.test_randomFieldFindsTheVentricleDark, self.test_graphCutOutlinesTheVentricleFromStrokes):
            self.setUp()
            test()
        self.delayDisplay("Test passed")

    def test_randomFieldFindsTheVentricleDark(self) -> None:
        self.delayDisplay("Dividing a phantom into classes with a random field")
        if slicer.util.mainWindow() is not None:
            slicer.util.selectModule("MRFSegment")
        widget = slicer.util.getModuleWidget("MRFSegment")
        widget.refreshNow()
        widget.methodBox.currentIndex = METHODS.index(FIELD)
        widget.scanSelector.setCurrentNode(self.scan)
        widget.forms[FIELD.key].controls["classes"].value = 4
        widget.refreshNow()
        widget.jobPanel.button.click()
        while widget.jobPanel.running:
            slicer.app.processEvents()
            time.sleep(POLL_SECONDS)

        result = widget.settings.segmentation
        self.assertIsNotNone(result, widget.jobPanel.notice.text)
        self.assertIn("Energy", widget.jobPanel.notice.text)
        keys = result.GetSegmentation().GetSegmentIDs()
        self.assertEqual(len(keys), 4)
        brightest = slicer.util.arrayFromSegmentBinaryLabelmap(result, keys[-1], self.scan) > 0
        self.assertGreater(brightest.sum(), self.ventricle.sum())
        self.assertGreater(1 - brightest[self.ventricle].mean(), _LEAST_SHARE)

    def test_graphCutOutlinesTheVentricleFromStrokes(self) -> None:
        self.delayDisplay("Outlining its ventricle from strokes with the Graph cut effect")
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "strokes")
        node.CreateDefaultDisplayNodes()
        node.SetReferenceImageGeometryParameterFromVolumeNode(self.scan)
        for name, voxels in zip(("Ventricle", "Background"), _strokes(self.ventricle), strict=True):
            node.GetSegmentation().AddEmptySegment(name, name)
            slicer.util.updateSegmentBinaryLabelmapFromArray(voxels.astype(np.uint8), node, name, self.scan)
        editor = slicer.qMRMLSegmentEditorWidget()
        try:
            editor.setMRMLScene(slicer.mrmlScene)
            editor.setMRMLSegmentEditorNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"))
            editor.setSegmentationNode(node)
            editor.setSourceVolumeNode(self.scan)
            editor.setActiveEffectByName("Graph cut")
            effect = editor.activeEffect().self()
            effect.onPreview()
            effect.onApply()
            message = effect.runner.notice.text
        finally:
            editor.setActiveEffect(None)
            editor.setMRMLScene(None)

        found = slicer.util.arrayFromSegmentBinaryLabelmap(node, "Ventricle", self.scan) > 0
        dice = 2 * (found & self.ventricle).sum() / (found.sum() + self.ventricle.sum())
        self.assertGreater(dice, _LEAST_SHARE, message)


def _strokes(structure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On three slices through a rounded structure's centre: its core, and a ring outside it."""
    indices = np.argwhere(structure)
    offsets = np.moveaxis(np.indices(structure.shape), 0, -1) - indices.mean(axis=0).round()
    radius = np.linalg.norm(offsets / (np.ptp(indices, axis=0) / 2), axis=-1)
    onSlices = (offsets == 0).any(axis=-1)
    return onSlices & (radius < 0.5), onSlices & (radius > 1.4) & (radius < 1.7)
