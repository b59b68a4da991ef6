"""Runs in a Slicer that does not have PriorSeg yet."""

import importlib.util
import shutil
from pathlib import Path

import slicer

from app.window import choose_in_file_dialog, click, in_next_dialog


def install_from_file(archive, icon):
    """Returns whether the Extensions Manager asked for a restart."""
    assert importlib.util.find_spec("priorseg") is None
    folder = Path(slicer.app.extensionsInstallPath)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(icon, folder / "PriorSeg-icon.png")  # or Slicer would download it, once the project has an address
    asked = []

    def install(manager):
        try:
            choose_in_file_dialog(archive)
            click(slicer.util.findChild(manager, "InstallFromFileButton"))
            asked.append(slicer.util.findChild(manager, "RestartRequestedLabel").visible)
        finally:
            manager.reject()

    in_next_dialog("qSlicerExtensionsManagerDialog", install)
    slicer.util.findChild(slicer.util.mainWindow(), "ViewExtensionsManagerAction").trigger()
    assert slicer.app.extensionsManagerModel().installedExtensions == ("PriorSeg",)
    return asked == [True]
