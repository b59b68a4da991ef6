"""Add generated, outlined cases to a scene, for examples and self-tests. They need no network and no numba."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import slicer

from priorseg.progress import Progress
from priorseg_slicer.arguments import segment_id
from priorseg_slicer.engine import shared_worker
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Job, Steps
from priorseg_slicer.nodes.cases import add_case_nodes, add_scan
from priorseg_slicer.payload import Labels, Scan, SceneCase


def make_phantoms(count: int, progress: Progress) -> Steps[list[tuple[Scan, Labels]]]:
    return shared_worker().call("priorseg_slicer.remote.demo:phantoms", progress, count=count)


def add_phantoms(scene: Any, count: int) -> list[tuple[Any, Any]]:
    """The (volume node, segmentation node) of each new case."""

    def work(progress: Progress) -> Steps[list[tuple[Any, Any]]]:
        pairs = []
        cases = yield from make_phantoms(count, progress)
        for scan, labels in cases:
            pairs.append((yield from add_case_nodes(scene, SceneCase(scan, labels))))
        return pairs

    return Job(work).wait()


def add_example_scan(scene: Any, progress: Progress) -> Steps[Any]:
    """Add the first phantom, without its outline. Returns its volume node."""
    progress.update(0.0, _("Generating the example"))
    [(scan, _labels)] = yield from make_phantoms(1, progress)
    return (yield from add_scan(scene, replace(scan, name=_("Example head"))))


def segment_dice(result: Any, truth: Any, name: str, volume: Any) -> float:
    """The overlap of the segments of that name in two segmentation nodes, on a volume's grid."""
    found, expected = (
        slicer.util.arrayFromSegmentBinaryLabelmap(node, segment_id(node, name), volume) > 0 for node in (result, truth)
    )
    return 2 * (found & expected).sum() / (found.sum() + expected.sum())
