"""The parameters of `complete`, and the slice that it proposes. This imports neither numba nor SimpleITK."""

from __future__ import annotations

from dataclasses import dataclass

from priorseg.parameters import Parameters, parameter

# Nothing is read or filled farther from a structure's drawing than this share of its longest side, or these voxels.
REACH_SHARE = 0.6
LEAST_REACH = 6

_VIEWS = (("sagittal", "R", -1), ("coronal", "A", -1), ("axial", "S", 1))  # by LPS axis, with the sign to RAS


@dataclass(frozen=True)
class CompletionParameters(Parameters):
    """The parameters of `complete`.

    Attributes
    ----------
    image_weight
        A factor on the trust in the image that was measured on the drawn slices. At 0, only the shapes count.
    round_ends
        Whether a structure goes on beyond its outermost slices, in a rounded cap. Turn it off if those slices are the
        structure's very first and last.
    """

    image_weight: float = parameter(
        1.0,
        "Follow the image",
        "At 1, the image counts as much as it proves useful on the drawn slices. At 0, only the shapes count.",
        limits=(0.0, 3.0),
    )
    round_ends: bool = parameter(
        True,
        "Round the ends",
        "Continue each structure beyond its outermost slices. Turn this off if you drew its very first and last.",
    )


@dataclass(frozen=True)
class NextSlice:
    """The slice whose drawing is expected to help most.

    Attributes
    ----------
    axis, index
        The slice in the scan as it is stored: the axis is 0, 1 or 2 for i, j or k, and the index counts from 0.
    point
        The middle of the doubt on that slice, in LPS millimetres.
    normal
        The slice's unit normal in LPS.
    """

    axis: int
    index: int
    point: tuple[float, ...]
    normal: tuple[float, ...]

    @property
    def view(self) -> str:
        """The nearest of "axial", "coronal" and "sagittal"."""
        return _VIEWS[self._patient_axis][0]

    @property
    def position(self) -> str:
        """Where the point lies across that view, as Slicer shows it: "S = 12.5 mm"."""
        _, letter, sign = _VIEWS[self._patient_axis]
        return f"{letter} = {round(sign * self.point[self._patient_axis], 2) + 0:g} mm"  # + 0 turns -0 into 0

    @property
    def _patient_axis(self) -> int:
        return max(range(3), key=lambda axis: abs(self.normal[axis]))
