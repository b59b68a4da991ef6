"""Keep left and right apart: use a library of crops on either side of a scan, and notice a scan that is flipped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from priorseg.library.atlas_selection import AtlasSelection
from priorseg.library.cases import Library
from priorseg.library.workspace import LocationHint, TargetScan
from priorseg.progress import Progress
from priorseg.registration.contrast import CLEAR_AGREEMENT, choose_metric
from priorseg.registration.header_faults import HALF_TURN, turn_against_headers
from priorseg.registration.metrics import LocalCorrelation
from priorseg.registration.midline import Position, patient_side, position_of
from priorseg.registration.placement import common_box, is_crop_of, place_atlases
from priorseg.registration.registration_image import RegistrationImage, check_comparable, labelled_box
from priorseg.result import Failure, FailureCode, Result
from priorseg.sampling import Frame, Scan
from priorseg.sampling.grid import MIN_LENGTH, Box
from priorseg.segments.laterality import Side, side_of, with_side
from priorseg.segments.matching import spelling_key
from priorseg.segments.segmentation import Case, Segment, Segmentation

_SIDE_CASES, _FLIP_CASES = 7, 4  # cases that choose the side for crops, and that judge whether a scan is flipped
_ACROSS = np.array([-1.0, 1, 1])  # the reflection of left and right
_CLEARLY_BETTER = 1.15  # how much better a mirror image must match, if the scan shows no midline
_SUSPECT, _FLIPPED = 1.2, 1.4  # how much better one case's mirror image matches a flipped scan, and several cases'
_LEAST_MIRRORED_SCORE = 0.22  # the score that a mirror image must pass in any event


class _FitQuality(NamedTuple):
    """How well a library fits a place, by weight: most cases land on it, in its contrast, upright, with this score.

    A round structure that is turned by half looks much like its mirror image, so the score alone cannot tell the side.
    """

    on_the_hint: bool
    same_contrast: bool
    upright: bool
    score: float


def samples_if_crops(image: sitk.Image, library: Library) -> list[RegistrationImage]:
    """Some of the library's images, if they are 3D crops that show far less than the scan."""
    grid = Frame(image).grid
    outlined = (coarse_atlas.image for name in library.names if (coarse_atlas := library.coarse_atlas(name)))
    first = library.store.template if library.store else next(outlined, None)
    if first is None or not is_crop_of(first, grid) or min(*grid.shape, *first.overview.grid.shape) < MIN_LENGTH:
        return []
    return [first] if library.store else _sample_images(library)


def named_sides(segments: Sequence[Segment]) -> set[Side]:
    """The sides that some segments are named or coded for."""
    return {side for side in map(side_of, segments) if side}


def fits_mirrored(
    image: sitk.Image,
    hint: LocationHint,
    samples: list[RegistrationImage],
    segments: Sequence[Segment],
    metric: str,
    progress: Progress,
) -> bool:
    """Whether crops with these `segments` serve for the place that `hint` names only in the scan's mirror image.

    Crops that reach across the midline fit about as well either way, and in mirror image their pairs would change
    places. So they never do.
    """
    if len(named_sides(segments)) > 1:
        return False
    spacing, field = samples[0].detail.grid.finest, max(sample.overview.grid.extent.max() for sample in samples)

    def fit_quality(image: sitk.Image, hint: LocationHint, share: Progress) -> tuple[_FitQuality, np.ndarray]:
        subject = TargetScan(image, hint, spacing, field)
        check_comparable(subject.target.overview, "the scan", samples[0].overview, "the library")
        chosen, placed = choose_metric(metric, lambda metric: place_atlases(samples, subject.target, metric, share))
        there = [placement for placement in placed if subject.agrees(placement.outline)]
        score = float(np.median([placement.score for placement in there or placed]))
        turns = [
            turn_against_headers(placement.matrix, sample.to_patient, subject.target.to_patient)
            for placement, sample in zip(placed, samples, strict=True)
        ]
        upright = bool(np.median(turns) < HALF_TURN)
        quality = _FitQuality(2 * len(there) > len(placed), chosen is LocalCorrelation, upright, score)
        return quality, common_box(there or placed)

    plain, _ = fit_quality(image, hint, progress.part(0, 0.5))
    other, outline = fit_quality(reflection := mirrored(image), mirrored_hint(hint), progress.part(0.5, 1))
    if other <= plain:
        return False
    scan = Scan(reflection)
    position = position_of(scan, scan.frame.grid.box(outline, 0, scan.bounds))
    if position is Position.UNKNOWN:
        return other > plain._replace(score=_CLEARLY_BETTER * plain.score)
    return position is not Position.ACROSS_THE_MIDLINE


