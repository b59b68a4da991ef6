"""The few questions that stop the user: before installing, and where a wrong answer loses or exposes data."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.engine import install_pytorch_steps, install_steps
from priorseg_slicer.installation import PackageSet, numba_packages, pytorch_packages
from priorseg_slicer.jobs import Steps, Work

PYTORCH_REFUSED = "PriorSeg/PyTorchRefused"  # in the application's settings
_MOST_LINKS = 10


def confirm(question: str, verb: str) -> bool:
    box = qt.QMessageBox(qt.QMessageBox.Warning, _("PriorSeg"), question, qt.QMessageBox.Cancel)
    box.textFormat = qt.Qt.PlainText
    box.setDefaultButton(qt.QMessageBox.Cancel)
    agree = box.addButton(verb, qt.QMessageBox.DestructiveRole)
    box.exec_()
    return box.clickedButton() == agree


def confirm_copying(links: Mapping[str, str]) -> bool:
    """Ask whether the cases that are links to files outside their folder may be copied."""
    lines = [f"{name}: {target}" for name, target in links.items()]
    if len(lines) > _MOST_LINKS:
        lines[_MOST_LINKS:] = [_("and {count} more").format(count=len(lines) - _MOST_LINKS)]
    text = _("These cases are links to files outside the folder. Whoever gets the result gets something of them too.")
    return confirm("\n".join([text, "", *lines]), _("Copy them"))


def ask_to_install() -> Work[None] | None:
    """The installation that the user agreed to, or None.

    Under `--testing` nobody is there to ask, and the answer is yes, as for Slicer's own questions.
    """
    if slicer.app.testingEnabled():
        logging.getLogger(__name__).info("Testing mode is enabled: installing packages without asking.")
        return functools.partial(install_steps, None)
    question = _("PriorSeg needs numba and some Python packages for image files. Install them now?")
    explanation = _(
        "This downloads about 100 MB from the Python Package Index, once, into a folder that only PriorSeg uses. "
        "Slicer's own packages stay as they are, and no restart is needed. Set-up takes a minute or two."
    )
    tooltip = _("Download numba, nibabel, pydicom, highdicom, Pillow and tifffile, and go on with the job.")
    return _ask_for(numba_packages(), install_steps, (question, explanation, tooltip), qt.QMessageBox.Cancel)


def has_refused_pytorch() -> bool:
    return bool(slicer.util.settingsValue(PYTORCH_REFUSED, False, converter=slicer.util.toBool))


def ask_for_pytorch() -> Work[None] | None:
    """The installation that the user agreed to, or None. A refusal is remembered.

    Under `--testing` the answer is no, since every library works without PyTorch.
    """
    if slicer.app.testingEnabled():
        return None
    question = _("A library needs PyTorch to learn from its cases. Install it now?")
    explanation = _(
        "This downloads about 200 MB, once, into a folder that only PriorSeg uses. No graphics card and no restart "
        "are needed. Without it a library still segments, and you are not asked again until you press Learn now."
    )
    tooltip = _("Download PyTorch in the background, and then learn.")
    agreed = _ask_for(pytorch_packages(), install_pytorch_steps, (question, explanation, tooltip), qt.QMessageBox.No)
    qt.QSettings().setValue(PYTORCH_REFUSED, agreed is None)
    return agreed


def _ask_for(
    packages: PackageSet, install: Callable[..., Steps[None]], texts: tuple[str, str, str], refusal: Any
) -> Work[None] | None:
    """`texts` are the question, its explanation and the tooltip of Install. `refusal` is a standard button."""
    box = qt.QMessageBox(slicer.util.mainWindow())
    box.objectName = "PriorSegSetup"
    box.windowTitle = _("Set up PriorSeg")
    box.icon = qt.QMessageBox.Question
    box.detailedText = _(
        "The packages go into {folder}\n\nWithout internet access, run this on another computer with the same system, "
        "copy the folder 'wheels' to this one, and press 'Use a folder of wheels':\n\n{command}"
    ).format(folder=packages.folder.parent, command=packages.download_command)
    online = box.addButton(_("Install"), qt.QMessageBox.AcceptRole)
    box.text, box.informativeText, online.toolTip = texts
    offline = box.addButton(_("Use a folder of wheels…"), qt.QMessageBox.ActionRole)
    offline.toolTip = _("For a computer without internet access: Show Details says how to fill that folder.")
    box.setEscapeButton(box.addButton(refusal))
    box.setDefaultButton(online)
    box.exec_()
    clicked = box.clickedButton()
    from_index, from_folder = clicked == online, clicked == offline
    box.deleteLater()
    if from_index:
        return functools.partial(install, None)
    if from_folder and (folder := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Folder of wheels"))):
        return functools.partial(install, Path(folder))
    return None
