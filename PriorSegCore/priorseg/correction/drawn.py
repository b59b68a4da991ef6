"""Correct a result by labels that were drawn on a part of its scan."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import Assessment
from priorseg.correction.local_correction import Evidence
from priorseg.correction.spreading import Marks, correct_in_place, gestures_among
from priorseg.errors import InputError
from priorseg.geometry.grids import resample_labels, same_grid
from priorseg.progress import SILENT, Progress
from priorseg.result import FailureCode, Result
from priorseg.runtime.compilation import ensure_compiled
from priorseg.sampling import Frame
from priorseg.segments.matching import is_ignore, match_segments
from priorseg.segments.segmentation import Segment, Segmentation
from priorseg.selection import masked_box


def correct(
    image: sitk.Image,
    result: Result | Segmentation,
    drawn: Segmentation,
    known: sitk.Image | None = None,
    *,
    completed: Collection[Segment] = (),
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
        `drawn` holds where this is not 0, also where it has no label. Without it, only its labelled voxels hold, or
        with a segment called `ignore` all voxels outside that.
    completed
        Segments of the result that must stay as they are, whatever was drawn.
    progress
        Reports on the work, and can cancel it.

    Returns
    -------
    Result
        A copy with the new labels. The segments that have changed are its `corrected`, and have no estimated Dice.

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
    ensure_compiled(progress)
    drawing = _Drawing(frame, image, drawn, known, segments)
    before = [frame.view(layer)[0] for layer in result.segmentation.layers]
    layers = [np.array(layer, order="C") for layer in before]
    confidence = None if result.confidence is None else frame.view(result.confidence)[0]
    for index, segment in enumerate(segments):
        progress.update(index / len(segments), "Spreading the corrections")
        if segment in completed:
            continue
        labels, beside = layers[segment.layer], [own for own in segments if own.layer == segment.layer]
        masks = (
            None if (other := result.alternatives) is None else partial(other.masks, index, to_patient=frame.to_patient)
        )
        marks = drawing.marks(segment)
        if np.array_equal(labels.flat[marks.voxels] == segment.value, marks.inside):
            continue
        correct_in_place(
            labels,
            segment.value,
            gestures_among(marks, labels, segment.value),
            Evidence(frame.view(image), frame.grid.spacing, confidence, masks),
            known={own.value: marks.voxels for own in beside[: beside.index(segment)]},
            locked=[own.value for own in beside if own in completed],
            progress=progress,
        )
    differ = [(old[changed := old != new], new[changed]) for old, new in zip(before, layers, strict=True)]
    values = [set(np.unique(pair).tolist()) for pair in differ]
    corrected = tuple(own for own in segments if own.value in values[own.layer])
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
        assessed={
            own: Assessment() if own in corrected or is_found else old for own, old in result.assessments.items()
        },
    )


class _Drawing:
    """The flat indices of the `voxels` at which a drawing holds, and what it says there of a result's segments."""

    def __init__(
        self, frame: Frame, image: sitk.Image, drawn: Segmentation, known: sitk.Image | None, own: tuple[Segment, ...]
    ) -> None:
        images = [resample_labels(layer, image) for layer in drawn.layers]
        layers = [frame.view(layer)[0] for layer in images]
        ignored = [layers[segment.layer] == segment.value for segment in drawn.segments if is_ignore(segment)]
        self._shows_background = known is not None or bool(ignored)
        holds = np.zeros(frame.grid.shape, bool)
        if known is not None:
            box, inside = masked_box(frame, known, None)
            holds[box] = inside
        else:
            holds[...] = bool(ignored) or np.any([layer != 0 for layer in layers], axis=0)
        self.voxels = np.flatnonzero(holds & ~np.any(ignored, axis=0))
        if not self.voxels.size:
            raise InputError("nothing is drawn within the scan")
        self._values = [layer[np.unravel_index(self.voxels, layer.shape)] for layer in layers]
        present = [segment for segment in drawn.segments if not is_ignore(segment) and self._inside(segment).any()]
        pairs = match_segments(own, present)
        if strangers := [theirs.title for ours, theirs in pairs if ours is None and theirs is not None]:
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
