"""Bring an image with any number of axes to three."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError


def as_volume(image: sitk.Image, source: Path | str) -> sitk.Image:
    """`image` with three axes: a 2D image becomes one voxel deep, and a further axis becomes components."""
    axes = image.GetDimension()
    if axes == 3:
        return image
    if axes == 2:
        return sitk.JoinSeries([image])
    voxels = sitk.GetArrayViewFromImage(image)
    further = (*image.GetSize()[3:], image.GetNumberOfComponentsPerPixel())
    if sum(size > 1 for size in further) > 1:
        raise InputError(f"{source}: the image has more than four axes")
    shape = image.GetSize()[2::-1]
    voxels = voxels.reshape(*shape, -1) if further[-1] > 1 else np.moveaxis(voxels.reshape(-1, *shape), 0, -1)
    several = voxels.shape[-1] > 1
    volume = sitk.GetImageFromArray(voxels if several else voxels[..., 0], isVector=several)
    direction = np.reshape(image.GetDirection(), (axes, axes))[:3, :3]
    if np.linalg.det(direction) == 0:
        raise InputError(f"{source}: the first three axes of the image are not the spatial ones")
    volume.SetOrigin(image.GetOrigin()[:3])
    volume.SetSpacing(image.GetSpacing()[:3])
    volume.SetDirection(direction.ravel().tolist())
    for key in image.GetMetaDataKeys():
        volume.SetMetaData(key, metadata_text(image, key))
    return volume


def metadata_text(image: sitk.Image, key: str) -> str:
    """A metadata value as valid text, or "" if the image lacks the key."""
    return image.GetMetaData(key).encode(errors="replace").decode() if image.HasMetaDataKey(key) else ""
