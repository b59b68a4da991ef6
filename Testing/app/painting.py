"""Runs in Slicer: work the Segment Editor with the mouse, on a noisy ball."""

import numpy as np
import slicer

from app.driving import idle, wait_until
from app.mouse import drag

_IN_PLANE = {"Red": [0, 1], "Green": [0, 2], "Yellow": [1, 2]}  # the RAS axes that each view shows


class Editor:
    """The Segment Editor module, with empty segments "ball" and "rest". Points are in mm from the ball's centre."""

    def __init__(self, size=48, radius=10, noise=15, effect="Graph cut"):
        slicer.util.mainWindow().setGeometry(0, 0, 1366, 768)
        slicer.mrmlScene.Clear()
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        self.radius = radius
        self.ball = np.linalg.norm(np.indices((size,) * 3) - size // 2, axis=0) < radius
        voxels = 100 * self.ball + np.random.default_rng(0).normal(0, noise, self.ball.shape)
        self.volume = slicer.util.addVolumeFromArray(voxels.astype(np.int16), name="scan")
        self.volume.SetOrigin([-(size // 2)] * 3)
        self.node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "strokes")
        self.node.CreateDefaultDisplayNodes()
        slicer.util.selectModule("SegmentEditor")
        self.widget = slicer.modules.SegmentEditorWidget.editor
        self.widget.setSegmentationNode(self.node)
        self.widget.setSourceVolumeNode(self.volume)
        self.settings = self.widget.mrmlSegmentEditorNode()
        for name in ("ball", "rest"):
            self.node.GetSegmentation().AddEmptySegment(name, name)
        slicer.util.setSliceViewerLayers(background=self.volume, fit=True)
        slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, 0, 0, 0)
        self.effect = self.widget.effectByName(effect).self()
        # Paint's options and the data probe's text each widen the panel, which would move the views during a stroke.
        self.widget.setActiveEffectByName("Paint")
        slicer.util.findChild(slicer.util.mainWindow(), "DataProbeCollapsibleWidget").collapsed = True
        self.released = 0.0  # when the last stroke ended
        wait_until(lambda: self.effect.preview is None and not self.effect.runner.running)
        idle()

    def paint(self, segment, points, view="Red", height=0):
        """Drag the Paint effect's brush through points of a slice view, with Qt's mouse events."""
        self.widget.setCurrentSegmentID(segment)
        self.widget.setActiveEffectByName("Paint")
        self.widget.activeEffect().setCommonParameter("BrushDiameterIsRelative", 0)
        self.widget.activeEffect().setCommonParameter("BrushAbsoluteDiameter", 3)
        in_space = np.full((len(points), 3), float(height))
        in_space[:, _IN_PLANE[view]] = points
        self.released = drag(in_space, view)

    def paint_both(self, ring=16, view="Red"):
        """A line through the ball, and a ring round it."""
        self.paint("ball", [(-0.6 * self.radius, 0), (0.6 * self.radius, 0)], view)
        self.paint("rest", [(ring * np.cos(a), ring * np.sin(a)) for a in np.linspace(0, 2 * np.pi, 13)], view)

    def fill_slice(self, segment, height, view="Red"):
        """Paint the section of the ball on the slice at this height, in rings from its rim inward."""
        slicer.vtkMRMLSliceNode.JumpAllSlices(
            slicer.mrmlScene, *np.where(np.isin(range(3), _IN_PLANE[view]), 0, height)
        )
        idle(0.05)
        rim = (self.radius**2 - height**2) ** 0.5 - 1.5
        rings = [*np.arange(rim, 0, -2), 0]
        turn = np.linspace(0, 2 * np.pi, 11)
        self.paint(segment, [(ring * np.cos(a), ring * np.sin(a)) for ring in rings for a in turn], view, height)

    def initialize(self):
        self.press("previewButton")
        self.settle()

    def press(self, name):
        self.widget.setActiveEffectByName(self.effect.scriptedEffect.name)
        button = getattr(self.effect, name)
        assert button.enabled, self.effect.runner.notice.text
        button.click()

    def settle(self):
        """Wait until the effect has answered every change."""
        effect = self.effect
        wait_until(lambda: not (effect.runner.running or (effect.preview and effect.preview.outdated)), 120)

    def voxels(self, segment, node=None):
        return slicer.util.arrayFromSegmentBinaryLabelmap(node or self.node, segment, self.volume) > 0

    def previewed(self, segment):
        assert self.effect.getPreviewNode() is not None, self.effect.runner.notice.text
        return self.voxels(segment, self.effect.getPreviewNode())
