"""Runs in Slicer, and imports nothing of PriorSeg: install its archive."""

import importlib.util
import shutil
from pathlib import Path

import qt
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


def modules_installed_on_macos(revision, archive, folder):
    """Have Slicer's installer act as on macOS, in a profile of its own. Returns the modules it would load."""
    settings = qt.QSettings(f"{folder}/settings.ini", qt.QSettings.IniFormat)
    settings.setValue("Extensions/InstallPath", f"{folder}/extensions")
    settings.sync()
    model = slicer.qSlicerExtensionsManagerModel()
    model.extensionsSettingsFilePath, model.interactive = settings.fileName(), False
    model.slicerOs, model.slicerRevision, model.slicerArch = "macosx", revision, "amd64"
    if not model.installExtension(archive):
        return None
    return sorted(path.stem for paths in model.extensionModulePaths("PriorSeg") for path in Path(paths).glob("*.py"))
