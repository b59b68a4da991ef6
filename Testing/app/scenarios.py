"""Runs in Slicer. Each `check_` function is one test, and receives the paths of a phantom scan and a library."""

import os
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import slicer

from app.driving import (
    apply,
    choose,
    click_in_dialog,
    damaged_numba,
    finish,
    idle,
    open_module,
    results,
    start_computing,
)
from priorseg.parameters import Parameters, parameter
from priorseg_slicer import engine
from priorseg_slicer.examples import add_phantoms
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes.doubt_map import existing_doubt_map
from priorseg_slicer.panels.notice import Level
from priorseg_slicer.panels.parameter_form import ParameterForm


def prepared(scan, library):
    widget = open_module()
    return widget, choose(widget, scan, library)


def start_up():
    assert slicer.modules.priorsegcore.hidden
    for module in (slicer.modules.multiatlasfusion, slicer.modules.mrfsegment, slicer.modules.shapepriorseg):
        assert "not a certified medical device" in module.helpText
        assert not module.icon.isNull()
    assert slicer.util.getModuleWidget("SegmentEditor").editor.effectByName("Graph cut") is not None
    assert engine.shared_worker().pid is None
    assert not {"numba", "nibabel", "tifffile", "priorseg.io.images", "priorseg.sampling"} & set(sys.modules)


def check_apply_says_what_is_missing(scan, library):
    widget = open_module()
    panel = widget.jobPanel
    assert (panel.button.enabled, panel.status.text) == (False, "Load the scan to segment.")
    volume = slicer.util.loadVolume(scan)
    idle()
    assert widget.scanSelector.currentNode() is volume
    assert (panel.button.enabled, panel.status.text) == (False, "Choose the folder that holds the library.")
    widget.library.folder_edit.currentPath = library
    idle()
    assert (panel.button.enabled, panel.status.visible) == (True, False)


def check_apply_shows_named_segments_in_3d(scan, library):
    widget, volume = prepared(scan, library)
    renderer = slicer.app.layoutManager().threeDWidget(0).threeDView().renderWindow().GetRenderers().GetFirstRenderer()
    actors = renderer.VisibleActorCount()
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "study")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(volume), study)
    apply(widget)
    assert widget.jobPanel.notice.text.startswith("Done. Cases used: 4.")
    result = widget.settings.segmentation
    assert result.GetSegmentation().GetSegmentIdBySegmentName("Left nucleus")
    assert renderer.VisibleActorCount() == actors + 3
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(result)) == study
    assert hierarchy.GetNumberOfItemChildren(hierarchy.GetItemByDataNode(result)) == 3
    assert widget.review.table.widget.rowCount == 3
    red = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
    assert red.GetBackgroundVolumeID() == volume.GetID()
    widget.review.overlay.widget.currentIndex = 1
    assert red.GetForegroundVolumeID() == existing_doubt_map(widget.settings.confidence).GetID()
    assert not result.GetDisplayNode().GetVisibility2DFill()

    widget.forms["segment"].controls["atlases"].value = 3
    apply(widget)
    assert widget.settings.segmentation is not result
    assert (result.GetScene(), result.GetDisplayVisibility()) == (slicer.mrmlScene, 0)
    assert red.GetForegroundVolumeID() is None
    assert widget.scanSelector.currentNode() is volume
    assert "numba" not in sys.modules


def check_the_panel_fits_a_small_screen_and_every_control_has_a_tooltip(scan, library):
    widget, _ = prepared(scan, library)
    add_phantoms(slicer.mrmlScene, 8)
    widget.library.scene_button.click()
    idle()
    widget.library.pair_table.widget.cellWidget(0, 1).currentIndex = 0
    widget.forms["segment"].controls["atlases"].value = 2
    apply(widget)
    window = slicer.util.mainWindow()
    assert (window.width, window.height) == (1366, 768)
    assert widget.parent.sizeHint.width() < 400
    assert not widget.jobPanel.button.visibleRegion().isEmpty()
    controls = [
        widget.scanSelector,
        widget.library.folder_button,
        widget.library.scene_button,
        widget.library.folder_edit,
        widget.regionSelector,
    ]
    controls += [
        widget.library.pair_table.widget,
        widget.jobPanel.button,
        widget.point.placeButton,
        widget.adder.button,
    ]
    assert all(control.toolTip for control in [*controls, *widget.forms["segment"].controls.values()])


def check_apply_becomes_cancel(scan, library):
    widget, _ = prepared(scan, library)
    start_computing(widget)
    assert (widget.jobPanel.button.text, widget.scanSelector.enabled) == ("Cancel", False)
    widget.jobPanel.button.click()
    finish(widget)
    assert (widget.jobPanel.button.text, widget.scanSelector.enabled) == ("Apply", True)
    assert widget.jobPanel.notice.text.startswith("Cancelled")
    assert results() == []


def check_deleting_the_scan_or_closing_the_scene_stops_the_job(scan, library):
    for remove in (slicer.mrmlScene.RemoveNode, lambda volume: slicer.mrmlScene.Clear()):
        widget, volume = prepared(scan, library)
        start_computing(widget)
        remove(volume)
        finish(widget)
        assert "removed from the scene" in widget.jobPanel.notice.text
        assert results() == []
        assert not widget.jobPanel.button.enabled


def check_a_killed_worker_costs_one_job(scan, library):
    widget, _ = prepared(scan, library)
    pid = Job(engine.prepare).wait().pid
    os.kill(pid, signal.SIGSTOP)  # or so short a job might end first
    widget.jobPanel.button.click()
    widget.jobPanel.hurry(0.1)
    os.kill(pid, signal.SIGKILL)
    finish(widget)
    assert "ended unexpectedly" in widget.jobPanel.notice.text
    assert results() == []
    apply(widget)
    assert len(results()) == 2


