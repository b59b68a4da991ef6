"""Read and write segmentations in any format."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.grids import image_like
from priorseg.io.formats import PathLike, extension, is_picture
from priorseg.io.images import read_volume, reading, write_image
from priorseg.io.label_maps import integer_labels, merge_layers, segmentation_from_labels
from priorseg.io.masks import paint_mask, read_mask
from priorseg.io.seg_nrrd import has_segments, read_seg_nrrd, write_seg_nrrd
from priorseg.segmentation import Segmentation


def read_segmentation(path: PathLike, drawn_on: sitk.Image | None = None) -> Segmentation:
    """Read a label map, a PNG or TIFF mask, or a .seg.nrrd with its names, colours, terminology and overlaps.

    A PNG or TIFF has no position and seldom a true pixel size, so one as large as `drawn_on` takes that image's grid.
    """
    path = Path(path)
    image = read_volume(path)
    with reading(path):
        if has_segments(image):
            return read_seg_nrrd(image, path)
        if not is_picture(path):
            return segmentation_from_labels(image, path)
        mask = read_mask(image, path)
    if drawn_on is not None and drawn_on.GetSize() == image.GetSize():
        mask.layers[0].CopyInformation(drawn_on)
    return mask


def write_segmentation(segmentation: Segmentation, path: PathLike) -> None:
    """Write a segmentation atomically, in the format that the extension of `path` names.

    Only .seg.nrrd holds names, colours, terminology and overlapping segments. Other formats get the label values, and
    `InputError` is raised if they cannot hold every one.
    """
    path = Path(path)
    if extension(path) == ".seg.nrrd":
        write_seg_nrrd(segmentation, path)
        return
    grid = segmentation.layers[0]
    if len(segmentation.layers) > 1:
        layers = [sitk.GetArrayViewFromImage(layer) for layer in segmentation.layers]
        segmentation = merge_layers(layers, segmentation.segments, grid, path)
    if len(segmentation.layers) > 1:
        raise InputError(f"{path}: segments overlap, which a label map cannot hold; use .seg.nrrd")
    labels = image_like(integer_labels(sitk.GetArrayViewFromImage(segmentation.layers[0]), path)[0], grid)
    write_image(paint_mask(replace(segmentation, layers=(labels,))) if is_picture(path) else labels, path)
