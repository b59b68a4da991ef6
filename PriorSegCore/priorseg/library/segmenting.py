"""Segment a scan from a library."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg import threads
from priorseg.compilation import ensure_compiled
from priorseg.fusion.joint import fuse_jointly
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.stack import ABSTAIN, Stack
from priorseg.library import vetting
from priorseg.library.cases import Library
from priorseg.library.planning import Plan, make_plan
from priorseg.library.structures import Structures
from priorseg.progress import SILENT, Progress
from priorseg.region import Region
from priorseg.registration.contrast import translated
from priorseg.registration.deformable import deform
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

    Returns
    -------
    Segmented
        Check its `failure`: a scan that the library does not fit still gives labels, but they are marked as failed.
    """
    ensure_compiled(progress)
    plan = make_plan(image, region, library, parameters, progress.part(0, 0.3))
    structures, names = Structures(plan.segments), list(plan.starts)
    stack, classes, scores = _lay_atlases(plan, library, structures, progress.part(0.3, 0.8))
    _abstain(stack, classes, [structures.lacking(name) for name in names])

    agreement = vetting.agreements(stack)
    misfits = vetting.misfits(scores, agreement)
    kept = [index for index in range(len(names)) if index not in misfits]
    stack = stack.keep(kept)
    fused = fuse_jointly(stack, progress.part(0.8, 0.98))
    segments, table = structures.lay_out(classes)
    layers, confidence = plan.workspace.restore(fused, table)

    failure = vetting.failure(plan, float(np.median(np.take(scores, kept))), float(np.median(agreement[kept])))
    if failure is None and not any(sitk.GetArrayViewFromImage(layer).any() for layer in layers):
        failure = (
            f"none of the library's structures was found in the {'scan' if region is None else 'region of interest'}"
        )
    left_out = {name: "nothing in it is outlined" for name in library.names if name not in plan.segments}
    left_out |= {names[index]: reason for index, reason in misfits.items()}
    notes = [f"case {names[index]} {note}" for index in kept if (note := structures.describe_lacking(names[index]))]
    if parameters.metric == "auto" and plan.metric is not LocalCorrelation:
        notes.append("the scan's contrast differs from the library's, so the result is less exact than usual")
    progress.update(1, "Done")
    used = tuple(names[index] for index in kept)
    return Segmented(Segmentation(layers, segments), confidence, used, left_out, failure, tuple(notes))


def _lay_atlases(
    plan: Plan, library: Library, structures: Structures, progress: Progress
) -> tuple[Stack, list[frozenset[int]], list[float]]:
    """Deform each chosen atlas onto the workspace. Returns them with the structures of each class, and their scores."""
    fixed, names = plan.workspace.volume, list(plan.starts)
    atlases = threads.map_in_order(library.outlined_atlas, names, progress.part(0, 0.05), "Reading the library")
    own_classes = [[structures.of(atlas.name, group) for group in atlas.classes] for atlas in atlases]
    classes = sorted({group for groups in own_classes for group in groups}, key=sorted)
    numbers = {group: number for number, group in enumerate(classes)}
    stack = Stack.around(fixed, len(atlases), len(classes))

    def lay(index: int) -> float:
        atlas, start = atlases[index], plan.starts[names[index]]()
        detail = atlas.anatomy.detail
        warp, score = deform(fixed, detail, plan.metric, start, plan.iterations, progress.silent())
        table = np.full(ABSTAIN + 1, ABSTAIN, np.uint16)
        table[: len(atlas.classes)] = [numbers[group] for group in own_classes[index]]
        stack.labels[index] = warp.resample_labels(table[atlas.labels], atlas.label_grid, stack.grid)
        image = warp.resample(detail.at(fixed.grid.finest), stack.grid)[0]
        if plan.metric is not LocalCorrelation:  # patches can be compared only within one contrast
            image = np.array([translated(*pair) for pair in zip(image, stack.target, strict=True)])
        stack.set_image(index, image)
        return score

    return stack, classes, threads.map_in_order(lay, range(len(atlases)), progress.part(0.05, 1), "Aligning atlases")


def _abstain(stack: Stack, classes: list[frozenset[int]], lacking: list[list[int]]) -> None:
    """Take away an atlas's say wherever another puts a structure that it was not outlined for."""
    places = {}
    for structures in {frozenset(structures) for structures in lacking if structures}:
        places[structures] = np.zeros(stack.grid.shape, bool)
        for number in (number for number, group in enumerate(classes) if group & structures):
            for labels in stack.labels:
                places[structures] |= labels == number
    for labels, own in zip(stack.labels, lacking, strict=True):
        if own:
            labels[places[frozenset(own)]] = ABSTAIN
