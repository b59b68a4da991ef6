"""A library as the logic is given it: checked, read from the scene, and built."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib.exchange import Cases, SceneCase
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Pause, Steps
from priorseg_slicer.nodes import reading
from priorseg_slicer.nodes.writing import is_result

Folder = str | os.PathLike[str]
Pair = tuple[Any, Any]  # a volume node, and the segmentation node that outlines it
Library = Folder | Iterable[Pair]
Checked = Path | list[Pair]


@dataclass(frozen=True)
class BuildResult:
    """The new library's folder, and the names of its cases."""

    folder: Path
    cases: tuple[str, ...]
    notes: tuple[str, ...]


def absolute(folder: Folder) -> Path:
    """The worker has a working directory of its own."""
    return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 - Path raises on half-typed text


def check(library: Library) -> Checked:
    if isinstance(library, str | os.PathLike):
        return absolute(library)
    try:
        pairs = [(volume, segmentation) for volume, segmentation in library]
    except (TypeError, ValueError):
        raise InputError(_("A library is a folder, or a list of (volume node, segmentation node) pairs.")) from None
    if not pairs:
        raise InputError(_("The library has no cases."))
    return pairs


def title(library: Checked) -> str:
    """What a result records of its library."""
    return library.name if isinstance(library, Path) else "scene"


def read(library: Checked) -> Steps[Cases]:
    if isinstance(library, Path):
        return library
    cases = []
    for volumeNode, segmentationNode in library:
        scan = yield from reading.read_scan(volumeNode)
        labels = yield from reading.read_labels(segmentationNode, volumeNode)
        cases.append(SceneCase(scan, labels, is_result(segmentationNode)))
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


def unfitForBuilding(folder: Path, library: Checked) -> str | None:
    """Why a library cannot be built in this folder, if it cannot."""
    try:
        if isinstance(library, Path) and folder.resolve().is_relative_to(library.resolve()):
            return _("{folder} lies in the library's own folder. Choose another place.").format(folder=folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            return _("{folder} is in use. Choose a new or empty folder.").format(folder=folder)
    except (OSError, RuntimeError, ValueError) as error:
        return _cannotWrite(folder, error)
    return None


def build(library: Checked, folder: Path, learning: bool, progress: Progress) -> Steps[BuildResult]:
    if (reason := unfitForBuilding(folder, library)) is not None:
        raise InputError(reason)
    worker = yield from engine.prepare(progress)
    progress.update(0.0, _("Reading the scene"))
    cases = yield from read(library)
    with _staged(folder.resolve()) as staged:
        names, notes = yield from worker.call(
            "MultiAtlasFusionLib.task:buildLibrary", progress, cases=cases, folder=staged, learning=learning
        )
    return BuildResult(folder, names, notes)


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A place that becomes `folder` on success. A worker that is killed cannot clear away its own copies of cases."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".priorseg-", dir=folder.parent, ignore_cleanup_errors=True) as hidden:
            yield Path(hidden, folder.name)
            if folder.exists():
                folder.rmdir()  # fails unless it is still empty
            Path(hidden, folder.name).rename(folder)
    except OSError as error:
        raise InputError(_cannotWrite(folder, error)) from error


def _cannotWrite(folder: Path, error: Exception) -> str:
    return _("{folder} cannot be written ({cause}).").format(folder=folder, cause=getattr(error, "strerror", error))
