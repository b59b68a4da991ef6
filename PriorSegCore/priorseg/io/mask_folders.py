"""A folder with one binary mask for each structure, named after it, as TotalSegmentator writes."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, count
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.geometry.grids import image_like, same_grid
from priorseg.io.formats import PathLike, case_name, extension
from priorseg.io.images import write_image
from priorseg.io.input_files import entries
from priorseg.io.label_maps import SliceMask, pack_layers, slice_masks
from priorseg.io.outputs import check_new_folder, new_folder
from priorseg.segments.matching import find_segment
from priorseg.segments.segmentation import Segment, Segmentation

_UNSAFE = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^[.~]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)$).', re.IGNORECASE)


def mask_files(folder: Path) -> dict[str, Path]:
    """The masks in a folder, by the names of their structures. DICOM files are none."""
    found: dict[str, Path] = {}
    for path in entries(folder):
        if extension(path) not in ("", ".dcm"):
            name = unquote(unicodedata.normalize("NFC", case_name(path)))
            if found.setdefault(name, path) != path:
                raise InputError(f"{path}: is a second mask of {name}, beside {found[name].name}; keep one of them")
    return found


def number_structures(names: Iterable[str], table: Mapping[int, Segment]) -> dict[int, Segment]:
    """`table` with a free value for each name that it lacks, in alphabetical order. `Label 3` gets its own."""
    numbered = dict(table)
    free = (value for value in count(1) if value not in numbered)
    for name in sorted(set(names), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name.casefold())):
        if _listed(name, numbered) is None:
            given = re.fullmatch(r"(?:Label )?([1-9]\d{0,8})", name)
            value = int(given[1]) if given and int(given[1]) not in numbered else next(free)
            numbered[value] = Segment(value, None if given and value == int(given[1]) else name)
    return numbered


def read_mask_folder(
    folder: PathLike,
    read_mask: Callable[[Path], Segmentation],
    table: Mapping[int, Segment] | None = None,
    wanted: Callable[[Segment], bool] | None = None,
) -> Segmentation:
    """The `wanted` masks of a folder as one segmentation. Those that overlap go into layers of their own.

    `read_mask` reads one file. A structure has the value, colour and code that `table` gives for its name, if any.
    """
    if not (files := mask_files(Path(folder))):
        raise InputError(f"{folder}: holds no masks in a known format")
    table = number_structures(files, table or {})
    chosen: dict[Segment, list[Path]] = defaultdict(list)  # two files may spell one structure's name differently
    for name, path in files.items():
        if (segment := _listed(name, table)) and (wanted is None or wanted(segment)):
            chosen[segment].append(path)
    grid = read_mask(min(chain(*chosen.values()), default=files[min(files)])).layers[0]

    def slices_of(path: Path) -> list[SliceMask]:
        mask = read_mask(path)
        if len(mask.segments) > 1:
            raise InputError(f"{path}: holds {len(mask.segments)} labels, where the mask of a structure has one")
        if not same_grid(mask.layers[0], grid):
            raise InputError(f"{path}: is not on the same voxel grid as the other masks in its folder")
        planes = sitk.GetArrayViewFromImage(mask.layers[0])
        return [part for index, plane in enumerate(planes) for part in slice_masks(plane != 0, [index])]

    segments = sorted(chosen, key=lambda segment: segment.value)
    masks = ([part for path in chosen[segment] for part in slices_of(path)] for segment in segments)
    return pack_layers(segments, masks, grid, Path(folder))


def write_mask_folder(segmentation: Segmentation, folder: PathLike, like: PathLike | None = None) -> None:
    """Write a `.nii.gz` mask of 0 and 1 for each segment, into a new folder that appears whole or not at all.

    `like` is as for `write_image`.
    """
    check_new_folder(Path(folder))
    with new_folder(Path(folder)) as temporary:
        temporary.mkdir(exist_ok=True)
        taken: set[str] = set()
        for segment in segmentation.segments:
            names = chain([segment.title], (f"{segment.title} ({number})" for number in count(2)))
            name = next(name for name in names if name.casefold() not in taken)
            taken.add(name.casefold())
            stem = _UNSAFE.sub(lambda letter: f"%{ord(letter[0]):02X}", name)
            layer = segmentation.layers[segment.layer]
            mask = (sitk.GetArrayViewFromImage(layer) == segment.value).view(np.uint8)  # twice as quick as by ITK
            write_image(image_like(mask, layer), temporary / f"{stem}.nii.gz", like=like)


def _listed(name: str, table: Mapping[int, Segment]) -> Segment | None:
    """The entry with this name in any spelling. A file called `3.nii.gz` is the label 3."""
    return find_segment(list(table.values()), name)
