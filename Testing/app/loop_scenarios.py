"""Runs in Slicer: examples, clicks and the growing library in Multi-Atlas Fusion. Laid out as `scenarios` is."""

import tempfile
from pathlib import Path

import numpy as np
import qt
import slicer

from app import mouse
from app.driving import apply, choose, click_in_dialog, idle, open_module, wait_until
from priorseg_slicer import review
from priorseg_slicer.examples import add_phantoms
from priorseg_slicer.nodes import readers, tags
from priorseg_slicer.panels.notice import Level


def press(widget, button):
    assert (button.visible, button.enabled) == (True, True), button.toolTip
    button.click()
    settle(widget)


def settle(widget):
    for _job in range(2):  # a change of the library is followed by a new listing
        wait_until(lambda: not widget.busy)
        idle()


def listed(widget):
    items = map(widget.cases.table.topLevelItem, range(widget.cases.table.topLevelItemCount))
    return {item.text(0): item.text(1) for item in items}


def check_every_task_has_an_example_whose_completed_segments_survive_a_rerun(scan, library):
    widget = open_module()
    for key, button in widget.taskButtons.items():  # in one scene, so that each meets the nodes of the last
        press(widget, button)
        press(widget, widget.exampleButton)
        assert widget.jobPanel.notice.text.startswith("Press Apply")
        apply(widget)
        assert widget.jobPanel.notice.level is Level.INFO, widget.jobPanel.notice.text
        result = widget.review.node
        is_atlas_em = result.GetAttribute("PriorSeg.Method") == "atlas-em"
        estimates = [row.reliability for row in review.rows(result)]
        assert [own is None if is_atlas_em else own > 0.5 for own in estimates] == [True] * 3, key
        assert widget.review.nextButton.enabled
        segment = result.GetSegmentation().GetNthSegment(0)
        segment.SetName("Checked")
        tags.set_completed(segment, True)
        apply(widget)
        assert [row.name for row in review.rows(widget.review.node)] == ["Checked", "Right nucleus", "Left nucleus"]


def check_a_library_grows_from_one_case_and_an_empty_folder(scan, library):
    widget = open_module()
    [(first, _outline)] = add_phantoms(slicer.mrmlScene, 1)
    first.SetName("Doe^Jane")
    with tempfile.TemporaryDirectory() as folder:
        widget.library.folder_edit.currentPath = folder
        idle()
        assert widget.jobPanel.status.text.startswith("The library is empty")
        press(widget, widget.adder.button)
        assert widget.adder.runner.notice.text.startswith("Added as case-001. Cases in the library: 1.")

        second = slicer.util.loadVolume(str(Path(library, "images", "phantom-02.nrrd")))
        idle()
        assert (widget.scanSelector.currentNode(), widget.adder.widget.visible) == (second, False)
        apply(widget)
        result = widget.review.node
        for volume, shown in ((first, None), (second, result)):
            widget.scanSelector.setCurrentNode(volume)
            wait_until(lambda shown=shown: widget.review.node is shown, 20)
            assert result.GetDisplayVisibility() == (shown is not None)
        widget.cases.widget.collapsed = False
        settle(widget)
        widget.adder.nameEdit.text = "<b>second</b>"
        press(widget, widget.adder.button)
        assert listed(widget) == {"<b>second</b>": "not completed: does not teach", "case-001": ""}
        assert "will not learn from this case" in widget.adder.runner.notice.text
        for segment in readers.segments_of(result).values():
            tags.set_completed(segment, True)
        press(widget, widget.adder.button)
        assert "in the library already" in widget.adder.runner.notice.text
        press(widget, widget.adder.replaceButton)
        assert listed(widget) == {"<b>second</b> v2": "pre-segmented, completed", "case-001": ""}
        assert "will not learn" not in widget.adder.runner.notice.text
        assert not widget.adder.replaceButton.visible
        press(widget, widget.cases.checkButton)
        assert widget.cases.runner.notice.text.startswith("No case stands out")

        slicer.mrmlScene.Clear()
        settle(widget)
        assert widget.library.folder_edit.currentPath == folder
        widget.cases.table.setCurrentItem(widget.cases.table.topLevelItem(1))
        idle()
        press(widget, widget.cases.loadButton)
        assert (widget.settings.scan.GetName(), len(review.rows(widget.review.node))) == ("case-001", 3)
        for answer, left in (("Cancel", 2), ("Remove", 1)):
            questions = click_in_dialog(answer)
            press(widget, widget.cases.removeButton)
            assert "only copy" in questions[0]
            assert len(listed(widget)) == len(widget.logic.listCases(folder)) == left
        assert widget.parent.sizeHint.width() < 400
        widget.cases.widget.collapsed = True


def check_the_first_addition_to_a_plain_folder_makes_a_copy(scan, library):
    widget = open_module()
    choose(widget, scan, library)
    before, documents = sorted(Path(library).parent.rglob("*")), slicer.app.defaultScenePath
    with tempfile.TemporaryDirectory() as folder:
        slicer.app.defaultScenePath = folder
        try:
            apply(widget)
            press(widget, widget.adder.button)
        finally:
            slicer.app.defaultScenePath = documents
        copy = Path(folder, "PriorSeg libraries", "library")
        assert widget.settings.folder == qt.QSettings().value("PriorSeg/LibraryFolder") == str(copy)
        assert len(widget.logic.listCases(copy)) == 5
    assert sorted(Path(library).parent.rglob("*")) == before


def check_a_second_click_takes_the_place_of_the_first(scan, library):
    widget = open_module()
    volume, bounds = choose(widget, scan, library), [0.0] * 6
    volume.GetRASBounds(bounds)
    centre = np.reshape(bounds, (3, 2)).mean(axis=1)
    for shift in ((-12, 0, 0), (12, 0, 0)):
        press(widget, widget.point.placeButton)
        mouse.drag([centre + shift])
        idle()
        np.testing.assert_allclose(
            slicer.util.arrayFromMarkupsControlPoints(widget.settings.point), [centre + shift], atol=1.5
        )
    slicer.util.loadVolume(scan)
    widget.scanSelector.setCurrentNodeIndex(1)
    idle()
    assert widget.settings.point is None
