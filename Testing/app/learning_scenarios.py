"""Runs in Slicer: a library that learns in the background. Each `check_` needs PyTorch among the worker's packages."""

import contextlib
import tempfile
from pathlib import Path

import qt

from app.driving import apply, choose, click_in_dialog, idle, open_module, wait_until
from app.loop_scenarios import press, settle
from app.window import choose_in_file_dialog
from MultiAtlasFusionLib.backgroundLearning import Stage
from priorseg_slicer import engine, installation
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes import readers, tags
from priorseg_slicer.panels.dialogs import PYTORCH_REFUSED
from priorseg_slicer.panels.notice import Level


@contextlib.contextmanager
def ready_to_build(scan, library):
    widget = open_module()
    choose(widget, scan, library)
    with tempfile.TemporaryDirectory() as folder:
        widget.builder.widget.collapsed = widget.learning.widget.collapsed = False
        widget.builder.folderEdit.currentPath = folder
        idle()
        try:
            yield widget, Path(folder)
        finally:
            widget.learner.cancel()
            finish_learning(widget)
            widget.learning.widget.collapsed = True


def finish_learning(widget):
    wait_until(lambda: widget.learner.current is None)
    settle(widget)


def wait_for_training(widget):
    learner = widget.learner
    wait_until(lambda: learner.job is None or learner.job.message == "Training the network")
    assert learner.stage is Stage.LEARNING, learner.notice.text


def has_pytorch():
    return Job(engine.find_pytorch).wait()


def refuse_pytorch(scan, library):
    """It is asked for once, with its size. The library segments without, and Learn now asks again."""
    with ready_to_build(scan, library) as (widget, _folder):
        qt.QSettings().remove(PYTORCH_REFUSED)
        questions = click_in_dialog("No")
        press(widget, widget.builder.button)
        finish_learning(widget)
        assert "PyTorch" in questions[0]
        assert "PyTorch is missing" in widget.jobPanel.notice.text
        assert widget.learning.missing.visible
        apply(widget)
        assert widget.jobPanel.notice.level is Level.INFO, widget.jobPanel.notice.text
        press(widget, widget.adder.button)  # a second question would hang here
        finish_learning(widget)
        questions = click_in_dialog("No")
        press(widget, widget.learning.button)
        finish_learning(widget)
        assert (len(questions), widget.learning.summary.text[:10]) == (1, "No network")
        assert not installation.pytorch_folder().exists()


def install_pytorch_offline(scan, library, wheels):
    with ready_to_build(scan, library) as (widget, folder):
        qt.QSettings().remove(PYTORCH_REFUSED)
        click_in_dialog("folder of wheels")
        choose_in_file_dialog(wheels)
        press(widget, widget.builder.button)
        assert widget.learning.line.text == "Installing PyTorch in the background"
        finish_learning(widget)
        assert widget.learning.notice.text.startswith("Learned from 4 cases"), widget.learning.notice.text
        assert not (folder / "corrector.npz").exists()


def check_it_learns_after_building_and_after_a_completed_case(scan, library):
    with ready_to_build(scan, library) as (widget, _folder):
        press(widget, widget.builder.button)
        finish_learning(widget)
        section = widget.learning
        assert section.summary.text.startswith("Learned from 4 cases"), section.notice.text
        assert (section.table.topLevelItemCount, section.plot.visible, section.missing.visible) == (3, True, False)
        apply(widget)
        for segment in readers.segments_of(widget.review.node).values():
            tags.set_completed(segment, True)
        press(widget, widget.adder.button)
        finish_learning(widget)
        assert [row[0] for row in section.plot.history] == [4, 5]
        assert widget.parent.sizeHint.width() < 400


def check_the_user_works_on_meanwhile_and_may_cancel_or_remove_a_case(scan, library):
    with ready_to_build(scan, library) as (widget, folder):
        press(widget, widget.builder.button)
        finish_learning(widget)
        earlier, section = (folder / "network.npz").read_bytes(), widget.learning
        section.minutesBox.value = 30
        press(widget, section.button)
        wait_for_training(widget)
        apply(widget)
        assert widget.jobPanel.notice.level is Level.INFO, widget.jobPanel.notice.text
        assert section.line.text.startswith("Learning in the background")
        press(widget, section.cancelButton)
        finish_learning(widget)
        assert section.notice.text.startswith("Learning was cancelled")
        assert (folder / "network.npz").read_bytes() == earlier

        press(widget, section.button)
        wait_for_training(widget)
        widget.cases.widget.collapsed = False
        settle(widget)
        widget.cases.table.setCurrentItem(widget.cases.table.topLevelItem(0))
        idle()
        click_in_dialog("Remove")
        press(widget, widget.cases.removeButton)
        finish_learning(widget)
        widget.cases.widget.collapsed = True
        assert "had learned is deleted" in widget.cases.runner.notice.text
        assert (section.notice.level, section.button.enabled, section.plot.visible) == (None, False, False)
        assert section.summary.text.endswith("Cases that count so far: 3.")
