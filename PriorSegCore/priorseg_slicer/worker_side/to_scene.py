"""Make the core's results and segmentations ready for the scene."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from priorseg.assessment import Assessment
from priorseg.errors import InputError
from priorseg.methods import CONFIDENCE, Method
from priorseg.progress import Progress
from priorseg.result import Result
from priorseg.review import doubtful_places
from priorseg.segments.segmentation import Segment, Segmentation, default_color
from priorseg_slicer import geometry
from priorseg_slicer.payload import Doubt, MeshData, ResultData, ScanData, SegmentationData, SegmentData, VolumeData
from priorseg_slicer.worker_side.images import on_scan
from priorseg_slicer.worker_side.surfaces import make_surface

_Slices = tuple[slice, ...]


def to_result_data(
    method: Method, result: Result, scan: ScanData, progress: Progress, surfaces: bool = True
) -> ResultData:
    """A method's result on the grid of `scan_image(scan)`, with what the review shows of it."""
    if (disagreement := result.maps.get("disagreement")) is not None:
        result = replace(result, confidence=1 - disagreement)  # a consensus is as sure as its raters agree
    output: SegmentationData | VolumeData
    if isinstance(result.output, Segmentation):
        output = to_labels(result.output, scan, progress, surfaces)
        if result.confidence is not None:
            output = with_review(output, result.output, result.confidence, scan, result.assessments)
    else:
        output = on_scan(result.output, scan)
    return ResultData(
        output,
        confidence=None if result.confidence is None else on_scan(result.confidence, scan),
        maps={
            declared.name: _components(getattr(result, declared.name), scan)
            for declared in method.maps
            if declared.name != CONFIDENCE.name
        },
        failure=result.failure,
        notes=result.notes,
        summary=result.summary,
        figures=dict(result.figures),
    )


def _components(images: sitk.Image | Sequence[sitk.Image] | None, scan: ScanData) -> tuple[VolumeData, ...]:
    """A volume for each component of each image."""
    volumes = []
    for image in [images] if isinstance(images, sitk.Image) else images or ():
        voxels = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], -1)
        volumes += [VolumeData(np.ascontiguousarray(part), scan.ijk_to_ras) for part in np.moveaxis(voxels, 3, 0)]
    return tuple(volumes)


def with_review(
    labels: SegmentationData,
    segmentation: Segmentation,
    confidence: sitk.Image,
    scan: ScanData,
    assessments: Mapping[Segment, Assessment],
) -> SegmentationData:
    """`labels`, which `to_labels` made of `segmentation` and `scan`, with assessments and doubtful places."""
    segments = segmentation.segments
    if not segments:
        return labels
    to_node = np.linalg.solve(scan.placement, geometry.RAS_TO_LPS)
    doubts: dict[Segment, list[Doubt]] = {segment: [] for segment in segments}
    for rank, place in enumerate(doubtful_places(segmentation, confidence)):
        point = tuple(geometry.apply(to_node, np.array(place.point)).tolist())
        doubt = Doubt(rank, point, float(place.volume_ml), place.segment is not None)
        doubts[place.segment or segments[0]].append(doubt)
    structures = (
        replace(structure, assessment=assessments.get(segment), doubts=tuple(doubts[segment]))
        for structure, segment in zip(labels.structures, segments, strict=True)
    )
    return replace(labels, structures=tuple(structures))


def to_labels(
    segmentation: Segmentation, scan: ScanData, progress: Progress, surfaces: bool = True
) -> SegmentationData:
    """A segmentation on the grid of `scan_image(scan)`, with each segment's name, colour and perhaps surface."""
    segments = segmentation.segments
    for segment in segments:
        if not -(2**31) <= segment.value < 2**31:
            raise InputError(f"Slicer cannot hold the label value {segment.value}; renumber it in the library")
    layers = [on_scan(layer, scan) for layer in segmentation.layers]
    meshes = _surfaces(layers, segments, progress) if surfaces else [None] * len(segments)
    structures = []
    for segment, surface in zip(segments, meshes, strict=True):
        color = segment.color or default_color(segment.value)
        structures.append(SegmentData(segment.value, segment.title, color, segment.terminology, segment.layer, surface))
    return SegmentationData(tuple(layers), tuple(structures))


def _surfaces(layers: Sequence[VolumeData], segments: Sequence[Segment], progress: Progress) -> Iterator[MeshData]:
    boxes = [
        _boxes(layer.voxels, [segment.value for segment in segments if segment.layer == number])
        for number, layer in enumerate(layers)
    ]
    for index, segment in enumerate(segments):
        progress.update(index / len(segments), "Making 3D surfaces")
        if (box := boxes[segment.layer][segment.value]) is None:
            yield MeshData(np.empty((0, 3)), np.empty((0, 3), int))
        else:
            part = _crop(layers[segment.layer], box)
            yield make_surface(part.voxels == segment.value, part.ijk_to_ras)


def _boxes(voxels: np.ndarray, values: Sequence[int]) -> dict[int, _Slices | None]:
    """The box round each value's voxels, in one pass however many and however large the values are."""
    known = np.array(sorted({0, *values}), voxels.dtype)
    ranks = np.empty(voxels.shape, np.uint16)
    for k, plane in enumerate(voxels):
        ranks[k] = np.searchsorted(known, plane) + 1
    return dict(zip(known.tolist(), ndimage.find_objects(ranks, len(known)), strict=True))


def _crop(volume: VolumeData, box: _Slices) -> VolumeData:
    return VolumeData(
        volume.voxels[box], volume.ijk_to_ras @ geometry.scale_and_shift(1.0, [s.start for s in box[::-1]])
    )
