"""Install numba with the file packages, and PyTorch, into folders that only workers use. Slicer's stay as they are."""

from __future__ import annotations

import contextlib
import os
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from priorseg.errors import Cancelled, InputError
from priorseg.io.outputs import rename_attempts
from priorseg.io.staging import remove_abandoned, staging_folder
from priorseg.progress import Progress
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Pause, Steps, WorkerError
from priorseg_slicer.worker.client import Worker
from priorseg_slicer.worker_side.environment import FILE_PACKAGES, MINIMUM_NUMBA, MINIMUM_PYTORCH

# pip's names for the systems that Slicer runs on. Slicer for macOS is an Intel program on every processor.
WHEEL_PLATFORMS = {
    "linux": ("manylinux_2_28_x86_64", "manylinux2014_x86_64"),
    "win32": ("win_amd64",),
    "darwin": ("macosx_13_0_x86_64",),
}
_CPU_INDEX = "https://download.pytorch.org/whl/cpu"  # PyPI's PyTorch for Linux brings gigabytes of CUDA
_COMMON_NUMPY = "2.0.2"  # suits the scipy of every supported Slicer
_PACKAGES = (f"numba>={MINIMUM_NUMBA}", *(f"{name}>={minimum}" for name, minimum, _module in FILE_PACKAGES))


def user_folder() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "PriorSeg"
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support" / "PriorSeg"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "PriorSeg"


@contextlib.contextmanager
def staging_beside(target: Path) -> Iterator[Path]:
    """A path at which to prepare `target`. Its parent is temporary, and may hold other files meanwhile."""
    remove_abandoned(target.parent)
    with staging_folder(target) as staging:
        yield staging / "new"


def move_into_place(fresh: Path, target: Path) -> Steps[None]:
    """Replace `target` with the folder from `staging_beside`, or else leave it as it was."""
    old = fresh.with_name("old")
    if target.exists():
        yield from _rename(target, old)
    try:
        yield from _rename(fresh, target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)


def _rename(source: Path, target: Path) -> Steps[None]:
    for seconds in rename_attempts(source, target):
        retry = time.monotonic() + seconds
        while time.monotonic() < retry:
            yield Pause.WAITING


def package_folder() -> Path:
    """Where the packages are or will be. Slicer versions share a folder only if the same wheels suit them."""
    return _private_folder(f"numpy{np.__version__}")


def pytorch_folder() -> Path:
    return _private_folder("pytorch")


def worker_folders() -> list[Path]:
    """What a worker imports from before Slicer's own packages, in that order."""
    return [package_folder(), pytorch_folder()]


def _private_folder(ending: str) -> Path:
    root = os.environ.get("PRIORSEG_PACKAGES") or user_folder() / "packages"
    return Path(root).absolute() / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}-{ending}"


def requirements(slicers_numpy: str = np.__version__) -> list[str]:
    """What pip is asked for.

    The folder gets a numpy of its own, no newer than the one that Slicer's scipy is known to work with. Where no numba
    suits Slicer's numpy, as on macOS, pip then settles on an older numpy that does. Packages that Slicer has
    are installed too, so that the folder is whole for every Slicer that shares it.
    """
    return [*_PACKAGES, f"numpy>=2.0,<={slicers_numpy}"]


def download_command(system: str = sys.platform, python: str = sysconfig.get_python_version()) -> str:
    """What to run, on any computer with internet access, to fill a folder of wheels for this one."""
    return _download_command(system, python, (), (*_PACKAGES, f"numpy=={_COMMON_NUMPY}"))


def _download_command(system: str, python: str, index: Sequence[str], packages: Sequence[str]) -> str:
    platforms = [f"--platform {name}" for name in WHEEL_PLATFORMS.get(system, ())]
    options = " ".join([*platforms, *index, *(f'"{package}"' for package in packages)])
    return f"pip download -d wheels --only-binary :all: --python-version {python} {options}"


@dataclass(frozen=True)
class PackageSet:
    """Packages that are installed together, into a `folder` of their own.

    `name` is that of the main one. `index` has the arguments that tell pip where to look, if not as usual.
    `check` names the worker's function that says why they do not work, and `button` the one that installs them.
    """

    name: str
    folder: Path
    requirements: Sequence[str]
    index: Sequence[str]
    download_command: str
    check: str
    button: str


