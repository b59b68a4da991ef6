"""Pair the scans on a command line with the files that their results go to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from priorseg.cli import console
from priorseg.errors import InputError
from priorseg.grids import image_like
from priorseg.io import case_name, check_writable, result_name
from priorseg.io.cases import CHANNEL
from priorseg.io.formats import extension, format_of, is_picture
from priorseg.io.pictures import as_picture


@dataclass(frozen=True)
class ScanFiles:
    """One scan's files, a channel each, and the name of its result within a folder."""

    channels: tuple[Path, ...]
    result_name: str


def group_channels(images: Sequence[Path], has_channels: bool) -> list[ScanFiles]:
    """A scan for each image. With `has_channels`, images called `name_0000`, `name_0001`... make one scan."""
    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in images:
        match = CHANNEL.fullmatch(case_name(path)) if has_channels else None
        groups[path.with_name(match[1] + extension(path)) if match else path].append(path)
    return [ScanFiles(tuple(sorted(set(paths))), result_name(path)) for path, paths in groups.items()]


def output_paths(
    scans: Sequence[ScanFiles], output: Path, inputs: Sequence[Path], fractions: bool = False
) -> list[Path]:
    """Where each scan's result goes: into the folder `output`, or to `output` itself if that is named like a file.

    With `fractions`, the results are maps of real numbers, which pictures and segmentations cannot hold.
    """
    if output.is_dir() or not output.suffix or (len(scans) > 1 and not extension(output)):
        paths = [output / scan.result_name for scan in scans]
        paths = [path.with_suffix(".nrrd") if fractions and is_picture(path) else path for path in paths]
    elif len(scans) > 1:
        raise InputError(f"{output}: with several images, the output must be a folder")
    else:
        paths = [output]
    check_outputs(paths, inputs)
    for path in paths if fractions else ():
        check_holds_fractions(path)
    return paths


def check_holds_fractions(path: Path) -> None:
    """Refuse a format that cannot hold a map of real numbers."""
    if extension(path) in (".png", ".seg.nrrd"):
        raise InputError(f"{path}: this format cannot hold fractions; use .nrrd or .nii.gz")


def check_holds_grid(path: Path, image: sitk.Image) -> None:
    """Refuse, before the work, a picture as the result for a volume."""
    if is_picture(path):
        as_picture(image_like(np.zeros(image.GetSize()[::-1], np.uint8), image), path, format_of(path))


def check_outputs(paths: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse outputs that cannot be written, are inputs, or would replace one another."""
    for path in paths:
        check_writable(path, inputs)
    check_distinct(paths)


def check_distinct(paths: Sequence[Path]) -> None:
    """Refuse outputs that would replace one another, on any file system."""
    seen = set()
    for path in paths:
        if (key := str(path.resolve()).casefold()) in seen:
            raise InputError(f"{path}: two results would be written to this one file")
        seen.add(key)


def for_each(scans: Sequence[ScanFiles], work: Callable[[int], int]) -> int:
    """Call `work` with each scan's index, and return the exit status. One that fails does not stop the rest."""
    statuses = set()
    for index, scan in enumerate(scans):
        try:
            statuses.add(work(index))
        except InputError as error:
            console.say(str(error) if str(scan.channels[0]) in str(error) else f"{scan.channels[0]}: {error}")
            statuses.add(console.INPUT_FAILED)
    return min(statuses - {console.ALL_WELL}, default=console.ALL_WELL)
