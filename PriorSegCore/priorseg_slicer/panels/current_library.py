"""The library that the user is working with, which the modules share, and where new ones go."""

from __future__ import annotations

from pathlib import Path

import qt
import slicer

from priorseg_slicer.libraries import AddResult, spare_path

_LAST_FOLDER = "PriorSeg/LibraryFolder"  # in the application's settings, so that a new scene starts with it
_KEEPER = "MultiAtlasFusion"  # the module that shows the library, and has it learn
_LONGEST_NAME = 60  # characters


def folder() -> str:
    """The last library folder that was chosen and existed. It is empty if there was none."""
    return str(slicer.util.settingsValue(_LAST_FOLDER, ""))


def remember(path: str | Path) -> None:
    qt.QSettings().setValue(_LAST_FOLDER, str(path))


def announce(addition: AddResult) -> None:
    """Make the library that has gained a case the current one, and let it learn."""
    remember(addition.folder)
    if _KEEPER in slicer.util.moduleNames():
        slicer.util.getModuleWidget(_KEEPER).takeAddition(addition)


def spare_document(kind: str, name: str, suffix: str = "") -> Path:
    """An unused path in the folder `kind` of Slicer's default scene location. `name` may be any text."""
    name = slicer.app.ioManager().forceFileNameValidCharacters(name)[:_LONGEST_NAME].strip(" .") or "PriorSeg"
    return spare_path(Path(slicer.app.defaultScenePath, kind), name, suffix)
