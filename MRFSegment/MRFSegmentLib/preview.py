"""A temporary segmentation that shows what an effect would make of the drawing in a Segment Editor, and follows it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from MRFSegmentLib.drawing import maskSegmentId
from priorseg.errors import InputError
from priorseg.parameters import Parameters
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Job, Needs, Steps, Superseded, is_gone
from priorseg_slicer.nodes.readers import LABELMAP, SURFACE
from priorseg_slicer.nodes.writers import add_temporary, build_image, remove_temporary

_FAST_SMOOTHING = "-0.5"  # negative turns smoothing off, as in the previews of Slicer's own effects


@dataclass(frozen=True)
class Outcome:
    """What an effect has made of a drawing.

    The `layers` lie on the oriented image `grid`, and hold n for the n-th segment. `places` has the layer of each n to
    be shown, and those among the `backgrounds` are hidden in 3D. `advice` is for the effect's own use.
    """

    layers: Sequence[np.ndarray]
    grid: Any
    places: Mapping[int, int]
    backgrounds: Collection[int] = ()
    notes: Sequence[str] = ()
    advice: Any = None


class EffectPreview(ABC):
    """Previews an effect on the segmentation that `editorNode` is editing, and never changes that segmentation.

    A segment takes part from the moment that it is visible; hiding it later, to see what is under it, changes nothing.
    `source()` gives the aligned source volume, and `parameters()` the current parameters. `notes` and
    `advice` are those of the `Outcome` that is shown.
    """

    def __init__(self, editorNode: Any, source: Callable[[], Any], parameters: Callable[[], Parameters]) -> None:
        self.editorNode = editorNode
        self.segmentationNode = editorNode.GetSegmentationNode()
        self.node: Any = None
        self.hasBeenShown = False
        self.notes: Sequence[str] = ()
        self.advice: Any = None
        self.parameters = parameters
        self._source = source
        self._joined: set[str] = set()
        self._read: object = None  # the inputs as the latest job found them
        self._shown: object = None  # the inputs of what `node` holds
        self._computing: Job[None] | None = None
        self._opacity, self._in3D = 1.0, False

    @abstractmethod
    def solve(self, worker: Any, source: Any, segmentIds: Sequence[str], progress: Progress) -> Steps[Outcome]:
        """Read these segments before the first pause, and have the worker compute. May raise `InputError`."""

    def furtherInputs(self) -> object:
        """A value that changes with whatever else `solve` depends on."""
        return None

    @property
    def orphaned(self) -> bool:
        """Whether the editor has moved on, or a node has been deleted, so that the preview should be closed."""
        nodes = [node for node in (self.editorNode, self.segmentationNode, self.node) if node is not None]
        gone = any(map(is_gone, nodes))
        return gone or self.editorNode.GetSegmentationNode() is not self.segmentationNode

    @property
    def current(self) -> bool:
        """Whether the preview is that of the drawing and the settings as they are now."""
        return self._shown == self._inputs()

    @property
    def outdated(self) -> bool:
        """Whether anything has changed since a job last looked."""
        return self._read != self._inputs()

    @property
    def overlapping(self) -> bool:
        """Whether the previewed segments lie in several layers."""
        return self.node.GetSegmentation().GetNumberOfLayers() > 1

    def update(self) -> Job[None]:
        """A job that brings the preview up to date. It ends as `Superseded` if the inputs change meanwhile."""

        def work(progress: Progress) -> Steps[None]:
            yield Needs([self.segmentationNode])
            worker = yield from engine.prepare(progress)
            self._computing = job
            try:
                yield from self._compute(worker, progress)
            finally:
                self._computing = None

        job: Job[None] = Job(work)
        return job

    def dropStaleWork(self) -> None:
        """Stop work on an outdated drawing. A job that is still setting up has yet to read it, and carries on."""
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
        self.notes, self.advice = (), None
        remove_temporary(node)

    def _segmentIds(self) -> list[str]:
        keys = self.segmentationNode.GetSegmentation().GetSegmentIDs()
        display = self.segmentationNode.GetDisplayNode()
        self._joined.update(key for key in keys if display is None or display.GetSegmentVisibility(key))
        return [key for key in keys if key in self._joined and key != maskSegmentId(self.editorNode)]

    def _inputs(self) -> object:
        """A value that changes whenever the outcome or its look could."""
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
            self.parameters(),
            self.furtherInputs(),
        )

    def _compute(self, worker: Any, progress: Progress) -> Steps[None]:
        source = self._source()
        inputs = self._read = self._inputs()
        segmentIds = self._segmentIds()
        try:
            if source is None:
                raise InputError(_("Choose a source volume first."))
            outcome = yield from self.solve(worker, source, segmentIds, progress)
        except InputError:
            self.close()  # what it shows belongs to another drawing
            raise
        matrix, images = vtk.vtkMatrix4x4(), []
        outcome.grid.GetImageToWorldMatrix(matrix)
        for layer in outcome.layers:
            images.append((yield from build_image(layer, slicer.vtkOrientedImageData())))
            images[-1].SetImageToWorldMatrix(matrix)
            images[-1].SetExtent(outcome.grid.GetExtent())
        if self.outdated:
            raise Superseded
        self._show(images, outcome, segmentIds)
        self._shown, self.hasBeenShown = inputs, True
        self.notes, self.advice = outcome.notes, outcome.advice

    def _show(self, images: Sequence[Any], outcome: Outcome, segmentIds: Sequence[str]) -> None:
        if self.node is None:
            self.node = _addTemporaryNode(self.segmentationNode)
        self.node.SetAndObserveTransformNodeID(self.segmentationNode.GetTransformNodeID())
        segmentation = self.node.GetSegmentation()
        segmentation.RemoveAllSegments()
        for value, layer in outcome.places.items():
            key = segmentIds[value - 1]
            model = self.segmentationNode.GetSegmentation().GetSegment(key)
            segment = slicer.vtkSegment()
            segment.SetName(model.GetName())
            segment.SetColor(model.GetColor())
            segment.SetLabelValue(value)
            segment.AddRepresentation(LABELMAP, images[layer])
            segmentation.AddSegment(segment, key)
            self.node.GetDisplayNode().SetSegmentVisibility3D(key, value not in outcome.backgrounds)
        self.setDisplay(self._opacity, self._in3D)


def _addTemporaryNode(beside: Any) -> Any:
    node, display = slicer.vtkMRMLSegmentationNode(), slicer.vtkMRMLSegmentationDisplayNode()
    node.SetName(_("{name} preview").format(name=beside.GetName()))
    node.GetSegmentation().SetConversionParameter("Smoothing factor", _FAST_SMOOTHING)
    return add_temporary(beside.GetScene(), node, display)
