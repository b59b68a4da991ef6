"""What every method returns. This imports neither numba nor SimpleITK, so Slicer's own process can hold a `Failure`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from priorseg.assessment import Assessment
from priorseg.segments.segmentation import Segment, Segmentation

if TYPE_CHECKING:
    import SimpleITK as sitk

    from priorseg.alternatives import Alternatives


class FailureCode(StrEnum):
    """The kinds of reason for which a result must not be trusted. The wording of a message may change; these do not."""

    POOR_MATCH = "poor-match"
    """The library, template or model does not look like the scan."""
    IMPLAUSIBLE_SHAPE = "implausible-shape"
    """It fits only at an unlikely size, or when stretched out of shape."""
    ATLASES_DISAGREE = "atlases-disagree"
    """The registered cases put their labels in different places."""
    WRONG_PLACE = "wrong-place"
    """The structure is not at the point or in the region that was given."""
    WRONG_SIDE = "wrong-side"
    """The result lies on the other side of the patient than its name says."""
    HEADER_ORIENTATION = "header-orientation"
    """The scan fits only when flipped or turned by half, so its header is probably wrong."""
    OUTSIDE_SCAN = "outside-scan"
    """Much of the structure would lie beyond the field of view."""
    NO_BOUNDARY = "no-boundary"
    """The image shows no boundary where the result has one."""
    NOT_CONVERGED = "not-converged"
    """The iteration did not come to rest."""
    CONTRADICTORY_POINTS = "contradictory-points"
    """No plausible surface passes through the boundary points."""
    EMPTY = "empty"
    """Nothing was found."""


class Failure(str):
    """Why a result must not be trusted: a sentence for people, with a `code` for programs.

    Examples
    --------
    >>> failure = Failure(FailureCode.EMPTY, "nothing was found")
    >>> print(failure)
    nothing was found
    >>> failure.code == "empty"
    True
    """

    code: FailureCode

    def __new__(cls, code: FailureCode, message: str) -> Failure:
        failure = super().__new__(cls, message)
        failure.code = code
        return failure

    def __reduce__(self) -> tuple[type[Failure], tuple[FailureCode, str]]:
        return Failure, (self.code, str(self))


@dataclass(frozen=True, eq=False)
class Result:
    """What a method made of one scan. Every image in it lies on the scan's own grid.

    What only some methods give is in `maps` and `figures`, and is read as an attribute, as in scipy's
    `OptimizeResult`: `result.bias_field`, `result.means`. Each method's documentation lists its own.

    Attributes
    ----------
    output
        The segmentation, which is usually read as `segmentation`. For a filter, it is the filtered image.
    confidence
        How sure the method is of each voxel's label, from 0 to 1, if it can tell.
    probabilities
        A map for each segment, if the parameters ask for them. What they leave of 1 belongs to the background.
    failure
        Why the result must not be trusted, or None. A failed result still has labels, to show what went wrong.
    notes
        What else the user should know.
    summary
        A line that describes the result, and perhaps one for each segment.
    maps
        Further images by name. One that was not asked for is None.
    figures
        Further values by name. None of them holds an image.
    assessed
        What the method itself thinks of each segment, if anything. Read it as `assessments` or `reliability`.
    alternatives
        The outlines that some of a library's atlases proposed, which guide `correct`.

    Examples
    --------
    >>> import priorseg
    >>> result = priorseg.intensity.gmm(priorseg.read_image("scan.nii.gz"))
    >>> [segment.title for segment in result.segmentation.segments]
    ['Class 1', 'Class 2', 'Class 3']
    >>> result.failure, len(result.means)
    (None, 3)
    """

    output: Segmentation | sitk.Image
    confidence: sitk.Image | None = None
    probabilities: tuple[sitk.Image, ...] = ()
    failure: Failure | None = None
    notes: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()
    maps: Mapping[str, sitk.Image | None] = field(default_factory=dict)
    figures: Mapping[str, Any] = field(default_factory=dict)
    assessed: Mapping[Segment, Assessment] | None = field(default=None, repr=False)
    alternatives: Alternatives | None = field(default=None, repr=False)

    @property
    def segmentation(self) -> Segmentation:
        """The labels, with each segment's name, colour and terminology."""
        if not isinstance(self.output, Segmentation):
            raise TypeError("this is a filter's result, whose output is an image")
        return self.output

    @cached_property
    def assessments(self) -> dict[Segment, Assessment]:
        """For each segment, its expected Dice with the unknown truth, a range, and any reasons for doubt."""
        segments = self.segmentation.segments
        if self.failure is not None:
            return dict.fromkeys(segments, Assessment(0.0))
        if self.assessed is not None or self.confidence is None:
            return {segment: (self.assessed or {}).get(segment, Assessment()) for segment in segments}
        from priorseg.review import expected_dice

        return {
            segment: Assessment(dice) for segment, dice in expected_dice(self.segmentation, self.confidence).items()
        }

    @property
    def reliability(self) -> dict[Segment, float]:
        """Each segment's expected Dice. It is 0 after a failure, and a segment is left out if it cannot be known."""
        return {segment: own.dice for segment, own in self.assessments.items() if own.dice is not None}

    def __getattr__(self, name: str) -> Any:
        for values in self._own_values():
            if name in values:
                return values[name]
        raise AttributeError(f"this method's result has no {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for values in self._own_values() for name in values)]

    def _own_values(self) -> list[Mapping[str, Any]]:
        return [vars(self).get(name, {}) for name in ("maps", "figures")]  # neither exists yet while unpickling