def with_patients_side(result: Result, image: sitk.Image, was_mirrored: bool) -> Result:
    """The result of a library of crops, named for the side that it lies on. It fails if the library names the other."""
    segmentation, named = result.segmentation, named_sides(result.segmentation.segments)
    if len(named) > 1 or result.failure:
        return result
    side = patient_side(image, reduce(sitk.Or, (layer != 0 for layer in segmentation.layers)))
    if side is None and was_mirrored and named:
        side = next(iter(named)).opposite
    if side is None:
        unknown = ["the library was used in mirror image, but the scan does not show on which side this is"]
        return replace(result, notes=(*result.notes, *unknown)) if was_mirrored else result
    notes = [*result.notes, f"the result is on the patient's {side}"]
    if was_mirrored:
        notes.append("the library was used in mirror image")
    if named == {side}:
        return replace(result, notes=tuple(notes))
    segments = tuple(with_side(segment, side) for segment in segmentation.segments)
    assessed = dict(zip(segments, result.assessments.values(), strict=True))
    result = replace(result, output=replace(segmentation, segments=segments), assessed=assessed)
    if named:
        title = next(segment.title for segment in segmentation.segments if side_of(segment))
        failure = Failure(FailureCode.WRONG_SIDE, f"this place is on the patient's {side}, so it is not {title}")
        return replace(result, failure=failure)
    return replace(result, notes=tuple(notes))


def side_in_case(case: Case, segment: Segment) -> Side | None:
    """The side of the body on which one of a case's segments lies, if the case shows it.

    A slice shows no midline. There the side is told from the segment of the same name for the other side.
    """
    layers, scan = case.segmentation.layers, Scan(case.image, f"the image of case {case.name}")

    def box_of(own: Segment) -> Box | None:
        mask = Segmentation((layers[own.layer] == own.value,), ())
        return labelled_box(scan, mask, f"the labels of case {case.name}")[1]

    if (box := box_of(segment)) is None:
        return None
    if min(scan.frame.grid.shape) >= MIN_LENGTH:
        return position_of(scan, box).side
    namesakes = [own for own in case.segmentation.segments if spelling_key(own.title) == spelling_key(segment.title)]
    partner = next((box_of(own) for own in namesakes if len(named_sides([own, segment])) > 1), None)
    if partner is None:
        return None
    offset = scan.frame.to_patient[:3, :3] @ (
        scan.frame.grid.cropped(box).center - scan.frame.grid.cropped(partner).center
    )
    if np.abs(offset).argmax() != 0:
        return None
    return Side.LEFT if offset[0] > 0 else Side.RIGHT


def fits_only_mirrored(selection: AtlasSelection, library: Library, progress: Progress) -> bool:
    """Whether a scan that the library matches weakly is matched far better by the cases' mirror images.

    Anatomy with a side of its own, such as a heart, then lies under a reversed header. One case is tried first.
    """
    same_contrast = selection.metric is LocalCorrelation
    if (same_contrast and selection.placement_score >= CLEAR_AGREEMENT) or min(
        selection.target.overview.grid.shape
    ) < MIN_LENGTH:
        return False

    def score(atlas_images: list[RegistrationImage]) -> float:
        placed, _ = place_atlases(atlas_images, selection.target, LocalCorrelation, progress)
        return float(np.median([placement.score for placement in placed]))

    first = library.store.template if library.store else _sample_images(library, 1)[0]
    suspicious = max(_SUSPECT * selection.placement_score if same_contrast else 0, _LEAST_MIRRORED_SCORE)
    if score([first.mirrored()]) < suspicious:
        return False
    sample = _sample_images(library, _FLIP_CASES)
    reflected = score([atlas_image.mirrored() for atlas_image in sample])
    return reflected > suspicious and reflected > _FLIPPED * score(sample)


def _sample_images(library: Library, most: int = _SIDE_CASES) -> list[RegistrationImage]:
    sampled = [coarse_atlas.image for name in library.sample(most) if (coarse_atlas := library.coarse_atlas(name))]
    return sampled or [
        next(coarse_atlas.image for name in library.names if (coarse_atlas := library.coarse_atlas(name)))
    ]


def mirrored(image: sitk.Image) -> sitk.Image:
    """The same voxels under a header that exchanges the patient's left and right. Twice is the image itself."""
    image = sitk.Image(image)
    image.SetOrigin((image.GetOrigin() * _ACROSS).tolist())
    image.SetDirection(_reflected(image.GetDirection()))
    return image


def mirrored_hint(hint: LocationHint) -> LocationHint:
    """The same place in the `mirrored` scan."""
    region, point = hint
    if point is not None:
        point = tuple(point * _ACROSS)
    if region is not None:
        region = replace(region, center=tuple(region.center * _ACROSS), direction=_reflected(region.direction))
    return LocationHint(region, point)


def _reflected(direction: tuple[float, ...]) -> tuple[float, ...]:
    return tuple((np.reshape(direction, (3, 3)) * _ACROSS[:, None]).ravel().tolist())
