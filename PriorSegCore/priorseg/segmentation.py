"""Labelled voxels together with what each label means."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk


@dataclass(frozen=True)
class Segment:
    """One structure: the voxels of `layer` that hold `value`, which is never 0.

    `name`, `color` (RGB in 0..1) and `terminology` (Slicer's TerminologyEntry text) are None if not given.
    """

    value: int
    name: str | None = None
    color: tuple[float, float, float] | None = None
    terminology: str | None = None
    layer: int = 0

    @property
    def title(self) -> str:
        """The name to show."""
        return self.name or f"Label {self.value}"


@dataclass(frozen=True)
class Segmentation:
    """Three-dimensional integer label maps on one grid, with 0 as background.

    There is more than one layer only where segments overlap. Every value in use has a segment; a segment may be empty.
    """

    layers: tuple[sitk.Image, ...]
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class Case:
    """An outlined scan. `image` has one component per channel; `segmentation` may lie on another grid."""

    name: str
    image: sitk.Image
    segmentation: Segmentation
