"""Between the payload's arrays, in RAS, and the core's images and regions, in LPS."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg.region import Region
from priorseg_slicer.geometry import RAS_TO_LPS, split_axes
from priorseg_slicer.payload import Box, Scan, Volume


def set_geometry(image: sitk.Image, ijk_to_ras: np.ndarray) -> sitk.Image:
    ijk_to_lps = RAS_TO_LPS @ ijk_to_ras
    spacing, axes = split_axes(ijk_to_lps)
    image.SetSpacing(spacing.tolist())
    image.SetDirection(axes.ravel().tolist())
    image.SetOrigin(ijk_to_lps[:3, 3].tolist())
    return image


def volume_image(volume: Volume) -> sitk.Image:
    return set_geometry(sitk.GetImageFromArray(volume.voxels, isVector=volume.voxels.ndim == 4), volume.ijk_to_ras)


def scan_image(scan: Scan) -> sitk.Image:
    """The scan where the user sees it."""
    return volume_image(Volume(scan.voxels, scan.placement @ scan.ijk_to_ras))


def on_scan(image: sitk.Image, scan: Scan) -> Volume:
    """A result on the grid of `scan_image(scan)`, back in the frame of the scan's node."""
    return Volume(sitk.GetArrayFromImage(image), scan.ijk_to_ras)


def to_region(box: Box) -> Region:
    flip = RAS_TO_LPS[:3, :3]
    return Region(tuple(flip @ box.center), tuple(box.size), tuple((flip @ box.axes).ravel()))
