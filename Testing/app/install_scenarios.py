"""Runs in a Slicer that has PriorSeg from its archive."""

import contextlib
import importlib.util
import os
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import qt
import slicer

from app.driving import choose, finish, open_module, wait_until
from app.window import choose_in_file_dialog, click
from priorseg_slicer import engine, installation
from priorseg_slicer.jobs import Job


def slicers_packages():
    """The size and time of every file of Slicer's own packages, and what Slicer's process would import."""
    files = {}
    for root in {sysconfig.get_path("purelib"), *(str(Path(spec.origin).parents[1]) for spec in _shipped())}:
        for folder, _, names in os.walk(root):
            if Path(folder).name != "__pycache__":
                stats = {path: path.lstat() for path in (Path(folder, name) for name in names)}
                files |= {str(path): (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}
    assert all(spec.origin in files for spec in _shipped())
    return {"files": files, "path": sys.path, "numba": importlib.util.find_spec("numba") is not None}


def _shipped():
    return [importlib.util.find_spec(name) for name in ("numpy", "scipy", "SimpleITK")]


def press_apply(widget):
    click(widget.jobPanel.button)
    finish(widget)


def segment_count(widget):
    result = widget.settings.segmentation
    assert result is not None, widget.jobPanel.notice.text
    return result.GetSegmentation().GetNumberOfSegments()


def first_result(scan, library):
    """Returns the questions asked on the way, and the number of segments."""
    installed = Path(slicer.app.extensionsInstallPath)
    for module in (slicer.modules.multiatlasfusion, slicer.modules.mrfsegment, slicer.modules.shapepriorseg):
        assert Path(module.path).is_relative_to(installed)
        assert not module.icon.isNull()
    assert slicer.util.getModuleWidget("SegmentEditor").editor.effectByName("Graph cut") is not None

    widget = open_module()
    choose(widget, scan, library)
    assert not installation.package_folder().parent.exists()
    with questions_answered("Install") as questions:
        press_apply(widget)
    engine.shared_worker().stop()
    Job(engine.prepare).wait()  # a new worker has no need to ask again
    assert Path(installation.__file__).is_relative_to(installed)
    assert all((installation.package_folder() / name).is_dir() for name in ("numba", "nibabel", "highdicom"))
    return questions, segment_count(widget)


@contextlib.contextmanager
def questions_answered(text):
    """Press that button in every message box. The list receives each one's text."""
    questions = []

    def look():
        dialog = slicer.app.activeModalWidget()
        if dialog is not None and dialog.inherits("QMessageBox"):
            questions.append(dialog.text)
            click(next(button for button in dialog.buttons() if text in button.text))

    timer = qt.QTimer()
    timer.connect("timeout()", look)
    timer.start(50)
    try:
        yield questions
    finally:
        timer.stop()


def download_command():
    return installation.download_command()


def set_up_without_internet(scan, library, dead_index, wheels):
    """Fail, give up half way, and succeed. Returns what the panel said after the first two, and the segment count."""
    engine.shared_worker().stop()
    folder = installation.package_folder()
    folder.rename(folder.parents[1] / "earlier packages")
    widget = open_module()
    choose(widget, scan, library)
    panel, said = widget.jobPanel, []
    offline = {key: value for key, value in os.environ.items() if not key.startswith("PIP_")}
    offline |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": dead_index, "no_proxy": "127.0.0.1"}
    with mock.patch.dict(os.environ, offline, clear=True):
        with questions_answered("Install"):
            press_apply(widget)
        said.append(panel.notice.text)

        with questions_answered("folder of wheels"):
            choose_in_file_dialog(wheels)
            click(panel.button)
            wait_until(lambda: not panel.running or panel.job.message.startswith(("Installing collected", "Checking")))
            click(panel.button)
            finish(widget)
            said.append(panel.notice.text)
            assert list(folder.parent.iterdir()) == []

            choose_in_file_dialog(wheels)
            press_apply(widget)
    return said, segment_count(widget)
