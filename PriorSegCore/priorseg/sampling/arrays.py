"""Named arrays in NPZ files: data only, with checksums. Whatever is wrong with a file is a `ValueError`."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.sampling import Grid, Volume

Arrays = Mapping[str, np.ndarray]

_MAX_BYTES = 2**34


def write_arrays(path: Path, arrays: Arrays, compress: bool = False) -> None:
    """Write an NPZ file. numpy's own writer has no quick level of compression."""
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED, compresslevel=1
    ) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """An NPZ file's arrays, each read when it is asked for."""
    try:
        with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
            if sum(item.file_size for item in archive.infolist()) > _MAX_BYTES:
                raise ValueError("it is larger than any case may be")
            yield arrays
    except (EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError("it is truncated or corrupt") from error


def stored_shape(path: Path, name: str) -> tuple[int, ...]:
    """The shape of one array of an NPZ file, from its header."""
    with open_arrays(path), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        return np.lib.format.read_array_header_1_0(file)[0]


def pack_volume(name: str, volume: Volume) -> dict[str, np.ndarray]:
    """The arrays that hold a volume."""
    return {name: volume.array, f"{name}_spacing": volume.grid.spacing, f"{name}_origin": volume.grid.origin}


def unpack_volume(name: str, arrays: Arrays) -> Volume:
    """The volume that `pack_volume` stored."""
    array, spacing = np.ascontiguousarray(arrays[name], np.float32), finite(arrays[f"{name}_spacing"], (3,))
    if array.ndim != 4 or array.size == 0 or not np.isfinite(array).all() or spacing.min() <= 0:
        raise ValueError(f"{name} is not a volume")
    return Volume(array, Grid(array.shape[1:], spacing, finite(arrays[f"{name}_origin"], (3,))))


def pack_image(name: str, image: sitk.Image) -> dict[str, np.ndarray]:
    """The arrays that hold an image's voxels and geometry. The image must outlive them."""
    geometry = np.array([*image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()])
    return {name: sitk.GetArrayViewFromImage(image), f"{name}_geometry": geometry}


def unpack_image(name: str, arrays: Arrays) -> sitk.Image:
    """The image that `pack_image` stored."""
    voxels, geometry = arrays[name], finite(arrays[f"{name}_geometry"], (15,)).tolist()
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    image.SetOrigin(geometry[:3])
    image.SetSpacing(geometry[3:6])
    image.SetDirection(geometry[6:])
    return image


def finite(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`array` as float64, once it is known to hold finite numbers in this shape."""
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"an array should hold {shape} finite numbers")
    return array.astype(np.float64)
