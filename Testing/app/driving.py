"""Runs in Slicer: work the module's panel as a user would."""

import contextlib
import shutil
import time
from pathlib import Path

import qt
import slicer

from priorseg_slicer import engine, installation
from priorseg_slicer.jobs import Job, SetupNeeded
from priorseg_slicer.panels.dialogs import PYTORCH_REFUSED


def idle(seconds=0.05):
    """Let the real event loop run."""
    loop = qt.QEventLoop()
    qt.QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec_()


def wait_until(condition, seconds=500, step=0.02, wait=idle):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        wait(step)


def open_module(name="MultiAtlasFusion"):
    """The module's widget, over an empty scene, in a window that fills a small laptop's screen."""
    # The data probe's title would show the path of an earlier test's scene, and widen the panel to suit it.
    slicer.mrmlScene.SetURL("")
    slicer.util.findChild(slicer.util.mainWindow(), "DataProbeCollapsibleWidget").text = "Data Probe"
    slicer.util.selectModule(name)
    widget = getattr(slicer.modules, f"{name}Widget")
    if hasattr(widget, "worklist"):
        widget.worklist.autosave.timer.interval = 24 * 3600 * 1000  # so that only a test says when it is time
    qt.QSettings().remove("PriorSeg")
    qt.QSettings().setValue(PYTORCH_REFUSED, True)  # or a library that can learn would stop the test with a question
    slicer.mrmlScene.Clear()
    wait_until(lambda: not widget.jobPanel.running)
    idle()
    slicer.util.mainWindow().setGeometry(0, 0, 1366, 768)
    return widget


def library_at_start():
    slicer.util.selectModule("MultiAtlasFusion")
    return slicer.modules.MultiAtlasFusionWidget.library.folder_edit.currentPath


def choose(widget, scan, library):
    volume = slicer.util.loadVolume(str(scan))
    widget.scanSelector.setCurrentNode(volume)
    widget.library.folder_edit.currentPath = str(library)
    idle()
    return volume


def finish(widget):
    wait_until(lambda: not widget.jobPanel.running)
    idle()


def apply(widget):
    assert widget.jobPanel.button.enabled, widget.jobPanel.status.text
    widget.jobPanel.button.click()
    finish(widget)


def start_computing(widget):
    """Press Apply, and return once the worker is under way."""
    widget.jobPanel.button.click()
    # The job is stepped by hand, as one redraw in the event loop can outlast a short one.
    panel = widget.jobPanel
    wait_until(lambda: not panel.running or panel.job.fraction > 0, step=0.001, wait=panel.hurry)
    assert panel.running, panel.notice.text


def results():
    nodes = slicer.util.getNodesByClass("vtkMRMLDisplayableNode")
    return [node for node in nodes if node.GetAttribute("PriorSeg.Version")]


def click_in_dialog(text):
    """Press a button of the next set-up dialog. The returned list receives the dialog's question."""
    questions = []

    def look():
        dialog = slicer.app.activeModalWidget()
        if dialog is None:
            qt.QTimer.singleShot(20, look)
        else:
            questions.append(dialog.text)
            next(button for button in dialog.buttons() if text in button.text).click()

    look()
    return questions


@contextlib.contextmanager
def damaged_numba():
    """Make set-up necessary for a while, and check that nothing is installed meanwhile."""
    folder = installation.package_folder()
    damaged, aside = folder / "numba" / "__init__.py", folder.with_name("aside")
    folder.mkdir(parents=True, exist_ok=True)
    folder.rename(aside)
    try:
        damaged.parent.mkdir(parents=True)
        damaged.write_text("raise ImportError('damaged')")
        engine.shared_worker().stop()
        yield
        assert list(folder.iterdir()) == [damaged.parent]
    finally:
        shutil.rmtree(folder)
        aside.rename(folder)


def provide_numba(python_tag, packages):
    """Give the worker its packages if it lacks any: those of the tests' own Python if they fit, or else downloads."""
    folder = installation.package_folder()
    try:
        Job(engine.prepare).wait()
    except SetupNeeded:
        if folder.name.startswith(python_tag) and not folder.exists():
            folder.mkdir(parents=True)
            for package in map(Path, packages):
                (folder / package.name).symlink_to(package)
        else:
            engine.install_numba()
        provide_numba(python_tag, packages)
