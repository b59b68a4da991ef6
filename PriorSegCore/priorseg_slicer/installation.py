"""Install numba into a folder that only the worker imports from, leaving Slicer's packages as they are."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer.errors import WorkerError
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.remote.environment import MINIMUM_NUMBA
from priorseg_slicer.worker.client import Worker

_STAGING_PREFIX = "incomplete-"
_STALE_SECONDS = 24 * 3600  # a younger staging folder may belong to another running Slicer


def package_folder() -> Path:
    """Where the packages are or will be. Slicer versions share a folder only if the same wheels suit them."""
    root = os.environ.get("PRIORSEG_PACKAGES") or _user_data_folder() / "PriorSeg" / "packages"
    return Path(root).absolute() / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}-numpy{np.__version__}"


def requirements() -> list[str]:
    """What pip is asked for.

    The folder gets a numpy of its own, no newer than the one that Slicer's scipy is known to work with. Where no numba
    suits Slicer's numpy, as on macOS, pip then settles on an older numpy that does.
    """
    return [f"numba>={MINIMUM_NUMBA}", f"numpy>=2.0,<={np.__version__}"]


def install(wheels: Path | None, progress: Progress) -> Steps[None]:
    """Fill `package_folder()`. It appears in one rename, after its contents have been seen to work."""
    if wheels is not None and not any(wheels.glob("numba-*.whl")):
        raise InputError(_("{folder} holds no numba wheel (numba-….whl).").format(folder=wheels))
    target = package_folder()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_staging(target.parent)
        with tempfile.TemporaryDirectory(
            prefix=_STAGING_PREFIX, dir=target.parent, ignore_cleanup_errors=True
        ) as staging:
            fresh = Path(staging, "new")
            yield from _download(fresh, wheels, progress.part(0.0, 0.9))
            progress.update(0.9, _("Checking numba"))
            yield from _verify(fresh)
            if target.exists():
                target.rename(Path(staging, "old"))
            fresh.rename(target)
    except OSError as error:
        text = _("numba could not be installed in {folder}: {cause}")
        raise WorkerError(text.format(folder=target.parent, cause=error.strerror)) from error


def _download(folder: Path, wheels: Path | None, progress: Progress) -> Steps[None]:
    progress.update(0.0, _("Installing numba"))
    source = [] if wheels is None else ["--no-index", "--find-links", str(wheels.absolute())]
    installer = Worker()
    try:
        status, output = yield from installer.call(
            "priorseg_slicer.remote.pip_runner:install", progress, target=folder, arguments=[*source, *requirements()]
        )
    finally:
        installer.stop()
    if status != 0:
        if wheels is None:
            advice = _("Check the network connection and press Apply again, or install from a folder of wheels.")
        else:
            advice = _("The folder needs wheels of numba, llvmlite and numpy for this system and Python {version}.")
            advice = advice.format(version=sysconfig.get_python_version())
        errors = [line.removeprefix("ERROR: ") for line in output if line.startswith("ERROR: ")]
        text = _("numba could not be installed. {advice} (pip: {cause})")
        raise WorkerError(text.format(advice=advice, cause=(errors or output or [status])[-1]), "\n".join(output))


def _verify(folder: Path) -> Steps[None]:
    checker = Worker([folder])
    try:
        problem = yield from checker.call("priorseg_slicer.remote.environment:installation_problem")
    finally:
        checker.stop()
    if problem is not None:
        raise WorkerError(_("The downloaded numba does not work in this Slicer: {cause}").format(cause=problem))


def _remove_stale_staging(root: Path) -> None:
    for folder in root.glob(_STAGING_PREFIX + "*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _STALE_SECONDS:
                shutil.rmtree(folder)


def _user_data_folder() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
