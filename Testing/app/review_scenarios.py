"""Runs in Slicer. Each `check_` function is one test of the review or a target, and receives a scan and a library."""

import gc
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import qt
import slicer
import vtk

from app.driving import choose, finish, idle, open_module, wait_until
from app.mrf_scenarios import controls, pick
from app.reviewing import cells, click, example, nothing_logged, press_key, run, stroke, tick_completed
from priorseg_slicer import engine, review

_RUNS, _WARM_RUNS = 50, 5
_MOST_GROWTH = 20 * 2**20  # bytes over all runs, whose voxels alone come to 27 MB


def check_four_clicks_lead_from_a_scan_to_a_result_in_3d(scan, library):
    """Two choose the module in Slicer's menu, one is Apply, and one is to spare. The library is the one last used."""
    open_module()
    slicer.util.selectModule("Welcome")
    slicer.mrmlScene.Clear()
    qt.QSettings().setValue("PriorSeg/LibraryFolder", library)
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    slicer.util.loadVolume(scan)
    view = slicer.app.layoutManager().threeDWidget(0).threeDView()
    renderer = view.renderWindow().GetRenderers().GetFirstRenderer()
    actors = renderer.VisibleActorCount()
    slicer.util.selectModule("MultiAtlasFusion")
    widget = slicer.modules.MultiAtlasFusionWidget
    widget.scrollToSoon(widget.jobPanel.button)
    idle()
    click(widget.jobPanel.button)
    finish(widget)
    assert (view.visible, renderer.VisibleActorCount()) == (True, actors + 3)


def check_closing_a_scene_with_a_consensus_logs_nothing(scan, library):
    widget = open_module()
    list(widget.taskButtons.values())[-1].click()
    click(widget.exampleButton)
    finish(widget)
    with nothing_logged():
        assert run(widget).GetAttribute("PriorSeg.Method") == "fuse"
        slicer.mrmlScene.Clear()


def check_an_accepted_fit_is_reviewed_and_undo_accept_never_takes_corrections(scan, library):
    widget = example("ShapePriorSeg")
    node = run(widget)
    assert review.places(node)
    assert widget.fit.undoButton.visible
    [[_name, volume, estimate]] = cells(widget)
    click(widget.review.correctButton)
    stroke(widget, 0)
    assert not widget.fit.undoButton.visible
    press_key(qt.Qt.Key_Z, qt.Qt.ControlModifier)  # now the editor's
    wait_until(lambda: cells(widget)[0][1] == volume, 30)
    stroke(widget, 0)
    assert run(widget) is node
    corrected, added = cells(widget)
    assert (corrected[2], added[1:]) == ("", [volume, estimate])
    assert float(corrected[1]) > float(volume)


def resources(widget):
    """What must not grow, and the memory of Slicer and of the worker."""
    gc.collect()
    pids = (os.getpid(), engine.shared_worker().pid)
    children = {path.read_text("utf-8") for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/children")}
    held = {
        "nodes": Counter(node.GetClassName() for node in slicer.mrmlScene.GetNodes()),
        "items": slicer.mrmlScene.GetSubjectHierarchyNode().GetNumberOfItems(),
        "processes": (pids, children),
        "temporary files": sorted(path for path in Path(os.environ["TMPDIR"]).rglob("*") if ".cache" not in path.parts),
        "widgets": len(widget.parent.findChildren("QWidget")),
        "wrapped objects": sum(isinstance(item, vtk.vtkDataObject | slicer.vtkMRMLNode) for item in gc.get_objects()),
    }
    pages = [int(Path(f"/proc/{pid}/statm").read_text("utf-8").split()[1]) for pid in pids]
    return held, np.array(pages) * os.sysconf("SC_PAGE_SIZE")


def leaks(widget, runs):
    """Apply again and again, deleting every fifth result. Returns the steady growth of the memory.

    A leak shows in both halves of the runs. An allocator that takes more room once shows in only one.
    """
    for number in range(-_WARM_RUNS, runs):
        if number == 0:
            idle()
            before, memory = resources(widget)
        if number == runs // 2:
            halfway = resources(widget)[1]
        if number % 5 == 2:
            slicer.mrmlScene.RemoveNode(widget.settings.segmentation)
        widget.jobPanel.button.click()
        wait_until(lambda: not widget.jobPanel.running, step=0.005)
        assert widget.settings.segmentation is not None, widget.jobPanel.notice.text
    idle()
    after, grown = resources(widget)
    assert after == before, {key: (before[key], after[key]) for key in before if before[key] != after[key]}
    return 2 * np.minimum(halfway - memory, grown - halfway)


def check_fifty_runs_leak_nothing(scan, library):
    widget = open_module("MRFSegment")
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)
    voxels = np.random.default_rng(0).normal(0, 1, (48, 48, 48)) + 6 * (np.arange(48) > 20)
    slicer.util.addVolumeFromArray(voxels.astype(np.float32))
    pick(widget.methodBox, "Gaussian")
    controls(widget)["classes"].value = 2
    widget.histogram.widget.checked = False
    try:
        growth = leaks(widget, _RUNS)
    finally:
        widget.histogram.widget.checked = True
    assert growth.max() < _MOST_GROWTH, growth


def check_a_doubted_structure_has_its_reason_under_the_table_until_it_is_completed(scan, library):
    widget = open_module()
    choose(widget, scan, library)
    whole = slicer.util.arrayFromSegmentBinaryLabelmap(node := run(widget), node.GetSegmentation().GetNthSegmentID(0))
    assert re.fullmatch(r"[^:]+: Dice 0\.\d\d to [01]\.\d\d, nine times in ten", widget.review.assessment.text)
    volume = widget.settings.scan
    middle = round(np.nonzero(whole)[1].mean())
    slicer.util.updateVolumeFromArray(volume, slicer.util.arrayFromVolume(volume)[:, : middle + 1].copy())
    run(widget)
    first = review.rows(widget.review.node)[0]
    assert (first.concerns, first.range[0] < first.reliability) == ("cut off by the field of view", True)
    assert f"{first.name}: cut off" in widget.review.assessment.text
    tick_completed(widget, 0)
    wait_until(lambda: f"{first.name}: cut off" not in widget.review.assessment.text, 30)