def numba_packages() -> PackageSet:
    """What every job needs."""
    return PackageSet(
        "numba", package_folder(), requirements(), (), download_command(), "installation_problem", _("Apply")
    )


def pytorch_packages(system: str = sys.platform, python: str = sysconfig.get_python_version()) -> PackageSet:
    """What training needs. PyTorch brings no numpy, so it hides none, and one folder suits every Slicer."""
    wanted, index = f"torch>={MINIMUM_PYTORCH}", ("--index-url", _CPU_INDEX) if system == "linux" else ()
    # PyTorch needs setuptools from Python 3.12 on, and pip would judge that by the Python that downloads.
    command = _download_command(system, python, index, (wanted, "setuptools"))
    return PackageSet("torch", pytorch_folder(), (wanted,), index, command, "pytorch_problem", _("Learn now"))


def install(packages: PackageSet, wheels: Path | None, progress: Progress) -> Steps[None]:
    """Fill the packages' folder. It appears in one rename, after its contents have been seen to work."""
    if wheels is not None and not any(wheels.glob(f"{packages.name}-*.whl")):
        text = _("{folder} holds no {name} wheel ({name}-….whl). On a computer with internet access, run: {command}")
        raise InputError(text.format(folder=wheels, name=packages.name, command=packages.download_command))
    try:
        with staging_beside(packages.folder) as fresh:
            yield from _download(packages, fresh, wheels, progress.part(0.0, 0.9))
            progress.update(0.9, _("Checking the packages"))
            yield from _verify(packages, fresh)
            yield from move_into_place(fresh, packages.folder)
    except OSError as error:
        text = _("The packages could not be installed in {folder}: {cause}")
        raise WorkerError(text.format(folder=packages.folder.parent, cause=error.strerror)) from error
    except Cancelled:
        text = _("Set-up was cancelled, and nothing was installed. Press {button} to start again.")
        raise Cancelled(text.format(button=packages.button)) from None


def pip_arguments(packages: PackageSet, wheels: Path | None) -> list[str]:
    """Where pip is to look, and for what."""
    offline = () if wheels is None else ("--isolated", "--no-index", "--find-links", str(wheels.absolute()))
    return [*(offline or packages.index), *packages.requirements]


def _download(packages: PackageSet, folder: Path, wheels: Path | None, progress: Progress) -> Steps[None]:
    progress.update(0.0, _("Installing the packages"))
    installer = Worker()
    try:
        status, output = yield from installer.call(
            "priorseg_slicer.worker_side.pip_runner:install",
            progress,
            target=folder,
            arguments=pip_arguments(packages, wheels),
        )
    finally:
        installer.stop()
    if status != 0:
        raise WorkerError(_explain(packages, status, output, wheels), "\n".join(output))


def _explain(packages: PackageSet, status: int, output: list[str], wheels: Path | None) -> str:
    errors = [line.removeprefix("ERROR: ") for line in output if line.startswith("ERROR: ")]
    cause = (errors or output or [str(status)])[-1]
    if "due to an OSError: [" in cause:  # a full disk, most likely
        return _("The packages could not be installed in {folder}: {cause}").format(
            folder=packages.folder.parent, cause=cause
        )
    if wheels is not None:
        advice = _(
            "The folder needs wheels of all the packages for this system. "
            "On a computer with internet access, run: {command}"
        ).format(command=packages.download_command)
    else:
        advice = _(
            "Check the network connection and press {button} again. "
            "Without internet access, press {button} and choose 'Use a folder of wheels'."
        ).format(button=packages.button)
        if any("Retrying" in line for line in output):  # pip's own last word would be that the package does not exist
            cause = _("the package index did not answer")
    return _("The packages could not be installed. {advice} (pip: {cause})").format(advice=advice, cause=cause)


def _verify(packages: PackageSet, folder: Path) -> Steps[None]:
    """The `folder` takes the place that it will have among the worker's."""
    checker = Worker([folder if own == packages.folder else own for own in worker_folders()])
    try:
        problem = yield from checker.call(f"priorseg_slicer.worker_side.environment:{packages.check}")
    finally:
        checker.stop()
    if problem is not None:
        raise WorkerError(_("The downloaded packages do not work in this Slicer: {cause}").format(cause=problem))
