"""Runs in Slicer: the measurements of `benchmarks/slicer_timings.py`, in seconds."""

import importlib
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import qt
import slicer

from app import shaping
from app.driving import choose, idle, open_module, wait_until
from app.mouse import LEFT, send
from app.painting import Editor
from priorseg_slicer import engine
from priorseg_slicer.jobs import Job

_OURS = ("priorseg", "MultiAtlasFusion", "MRFSegment", "ShapePriorSeg", "PriorSegCore")


class Heartbeat:
    """Finds the longest gap between the ticks of a fast timer, apart for the job and for showing its result."""

    def __init__(self, panel):
        self.longest = {True: 0.0, False: 0.0}
        self._panel = panel
        self._last = time.perf_counter()
        self.timer = qt.QTimer()
        self.timer.connect("timeout()", self._tick)
        self.timer.start(5)

    def _tick(self):
        now, running = time.perf_counter(), self._panel.running
        self.longest[running] = max(self.longest[running], now - self._last)
        self._last = now


def in_worker(function):
    return Job(lambda progress: engine.call(f"app.core_timing:{function}", progress)).wait()


def start_up():
    """Import the modules afresh, which is all that they do when Slicer starts."""
    loaded = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(_OURS)}
    start = time.perf_counter()
    for name in ("PriorSegCore", "MultiAtlasFusion", "MRFSegment", "ShapePriorSeg"):
        importlib.import_module(name)
    seconds = time.perf_counter() - start
    sys.modules.update(loaded)
    return {"Added to start-up": seconds}


def apply_and_cancel(scan, library, from_scene, runs):
    widget = open_module()
    if from_scene:
        for image in sorted(Path(library, "images").iterdir()):
            volume = slicer.util.loadVolume(str(image), {"show": False})
            outline = slicer.util.loadSegmentation(str(Path(library, "labels", image.name)))
            outline.SetReferenceImageGeometryParameterFromVolumeNode(volume)
            outline.SetDisplayVisibility(False)
        widget.library.scene_button.click()
    choose(widget, scan, library)

    in_worker("core_seconds")
    cores, totals, computing, showing, cancels = [], [], [], [], []
    for _ in range(runs):
        heartbeat, start = Heartbeat(widget.jobPanel), time.perf_counter()
        widget.jobPanel.button.click()
        wait_until(lambda: not widget.jobPanel.running)
        slicer.util.forceRenderAllViews()
        totals.append(time.perf_counter() - start)
        idle(0.3)
        heartbeat.timer.stop()
        computing.append(heartbeat.longest[True])
        showing.append(heartbeat.longest[False])
        assert widget.settings.segmentation is not None, widget.jobPanel.notice.text
        cores.append(in_worker("core_seconds"))
        slicer.mrmlScene.RemoveNode(widget.settings.segmentation)
        slicer.mrmlScene.RemoveNode(widget.settings.confidence)
        idle(0.3)
    core = min(cores)
    for share in (0.05, 0.3, 0.6)[:runs]:
        widget.jobPanel.button.click()
        idle(share * core)
        start = time.perf_counter()
        widget.jobPanel.button.click()
        wait_until(lambda: not widget.jobPanel.running)
        cancels.append(time.perf_counter() - start)
    return {
        "The core alone (fastest)": core,
        "Apply to visible segments (fastest)": min(totals),
        "Added to the core's time in the same run (median)": median(np.subtract(totals, cores).tolist()),
        "Longest block while computing (worst)": max(computing),
        "Longest block on showing the result (median)": median(showing),
        "Cancel to Apply again (worst)": max(cancels),
    }


def stroke_to_preview(runs):
    """From the release of the mouse button to the drawn preview, for a noisy ball in a box of 128 cubed."""
    editor = Editor(size=128, radius=36, noise=50)
    editor.paint_both(ring=57)
    editor.paint_both(ring=57, view="Green")
    editor.initialize()
    assert editor.effect.getPreviewNode().GetSegmentation().GetLayerDataObject(0).GetDimensions() == (128, 128, 128)

    waits, blocks, efforts = [], [], []
    for angle in np.linspace(0, np.pi, runs + 2):
        direction = np.array([np.cos(angle), np.sin(angle)])
        before = in_worker("cpu_seconds")
        editor.paint("ball", [20 * direction, 30 * direction])
        heartbeat = Heartbeat(editor.effect.runner)
        wait_until(lambda: editor.effect.preview.current)
        slicer.util.forceRenderAllViews()
        waits.append(time.perf_counter() - editor.released)
        heartbeat.timer.stop()
        blocks.append(max(heartbeat.longest.values()))
        efforts.append(in_worker("cpu_seconds") - before)
    return {
        "Graph cut: stroke to preview (median)": median(waits),
        "Graph cut: stroke to preview (worst)": max(waits),
        "Graph cut: the worker's CPU time (median)": median(efforts),
        "Graph cut: the worker's CPU time (worst)": max(efforts),
        "Graph cut: longest block of the window (median)": median(blocks),
    }


def click_to_surface(scan, model, runs):
    """Shape Prior Segmentation: in the panel up to the drawn views, and in the logic alone."""
    widget, volume = shaping.opened("Fit", scan, model)
    fit, times = widget.fit, defaultdict(list)

    def shown(name, start):
        wait_until(lambda: fit.session is not None and shaping.is_settled(widget), step=0.002)
        times[f"{name}, in the scene"].append(time.perf_counter() - start)
        slicer.util.forceRenderAllViews()
        times[f"{name}, drawn"].append(time.perf_counter() - start)
        assert fit.session.surface is not None, widget.jobPanel.notice.text

    def timed(name, call):
        start = time.perf_counter()
        call()
        times[name].append(time.perf_counter() - start)

    def forget():
        """The worker would otherwise answer from the fit that it holds."""
        fit.discard()
        volume.GetImageData().Modified()
        idle(0.3)

    timed("First Apply, with the worker starting", lambda: shaping.press(widget, widget.jobPanel.button))
    inside, edge = shaping.points_of(widget).mean(axis=0), shaping.rightmost(widget)
    points = [edge + np.array([step, 0, 0]) for step in (1, 2, 3, 2, 1)]
    for _ in range(runs):
        forget()
        timed("Logic: fit to a segment", lambda: widget.logic.fit(volume, model).undo())
        forget()
        session = widget.logic.session(volume, model, seeds=inside)
        timed("Logic: seed to surface", session.update)
        for point in points:
            session.request = replace(session.request, boundary=point)
            timed("Logic: refit", session.update)
        session.close()
        timed("Logic: level set", lambda: widget.logic.levelSet(volume, model).undo())

        forget()
        start = time.perf_counter()
        widget.jobPanel.button.click()
        shown("Apply to surface", start)
        forget()
        shaping.press(widget, fit.seeds.placeButton)
        shown("Click to surface", shaping.click(inside))
        shaping.press(widget, fit.boundary.placeButton)
        shaping.click(edge)
        fit.boundary.stopPlacing()
        shaping.settle(widget)
        send(qt.QEvent.MouseMove, edge, "Red")
        send(qt.QEvent.MouseButtonPress, edge, "Red", LEFT, LEFT)
        for point in points:
            idle(0.3)
            start = time.perf_counter()
            send(qt.QEvent.MouseMove, point, "Red", held=LEFT)
            shown("Drag to refit", start)
            assert shaping.gap(widget, point) < 1
        send(qt.QEvent.MouseButtonRelease, points[-1], "Red", LEFT)
        timed("Drawing all views once", slicer.util.forceRenderAllViews)
    return {f"Shape: {name} (median)": median(seconds) for name, seconds in times.items()}
