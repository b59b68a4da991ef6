"""Whether this process can run the core. Slicer imports this file too, so heavy imports stay inside functions."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import re
import sys

from priorseg.progress import Progress

MINIMUM_NUMBA = "0.62.1"
MINIMUM_PYTORCH = "2.2.2"
# The packages that read and write files: pip's name, the oldest version that will do, and the module to import.
FILE_PACKAGES = (
    ("nibabel", "5.3", "nibabel"),
    ("pydicom", "3.0.1", "pydicom"),
    ("highdicom", "0.27", "highdicom"),
    ("pillow", "11", "PIL.Image"),
    ("tifffile", "2025.1.10", "tifffile"),
)


def package_problem(progress: Progress) -> str | None:
    """Why set-up is needed, or None if it is not. The file packages are not imported, as most jobs need none."""
    if (problem := _numba_problem()) is not None:
        return problem
    for name, minimum, _module in FILE_PACKAGES:
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return f"{name} is not installed"
        if _release(version) < _release(minimum):
            return f"{name} {version} is older than {minimum}"
    return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def _numba_problem() -> str | None:
    try:
        import numba

        from priorseg.runtime.compilation import NUMBA_VERSION
    except Exception as error:  # a wrong numpy gives ImportError, a damaged llvmlite OSError, and so on
        return str(error)
    if _release(MINIMUM_NUMBA) > NUMBA_VERSION:
        return f"numba {numba.__version__} is older than {MINIMUM_NUMBA}"
    return None


def installation_problem(progress: Progress) -> str | None:
    """As `package_problem`, but also compile a function, and load every package on top of the new numpy."""
    if (problem := package_problem(progress)) is not None:
        return problem
    try:
        importlib.import_module("scipy.ndimage")
        importlib.import_module("SimpleITK")
        for _name, _minimum, module in FILE_PACKAGES:
            importlib.import_module(module)
        importlib.import_module("numba").njit(lambda number: number + 1)(1)
    except Exception as error:
        return str(error)
    return None


def find_pytorch(progress: Progress) -> bool:
    """Whether there is a PyTorch to train with. It is not imported, and one that is too old is hidden from the core."""
    importlib.invalidate_caches()  # it may have been installed since this process started
    if "torch" in sys.modules and sys.modules["torch"] is None:
        del sys.modules["torch"]
    try:
        if _release(importlib.metadata.version("torch")) >= _release(MINIMUM_PYTORCH):
            return importlib.util.find_spec("torch") is not None
    except importlib.metadata.PackageNotFoundError:
        pass
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    return False


def pytorch_problem(progress: Progress) -> str | None:
    """Why PyTorch cannot be loaded or cannot compute, or None if it can."""
    try:
        importlib.import_module("torch").ones(2).sum()
    except Exception as error:
        return str(error)
    return None


def compile_kernels(progress: Progress) -> None:
    from priorseg.runtime.compilation import ensure_compiled, is_compiled

    if not is_compiled():
        ensure_compiled(progress)
