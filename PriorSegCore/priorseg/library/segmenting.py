"""Segment a scan from a library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from priorseg.compilation import ensure_compiled
from priorseg.fusion.contests import find_contests
from priorseg.fusion.methods import METHODS
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.stack import Fused
from priorseg.library import sides
from priorseg.library.cases import Library
from priorseg.library.knowledge import Knowledge
from priorseg.library.laying import Laid, lay_atlases
from priorseg.library.planning import make_plan
from priorseg.library.reliability import reliabilities
from priorseg.library.workspace import Hint
from priorseg.matching import has_side
from priorseg.progress import SILENT, Progress
from priorseg.region import Region
from priorseg.registration.metrics import LocalCorrelation
from priorseg.results import Segmented
from priorseg.segmentation import Segmentation

_DEFAULTS = FusionParameters()


def segment(
    image: sitk.Image,
    library: Library,
    parameters: FusionParameters = _DEFAULTS,
    region: Region | None = None,
    progress: Progress = SILENT,
    point: Sequence[float] | None = None,
) -> Segmented:
    """Register the library's most similar cases to `image`, and fuse their labels.

    Parameters
    ----------
    image
        A 3D image, or a 2D one that is one voxel deep, with as many channels as the library's cases. Its intensity
        scale, voxel size, origin and orientation may all differ from theirs.
    library
        From `open_library` or `library_from_cases`. Keep it for further scans, which then need not read it again.
    parameters
        How many atlases are used, and how.
    region
        If given, the anatomy is sought round this box, and nothing outside the box is labelled.
    point
        If given, the anatomy is sought round this LPS point in it. With a point or a region, a library of small crops
        serves on either side of the body, unless its segments are named for one.

    Returns
    -------
    Segmented
        Check its `failure`: a scan that the library does not fit still gives labels, but they are marked as failed.
    """
    ensure_compiled(progress)
    hint = Hint(region, None if point is None else tuple(point))
    if not (samples := sides.samples_if_crops(image, library)):
        return _segment(image, hint, library, parameters, progress)
    if hint == Hint():
        result = _segment(image, hint, library, parameters, progress)
        return _noted(result, "the library's cases show far less than the scan; give a point to say which side")
    if not sides.fits_mirrored(image, hint, samples, parameters.metric, progress.part(0, 0.2)):
        return _segment(image, hint, library, parameters, progress.part(0.2, 1))

    result = _segment(sides.mirrored(image), sides.mirrored_hint(hint), library, parameters, progress.part(0.2, 1))
    segmentation = replace(result.segmentation, layers=tuple(map(sides.mirrored, result.segmentation.layers)))
    result = replace(result, segmentation=segmentation, confidence=sides.mirrored(result.confidence))
    if named := [item.title for item in segmentation.segments if has_side(item)]:
        failure = result.failure or f"this place is the mirror image of the library's, so it is not {named[0]}"
        return replace(result, failure=failure, reliability=dict.fromkeys(result.reliability, 0.0))
    return _noted(result, "the library was used in mirror image")


def _noted(result: Segmented, note: str) -> Segmented:
    return replace(result, notes=(*result.notes, note))


def _segment(
    image: sitk.Image, hint: Hint, library: Library, parameters: FusionParameters, progress: Progress
) -> Segmented:
    plan = make_plan(image, hint, library, parameters, progress.part(0, 0.3))
    method = METHODS[parameters.method]
    laid = lay_atlases(plan, library, method, progress.part(0.3, 0.75))
    fused = method.fuse(laid.stack, progress.part(0.75, 0.95))
    if library.store is not None and plan.as_built and parameters.method == "joint":
        fused = _corrected(fused, laid, library.store.knowledge)
    segments, table = laid.structures.lay_out(laid.classes)
    layers, confidence = plan.workspace.restore(fused, table)

    failure = laid.failure
    if failure is None and not any(sitk.GetArrayViewFromImage(layer).any() for layer in layers):
        place = "scan" if hint.region is None else "region of interest"
        failure = f"none of the library's structures was found in the {place}"
    lacks = {member.name: laid.structures.describe_lacking(member.name) for member in laid.members}
    notes = [f"case {name} {note}" for name, note in lacks.items() if note]
    if parameters.metric == "auto" and plan.metric is not LocalCorrelation:
        notes.append("the scan's contrast differs from the library's, so the result is less exact than usual")
    progress.update(1, "Done")
    used = tuple(member.title for member in laid.members)
    segmentation = Segmentation(layers, segments)
    reliability = dict.fromkeys(segments, 0.0) if failure else reliabilities(segmentation, confidence, laid)
    return Segmented(segmentation, confidence, used, laid.left_out, failure, tuple(notes), reliability)


def _corrected(fused: Fused, laid: Laid, knowledge: Knowledge) -> Fused:
    if knowledge.corrector is None:
        return fused
    today = laid.structures.recognise(knowledge.segments)
    learned = {frozenset(today.get(old, -1) for old in group): number for number, group in enumerate(knowledge.classes)}
    numbers = np.array([learned.get(group, -1) for group in laid.classes])
    return knowledge.corrector.correct(fused, find_contests(laid.stack, fused), numbers)
