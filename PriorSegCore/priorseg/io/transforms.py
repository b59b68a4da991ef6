"""Write transforms."""

from __future__ import annotations

import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.io.formats import PathLike
from priorseg.io.itk_files import itk_name, quiet_itk
from priorseg.io.outputs import atomic_path, check_writable


def write_transform(transform: sitk.Transform, path: PathLike) -> None:
    """Write a transform atomically as ITK's .h5, which Slicer and ANTs read."""
    check_writable(path, extensions=[".h5"])
    with atomic_path(path) as temporary:
        try:
            with quiet_itk():
                sitk.WriteTransform(transform, itk_name(temporary))
        except RuntimeError as error:
            raise InputError(f"{path}: cannot be written; the disk may be full") from error
