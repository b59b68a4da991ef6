"""Compile the kernels once, and keep the machine code in the user's cache folder.

Kernels live in files whose names end in `kernels.py`. A file's cache is also keyed on the kernel files that it imports,
because numba notices changes only in a kernel's own file. Each file has a folder of its own, whose modification time is
the day of its last use.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from priorseg.errors import InputError
from priorseg.progress import SILENT, Progress

# Everything but the promise that no value is infinite or NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_PACKAGE = Path(__file__).parent
_DAY = 24 * 3600
_UNUSED_SECONDS = 30 * _DAY  # after which a folder goes; until then, another installation may be using it
_COMPILED_FILE = re.compile(r"complete|.*kernels\..*\.nb[ic](\.tmp\..*)?")
_kernels: list[Kernel] = []
_lock = threading.Lock()


class Kernel:
    """A numba function with one signature, loaded on first use, so that no job meets a surprise compilation."""

    def __init__(self, function: Callable[..., Any], signature: str) -> None:
        update_wrapper(self, function)
        self._function = function
        self._signature = signature
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.load())(*arguments)

    def load(self) -> Callable[..., Any]:
        """The machine code, from the cache or else compiled now."""
        with _lock:
            if self._compiled is None:
                folder = _writable(_cache_folder(Path(self._function.__code__.co_filename)))
                others_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
                try:
                    declare = numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
                    dispatcher = declare(self._function)
                finally:
                    numba.config.CACHE_DIR = others_folder
                if not _load_cached(dispatcher, self._signature):
                    dispatcher.compile(self._signature)
                dispatcher.disable_compile()
                self._compiled = dispatcher
            return self._compiled


def _load_cached(dispatcher: Any, signature: str) -> bool:
    """Load machine code without first importing numba's whole compiler and scipy, which takes half a second.

    numba has no public call for this. Should these private ones change, the ordinary way is taken.
    """
    try:
        with global_compiler_lock:
            rtsys.initialize(dispatcher.targetctx)
            if (found := dispatcher._cache._load_overload(signature, dispatcher.targetctx)) is not None:
                dispatcher.add_overload(found)
    except (AttributeError, TypeError, OSError):
        return False
    return found is not None


def kernel(signature: str) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel that Python calls."""

    def declare(function: Callable[..., Any]) -> Kernel:
        _kernels.append(Kernel(function, signature))
        return _kernels[-1]

    return declare


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that only kernels call."""
    return numba.njit(fastmath=_FAST_MATH, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(
        function
    )


def is_compiled() -> bool:
    """Whether the one-time compilation has been done for this code, numba and processor."""
    return not _uncompiled_files()


def ensure_compiled(progress: Progress = SILENT) -> None:
    """Compile every kernel, unless that has been done, and then delete compiled code that nothing uses any more."""
    files = _uncompiled_files()
    for number, path in enumerate(files):
        name = ".".join((_PACKAGE.name, *path.relative_to(_PACKAGE).with_suffix("").parts))
        importlib.import_module(name)
        kernels = [item for item in _kernels if item.__module__ == name]
        for index, item in enumerate(kernels):
            progress.update(
                (number + index / len(kernels)) / len(files), "Compiling for this computer (first use only)"
            )
            item.load()
        (_writable(_cache_folder(path)) / "complete").touch()
    if files:
        remove_unused(_cache_root())


def remove_unused(root: Path) -> None:
    """Delete the folders of compiled code that have not been used for a month. Anything else in `root` stays."""
    for folder in root.glob("[0-9a-f]" * 16):
        with contextlib.suppress(OSError):
            if _idle_seconds(folder) > _UNUSED_SECONDS and _holds_only_compiled_code(folder):
                (folder / "complete").unlink(missing_ok=True)  # first, so that a remnant never passes for whole
                shutil.rmtree(folder)


def _holds_only_compiled_code(folder: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    return all(path.is_dir() or _COMPILED_FILE.fullmatch(path.name) for path in folder.rglob("*"))


def _idle_seconds(folder: Path) -> float:
    return time.time() - folder.stat().st_mtime


def _uncompiled_files() -> list[Path]:
    """The kernel files that are yet to be compiled. Asking counts as a use of the others."""
    for folder in map(_cache_folder, _kernel_files()):
        with contextlib.suppress(OSError):
            if _idle_seconds(folder) > _DAY:
                os.utime(folder)
    return [path for path in _kernel_files() if not (_cache_folder(path) / "complete").exists()]


@cache
def _kernel_files() -> list[Path]:
    return sorted(_PACKAGE.rglob("[!.]*kernels.py"))


@cache
def _cache_folder(path: Path) -> Path:
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {llvmlite.binding.get_host_cpu_name()}".encode())
    source = path.read_text("utf-8")
    # numba itself recompiles a file that has been moved or touched.
    digest.update(f"{sorted(_FAST_MATH)} {path} {path.stat().st_mtime} {source}".encode())
    for module in re.findall(r"^from priorseg\.(\S*kernels) import", source, re.MULTILINE):
        digest.update(_cache_folder(_PACKAGE / f"{module.replace('.', '/')}.py").name.encode())
    return _cache_root() / digest.hexdigest()[:16]


def _cache_root() -> Path:
    return Path(os.environ.get("PRIORSEG_CACHE") or Path.home() / ".cache" / "priorseg")


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: compiled code cannot be kept here ({error.strerror}); set PRIORSEG_CACHE to a writable folder"
        ) from error
    return folder
