"""Outlined cases as a logic class is given them: a folder, or nodes of the scene."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from priorseg.errors import InputError
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Pause, Steps
from priorseg_slicer.nodes import reading, tags
from priorseg_slicer.nodes.writing import is_result
from priorseg_slicer.payload import Cases, SceneCase

Folder = str | os.PathLike[str]
Pair = tuple[Any, Any]  # a volume node, and the segmentation node that outlines it
Library = Folder | Iterable[Pair]
Checked = Path | list[Pair]
PRESEGMENTED = tags.PREFIX + "Presegmented"  # an attribute of an outline that was loaded from a library


def absolute(folder: Folder) -> Path:
    """The worker has a working directory of its own."""
    return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 - Path raises on half-typed text


def check_cases(library: Library) -> Checked:
    if isinstance(library, str | os.PathLike):
        return absolute(library)
    try:
        pairs = [(volume, segmentation) for volume, segmentation in library]
    except (TypeError, ValueError):
        raise InputError(_("A library is a folder, or a list of (volume node, segmentation node) pairs.")) from None
    if not pairs:
        raise InputError(_("The library has no cases."))
    return pairs


def is_presegmented(segmentation: Any) -> bool:
    """Whether the outline began as PriorSeg's own result."""
    return is_result(segmentation) or segmentation.GetAttribute(PRESEGMENTED) is not None


def read_cases(library: Checked, alone: bool = False) -> Steps[Cases]:
    """With `alone`, a segmentation that has no scan may stand in its place."""
    if isinstance(library, Path):
        return library
    cases = []
    for volume, segmentation in library:
        scan = yield from (reading.read_frame if alone and volume is segmentation else reading.read_scan)(volume)
        labels = yield from reading.read_labels(segmentation, volume)
        cases.append(SceneCase(scan, labels, is_presegmented(segmentation), volume is not segmentation))
        yield Pause.BUSY
    names = distinct([case.scan.name for case in cases])  # one scan may have been outlined twice
    return [replace(case, scan=replace(case.scan, name=name)) for case, name in zip(cases, names, strict=True)]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat. Nodes may share a name."""
    counts: Counter[str] = Counter()
    result = []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name} ({counts[name]})" in names:
            counts[name] += 1
        result.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return result
