"""Use a library of small crops on either side of a larger scan."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from priorseg.library.cases import Library
from priorseg.library.workspace import Hint, Subject
from priorseg.progress import Progress
from priorseg.registration.anatomy import Anatomy, check_comparable
from priorseg.registration.contrast import choose_metric
from priorseg.registration.metrics import LocalCorrelation
from priorseg.registration.placement import is_crop_of, place
from priorseg.sampling import Frame
from priorseg.sampling.grid import MIN_LENGTH

_JURY = 7  # cases of a plain folder that choose the side
_ACROSS = np.array([-1.0, 1, 1])  # the reflection of left and right


def samples_if_crops(image: sitk.Image, library: Library) -> list[Anatomy]:
    """Some of the library's anatomies, if they are 3D crops that show far less than the scan."""
    grid = Frame(image).grid
    outlined = (sketch.anatomy for name in library.names if (sketch := library.sketch(name)))
    first = library.store.template if library.store else next(outlined, None)
    if first is None or not is_crop_of(first, grid) or min(*grid.shape, *first.overview.grid.shape) < MIN_LENGTH:
        return []
    if library.store:
        return [first]
    return [sketch.anatomy for name in library.sample(_JURY) if (sketch := library.sketch(name))] or [first]


def fits_mirrored(image: sitk.Image, hint: Hint, samples: list[Anatomy], metric: str, progress: Progress) -> bool:
    """Whether the samples match the place that `hint` names better in the scan's mirror image."""
    spacing, field = samples[0].detail.grid.finest, max(sample.overview.grid.extent.max() for sample in samples)

    def merit(image: sitk.Image, hint: Hint, share: Progress) -> tuple[bool, bool, float]:
        """By weight: whether most samples land on the hint, whether the contrast is the same, and their score."""
        subject = Subject(image, hint, spacing, field)
        check_comparable(subject.target.overview, "the scan", samples[0].overview, "the library")
        chosen, placed = choose_metric(metric, lambda metric: place(samples, subject.target, metric, share))
        there = [placement for placement in placed if subject.agrees(placement.outline)]
        score = float(np.median([placement.score for placement in there or placed]))
        return 2 * len(there) > len(placed), chosen is LocalCorrelation, score

    plain = merit(image, hint, progress.part(0, 0.5))
    return merit(mirrored(image), mirrored_hint(hint), progress.part(0.5, 1)) > plain


def mirrored(image: sitk.Image) -> sitk.Image:
    """The same voxels under a header that exchanges the patient's left and right. Twice is the image itself."""
    image = sitk.Image(image)
    image.SetOrigin((image.GetOrigin() * _ACROSS).tolist())
    image.SetDirection(_reflected(image.GetDirection()))
    return image


def mirrored_hint(hint: Hint) -> Hint:
    """The same place in the `mirrored` scan."""
    region, point = hint
    if point is not None:
        point = tuple(point * _ACROSS)
    if region is not None:
        region = replace(region, center=tuple(region.center * _ACROSS), direction=_reflected(region.direction))
    return Hint(region, point)


def _reflected(direction: tuple[float, ...]) -> tuple[float, ...]:
    return tuple((np.reshape(direction, (3, 3)) * _ACROSS[:, None]).ravel().tolist())
