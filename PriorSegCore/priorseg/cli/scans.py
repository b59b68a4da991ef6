"""Pair the scans on a command line with the files that their results go to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from priorseg.errors import InputError
from priorseg.io import case_name, check_writable, result_name
from priorseg.io.formats import extension

_CHANNEL = re.compile(r"(.+)_\d{4}")


@dataclass(frozen=True)
class ScanFiles:
    """One scan's files, a channel each, and the name of its result within a folder."""

    channels: tuple[Path, ...]
    result_name: str


def group_channels(images: Sequence[Path], has_channels: bool) -> list[ScanFiles]:
    """A scan for each image. With `has_channels`, images called `name_0000`, `name_0001`... make one scan."""
    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in images:
        match = _CHANNEL.fullmatch(case_name(path)) if has_channels else None
        groups[path.with_name(match[1] + extension(path)) if match else path].append(path)
    return [ScanFiles(tuple(sorted(set(paths))), result_name(path)) for path, paths in groups.items()]


def output_paths(scans: Sequence[ScanFiles], output: Path, inputs: Sequence[Path]) -> list[Path]:
    """Where each scan's result goes: `output` itself for one scan, and otherwise into the folder `output`."""
    if len(scans) > 1 and extension(output) and not output.is_dir():
        raise InputError(f"{output}: with several images, the output must be a folder")
    paths = [output / scan.result_name for scan in scans] if len(scans) > 1 or output.is_dir() else [output]
    check_outputs(paths, inputs)
    return paths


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