def check_a_bad_library_is_named_in_the_panel(scan, library):
    widget, _ = prepared(scan, Path(library, "images"))
    apply(widget)
    assert widget.jobPanel.notice.level is Level.ERROR
    assert str(Path(library, "images")) in widget.jobPanel.notice.text
    assert results() == []


def check_left_out_cases_and_failed_results_are_shown(scan, library):
    widget = open_module()
    (target, _), (spoilt, _), *_rest = add_phantoms(slicer.mrmlScene, 5)
    idle()
    widget.scanSelector.setCurrentNode(target)
    widget.library.scene_button.click()
    idle()
    for volume, level, text in (
        (spoilt, Level.WARNING, f"Left out {spoilt.GetName()}"),
        (target, Level.ERROR, "Do not use this result"),
    ):
        voxels = slicer.util.arrayFromVolume(volume)
        voxels[:] = np.random.default_rng(0).random(voxels.shape)
        apply(widget)
        assert (widget.jobPanel.notice.level, text in widget.jobPanel.notice.text) == (level, True)


def check_deleting_the_region_does_not_select_another(scan, library):
    widget, _ = prepared(scan, library)
    _other, region = (slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode") for _ in range(2))
    idle()
    assert widget.settings.region is None
    widget.regionSelector.setCurrentNode(region)
    assert widget.settings.region is region
    slicer.mrmlScene.RemoveNode(region)
    idle()
    assert widget.settings.region is widget.regionSelector.currentNode() is None


def check_a_new_region_is_ready_to_be_drawn(scan, library):
    widget, _ = prepared(scan, library)
    region = widget.regionSelector.addNode()
    idle()
    assert widget.settings.region is region
    logic = slicer.app.applicationLogic()
    assert logic.GetInteractionNode().GetCurrentInteractionMode() == slicer.vtkMRMLInteractionNode.Place
    assert logic.GetSelectionNode().GetActivePlaceNodeID() == region.GetID()
    logic.GetInteractionNode().SwitchToViewTransformMode()


def check_settings_survive_saving_and_reopening_the_scene(scan, library):
    widget, _ = prepared(scan, library)
    add_phantoms(slicer.mrmlScene, 3)
    widget.library.scene_button.click()
    idle()
    widget.library.pair_table.widget.cellWidget(1, 1).currentIndex = 0
    widget.forms["segment"].controls["atlases"].value = 7
    with tempfile.TemporaryDirectory() as folder:
        assert slicer.util.saveScene(f"{folder}/scene.mrb")
        open_module()
        assert widget.library.folder_button.checked
        assert widget.forms["segment"].controls["atlases"].value != 7
        slicer.util.loadScene(f"{folder}/scene.mrb")
    idle()
    assert widget.scanSelector.currentNode().GetName() == "scan"
    assert (widget.library.scene_button.checked, widget.library.folder_edit.currentPath) == (True, library)
    assert widget.forms["segment"].controls["atlases"].value == 7
    chosen = [widget.library.pair_table.widget.cellWidget(row, 1).currentText for row in range(3)]
    assert chosen == ["phantom-01", "(not used)", "phantom-03"]


def check_the_form_offers_every_kind_of_parameter(scan, library):
    @dataclass(frozen=True)
    class Example(Parameters):
        flag: bool = parameter(True, "Flag", "Help.")
        count: int = parameter(3, "Count", "Help.", limits=(1, 9))
        width: float = parameter(0.5, "Width", "Help.", limits=(1e-6, float("inf")), unit="mm")
        mode: str = parameter("b", "Mode", "Help.", choices=("a", "b"))
        note: str = parameter("", "Note", "Help.")

    edits = []
    form = ParameterForm(Example, edits.append)
    form.show(Example())
    assert edits == []
    form.controls["width"].value = 0
    form.controls["flag"].click()
    form.controls["count"].value = 9
    form.controls["mode"].currentIndex = 0
    form.controls["note"].text = "x"
    assert edits[-1] == Example(False, 9, 1e-6, "a", "x")
    form.defaults_button.click()
    assert edits[-1] == Example()


def check_numba_is_not_installed_when_the_user_declines(scan, library):
    widget, _ = prepared(scan, library)
    with damaged_numba():
        questions = click_in_dialog("Cancel")
        apply(widget)
    assert len(questions) == 1
    assert "needs numba and some Python packages" in questions[0]
    assert widget.jobPanel.notice.text.startswith("Nothing was installed")
    assert widget.jobPanel.button.enabled


def check_reload_and_test_reloads_the_lib_and_runs_the_test(scan, library):
    old = open_module()
    old_logic = sys.modules["MultiAtlasFusionLib.logic"]
    old.onReload()
    assert sys.modules["MultiAtlasFusionLib.logic"] is not old_logic
    assert slicer.modules.MultiAtlasFusionWidget is not old
    slicer.selfTests["MultiAtlasFusion"](msec=1)
    assert {node.GetAttribute("PriorSeg.Method") for node in results()} == {"fuse"}  # of the last test


def segment_and_save(scan, library, output):
    widget, _ = prepared(scan, library)
    apply(widget)
    assert slicer.util.saveNode(widget.settings.segmentation, output)


def leave_a_job_running(scan, library):
    """Freezing the worker keeps the job running for as long as Slicer does."""
    widget, _ = prepared(scan, library)
    start_computing(widget)
    os.kill(engine.shared_worker().pid, signal.SIGSTOP)
    return engine.shared_worker().pid
