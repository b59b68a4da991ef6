"""Put results and cases into the scene, whole or not at all.

The slow part, building VTK objects, happens in steps and away from the scene. `ResultWriter` then adds all the nodes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import get_vtk_array_type, vtk_to_numpy

from priorseg import __version__
from priorseg.errors import InputError
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Pause, Steps, is_gone
from priorseg_slicer.meshes import to_poly_data
from priorseg_slicer.nodes import sizes, tags
from priorseg_slicer.nodes.readers import LABELMAP, SURFACE, read_grid
from priorseg_slicer.nodes.transforms import to_vtk_matrix
from priorseg_slicer.payload import CaseData, ScanData, SegmentationData, VolumeData

_FILTERED = tags.PREFIX + "Filtered"
_HELPER = tags.PREFIX + "Helper"  # marks a part that is of no use without its result
PRESEGMENTED = tags.PREFIX + "Presegmented"  # an attribute of an outline that was loaded from a library
SCAN_ROLE = "PriorSegScan"
_RESULT_ROLE, _CONFIDENCE_ROLE = "PriorSegResult", "PriorSegConfidence"
_VOXELS_PER_STEP = 2**21
# The names by which a scene that was saved earlier knows a task, or the method of a result.
_RENAMED_METHODS = {
    "MultiAtlasFusion": "segment",
    "classify": "atlas-em",
    "AtlasEM": "atlas-em",
    "combine": "fuse",
    "Consensus": "fuse",
    "fit": "asm",
    "ActiveShape": "asm",
    "levelSet": "levelset",
    "LevelSet": "levelset",
}


def is_result(node: Any) -> bool:
    """Whether PriorSeg made this node."""
    return node.GetAttribute(tags.PREFIX + "Version") is not None


def is_failure(node: Any) -> bool:
    """Whether the method that made this node judged it a failure."""
    return bool(node.GetAttribute(tags.PREFIX + "Failure"))


def is_map(node: Any) -> bool:
    """Whether PriorSeg made this volume to describe a result, so that it is no scan to segment."""
    return is_result(node) and node.GetAttribute(_FILTERED) is None


def scan_of(result: Any) -> Any | None:
    """The volume node that a result was computed from."""
    return result.GetNodeReference(SCAN_ROLE)


def method_name(stored: str) -> str:
    """The name in the core's table for one that a scene has stored."""
    return _RENAMED_METHODS.get(stored, stored)


def method_of(result: Any) -> str:
    """The name of the method that made this node. It is empty if none did."""
    return method_name(result.GetAttribute(tags.PREFIX + "Method") or "")


def parts_of(segmentation: Any) -> list[Any]:
    """The maps, tables and plots that landed with it, and are still in the scene."""
    key = segmentation.GetID()
    return [node for node in segmentation.GetScene().GetNodes() if node.GetNodeReferenceID(_RESULT_ROLE) == key]


def charts_of(segmentation: Any | None) -> list[Any]:
    return [node for node in parts_of(segmentation) if node.IsA("vtkMRMLPlotChartNode")] if segmentation else []


def confidence_of(segmentation: Any) -> Any | None:
    """Its confidence map. Of several, as after adding fitted shapes to it, the latest."""
    count = segmentation.GetNumberOfNodeReferences(_CONFIDENCE_ROLE)
    return segmentation.GetNthNodeReference(_CONFIDENCE_ROLE, count - 1) if count else None


def is_orphan(node: Any) -> bool:
    """Whether it is a confidence map or belongs to a plot, and its segmentation has been deleted."""
    return node.GetAttribute(_HELPER) is not None and node.GetNodeReference(_RESULT_ROLE) is None


def build_image(voxels: np.ndarray, image: Any) -> Steps[Any]:
    """Fill a VTK image with a copy of the voxels."""
    image.SetDimensions(*voxels.shape[2::-1])
    image.AllocateScalars(get_vtk_array_type(voxels.dtype), voxels.shape[3] if voxels.ndim == 4 else 1)
    source, target = voxels.reshape(-1), vtk_to_numpy(image.GetPointData().GetScalars()).reshape(-1)
    for start in range(0, len(source), _VOXELS_PER_STEP):
        target[start : start + _VOXELS_PER_STEP] = source[start : start + _VOXELS_PER_STEP]
        yield Pause.BUSY
    return image


