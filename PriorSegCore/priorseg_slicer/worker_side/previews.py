"""What the Segment Editor's effects compute for a preview that follows the brush. Arrays lie on the grid of `image`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk

from priorseg.completion import CompletionParameters, NextSlice, complete
from priorseg.geometry.grids import image_like
from priorseg.io.label_maps import integer_labels, merge_layers
from priorseg.mrf import CutParameters, cut_from_strokes
from priorseg.progress import Progress
from priorseg.segments.segmentation import Segment
from priorseg_slicer.payload import VolumeData
from priorseg_slicer.worker_side.images import volume_image


def cut_arrays(
    image: VolumeData, strokes: np.ndarray, editable: np.ndarray | None, parameters: CutParameters, progress: Progress
) -> np.ndarray:
    """Only the labels of a graph cut."""
    scan = volume_image(image)
    mask = None if editable is None else image_like(editable.view(np.uint8), scan)
    result = cut_from_strokes(scan, image_like(strokes, scan), parameters, mask=mask, progress=progress)
    return sitk.GetArrayFromImage(result.labels)


def complete_arrays(
    image: VolumeData,
    layers: Sequence[np.ndarray],
    names: Mapping[int, str],
    empty_slices: Sequence[tuple[int, int]],
    editable: np.ndarray | None,
    parameters: CompletionParameters,
    progress: Progress,
) -> tuple[list[np.ndarray], dict[int, int], tuple[str, ...], NextSlice | None]:
    """The completed layers, the layer of each value, the notes and the next slice. No value is in two layers.

    Layers whose drawings do not overlap are joined, so that their completions do not overlap either.
    """
    scan = volume_image(image)
    segments = [
        Segment(value, names[value], layer=number)
        for number, layer in enumerate(layers)
        for value in integer_labels(layer, "The drawing")[1]
    ]
    drawn = merge_layers(layers, sorted(segments, key=lambda segment: segment.value), scan, "The drawing")
    result = complete(scan, drawn, parameters, empty_slices=empty_slices, progress=progress)
    completed = [sitk.GetArrayFromImage(layer) for layer in result.segmentation.layers]
    if editable is not None:
        for layer, before in zip(completed, drawn.layers, strict=True):
            np.copyto(layer, sitk.GetArrayViewFromImage(before), where=~editable)
    return completed, {segment.value: segment.layer for segment in drawn.segments}, result.notes, result.next_slice
