"""Change a built library one program at a time, and delete what an interrupted change has left."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.errors import InputError
from priorseg.io.confinement import inside
from priorseg.io.manifests import LIBRARY
from priorseg.io.staging import file_lock
from priorseg.library.store import ALIGNMENTS, TEMPLATE, Store
from priorseg.progress import Progress

if TYPE_CHECKING:
    from priorseg.library.cases import Library

LOCK = ".lock"
_UNFINISHED = ".priorseg-changing"  # in cases/, from before a change until all that it replaced is deleted
_LEFTOVER = re.compile(r"\.(priorseg|removed)-.*")
_STEMS = (TEMPLATE, *ALIGNMENTS)
_OF_A_TEMPLATE = re.compile(rf"({'|'.join(_STEMS)})(-\d+)?\.npz")


def built_folder(library: Library) -> Path:
    """The folder of a library that is about to be changed."""
    if library.store is None:
        raise library.error("is not a built library, and only those are changed; build it first")
    return library.store.folder


@contextmanager
def changing(folder: Path, progress: Progress) -> Iterator[Store]:
    """The library as it is once no other program is changing it. Afterwards, nothing that it no longer uses is left."""
    with _locked(folder, lambda: progress.update(0, "Waiting for another program to finish with the library")):
        _sweep(folder)
        store = Store(folder)
        with _writing(folder):
            inside(folder, folder / "cases" / _UNFINISHED).touch()
        try:
            yield store
        finally:
            _sweep(folder)


def finish_interrupted(store: Store) -> None:
    """Delete the copies of scans that a killed change left.

    Nothing is done while another program is at work, or where the library may only be read.
    """

    def give_up() -> None:
        raise BlockingIOError

    with suppress(InputError, OSError):
        hidden = (store.folder / "cases").glob(".*")
        if store.manifest.removed or any(_LEFTOVER.fullmatch(path.name) for path in hidden):
            with _locked(store.folder, give_up):
                _sweep(store.folder)


@contextmanager
def _locked(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    with ExitStack() as stack:
        with _writing(folder):
            stack.enter_context(file_lock(inside(folder, folder / LOCK), waiting))
        yield


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot be changed ({error.strerror})") from error


def _sweep(folder: Path) -> None:
    manifest, cases = Store(folder).manifest, inside(folder, folder / "cases")
    current = {manifest.template.file(stem) for stem in _STEMS}
    with _writing(folder):
        for case in manifest.removed:
            _delete(cases / case)
        for inner in (folder, *cases.glob("[!.]*/"), cases):
            for path in list(inside(folder, inner).iterdir()):
                is_outdated = _OF_A_TEMPLATE.fullmatch(path.name) and path.name not in current
                if is_outdated or (_LEFTOVER.fullmatch(path.name) and path.name != _UNFINISHED):
                    _delete(path)
        if manifest.removed:
            replace(manifest, removed=()).write(folder / LIBRARY.manifest)
        _delete(cases / _UNFINISHED)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
