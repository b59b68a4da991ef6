"""What the panel says when a job has ended."""

from __future__ import annotations

from slicer.i18n import tr as _

from priorseg_slicer.panels.notice import Level, Report, failed
from ShapePriorSegLib.exchange import Surface
from ShapePriorSegLib.landing import ShapeResult
from ShapePriorSegLib.models import ModelResult


def described(result: ModelResult, saved: bool) -> Report:
    model = result.description
    text = _("{file}: {name}, from {count} cases.")
    if saved:
        text = _("Saved {file}: {name}, from {count} cases. To use it on a scan, choose another task.")
    text = text.format(file=result.modelFile.name, name=model.name, count=len(model.cases))
    details = [] if model.hasImages else [_("It was trained without scans, so it knows the shape only.")]
    return Level.INFO, text, [*details, *model.notes]


def fitted(surface: Surface) -> Report:
    if surface.failure is not None:
        return Level.ERROR, _("The fit has failed: {reason}").format(reason=surface.failure), surface.notes
    return Level.INFO, _("Fitted. Add boundary points where it is wrong, then accept it."), surface.notes


def accepted(result: ShapeResult) -> Report:
    if result.failure is not None:
        return failed(result.failure, result.notes)
    return Level.INFO, _("Added the segment to {name}.").format(name=result.segmentationNode.GetName()), result.notes


def evolved(result: ShapeResult) -> Report:
    if result.failure is not None:
        return failed(result.failure, result.notes)
    return Level.INFO, _("Done. Steps of the front: {count}.").format(count=result.iterations), result.notes
