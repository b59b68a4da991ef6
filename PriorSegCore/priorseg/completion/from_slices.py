"""Complete a segmentation from a few drawn slices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from priorseg.completion.appearance import BorderClassifier
from priorseg.completion.competition import Claim, Competition
from priorseg.completion.drawn_planes import Planes
from priorseg.completion.parameters import CompletionParameters, NextSlice
from priorseg.completion.proposal import Benefit, best_plane, expected_benefits
from priorseg.completion.sketches import Sketch, read_sketches
from priorseg.completion.structure_odds import StructureEvidence
from priorseg.completion.trust import measure_trust
from priorseg.errors import InputError
from priorseg.geometry.grids import index_to_physical, resample_labels
from priorseg.io.label_maps import segmentation_from_labels
from priorseg.progress import SILENT, Progress
from priorseg.result import Result
from priorseg.runtime import threads
from priorseg.runtime.wording import counted
from priorseg.sampling.frames import Frame
from priorseg.sampling.matrices import transform_points
from priorseg.segments.segmentation import Segmentation
from priorseg.selection import masked_voxels, real_voxels

_AT_ONCE = 8  # structures whose claims are held together


def complete(
    image: sitk.Image,
    drawn: Segmentation | sitk.Image,
    parameters: CompletionParameters | None = None,
    *,
    known: sitk.Image | None = None,
    empty_slices: Sequence[tuple[int, int]] = (),
    progress: Progress = SILENT,
) -> Result:
    """Complete structures in 3D from a few slices on which they are drawn, with no library.

    Parameters
    ----------
    image
        A scan with a component for each channel.
    drawn
        A segmentation or a label map, with filled outlines on slices of the scan's grid, across any of its axes. Each
        structure may have slices of its own. What is drawn holds exactly, and a structure that is whole stays as it is.
    parameters
        How much the image counts, and whether structures go on beyond their outermost slices.
    known
        An image on any grid. Where it is not 0, `drawn` holds, background included, and elsewhere `drawn` is ignored.
        Without it, the drawn slices are found, and a structure is known on the whole of each of its own.
    empty_slices
        Slices that were looked at and left empty, such as a proposed one beyond a structure's end. Each is an axis and
        an index, as in `NextSlice`. A structure that is drawn on one after all is not held to it.
    progress
        Receives the share that is done, and can cancel.

    Returns
    -------
    Result
        The segments of `drawn` in their own layers, and a confidence map. The figure `next_slice` is the `NextSlice`
        to draw, or None if nothing is in doubt.

    Notes
    -----
    Parallel outlines are interpolated as signed distances, as in Raya and Udupa, but along a cubic and after they are
    moved onto one another. They are also carried along the image's own motion, which is found by Lucas and Kanade's
    method. Outlines that cross are joined by Turk and O'Brien's implicit surface. A small network learns the look of
    the borders from the drawn slices. How much each of these counts is measured by leaving drawn slices out.

    References
    ----------
    - Raya SP, Udupa JK. Shape-based interpolation of multidimensional objects. IEEE Transactions on Medical Imaging 9,
      1990.
    - Lucas BD, Kanade T. An iterative image registration technique with an application to stereo vision. International
      Joint Conference on Artificial Intelligence, 1981.
    - Turk G, O'Brien JF. Shape transformation using variational implicit functions. SIGGRAPH, 1999.

    Examples
    --------
    >>> import priorseg
    >>> result = priorseg.complete(priorseg.read_image("volume.nii.gz"), priorseg.read_segmentation("slices.seg.nrrd"))
    >>> result.next_slice.view
    'axial'
    """
    parameters = parameters or CompletionParameters()
    progress.update(0.0, "Finding the drawn slices")
    frame = Frame(image)
    scan = real_voxels(image, frame)
    if not frame.grid.axes.all():
        raise InputError("the scan is a single slice, so there is nothing between slices to complete")
    if not isinstance(drawn, Segmentation):
        drawn = segmentation_from_labels(drawn, "The drawing")
    mask = None if known is None else masked_voxels(frame, known)
    layers = [_in_frame(resample_labels(layer, image), frame) for layer in drawn.layers]
    if not any(layer.any() for layer in layers):
        raise InputError("nothing is drawn on the scan; outline each structure on a few slices")
    if mask is not None:
        for layer in layers:
            np.multiply(layer, mask, out=layer)
        if not any(layer.any() for layer in layers):
            raise InputError("nothing is drawn where the mask of known voxels is not 0")

    empty = _frame_planes(empty_slices, frame, image)
    sketches = read_sketches(layers, drawn.segments, mask, empty, frame.grid, progress.part(0.0, 0.1))
    confidence, benefits = _fill(layers, sketches, scan, parameters, progress.part(0.1, 0.95))
    next_slice = _next_slice(benefits, frame, image)
    result = Result(
        Segmentation(tuple(map(frame.image, layers)), drawn.segments),
        confidence=frame.image(confidence),
        notes=_notes(drawn, sketches),
        summary=_summary(sketches, next_slice),
        figures={"next_slice": next_slice},
    )
    progress.update(1.0, "Completing the structures")
    return result


def _in_frame(labels: sitk.Image, frame: Frame) -> np.ndarray:
    return frame.view(labels)[0].copy()


def _stored_axes(frame: Frame, image: sitk.Image) -> list[int]:
    """The image's axis, 0 to 2 for i to k, along each of the frame's."""
    along = np.linalg.solve(frame.to_patient[:3, :3], np.reshape(image.GetDirection(), (3, 3)))
    return np.abs(along).argmax(axis=1).tolist()


def _frame_planes(slices: Sequence[tuple[int, int]], frame: Frame, image: sitk.Image) -> Planes:
    planes: list[list[int]] = [[], [], []]
    to_frame = frame.grid.to_index @ np.linalg.solve(frame.to_patient, index_to_physical(image))
    for stored, index in slices:
        if stored not in range(3) or index not in range(image.GetSize()[stored]):
            raise InputError(f"the scan has no slice {index} along axis {stored}, which is given as empty")
        axis = _stored_axes(frame, image).index(stored)
        planes[axis].append(round(to_frame[axis, stored] * index + to_frame[axis, 3]))
    return tuple(np.array(own, int) for own in planes)


def _fill(
    layers: Sequence[np.ndarray],
    sketches: Sequence[Sketch],
    scan: np.ndarray,
    parameters: CompletionParameters,
    progress: Progress,
) -> tuple[np.ndarray, list[Benefit]]:
    """Complete the sketches in their `layers`. Returns the confidence, and what further slices would gain."""
    if not sketches:
        return np.ones(layers[0].shape, np.float32), []
    voxels = scan if parameters.image_weight else None
    evidence = threads.map_in_order(
        lambda sketch: StructureEvidence(sketch, voxels), sketches, progress.part(0.0, 0.25), "Reading the outlines"
    )
    classifier = None
    if voxels is not None:
        classifier = BorderClassifier.train([own.samples for own in evidence], progress.part(0.25, 0.35))
    trusts = measure_trust([own.trial(classifier, kind) for kind, own in enumerate(evidence)], parameters.image_weight)
    unsolved = dict(enumerate(evidence))
    del evidence  # so that each structure's is freed once it is solved

    def solve(kind: int) -> tuple[Claim, list[Benefit]]:
        odds = unsolved.pop(kind).log_odds(trusts[kind], classifier, kind, parameters.round_ends, progress)
        return Claim.of(sketches[kind], odds), expected_benefits(sketches[kind], odds)

    benefits, done, confidence = [], 0, None
    for number, layer in enumerate(layers):
        kinds = [kind for kind, sketch in enumerate(sketches) if sketch.segment.layer == number]
        if not kinds:
            continue
        competition = Competition([sketches[kind] for kind in kinds], layer.dtype)
        for start in range(0, len(kinds), _AT_ONCE):
            some = kinds[start : start + _AT_ONCE]
            share = progress.part(0.35, 1.0).part(done / len(sketches), (done + len(some)) / len(sketches))
            for claim, gains in threads.map_in_order(solve, some, share, "Completing the structures"):
                competition.enter(claim)
                benefits += gains
            done += len(some)
        if confidence is None:  # not before, when most memory is in use
            confidence = np.ones(layer.shape, np.float32)
        competition.settle(layer, confidence)
    assert confidence is not None
    return confidence, benefits


def _next_slice(benefits: Sequence[Benefit], frame: Frame, image: sitk.Image) -> NextSlice | None:
    if (best := best_plane(benefits, frame.grid.shape)) is None:
        return None
    axis, voxel = best
    point = tuple(transform_points(frame.to_patient, voxel * frame.grid.spacing).tolist())
    across, stored = np.linalg.inv(frame.to_patient[:3, :3])[axis], _stored_axes(frame, image)[axis]
    normal = tuple((across / np.linalg.norm(across)).tolist())
    return NextSlice(stored, image.TransformPhysicalPointToIndex(point)[stored], point, normal)


def _summary(sketches: Sequence[Sketch], next_slice: NextSlice | None) -> tuple[str, ...]:
    planes = {
        (axis, plane + sketch.box[axis].start)
        for sketch in sketches
        for axis in sketch.axes
        for plane in sketch.drawn[axis].tolist()
    }
    line = f"{counted(len(sketches), 'structure')} completed from {counted(len(planes), 'slice')}"
    if next_slice is None:
        return (line,)
    index = f"{'ijk'[next_slice.axis]} = {next_slice.index}"
    return (f"{line}; draw next: the {next_slice.view} slice at {next_slice.position} ({index})",)


def _notes(drawn: Segmentation, sketches: Sequence[Sketch]) -> tuple[str, ...]:
    completed = {sketch.segment for sketch in sketches}
    kept = [segment.title for segment in drawn.segments if segment not in completed]
    lone = [sketch.segment.title for sketch in sketches if sum(map(len, sketch.drawn)) == 1]
    texts = (kept, "left as drawn, being empty, whole or without a known border"), (lone, "guessed from a single slice")
    return tuple(f"{text}: {', '.join(names)}" for names, text in texts if names)