def build_images(arrays: Iterable[np.ndarray]) -> Steps[list[Any]]:
    images = []
    for voxels in arrays:
        images.append((yield from build_image(voxels, vtk.vtkImageData())))
    return images


def build_segmentation(labels: SegmentationData) -> Steps[Any]:
    """A `vtkSegmentation` of labels whose structures all have a layer. Their surfaces spare Slicer making its own."""
    images = []
    for layer in labels.layers:
        images.append((yield from _build_labelmap(layer)))
    segmentation = slicer.vtkSegmentation()
    segmentation.SetSourceRepresentationName(LABELMAP)
    for structure in labels.structures:
        assert structure.layer is not None
        segment = slicer.vtkSegment()
        segment.SetName(structure.name)
        segment.SetColor(*structure.color)
        segment.SetNameAutoGenerated(False)
        segment.SetColorAutoGenerated(False)
        segment.SetLabelValue(structure.value)
        if structure.terminology:
            segment.SetTerminology(structure.terminology)
        segment.AddRepresentation(LABELMAP, images[structure.layer])
        tags.describe(segment, structure)
        tags.write(segment, {"Voxels": str(sizes.voxel_count(segment))})
        if structure.surface is not None:
            segment.AddRepresentation(SURFACE, to_poly_data(structure.surface))
        segmentation.AddSegment(segment)
        yield Pause.BUSY
    return segmentation


def _build_labelmap(layer: VolumeData) -> Steps[Any]:
    image = yield from build_image(layer.voxels, slicer.vtkOrientedImageData())
    image.SetImageToWorldMatrix(to_vtk_matrix(layer.ijk_to_ras))
    return image


def add_temporary(scene: Any, node: Any, display: Any) -> Any:
    """Add a node that is not saved. Hiding it from editors too would make the subject hierarchy log errors."""
    for item in (display, node):
        item.SetSaveWithScene(False)
        scene.AddNode(item)
    node.SetAndObserveDisplayNodeID(display.GetID())
    return node


def remove_temporary(node: Any | None) -> None:
    if node is not None and not is_gone(node):
        scene, display = node.GetScene(), node.GetDisplayNode()
        scene.RemoveNode(node)
        if display is not None and display.GetScene() is not None:
            scene.RemoveNode(display)


def drawing_held() -> contextlib.AbstractContextManager[Any]:
    """Slicer otherwise redraws every view, again and again, in the middle of a series of changes to the scene."""
    return slicer.util.RenderBlocker() if hasattr(slicer, "app") else contextlib.nullcontext()


class NodeWriter:
    """A `with` block that adds new nodes, and takes them all back if it fails. It must not pause."""

    def __init__(self, scene: Any) -> None:
        self._scene = scene
        self._added: list[Any] = []
        self._held = drawing_held()

    @property
    def added(self) -> tuple[Any, ...]:
        return tuple(self._added)

    def __enter__(self) -> Self:
        self._held.__enter__()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error is None:
                self._complete()
            else:
                for node in reversed(self._added):
                    self._scene.RemoveNode(node)
        finally:
            self._held.__exit__(None, None, None)

    def _complete(self) -> None:
        """Called once all the nodes are in."""

    def add_node(self, class_name: str, name: str) -> Any:
        """Add a node that has no place in space, such as a table."""
        return self._add(class_name, self._scene.GenerateUniqueName(name))

    def add_model(self, name: str, surface: Any, color: Sequence[float]) -> Any:
        node, display = self.add_node("vtkMRMLModelNode", name), self._add("vtkMRMLModelDisplayNode")
        display.SetColor(*color)
        display.SetLineWidth(3)  # for a 2D outline
        node.SetAndObserveDisplayNodeID(display.GetID())
        node.SetAndObservePolyData(surface)
        return node

    def _add(self, class_name: str, name: str = "") -> Any:
        self._added.append(self._scene.AddNewNodeByClass(class_name, name))
        return self._added[-1]


