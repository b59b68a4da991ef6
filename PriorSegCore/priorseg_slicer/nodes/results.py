"""Put any method's result into the scene, and take it back."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import vtk

from priorseg.errors import InputError
from priorseg.methods import METHODS, Family, Method, OutputMap
from priorseg.parameters import Parameters
from priorseg.result import Failure
from priorseg_slicer.i18n import tr as _, tr_core
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes import figures, readers, sizes, writers
from priorseg_slicer.nodes.keeping import move_segments
from priorseg_slicer.nodes.tags import anchor_doubts
from priorseg_slicer.nodes.transforms import transform_between
from priorseg_slicer.payload import ResultData, ScanData, SegmentationData, SegmentData
from priorseg_slicer.settings import to_json


@dataclass(frozen=True, kw_only=True)
class NodeResult:
    """What a method added to the scene. A node that it does not give is None.

    Attributes
    ----------
    method
        The method's name in `priorseg.methods.METHODS`.
    segmentationNode, volumeNode
        The segmentation, or for a filter the filtered scan.
    segmentIds
        The new segments. `segmentId` is the first.
    confidenceNode
        How sure the method is of each voxel's label.
    mapNodes
        The further maps by name, with a volume for each segment or channel.
    chartNodes, tableNode
        Plots and a table of the figures.
    figures
        The method's figures, as in `priorseg.Result` but in camelCase. They are attributes of the result too, as in
        `result.leftOut`.
    failure, notes, summary
        As in `priorseg.Result`. A result can be trusted only if `failure` is None.
    addedNodes
        All the nodes that are new.
    """

    method: str
    segmentationNode: Any | None
    volumeNode: Any | None
    segmentIds: tuple[str, ...]
    confidenceNode: Any | None
    mapNodes: Mapping[str, tuple[Any, ...]]
    chartNodes: tuple[Any, ...]
    tableNode: Any | None
    figures: SimpleNamespace
    failure: Failure | None
    notes: tuple[str, ...]
    summary: tuple[str, ...]
    addedNodes: tuple[Any, ...]

    @property
    def segmentId(self) -> str:
        """The first new segment, which is a shape's only one."""
        return next(iter(self.segmentIds), "")

    @property
    def probabilityNodes(self) -> tuple[Any, ...]:
        """Each segment's probability, in their order, if the parameters ask for it."""
        return next((self.mapNodes[item.name] for item in METHODS[self.method].maps if item.per_segment), ())

    @property
    def biasFieldNodes(self) -> tuple[Any, ...]:
        """A volume for each channel, if a bias field was fitted."""
        return self.mapNodes.get("bias_field", ())

    @property
    def probabilityNode(self) -> Any | None:
        """Of a consensus, the probability of each voxel's likeliest structure."""
        return _first(self.mapNodes.get("probability", ()))

    @property
    def disagreementNode(self) -> Any | None:
        """Of a consensus, the share of raters who differ from it."""
        return _first(self.mapNodes.get("disagreement", ()))

    @property
    def chartNode(self) -> Any | None:
        """The first plot, such as a classifier's histogram."""
        return _first(self.chartNodes)

    @property
    def scores(self) -> tuple[float, ...]:
        """Of a fitted shape, the weights of the modes in standard deviations."""
        return tuple(self.figures.pose.scores.tolist()) if hasattr(self.figures, "pose") else ()

    @property
    def present(self) -> bool:
        """Whether the first new segment is still in the scene."""
        node = self.segmentationNode
        return bool(node and node.GetScene() is not None and node.GetSegmentation().GetSegment(self.segmentId))

    def undo(self) -> None:
        """Take the new segments and nodes away. A new segmentation stays if it has other segments."""
        node, kept = self.segmentationNode, []
        if node is not None:
            for key in self.segmentIds:
                if node.GetScene() is not None and node.GetSegmentation().GetSegment(key):
                    node.RemoveSegment(key)
            if node.GetSegmentation().GetNumberOfSegments():
                kept = [node, node.GetDisplayNode()]
        for added in reversed(self.addedNodes):
            if added not in kept and added.GetScene() is not None:
                added.GetScene().RemoveNode(added)

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(vars(self)["figures"], name)
        except (KeyError, AttributeError):
            raise AttributeError(f"this method's result has no {name!r}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *vars(self.figures)]


def result_record(method: Method, parameters: Parameters) -> dict[str, str]:
    """The attributes by which a result's nodes say how they were made."""
    return {"Method": method.name, "Parameters": to_json(parameters)}


def marked(name: str, failure: str | None) -> str:
    """The start of a result's name. A failure must show wherever the node does."""
    return name if failure is None else _("{scan} FAILED").format(scan=name).strip()


def add_result(
    method: Method,
    result: ResultData,
    scan_node: Any,
    scan: ScanData,
    record: Mapping[str, str],
    target: Any | None = None,
) -> Steps[NodeResult]:
    """Add a result beside `scan_node`, whole or not at all, and name it after `scan`.

    A result of one segment may go into the existing segmentation node `target`.
    """
    output, structures = result.output, tuple[SegmentData, ...]()
    if isinstance(output, SegmentationData):
        structures = output.structures
        if method.family is Family.SHAPE_MODEL:  # the segment may end up among others
            structures = tuple(replace(item, name=marked(item.name, result.failure)) for item in structures)
        built = yield from writers.build_segmentation(replace(output, structures=structures))
    else:
        built = yield from writers.build_image(output.voxels, vtk.vtkImageData())
    confidences = yield from writers.build_images([] if result.confidence is None else [result.confidence.voxels])
    maps = {}
    for key, volumes in result.maps.items():
        maps[key] = yield from writers.build_images(volume.voxels for volume in volumes)

    name = _result_name(method, marked(scan.name, result.failure))
    grid = None if result.confidence is None else result.confidence.ijk_to_ras  # a consensus has its own
    with writers.ResultWriter(scan_node, scan, {**record, **_outcome_record(result)}) as writer:
        segmentation_node, volume_node, segment_ids = None, None, []
        if not isinstance(output, SegmentationData):
            volume_node = writer.add_filtered(name, built)
        elif target is None:
            segmentation_node = writer.add_segmentation(name, built)
            segment_ids = list(built.GetSegmentIDs())
        else:
            writer.stamp(built, target)
            segmentation_node, segment_ids = target, [_move_segment(built, scan_node, target)]
        confidence_name = _("{name} confidence").format(name=name)
        confidence_node = _first([writer.add_confidence(confidence_name, image, grid) for image in confidences])
        map_nodes = {
            item.name: _add_maps(writer, name, item, maps[item.name], structures, grid)
            for item in method.maps
            if item.name in maps
        }
        own = figures.for_slicer(result.figures)
        chart_nodes = figures.add_charts(writer, name, own, structures)
        table_node = segmentation_node and figures.add_table(writer, name, own, sizes.unit_of(segmentation_node))
        return NodeResult(
            method=method.name,
            segmentationNode=segmentation_node,
            volumeNode=volume_node,
            segmentIds=tuple(segment_ids),
            confidenceNode=confidence_node,
            mapNodes=map_nodes,
            chartNodes=chart_nodes,
            tableNode=table_node,
            figures=SimpleNamespace(**{_camel_case(key): value for key, value in own.items()}),
            failure=result.failure,
            notes=result.notes,
            summary=result.summary,
            addedNodes=writer.added,
        )


def _result_name(method: Method, subject: str) -> str:
    ending = tr_core(method.result_name)
    return f"{subject} {ending}" if subject else ending[:1].upper() + ending[1:]


def _outcome_record(result: ResultData) -> dict[str, str]:
    record: dict[str, str] = {}
    if result.failure is not None:
        record |= {"Failure": str(result.failure), "FailureCode": str(result.failure.code)}
    if result.alternatives is not None:
        record["Alternatives"] = result.alternatives
    if "energy" in result.figures:
        record["Energy"] = repr(result.figures["energy"])
    return record


def _add_maps(
    writer: writers.ResultWriter,
    name: str,
    declared: OutputMap,
    images: Sequence[Any],
    structures: Sequence[SegmentData],
    grid: Any,
) -> tuple[Any, ...]:
    label = tr_core(declared.label)
    if declared.per_segment:
        names = [f"{name} {structure.name} {label}" for structure in structures]
    else:
        names = [f"{name} {label}" for _image in images]
    return tuple(writer.add_map(own, image, declared.window, grid) for own, image in zip(names, images, strict=False))


def _move_segment(segmentation: Any, scan_node: Any, target: Any) -> str:
    """Add the one segment of `segmentation` to `target`, in a layer of its own so that no other segment changes."""
    readers.require_segmentation(target)
    move_segments(segmentation, transform_between(scan_node, target))
    segments = target.GetSegmentation()
    if not segments.GetConversionParameter(readers.REFERENCE_GEOMETRY):
        target.SetReferenceImageGeometryParameterFromVolumeNode(scan_node)
        anchor_doubts(segmentation.GetNthSegment(0), target)
    key = segments.GenerateUniqueSegmentID()
    if not segments.AddSegment(segmentation.GetNthSegment(0), key):
        raise InputError(
            _("{name} cannot take a label map. Choose another segmentation.").format(name=target.GetName())
        )
    return key


def _camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda found: found[1].upper(), name)


def _first(nodes: Sequence[Any]) -> Any | None:
    return next(iter(nodes), None)
