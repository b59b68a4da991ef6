"""A Segment Editor's nodes without the editor, on a noisy ball."""

import numpy as np
import slicer

from MRFSegmentLib.cutPreview import CutPreview
from mrml.scenes import add_segment, add_volume, fill, pose, segments_of, voxels_of
from priorseg.mrf.parameters import CutParameters

SHAPE = (30, 40, 60)
OFFSETS = np.moveaxis(np.indices(SHAPE), 0, -1) - [15, 20, 22]
RADIUS, ON_SLICES = np.linalg.norm(OFFSETS, axis=-1), (OFFSETS == 0).any(axis=-1)
BALL, CORE, RING = RADIUS < 7, ON_SLICES & (RADIUS < 4), ON_SLICES & (RADIUS > 10) & (RADIUS < 11.5)
VOXELS = (100 * BALL + np.random.default_rng(0).normal(0, 10, SHAPE)).astype(np.float32)
MATRIX = pose(25, (4, 5, 6), (1, 1, 1.1))


class Editing:
    """What a Segment Editor holds: its node, and the source volume aligned with the segmentation."""

    def __init__(self, scene, voxels=VOXELS, kind=CutPreview, parameters=CutParameters, **strokes):
        self.node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "strokes")
        self.node.SetAndObserveDisplayNodeID(scene.AddNewNodeByClass("vtkMRMLSegmentationDisplayNode").GetID())
        volume = add_volume(scene, voxels, MATRIX)
        self.node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
        for name, mask in strokes.items():
            self.paint(name, mask)
        self.editor = scene.AddNewNodeByClass("vtkMRMLSegmentEditorNode")
        self.editor.SetAndObserveSegmentationNode(self.node)
        self.editor.SetAndObserveSourceVolumeNode(volume)
        self.source = fill(slicer.vtkOrientedImageData(), voxels.reshape(*SHAPE, -1)[..., 0])
        self.source.SetImageToWorldMatrix(MATRIX)
        self.preview = kind(self.editor, lambda: self.source, parameters)

    def paint(self, name, mask):
        add_segment(self.node, name, mask.astype(np.uint8), MATRIX)

    def key(self, name):
        return self.node.GetSegmentation().GetSegmentIdBySegmentName(name)

    def shown(self, name, node=None):
        segment = segments_of(node or self.preview.node)[name]
        image, whole = segment.GetRepresentation("Binary labelmap"), np.zeros(SHAPE, bool)
        box = tuple(slice(low, high + 1) for low, high in np.reshape(image.GetExtent(), (3, 2))[::-1])
        whole[box] = voxels_of(image) == segment.GetLabelValue()
        return whole
