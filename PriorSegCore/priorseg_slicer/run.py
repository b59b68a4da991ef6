"""Run any method of the core's table on MRML nodes: read its inputs, call the worker, and add the result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from priorseg.errors import InputError
from priorseg.methods import METHODS
from priorseg.parameters import Parameters
from priorseg.progress import SILENT, Progress
from priorseg_slicer import engine
from priorseg_slicer.correcting import gestures, spreading
from priorseg_slicer.correcting.spreading import Correction
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Needs, Steps, blocking
from priorseg_slicer.nodes import readers
from priorseg_slicer.nodes.inputs import Points, parameters_or_defaults, read_points
from priorseg_slicer.nodes.method_inputs import MethodInputs
from priorseg_slicer.nodes.results import NodeResult, add_result, result_record
from priorseg_slicer.payload import ResultData


class MethodLogic:
    """The base of each module's logic class.

    A call blocks until its new nodes are in the scene, and changes no existing one. It raises `InputError`,
    `Cancelled`, `SetupNeeded` or `WorkerError`, and then adds none. `priorseg_slicer.jobs.start` gives any call as a
    job, for a caller that advances it from the event loop.
    """

    @blocking
    def run(
        self,
        method: str,
        subject: Any,
        parameters: Parameters | None = None,
        progress: Progress = SILENT,
        **inputs: Any,
    ) -> Steps[NodeResult]:
        """Run one of `priorseg.methods.METHODS`, as in `logic.run("lcg", scan, mask=(head, "Brain"))`.

        `subject` is a volume node or a list of channels, unless the method works on a segmentation node or on raters.
        The `inputs` have the names that the method's row declares. By their kind, they are a segmentation node or (that
        node, a segment's ID or name); a markups ROI; a markups node or (R, A, S) points; a folder, or a list of (volume
        node, segmentation node); a model file; `AtlasNodes`; or `DataTermNodes`.
        """
        return run_method(method, subject, parameters, inputs, progress)

    @blocking
    def correct(
        self,
        node: Any,
        segment: str,
        progress: Progress = SILENT,
        *,
        inside: Points = None,
        outside: Points = None,
        outline: Points = None,
        painted: Points = None,
        sliceNode: Any | None = None,
        scan: Any | None = None,
    ) -> Steps[Correction]:
        """Correct a `segment`, by its ID or name, in 3D. Unlike the other calls, this edits its `node`.

        Give points `inside` or `outside` it, or both; or its closed `outline` in one plane; or a line through what was
        `painted` in the plane of a `sliceNode`, where it is now right. Points are (R, A, S) or a markups node. The
        `scan` is needed only if the segmentation does not know it.
        """
        readers.require_segmentation(node)
        inside, outside, outline, painted = (
            np.reshape(read_points(own, None), (-1, 3)) for own in (inside, outside, outline, painted)
        )
        if np.count_nonzero([len(inside) + len(outside), len(outline), len(painted)]) != 1:
            raise InputError(_("Give points inside or outside, or an outline, or what was painted."))
        if len(painted):
            readers.require_node(sliceNode, "vtkMRMLSliceNode", _("a slice"))
            gesture = gestures.painted_slice(sliceNode, painted)
        else:
            gesture = gestures.outline(outline) if len(outline) else gestures.clicks(inside, outside)
        correction = yield from spreading.spread(
            node, segment, gesture, scan or spreading.source_volume(node), progress
        )
        yield from spreading.renew_surfaces(node, progress)
        return correction

    @blocking
    def keepCorrections(self, earlier: Any, node: Any, progress: Progress = SILENT) -> Steps[list[str]]:
        """Make the result `node` agree with the corrections of an `earlier` one, as Apply does. Returns their names."""
        for own in (earlier, node):
            readers.require_segmentation(own)
        return spreading.keep_corrections(earlier, node, progress)


def run_method(
    name: str, subject: Any, parameters: Parameters | None, given: Mapping[str, Any], progress: Progress
) -> Steps[NodeResult]:
    """The steps of `MethodLogic.run`."""
    if name not in METHODS:
        raise InputError(_("There is no method {name}. Choose from: {all}.").format(name=name, all=", ".join(METHODS)))
    method = METHODS[name]
    chosen: Any = parameters_or_defaults(parameters, method.parameters)
    inputs = MethodInputs(method, subject, given)
    if inputs.raters_are_segments:
        chosen = replace(chosen, match="all")
    yield Needs(inputs.needs)
    worker = yield from engine.prepare(progress)
    progress.update(0.0, _("Reading the scene"))
    request = yield from inputs.read()
    record, subject_name = result_record(method, chosen) | inputs.record(), inputs.subject_name()
    result: ResultData = yield from worker.call(
        "priorseg_slicer.worker_side.run:run_method", progress, request=request, parameters=chosen
    )
    progress.update(1.0, _("Adding the result to the scene"))
    return (yield from add_result(method, result, inputs.node, replace(request.scan, name=subject_name), record))
