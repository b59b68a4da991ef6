"""Segment a scan from a library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk

from priorseg import correction
from priorseg.alternatives import Alternatives
from priorseg.assessment import Assessment
from priorseg.consensus.majority_vote import vote
from priorseg.errors import InputError
from priorseg.fusion.corrector import corrector_features
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.rules import FUSION_RULES
from priorseg.fusion.stack import FusedLabels
from priorseg.fusion.usual_shapes import UsualShapes
from priorseg.geometry.region import Region
from priorseg.library import sides
from priorseg.library.assessing import assess
from priorseg.library.atlas_selection import AtlasSelection, select_atlases
from priorseg.library.atlas_warping import WarpedAtlases, warp_atlases
from priorseg.library.cases import Library
from priorseg.library.inference import ClassMap, opinions_of, segment_alone
from priorseg.library.learned_model import ATLASES_FAIL, LearnedModel
from priorseg.library.library_fit import misfit
from priorseg.library.reliability import Calibration
from priorseg.library.result_notes import (
    notes_on_cases,
    notes_on_estimates,
    notes_on_point,
    notes_on_rare_structures,
    notes_on_versions,
)
from priorseg.library.second_place import chance_of_second_place
from priorseg.library.store import LearnedState, Store
from priorseg.library.structure_discovery import structures_of
from priorseg.library.structure_list import StructureList
from priorseg.library.trial import ROUGH, failed_trial
from priorseg.library.witnesses import holding
from priorseg.library.workspace import LocationHint, whole_workspace
from priorseg.progress import SILENT, Progress
from priorseg.registration.header_faults import FLIPPED, QUARTER_TURN, TURNED_BY_QUARTER
from priorseg.registration.metrics import LocalCorrelation
from priorseg.registration.registration_image import check_comparable
from priorseg.result import Failure, FailureCode, Result
from priorseg.runtime.compilation import ensure_compiled
from priorseg.runtime.wording import counted
from priorseg.sampling import Frame
from priorseg.sampling.label_kernels import ABSTAIN
from priorseg.segments.matching import assign_layers
from priorseg.segments.segmentation import Segmentation

_MOST_PROBABILITIES = 2**28  # voxels times structures, which is 1 GB
_DISPUTED = 0.4  # of the atlases' held-out Dice, for theirs with the network


def segment(
    image: sitk.Image,
    library: Library,
    parameters: FusionParameters | None = None,
    *,
    region: Region | None = None,
    point: Sequence[float] | None = None,
    drawn: Segmentation | None = None,
    known: sitk.Image | None = None,
    progress: Progress = SILENT,
) -> Result:
    """Multi-atlas segmentation: register the library's most similar cases to a scan, and fuse their labels.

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
        serves on either side of the body, unless its segments are named for one. The result is named for its side.
    drawn, known
        Clicks, strokes or redrawn slices that the result must agree with, as in `correct`.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Result
        Check its `failure`: a scan that the library does not fit still gives labels, but they are marked as failed.
        It has `confidence`, `assessments` of its segments, and `probabilities` if the parameters ask for them.
        `used` names the atlases that voted, mirror images included, and `case_count` counts their cases. `left_out`
        gives the reason for each case that could not vote.

    Notes
    -----
    The default rule is joint label fusion [1]. A library that has learned blends that with its U-Nets, as far as
    held-out cases have shown this to help, and may then need fewer atlases. One that learned without PyTorch corrects
    systematic errors [2], by small perceptrons where the paper uses AdaBoost. `priorseg.fusion` has the other rules.

    References
    ----------
    1. Wang H, Suh JW, Das SR, Pluta JB, Craige C, Yushkevich PA. Multi-atlas segmentation with joint label fusion. IEEE
       Transactions on Pattern Analysis and Machine Intelligence 35, 2013. https://doi.org/10.1109/TPAMI.2012.143
    2. Wang H, Das SR, Suh JW, Altinay M, Pluta J, Craige C, Avants B, Yushkevich PA. A learning-based wrapper method to
       correct systematic errors in automatic image segmentation. NeuroImage 55, 2011.

    Examples
    --------
    >>> import priorseg
    >>> result = priorseg.segment(priorseg.read_image("scan.nii.gz"), priorseg.open_library("cases"))
    >>> [segment.title for segment in result.segmentation.segments]
    ['Ventricle', 'Right nucleus', 'Left nucleus']
    >>> result.failure, result.case_count
    (None, 3)
    """
    if drawn is not None:
        result = segment(image, library, parameters, region=region, point=point, progress=progress.part(0, 0.9))
        return correction.correct(image, result, drawn, known, progress=progress.part(0.9, 1))
    if known is not None:
        raise InputError("a mask of what is known needs the labels that were drawn there")
    parameters = parameters or FusionParameters()
    ensure_compiled(progress)
    hint = LocationHint(region, None if point is None else tuple(point))
    library = library.with_structures(", ".join(parameters.structures))  # a name's own comma is found again
    structures, progress = structures_of(library, progress.part(0, 0.12)), progress.part(0.12, 1)
    if parameters.probabilities and len(structures.segments) * image.GetNumberOfPixels() > _MOST_PROBABILITIES:
        raise InputError(
            f"probability maps of {len(structures.segments)} structures would pass the limit of "
            f"{_MOST_PROBABILITIES:,} voxels in all; ask for fewer structures"
        )
    model = _model_to_use(library, parameters)
    if library.store is not None and model is not None and _decides_alone(model, image, parameters):
        return _segment_alone(image, hint, library.store, model, structures, parameters, progress)
    run = partial(_segment, library=library, structures=structures, parameters=parameters)
    if not (samples := sides.samples_if_crops(image, library)):
        return run(image, hint, progress, may_be_flipped=True)
    if hint == LocationHint():
        result = sides.with_patients_side(run(image, hint, progress), image, was_mirrored=False)
        note = "the library's cases show far less than the scan; give a point to say which side"
        return replace(result, notes=(*result.notes, note))
    if not sides.fits_mirrored(image, hint, samples, structures.segments, parameters.metric, progress.part(0, 0.2)):
        return sides.with_patients_side(run(image, hint, progress.part(0.2, 1)), image, was_mirrored=False)

    result = run(sides.mirrored(image), sides.mirrored_hint(hint), progress.part(0.2, 1))
    segmentation = replace(result.segmentation, layers=tuple(map(sides.mirrored, result.segmentation.layers)))
    result = replace(result, output=segmentation, confidence=sides.mirrored(result.confidence))
    result = replace(result, probabilities=tuple(map(sides.mirrored, result.probabilities)))
    if (own := result.alternatives) is not None:
        result = replace(result, alternatives=replace(own, to_patient=np.diag([-1, 1, 1, 1]) @ own.to_patient))
    return sides.with_patients_side(result, image, was_mirrored=True)


def _segment(
    image: sitk.Image,
    hint: LocationHint,
    progress: Progress,
    *,
    library: Library,
    structures: StructureList,
    parameters: FusionParameters,
    may_be_flipped: bool = False,
) -> Result:
    method, model, notes = FUSION_RULES[parameters.method], _model_to_use(library, parameters), []
    mirrors = library.store is None or (learned := library.store.sound_model) is None or learned.mirrors
    selection = select_atlases(image, hint, library, structures, parameters, progress.part(0, 0.2), mirrors=mirrors)
    if model is not None and (reason := _why_not(model, selection)):
        model, notes = None, [f"the library's network was not used, as {reason}"]
    if model is not None and parameters.atlases == FusionParameters().atlases:
        selection = selection.fewer(model.verdict.atlases)
    if trial := failed_trial(selection, library, method, progress.part(0.2, 0.22)):
        (selection, warped), model, notes = trial, None, [ROUGH]
    else:
        warped = warp_atlases(selection, library, method, progress.part(0.22, 0.7))
    fused = method.fuse(warped.stack, progress.part(0.7, 0.95 if model is None else 0.85))
    elsewhere = np.zeros(len(structures.segments))
    if model is not None:
        fused, warped, elsewhere = _blended(fused, warped, selection, model, progress.part(0.85, 0.95))
    elif library.store is not None and parameters.method == "joint":
        fused = _corrected(fused, warped, library.store.learned_state) if selection.as_built else fused
        notes += notes_on_versions(library.store)
    fused = UsualShapes.of(warped.stack, progress.silent()).imposed(fused, progress.silent())
    segments, table = assign_layers(structures.segments, warped.classes)
    layers, confidence = selection.workspace.restore(fused, table)

    failure = warped.failure
    if may_be_flipped and sides.fits_only_mirrored(selection, library, progress.silent()):
        # Its quick placements can miss an unusual case by chance, so a result that has passed gets a full comparison.
        is_confirmed = failure is not None or _fits_better_mirrored(
            image, warped, library, parameters, progress.silent()
        )
        failure = FLIPPED if is_confirmed else None
    failure = failure or _failure_if_empty(layers, hint)
    notes += notes_on_cases(warped) + notes_on_rare_structures(fused, warped) + notes_on_point(fused, selection)
    if parameters.metric == "auto" and selection.metric is not LocalCorrelation:
        notes.append("the scan's contrast differs from the library's, so the result is less exact than usual")
    if failure is None and warped.turn > QUARTER_TURN:
        notes.append(TURNED_BY_QUARTER)
    assessments = dict.fromkeys(segments, Assessment())
    if failure is None:
        yardstick = library.store.yardstick if library.store is not None and parameters.method == "joint" else None
        assessed = assess(
            fused,
            warped,
            selection.workspace,
            calibration=Calibration.of(yardstick, structures.ids, with_network=model is not None),
            elsewhere=np.maximum(elsewhere, chance_of_second_place(selection, warped, library, progress.silent())),
            progress=progress.silent(),
        )
        assessments = dict(zip(segments, assessed, strict=True))
        notes += notes_on_estimates(assessments, structures)
    progress.update(1, "Done")
    segmentation = Segmentation(layers, segments)
    shares = (
        _probabilities(_with_runners_up(fused, warped), warped.classes, len(segments))
        if parameters.probabilities
        else ()
    )
    maps = tuple(selection.workspace.restore_map(share, elsewhere=0) for share in shares)
    used = tuple(member.title for member in warped.members)
    cases = {member.name for member in warped.members}  # one may have voted in mirror image too
    return Result(
        segmentation,
        confidence=confidence,
        probabilities=maps,
        failure=failure,
        notes=tuple(notes),
        summary=(
            f"{counted(len(segments), 'structure')} from {counted(len(cases), 'case')}"
            + (" and a network" if model else ""),
        ),
        figures={"used": used, "case_count": len(cases), "left_out": warped.left_out},
        assessed=assessments,
        alternatives=Alternatives.of(
            warped.stack.labels,
            warped.stack.grid,
            selection.workspace.frame.to_patient,
            holding(warped.classes, len(segments)),
        ),
    )


def _fits_better_mirrored(
    image: sitk.Image, warped: WarpedAtlases, library: Library, parameters: FusionParameters, progress: Progress
) -> bool:
    selection = select_atlases(sides.mirrored(image), LocationHint(), library, warped.structures, parameters, progress)
    other = warp_atlases(selection.fewer(len(warped.members)), library, FUSION_RULES[parameters.method], progress)
    return misfit(other.fit.signs, None) < misfit(warped.fit.signs, None)


def _segment_alone(
    image: sitk.Image,
    hint: LocationHint,
    store: Store,
    model: LearnedModel,
    structures: StructureList,
    parameters: FusionParameters,
    progress: Progress,
) -> Result:
    """By the network alone, for structures that have no usual place."""
    workspace = whole_workspace(image, hint.region, model.plan.finest)
    check_comparable(workspace.scan.overview, "the scan", store.template.overview, "the library")
    click = None if hint.point is None else workspace.frame.points_within([hint.point], "point")[0]
    classes = ClassMap.of(model.classes, structures, ())
    fused = segment_alone(model.plan, model.networks, workspace, classes, model.is_single, click, progress.part(0, 0.9))
    segments, table = assign_layers(structures.segments, classes.classes)
    layers, confidence = workspace.restore(fused, table)
    shares = _probabilities(fused, classes.classes, len(segments)) if parameters.probabilities else ()
    notes = ["the library's structures have no usual place, so neither the anatomy nor the result could be checked"]
    known = model.known_structures(structures)
    if unknown := [own.title for index, own in enumerate(structures.segments) if index not in known]:
        notes.append(f"these structures were not sought, as the library has yet to learn them: {', '.join(unknown)}")
    progress.update(1, "Done")
    return Result(
        Segmentation(layers, segments),
        confidence=confidence,
        probabilities=tuple(workspace.restore_map(share, elsewhere=0) for share in shares),
        failure=_failure_if_empty(layers, hint),
        notes=tuple(notes),
        summary=(f"{counted(len(segments), 'structure')} from a network of {counted(len(model.cases), 'case')}",),
        figures={"used": (), "case_count": len(model.cases), "left_out": {}},
        assessed=dict.fromkeys(segments, Assessment()),
    )


def _model_to_use(library: Library, parameters: FusionParameters) -> LearnedModel | None:
    model = library.store.model if library.store is not None and parameters.method == "joint" else None
    return model if model is not None and model.verdict.helps else None


def _decides_alone(model: LearnedModel, image: sitk.Image, parameters: FusionParameters) -> bool:
    """Whether the network needs no atlases to place it, and the scan is like those that it has seen."""
    is_other_contrast = parameters.metric == "mutual-information"
    return not model.plan.is_placed and not is_other_contrast and model.plan.fits(np.eye(4), Frame(image).grid)


def _why_not(model: LearnedModel, selection: AtlasSelection) -> str | None:
    """How a scan is unlike all that the network has seen, if it is."""
    if selection.metric is not LocalCorrelation:
        return "it has seen only the cases' own contrast"
    if not model.plan.is_placed or not model.plan.fits(selection.pose, selection.workspace.frame.grid):
        return "the scan's voxels are much coarser than the cases', or its slices lie in another plane"
    return None


def _blended(
    fused: FusedLabels, warped: WarpedAtlases, selection: AtlasSelection, model: LearnedModel, progress: Progress
) -> tuple[FusedLabels, WarpedAtlases, np.ndarray]:
    """The vote with the network's say, and the atlases with any classes that only the network knows.

    The array has each structure's chance to be in the wrong place, which is high where the two disagree as they never
    did on the held-out cases.
    """
    classes, verdict = ClassMap.of(model.classes, warped.structures, warped.classes), model.verdict
    (opinions,) = opinions_of(
        model.plan,
        model.networks,
        selection.workspace,
        [fused],
        pose=selection.pose,
        classes=classes,
        anywhere=verdict.atlas_dice < ATLASES_FAIL,
        progress=progress,
    )
    warped = replace(warped, classes=classes.classes, stack=replace(warped.stack, classes=len(classes.classes)))
    trust, usual = classes.trust(verdict.trust), classes.trust(np.nan_to_num(verdict.atlas_dice))
    is_disputed = (trust > 0) & (usual >= ATLASES_FAIL) & (opinions.overlaps(fused, len(trust)) < _DISPUTED * usual)
    is_alone = np.array([len(group) == 1 for group in classes.classes])
    chances = 0.5 * (holding(classes.classes, len(warped.structures.segments)) @ (is_disputed & is_alone))
    return opinions.blended(fused, trust), warped, chances


def _failure_if_empty(layers: Sequence[sitk.Image], hint: LocationHint) -> Failure | None:
    if any(sitk.GetArrayViewFromImage(layer).any() for layer in layers):
        return None
    place = "scan" if hint.region is None else "region of interest"
    return Failure(FailureCode.EMPTY, f"none of the library's structures was found in the {place}")


def _with_runners_up(fused: FusedLabels, warped: WarpedAtlases) -> FusedLabels:
    if fused.runners_up is not None:
        return fused
    labels = warped.stack.labels[:, *warped.stack.interior]
    second = vote(np.where(labels == fused.labels, np.uint16(ABSTAIN), labels)).labels
    return replace(fused, runners_up=(second, np.minimum(1 - fused.confidence, fused.confidence)))


def _probabilities(fused: FusedLabels, classes: Sequence[frozenset[int]], structures: int) -> Iterator[np.ndarray]:
    """Each structure's share of the vote between the two leading classes of a voxel."""
    assert fused.runners_up is not None
    second, share = fused.runners_up
    first = fused.confidence / np.maximum(fused.confidence + share, np.float32(1e-6))
    for index in range(structures):
        holds = np.array([index in group for group in classes], np.float32)
        yield holds[fused.labels] * first + holds[second] * (1 - first)


def _corrected(fused: FusedLabels, warped: WarpedAtlases, learned_state: LearnedState) -> FusedLabels:
    if learned_state.corrector is None:
        return fused
    learned = learned_state.class_numbers(warped.structures)
    numbers = np.array([learned.get(group, -1) for group in warped.classes])
    return learned_state.corrector.correct(fused, corrector_features(warped.stack, fused), numbers)
