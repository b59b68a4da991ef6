"""Compile the kernels once, and keep the machine code in the user's cache folder.

Kernels live in files whose names end in `kernels.py`, and a file is compiled as a whole. Its cache is also keyed on the
kernel files that it imports, because numba notices changes only in a kernel's own file.

numba's documented calls do all the work. Its internals serve only two short cuts, each of which may fail.
"""

from __future__ import annotations

import hashlib
import importlib
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

from priorseg.progress import SILENT, Progress
from priorseg.runtime.kernel_cache import cache_root, find_folder, new_sealed_folder, remove_unused, writable_view

NUMBA_VERSION = tuple(int(part) for part in re.findall(r"\d+", numba.__version__)[:3])
# Everything but the promise that no value is infinite or NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_OPTIONS = {"fastmath": _FAST_MATH, "error_model": "numpy"}
_PACKAGE = Path(__file__).parents[1]
_kernels: list[Kernel] = []
_lock = threading.RLock()


class Kernel:
    """A numba function with one signature, loaded on first use, so that no job meets a surprise compilation."""

    def __init__(self, function: Callable[..., Any], signature: str) -> None:
        update_wrapper(self, function)
        self.file = Path(function.__code__.co_filename)
        self._function = function
        self._signature = signature
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._compiled or self.load())(*arguments, **keywords)

    def as_helper(self) -> Callable[..., Any]:
        """The same function for another kernel to call, which must pass the types of the signature."""
        return helper(self._function)

    def load(self) -> Callable[..., Any]:
        """The machine code, from the cache or else compiled now."""
        with _lock:
            if self._compiled is None:
                folder = find_folder(_cache_key(self.file))
                if folder is not None:
                    with writable_view(folder) as view:
                        self._load_without_compiler(view)
                        if self._compiled is None:
                            self.load_or_compile(view)
                else:
                    _compile_file(self.file, SILENT)
            assert self._compiled is not None
            return self._compiled

    def load_or_compile(self, folder: Path) -> None:
        """Take the machine code from `folder`, or make it and leave it there."""
        with _numba_cache_in(folder):
            self._compiled = numba.njit(self._signature, cache=True, nogil=True, **_OPTIONS)(self._function)

    def _load_without_compiler(self, folder: Path) -> None:
        """Load machine code without first importing numba's whole compiler and scipy, which takes half a second."""
        try:
            from numba.core.compiler_lock import global_compiler_lock
            from numba.core.runtime import rtsys

            with _numba_cache_in(folder):
                dispatcher = numba.njit(cache=True, nogil=True, **_OPTIONS)(self._function)
            with global_compiler_lock:
                rtsys.initialize(dispatcher.targetctx)
                overload = dispatcher._cache._load_overload(self._signature, dispatcher.targetctx)
                if overload is None:
                    return
                dispatcher.add_overload(overload)
            dispatcher.disable_compile()
        except Exception:  # a later numba may have changed any of these internals, in any way
            return
        self._compiled = dispatcher


def kernel(signature: str) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel that Python calls."""

    def declare(function: Callable[..., Any]) -> Kernel:
        _kernels.append(Kernel(function, signature))
        return _kernels[-1]

    return declare


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that only kernels call."""
    return numba.njit(**_OPTIONS, **_options_without_wrappers())(function)


@cache
def _options_without_wrappers() -> dict[str, bool]:
    """Undocumented options that shorten the compilation, as far as this numba knows them."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {name: True for name in ("no_cpython_wrapper", "no_cfunc_wrapper") if hasattr(CPUTargetOptions, name)}


def is_compiled() -> bool:
    """Whether undamaged machine code is at hand for this code, numba and processor."""
    return not _uncompiled_files()


def ensure_compiled(progress: Progress = SILENT) -> None:
    """Compile every kernel, unless that has been done, and then delete compiled code that nothing uses any more."""
    files = _uncompiled_files()
    for number, path in enumerate(files):
        importlib.import_module(".".join((_PACKAGE.name, *path.relative_to(_PACKAGE).with_suffix("").parts)))
        with _lock:
            if find_folder(_cache_key(path)) is None:  # another job may have been compiling too
                _compile_file(path, progress.part(number / len(files), (number + 1) / len(files)))
    if files:
        remove_unused(cache_root())


def _compile_file(path: Path, progress: Progress) -> None:
    kernels = [item for item in _kernels if item.file == path]
    with new_sealed_folder(_cache_key(path)) as folder:
        for index, item in enumerate(kernels):
            progress.update(index / len(kernels), "Compiling for this computer (first use only)")
            item.load_or_compile(folder)


@contextmanager
def _numba_cache_in(folder: Path) -> Iterator[None]:
    others_folder = getattr(numba.config, "CACHE_DIR", "")
    numba.config.CACHE_DIR = str(folder)
    try:
        yield
    finally:
        numba.config.CACHE_DIR = others_folder


def _uncompiled_files() -> list[Path]:
    return [path for path in _kernel_files() if find_folder(_cache_key(path)) is None]


@cache
def _kernel_files() -> list[Path]:
    return sorted(_PACKAGE.rglob("[!.]*kernels.py"))


@cache
def _cache_key(path: Path) -> str:
    """Whatever makes numba compile a file again must change this key, or it would do so unannounced."""
    source = path.read_text("utf-8")
    # Only older versions go by the time, which a container's image or a copy of an installation may not keep.
    stamp = path.stat().st_mtime if NUMBA_VERSION < (0, 68) else None
    parts = [sys.version, numba.__version__, _processor(), sorted(_FAST_MATH), path, stamp, source]
    for module in re.findall(r"^from priorseg\.(\S*kernels) import", source, re.MULTILINE):
        parts.append(_cache_key(_PACKAGE / f"{module.replace('.', '/')}.py"))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _processor() -> tuple[object, ...]:
    """What numba compiles for. Nodes of a cluster can share a processor's name and differ in its features."""
    name = getattr(numba.config, "CPU_NAME", None) or llvmlite.binding.get_host_cpu_name()
    features = getattr(numba.config, "CPU_FEATURES", None)
    if features is None:
        try:
            features = llvmlite.binding.get_host_cpu_features().flatten(), getattr(numba.config, "ENABLE_AVX", None)
        except RuntimeError:  # LLVM cannot tell on this system, so numba uses none
            features = ""
    return llvmlite.binding.get_process_triple(), name, features
