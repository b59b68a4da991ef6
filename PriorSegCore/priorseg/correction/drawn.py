"""Correct a result by labels that were drawn on a part of its scan."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import Assessment, ConcernCode
from priorseg.correction.local_correction import Evidence
from priorseg.correction.spreading import Marks, correct_in_place, gestures_among, pieces_of
from priorseg.errors import InputError
from priorseg.geometry.grids import resample_labels, same_grid
from priorseg.progress import SILENT, Progress
from priorseg.result import FailureCode, Result
from priorseg.runtime.compilation import ensure_compiled
from priorseg.sampling import Frame
from priorseg.segments.matching import find_segment, is_anonymous, is_ignore, is_placeholder, match_segments
from priorseg.segments.segmentation import Segment, Segmentation
from priorseg.selection import masked_voxels

_HARDLY = 0.03  # of a structure; a smaller change leaves its estimate standing


def correct(
    image: sitk.Image,
    result: Result | Segmentation,
    drawn: Segmentation,
    known: sitk.Image | None = None,
    *,
    completed: Collection[Segment | str] = (),
    progress: Progress = SILENT,
) -> Result:
    """Make a segmentation agree with clicks, strokes or redrawn slices, and let the voxels near them follow.

    Parameters
    ----------
    image
        The scan.
    result
        What any method made of it, or a segmentation on its grid. A result's doubt and atlases guide the change.
    drawn
        The right labels, on any grid. Its segments are matched to the result's by code, name and value.
    known
        `drawn` holds where this is not 0, also where it has no label. Without it, only its labelled voxels hold.
        Nothing holds in a segment called `ignore`.
    completed
        Segments of the result, or their names, that must stay as they are, whatever was drawn.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Result
        A copy with the new labels. The segments that have changed are its `corrected`. Those that have changed much
        have no estimated Dice. A failure stays, unless it was that nothing was found.

    Examples
    --------
    >>> import priorseg
    >>> image, right = priorseg.read_image("scan.nii.gz"), priorseg.read_segmentation("labels.seg.nrrd")
    >>> known = right.layers[0] == 1
    >>> corrected = priorseg.correct(image, priorseg.read_segmentation("bo.seg.nrrd"), right, known)
    >>> [segment.title for segment in corrected.corrected]
    ['Ventricle']
    """
    result = result if isinstance(result, Result) else Result(result)
    segments, frame = result.segmentation.segments, Frame(image)
    if not same_grid(result.segmentation.layers[0], image):
        raise InputError("the segmentation to correct does not lie on the scan's grid")
    named = {own: own if own in segments else find_segment(segments, str(own)) for own in completed}
    if unknown := [str(own) for own, segment in named.items() if segment is None]:
        raise InputError(f"the result has no segment {unknown[0]} to keep as completed")
    completed = [segment for segment in named.values() if segment is not None]
    ensure_compiled(progress)
    drawing = _Drawing(frame, image, drawn, known, segments)
    before = [frame.view(layer)[0] for layer in result.segmentation.layers]
    layers = [np.array(layer, order="C") for layer in before]
    confidence = None if result.confidence is None else frame.view(result.confidence)[0]
    # Those that gain go first, as a click in one structure says more of its neighbour than that it is not there.
    gains = {own: _has_missed(layers[own.layer], own, drawing.marks(own)) for own in segments if own not in completed}
    done: list[Segment] = []
    for segment in sorted(gains, key=lambda own: not gains[own]):
        progress.update(len(done) / len(gains), "Spreading the corrections")
        labels, marks, masks = layers[segment.layer], drawing.marks(segment), None
        if result.alternatives is not None:
            masks = partial(result.alternatives.masks, segments.index(segment), to_patient=frame.to_patient)
        if not np.array_equal(labels.flat[marks.voxels] == segment.value, marks.inside):
            correct_in_place(
                labels,
                segment.value,
                gestures_among(
                    marks, drawing.pieces[np.searchsorted(drawing.voxels, marks.voxels)], labels, segment.value
                ),
                Evidence(frame.view(image), frame.grid.spacing, confidence, masks),
                known={own.value: marks.voxels for own in done if own.layer == segment.layer},
                locked=[own.value for own in segments if own.layer == segment.layer and own in completed],
                progress=progress,
            )
        done.append(segment)
    changed = [old != new for old, new in zip(before, layers, strict=True)]
    values = [np.append(old[flags], new[flags]) for old, new, flags in zip(before, layers, changed, strict=True)]
    counts = {own: np.count_nonzero(values[own.layer] == own.value) for own in segments}
    corrected = tuple(own for own in segments if counts[own])
    assessments = dict(result.assessments)
    for own in corrected:
        if counts[own] > _HARDLY * np.count_nonzero(before[own.layer] == own.value):
            concerns = assessments[own].concerns
            assessments[own] = Assessment(concerns=tuple(one for one in concerns if one.code is ConcernCode.CUT_OFF))
    probabilities = tuple(
        frame.image(np.where(changed[own.layer], layers[own.layer] == own.value, frame.view(share)[0]))
        for own, share in zip(segments, result.probabilities, strict=False)
    )
    if confidence is not None:
        confidence = np.array(confidence, order="C")
        confidence.flat[drawing.voxels] = 1
    is_found = result.failure is not None and result.failure.code is FailureCode.EMPTY and bool(corrected)
    titles = ", ".join(own.title for own in corrected)
    return replace(
        result,
        output=Segmentation(tuple(map(frame.image, layers)), segments),
        confidence=None if confidence is None else frame.image(confidence),
        failure=None if is_found else result.failure,
        notes=(*result.notes, f"corrected by the drawing: {titles}" if corrected else "the drawing changed nothing"),
        figures={**result.figures, "corrected": corrected},
        probabilities=probabilities,
        assessed=dict.fromkeys(segments, Assessment()) if is_found else assessments,
    )


def _has_missed(labels: np.ndarray, segment: Segment, marks: Marks) -> bool:
    return bool((labels.flat[marks.voxels[marks.inside]] != segment.value).any())


class _Drawing:
    """The flat indices of the `voxels` at which a drawing holds, and what it says there of a result's segments."""

    def __init__(
        self, frame: Frame, image: sitk.Image, drawn: Segmentation, known: sitk.Image | None, own: tuple[Segment, ...]
    ) -> None:
        if not isinstance(drawn, Segmentation) or not isinstance(known, sitk.Image | None):
            raise InputError("give the drawing as from read_segmentation, and the mask as from read_image")
        images = [resample_labels(layer, image) for layer in drawn.layers]
        layers = [frame.view(layer)[0] for layer in images]
        holds, self._shows_background = np.any([layer != 0 for layer in layers], axis=0), known is not None
        if not holds.any() and any(sitk.GetArrayViewFromImage(layer).any() for layer in drawn.layers):
            raise InputError("the drawing lies outside the scan; check that it was saved with the scan's geometry")
        if known is not None:
            try:
                holds = masked_voxels(frame, known)
            except InputError:
                raise InputError("the mask of what is known is empty or lies outside the scan") from None
        for segment in filter(is_ignore, drawn.segments):
            holds &= layers[segment.layer] != segment.value
        self.voxels = np.flatnonzero(holds)
        if not self.voxels.size:
            raise InputError("nothing is drawn within the scan")
        self.pieces = pieces_of(self.voxels, frame.grid.shape)
        self._values = [layer[np.unravel_index(self.voxels, layer.shape)] for layer in layers]
        present = [segment for segment in drawn.segments if not is_ignore(segment) and self._inside(segment).any()]
        pairs = match_segments(own, present)
        if strangers := [
            theirs.title for ours, theirs in pairs if theirs and (not ours or _is_a_guess(ours, theirs, own))
        ]:
            names = ", ".join(segment.title for segment in own)
            raise InputError(f"the drawing has {', '.join(strangers)}, which is none of the structures: {names}")
        self._partners = {ours: theirs for ours, theirs in pairs if ours is not None and theirs is not None}

    def marks(self, segment: Segment) -> Marks:
        """Those of one segment. A stroke says nothing of a segment that may overlap its own."""
        partner = self._partners.get(segment)
        marks = Marks(self.voxels, np.zeros(self.voxels.size, bool) if partner is None else self._inside(partner))
        if self._shows_background:
            return marks
        rivals = [self._inside(theirs) for ours, theirs in self._partners.items() if ours.layer == segment.layer]
        return marks.where(np.any([marks.inside, *rivals], axis=0))

    def _inside(self, drawn: Segment) -> np.ndarray:
        return self._values[drawn.layer] == drawn.value


def _is_a_guess(ours: Segment, theirs: Segment, structures: tuple[Segment, ...]) -> bool:
    """Whether an editor's new segment, which has the next free value, was paired by that with one of several."""
    return len(structures) > 1 and theirs.name is not None and is_anonymous(theirs) and not is_placeholder(ours)
