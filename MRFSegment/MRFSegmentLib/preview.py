"""The preview of a graph cut: a temporary segmentation that follows the strokes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import slicer
import vtk

from MRFSegmentLib.strokes import maskSegmentId, readStrokes
from priorseg.errors import InputError
from priorseg.mrf.parameters import CutParameters
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.errors import Superseded
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Job, Steps, is_gone
from priorseg_slicer.nodes.reading import LABELMAP, SURFACE, view_image
from priorseg_slicer.nodes.transforms import read_matrix
from priorseg_slicer.nodes.writing import add_temporary, build_image, remove_temporary
from priorseg_slicer.payload import Volume

_FAST_SMOOTHING = "-0.5"  # negative turns smoothing off, as in the previews of Slicer's own effects


class CutPreview:
    """Previews the cut of the segmentation that `editorNode` is editing, and never changes that segmentation.

    A segment takes part from the moment that it is visible; hiding it later, to see what is under it, changes nothing.
    `source()` gives the aligned source volume, and `parameters()` the current parameters.
    """

    def __init__(self, editorNode: Any, source: Callable[[], Any], parameters: Callable[[], CutParameters]) -> None:
        self.editorNode = editorNode
        self.segmentationNode = editorNode.GetSegmentationNode()
        self.node: Any = None
        self.hasBeenShown = False
        self._source = source
        self._parameters = parameters
        self._joined: set[str] = set()
        self._read: object = None  # the inputs as the latest job found them
        self._shown: object = None  # the inputs of what `node` holds
        self._computing: Job[None] | None = None
        self._opacity, self._in3D = 1.0, False

    @property
    def orphaned(self) -> bool:
        """Whether the editor has moved on, or a node has been deleted, so that the preview should be closed."""
        nodes = [node for node in (self.editorNode, self.segmentationNode, self.node) if node is not None]
        gone = any(map(is_gone, nodes))
        return gone or self.editorNode.GetSegmentationNode() is not self.segmentationNode

    @property
    def current(self) -> bool:
        """Whether the preview is that of the strokes and settings as they are now."""
        return self._shown == self._inputs()

    @property
    def outdated(self) -> bool:
        """Whether anything has changed since a job last looked."""
        return self._read != self._inputs()

    def update(self) -> Job[None]:
        """A job that brings the preview up to date. It ends as `Superseded` if the inputs change meanwhile."""

        def work(progress: Progress) -> Steps[None]:
            worker = yield from engine.prepare(progress)
            self._computing = job
            try:
                yield from self._compute(worker, progress)
            finally:
                self._computing = None

        job: Job[None] = Job(work, needs=[self.segmentationNode])
        return job

    def dropStaleWork(self) -> None:
        """Stop a cut of outdated strokes. A job that is still setting up has yet to read them, and carries on."""
        if self._computing is not None and self.outdated:
            self._computing.supersede()

    def setDisplay(self, opacity: float, in3D: bool) -> None:
        self._opacity, self._in3D = opacity, in3D
        if self.node is not None:
            self.node.GetDisplayNode().SetOpacity(opacity)
            if in3D != self.node.GetSegmentation().ContainsRepresentation(SURFACE):
                (self.node.CreateClosedSurfaceRepresentation if in3D else self.node.RemoveClosedSurfaceRepresentation)()

    def labelmaps(self) -> Iterator[tuple[str, Any, bool]]:
        """Each previewed segment's ID, its binary label map, and whether it is the background."""
        for key in self.node.GetSegmentation().GetSegmentIDs():
            labelmap = slicer.vtkOrientedImageData()
            self.node.GetBinaryLabelmapRepresentation(key, labelmap)
            yield key, labelmap, not self.node.GetDisplayNode().GetSegmentVisibility3D(key)

    def close(self) -> None:
        node, self.node, self._shown = self.node, None, None
        remove_temporary(node)

    def _segmentIds(self) -> list[str]:
        keys = self.segmentationNode.GetSegmentation().GetSegmentIDs()
        display = self.segmentationNode.GetDisplayNode()
        self._joined.update(key for key in keys if display is None or display.GetSegmentVisibility(key))
        return [key for key in keys if key in self._joined and key != maskSegmentId(self.editorNode)]

    def _inputs(self) -> object:
        """A value that changes whenever the cut or its look could."""
        editor, segmentation = self.editorNode, self.segmentationNode.GetSegmentation()
        segments = [segmentation.GetSegment(key) for key in segmentation.GetSegmentIDs()]
        volume = editor.GetSourceVolumeNode()
        images = [segment.GetRepresentation(LABELMAP) for segment in segments] + [volume and volume.GetImageData()]
        display = self.segmentationNode.GetDisplayNode()
        modes = slicer.vtkMRMLSegmentationNode
        bySight = editor.GetMaskMode() in (
            modes.EditAllowedInsideVisibleSegments,
            modes.EditAllowedOutsideVisibleSegments,
        )
        return (
            self._segmentIds(),
            [(segment.GetName(), segment.GetColor(), segment.GetLabelValue()) for segment in segments],
            [image and image.GetMTime() for image in images],
            [node and node.GetTransformNodeID() for node in (volume, self.segmentationNode)],
            (editor.GetMaskMode(), maskSegmentId(editor), bySight and display and display.GetVisibleSegmentIDs()),
            editor.GetSourceVolumeIntensityMask() and editor.GetSourceVolumeIntensityMaskRange(),
            self._parameters(),
        )

    def _compute(self, worker: Any, progress: Progress) -> Steps[None]:
        source = self._source()
        inputs = self._read = self._inputs()
        segmentIds = self._segmentIds()
        try:
            if source is None:
                raise InputError(_("Choose a source volume first."))
            marked = readStrokes(self.editorNode, source, segmentIds)
            ijkToRas = read_matrix(marked.grid.GetImageToWorldMatrix)
            labels = yield from worker.call(
                "MRFSegmentLib.task:cut",
                progress,
                image=Volume(marked.voxels, ijkToRas),
                strokes=marked.strokes,
                editable=marked.editable,
                parameters=self._parameters(),
            )
        except InputError:
            self.close()  # what it shows belongs to other strokes
            raise
        image = yield from build_image(labels, slicer.vtkOrientedImageData())
        if self.outdated:
            raise Superseded
        matrix = vtk.vtkMatrix4x4()
        marked.grid.GetImageToWorldMatrix(matrix)
        image.SetImageToWorldMatrix(matrix)
        image.SetExtent(marked.grid.GetExtent())
        self._show(image, {key: n for n, key in enumerate(segmentIds, 1) if (marked.strokes == n).any()})
        self._shown, self.hasBeenShown = inputs, True

    def _show(self, image: Any, values: dict[str, int]) -> None:
        if self.node is None:
            self.node = _addTemporaryNode(self.segmentationNode)
        self.node.SetAndObserveTransformNodeID(self.segmentationNode.GetTransformNodeID())
        labels = view_image(image, np.eye(4)).voxels
        corners = labels[np.ix_(*([0, -1],) * 3)]
        segmentation = self.node.GetSegmentation()
        segmentation.RemoveAllSegments()
        for key, value in values.items():
            model = self.segmentationNode.GetSegmentation().GetSegment(key)
            segment = slicer.vtkSegment()
            segment.SetName(model.GetName())
            segment.SetColor(model.GetColor())
            segment.SetLabelValue(value)
            segment.AddRepresentation(LABELMAP, image)
            segmentation.AddSegment(segment, key)
            # A segment that holds most corners surrounds the others, and would hide them in 3D.
            self.node.GetDisplayNode().SetSegmentVisibility3D(key, bool((corners == value).sum() <= 4))
        self.setDisplay(self._opacity, self._in3D)


def _addTemporaryNode(beside: Any) -> Any:
    node, display = slicer.vtkMRMLSegmentationNode(), slicer.vtkMRMLSegmentationDisplayNode()
    node.SetName(_("{name} preview").format(name=beside.GetName()))
    node.GetSegmentation().SetConversionParameter("Smoothing factor", _FAST_SMOOTHING)
    return add_temporary(beside.GetScene(), node, display)