class ResultWriter(NodeWriter):
    """`NodeWriter` beside a scan.

    The nodes share the scan's parent transform and its study. Each entry of `record` becomes an attribute of theirs,
    "PriorSeg.<key>", as does the version, and also a tag of each segment, which its file keeps. The other nodes become
    the `parts_of` the segmentation. A segmentation node may stand for the scan, as in `read_frame`.
    """

    def __init__(self, volume_node: Any, scan: ScanData, record: Mapping[str, str]) -> None:
        now = read_grid(volume_node)
        if now.voxels.shape != scan.voxels.shape or not np.allclose(now.ijk_to_ras, scan.ijk_to_ras):
            text = _("{name} was moved or resampled during the job, so the result no longer fits it. Run again.")
            raise InputError(text.format(name=volume_node.GetName()))
        self._volume_node = volume_node
        self._ijk_to_ras = scan.ijk_to_ras
        super().__init__(volume_node.GetScene())
        self._record = {**record, "Version": __version__}
        self._segmentation: Any = None
        self._confidence: Any = None

    def _complete(self) -> None:
        self._tie_parts()
        self._file_under_study()

    def stamp(self, segmentation: Any, target: Any) -> None:
        """Record the making of the segments of a `vtkSegmentation`, which are to go into the node `target`."""
        self._segmentation = target
        for key in segmentation.GetSegmentIDs():
            tags.write(segmentation.GetSegment(key), self._record)
            tags.anchor_doubts(segmentation.GetSegment(key), target)
            tags.ready_for_dicom(
                segmentation.GetSegment(key), f"PriorSeg {__version__} {self._record.get('Method', '')}"
            )

    def add_confidence(self, name: str, image: Any, ijk_to_ras: np.ndarray | None = None) -> Any:
        """As `add_map`, for the one that the review lays over the scan where it is low."""
        self._confidence = self.add_map(name, image, ijk_to_ras=ijk_to_ras)
        return self._confidence

    def add_segmentation(self, name: str, segmentation: Any) -> Any:
        node = self._add_result("vtkMRMLSegmentationNode", name)
        if self._volume_node.IsA("vtkMRMLSegmentationNode"):
            node.GetSegmentation().CopyConversionParameters(self._volume_node.GetSegmentation())
            role = node.GetReferenceImageGeometryReferenceRole()
            node.SetNodeReferenceID(role, self._volume_node.GetNodeReferenceID(role))
            node.SetNodeReferenceID(SCAN_ROLE, self._volume_node.GetNodeReferenceID(role))
        else:
            node.SetReferenceImageGeometryParameterFromVolumeNode(self._volume_node)
        self.stamp(segmentation, node)  # in the scene, each tag would make Slicer go through all the segments
        segmentation.CopyConversionParameters(node.GetSegmentation())
        node.SetAndObserveSegmentation(segmentation)
        display = self._add("vtkMRMLSegmentationDisplayNode")
        # Otherwise each segment's first display announces a change, on which Slicer goes through all the others.
        with slicer.util.NodeModify(node), slicer.util.NodeModify(display):
            node.SetAndObserveDisplayNodeID(display.GetID())
        return node

    def add_map(
        self, name: str, image: Any, limits: tuple[float, float] = (0.0, 1.0), ijk_to_ras: np.ndarray | None = None
    ) -> Any:
        """Add a volume whose values lie within `limits`. Its grid is the scan's, or that of `ijk_to_ras`."""
        display = self._add("vtkMRMLScalarVolumeDisplayNode")
        display.AutoWindowLevelOff()  # the range is known, and a histogram of a large volume would block the window
        display.SetWindowLevelMinMax(*limits)
        display.SetDefaultColorMap()
        node = self._add_volume("vtkMRMLScalarVolumeNode", name, image, display)
        if ijk_to_ras is not None:
            node.SetIJKToRASMatrix(to_vtk_matrix(ijk_to_ras))
        return node

    def add_filtered(self, name: str, image: Any) -> Any:
        """Add a changed copy of the scan, shown with the scan's own contrast."""
        kind = "Scalar" if image.GetNumberOfScalarComponents() == 1 else "Vector"
        display = self._add(f"vtkMRML{kind}VolumeDisplayNode")
        display.SetDefaultColorMap()
        if (model := self._volume_node.GetDisplayNode()) and model.GetClassName() == display.GetClassName():
            display.CopyContent(model)
            display.AutoWindowLevelOff()
        node = self._add_volume(f"vtkMRML{kind}VolumeNode", name, image, display)
        node.SetAttribute(_FILTERED, "1")
        return node

    def _add_volume(self, class_name: str, name: str, image: Any, display: Any) -> Any:
        node = self._add_result(class_name, name)
        node.SetIJKToRASMatrix(to_vtk_matrix(self._ijk_to_ras))
        node.SetAndObserveImageData(image)
        node.SetAndObserveDisplayNodeID(display.GetID())
        return node

    def _add_result(self, class_name: str, name: str) -> Any:
        node = self.add_node(class_name, name)
        node.SetAndObserveTransformNodeID(self._volume_node.GetTransformNodeID())
        node.SetNodeReferenceID(SCAN_ROLE, self._volume_node.GetID())
        for key, value in self._record.items():
            node.SetAttribute(tags.PREFIX + key, value)
        return node

    def _tie_parts(self) -> None:
        if (result := self._segmentation) is None:
            return
        series = [node for node in self._added if node.IsA("vtkMRMLPlotSeriesNode")]
        helpers = [self._confidence, *series, *(node.GetTableNode() for node in series)]
        for node in self._added:
            if node is not result and not node.IsA("vtkMRMLDisplayNode"):
                node.SetNodeReferenceID(_RESULT_ROLE, result.GetID())
                if node in helpers or node.IsA("vtkMRMLPlotChartNode"):
                    node.SetAttribute(_HELPER, "1")
        if self._confidence is not None:
            result.AddNodeReferenceID(_CONFIDENCE_ROLE, self._confidence.GetID())

    def _file_under_study(self) -> None:
        """DICOM export takes a study's own children. Without a study, the nodes go beside the scan."""
        hierarchy = self._scene.GetSubjectHierarchyNode()
        scan = self._segmentation and self._segmentation in self._added and scan_of(self._segmentation)
        if not (scan_item := hierarchy.GetItemByDataNode(scan or self._volume_node)):
            return  # only the application files nodes in the hierarchy
        parent = hierarchy.GetItemAncestorAtLevel(scan_item, "Study") or hierarchy.GetItemParent(scan_item)
        for node in self._added:
            if (item := hierarchy.GetItemByDataNode(node)) and hierarchy.GetItemParent(item) != parent:
                hierarchy.SetItemParent(item, parent)


def add_scan(scene: Any, scan: ScanData) -> Steps[Any]:
    """The new volume. A scan with several channels becomes a vector volume."""
    image = yield from build_image(scan.voxels, vtk.vtkImageData())
    kind = "vtkMRMLVectorVolumeNode" if scan.voxels.ndim == 4 else "vtkMRMLScalarVolumeNode"
    volume = scene.AddNewNodeByClass(kind, scene.GenerateUniqueName(scan.name))
    volume.SetIJKToRASMatrix(to_vtk_matrix(scan.ijk_to_ras))
    volume.SetAndObserveImageData(image)
    volume.CreateDefaultDisplayNodes()
    return volume


def add_case_nodes(scene: Any, case: CaseData) -> Steps[tuple[Any, Any]]:
    """The new volume and its segmentation."""
    segments = yield from build_segmentation(case.labels)
    volume = yield from add_scan(scene, case.scan)
    outline = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", _("{scan} outline").format(scan=volume.GetName()))
    outline.SetAndObserveSegmentation(segments)
    outline.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    if case.presegmented:
        outline.SetAttribute(PRESEGMENTED, "1")
    if case.completed:
        for key in segments.GetSegmentIDs():
            tags.set_completed(segments.GetSegment(key), True)
    return volume, outline
