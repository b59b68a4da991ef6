"""Runs in Slicer: the steps of `benchmarks.workflows`, through the logic classes or through the panels.

A group's function yields each step's name, its call of the logic, and what a user does for it in the panel. Either is
None where that interface lacks the step.
"""

import time
from functools import partial
from pathlib import Path

import slicer

from app.driving import choose, click_in_dialog, idle, open_module, wait_until
from app.mrf_scenarios import FOUR_UP
from app.structure_scenarios import select
from app.timings import Heartbeat
from app.window import choose_in_file_dialog
from priorseg.validation.parameters import ValidationParameters
from priorseg_slicer.nodes import tags
from priorseg_slicer.panels.notice import Level


def measure(group, interface, folder):
    """Each step's name with its seconds, and in the panel also those of the longest freeze."""
    rows = []
    widget = open_module()
    slicer.app.layoutManager().setLayout(FOUR_UP)
    for name, call, act in globals()[f"_{group}"](widget, Path(folder), interface == "panel"):
        _settle()
        if interface == "logic" and call:
            start = time.perf_counter()
            call()
            rows.append((name, [time.perf_counter() - start]))
        elif interface == "panel" and act:
            heartbeat, start = Heartbeat(widget.jobPanel), time.perf_counter()
            act()
            _settle()
            slicer.util.forceRenderAllViews()
            seconds = time.perf_counter() - start
            idle(0.3)
            heartbeat.timer.stop()
            rows.append((name, [seconds, max(heartbeat.longest.values())]))
    for section in (widget.cases, widget.structures, widget.folder, widget.validator):
        section.widget.collapsed = True
    return rows


def _settle():
    """Wait for the open module's job, and for any listing that follows it."""
    widget = slicer.util.getModuleWidget(slicer.util.selectedModule())
    for _job in range(2):
        idle(0.01)
        wait_until(lambda: not widget.busy, step=0.01)
    for runner in (widget.jobPanel, *widget.runners):
        assert runner.notice.level is not Level.ERROR, runner.notice.text


def _press(button):
    assert button.enabled, button.toolTip
    button.click()


def _unfold(section):
    section.widget.collapsed = False


def _export(widget, folder, in_panel):
    logic, cases, built = widget.logic, folder.parent / "cases", folder / "built"
    widget.library.folder_edit.currentPath = str(cases)
    yield "List a folder's structures", partial(logic.listStructures, cases), partial(_unfold, widget.structures)
    widget.settings.buildFolder, widget.settings.learning = str(built), False
    yield "Build", partial(logic.buildLibrary, cases, built, False), partial(_press, widget.builder.button)


def _library(widget, folder, in_panel):
    logic, built, structures, cases = widget.logic, folder / "built", widget.structures, widget.cases

    def remove(name):
        cases.table.clearSelection()
        cases.table.findItems(name, 0)[0].setSelected(True)
        widget.refreshNow()
        click_in_dialog("Remove")
        _press(cases.removeButton)

    def rename():
        structures.nameEdit.text = "Head"
        _press(structures.saveButton)

    def merge():
        structures.mergeMenu.actions()[0].trigger()

    def validate():
        choose_in_file_dialog(folder / "report.html")
        _press(widget.validator.button)

    def choose_rows(*rows):
        if in_panel:
            select(structures, *rows)

    yield from _export(widget, folder, in_panel)
    yield "List the structures", partial(logic.listStructures, built), structures.forget
    yield "List the cases", partial(logic.listCases, built), partial(_unfold, cases)
    yield "Check labels", partial(logic.listCases, built, True), partial(_press, cases.checkButton)
    choose_rows(0)
    yield "Rename", partial(logic.editStructure, built, 1, name="Head"), rename
    choose_rows(0, 1)
    yield "Merge", partial(logic.mergeStructures, built, 2, 1), merge
    choose_rows(1)
    yield "Restore", partial(logic.restoreStructures, built, 2), partial(_press, structures.restoreButton)
    scan = choose(widget, folder.parent / "new.nii.gz", built)
    outline = widget.settings.addedOutline = slicer.util.loadSegmentation(str(folder.parent / "outline.nii.gz"))
    widget.adder.nameEdit.text = "new"
    yield "Add", partial(logic.addCase, scan, outline, built, name="new"), partial(_press, widget.adder.button)
    for title, name in ("Remove that case", "new"), ("Remove one in the template", "000"):
        yield title, partial(logic.removeCases, built, [name]), partial(remove, name)
    few = widget.settings.testParameters = ValidationParameters(cases=5, curve=0)
    yield "Validate on five", partial(logic.validate, built, folder / "report.html", "joint", few), validate
    slicer.util.selectModule("ShapePriorSeg")
    shapes = slicer.util.getModuleWidget("ShapePriorSeg")
    yield (
        "Shape model",
        partial(shapes.logic.train, built, folder / "model.npz"),
        partial(_press, shapes.modeller.button),
    )
    slicer.util.selectModule("MultiAtlasFusion")
    _settle()
    choose_rows(1)
    yield "Drop", partial(logic.dropStructures, built, 2), partial(_press, structures.dropButton)


def _cohort(widget, folder, in_panel):
    scans, cases, results = folder.parent / "scans", folder.parent / "cases", folder / "results"
    widget.library.folder_edit.currentPath = str(cases)
    widget.settings.scansFolder = str(scans)
    if in_panel:
        widget.settings.resultsFolder = str(results)
        _unfold(widget.folder)
    for name in "Segment", "Resume, all done":
        yield name, partial(widget.logic.segmentFolder, scans, cases, results), partial(_press, widget.folder.button)
    widget.settings.resultsFolder = ""
    act = partial(setattr, widget.settings, "resultsFolder", str(results))
    yield "List", partial(widget.logic.worklist, results, slicer.mrmlScene), act
    yield from _review(widget, results, in_panel, "")


def _files(widget, folder, in_panel):
    for results in sorted(folder.iterdir()):
        yield from _review(widget, results, in_panel, f"{results.name}: ")


def _review(widget, results, in_panel, prefix):
    def complete_a_segment():
        tags.set_completed(session.result.GetSegmentation().GetNthSegment(0), True)

    controls, session = widget.worklist, widget.logic.worklist(results, slicer.mrmlScene)
    yield f"{prefix}Open", session.open, partial(controls.open, results)
    session = controls.session if in_panel else session
    complete_a_segment()
    yield f"{prefix}Save", session.save, partial(_press, controls.saveButton)
    if len(session.worklist.records) > 1:
        yield "Next, unchanged", session.next, partial(_press, controls.nextButton)
        complete_a_segment()
        yield "Save and next", session.next, partial(_press, controls.nextButton)
    yield f"{prefix}Close", session.close, controls.close
