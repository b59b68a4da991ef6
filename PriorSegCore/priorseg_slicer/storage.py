"""The user's folder for what PriorSeg downloads, where a folder appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from priorseg_slicer.jobs import Pause, Steps

_STAGING_PREFIX = "incomplete-"
_STALE_SECONDS = 24 * 3600  # a younger staging folder may belong to another running Slicer
_LOCKED_SECONDS = 10.0 if sys.platform == "win32" else 0.0


def user_folder() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "PriorSeg"
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support" / "PriorSeg"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "PriorSeg"


@contextlib.contextmanager
def staging_beside(target: Path) -> Iterator[Path]:
    """A path at which to prepare `target`. Its parent is temporary, and may hold other files meanwhile."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_leftovers(target.parent)
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=target.parent, ignore_cleanup_errors=True) as staging:
        yield Path(staging, "new")


def move_into_place(fresh: Path, target: Path) -> Steps[None]:
    """Replace `target` with the folder from `staging_beside`.

    Windows refuses for as long as a virus scanner, or a process that has just been ended, has a file in it open.
    """
    deadline = time.monotonic() + _LOCKED_SECONDS
    while True:
        try:
            if target.exists():
                target.rename(fresh.with_name("old"))
            fresh.rename(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        yield Pause.WAITING


def remove_leftovers(folder: Path) -> None:
    """Delete what was being prepared in `folder` when Slicer crashed or the power failed."""
    with contextlib.suppress(OSError):
        for staging in folder.glob(_STAGING_PREFIX + "*"):
            if time.time() - staging.stat().st_mtime > _STALE_SECONDS:
                shutil.rmtree(staging, ignore_errors=True)
