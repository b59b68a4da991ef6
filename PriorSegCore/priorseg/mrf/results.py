"""What random fields take and return. These types import without numba."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk

from priorseg.segmentation import Segmentation


@dataclass(frozen=True)
class Strokes:
    """A few marked voxels of each class, the background included. They keep their labels."""

    segmentation: Segmentation


@dataclass(frozen=True)
class Probabilities:
    """Label k's probability is the k-th image or component, in any common scale.

    A single map is that of label 1 against the background.
    """

    images: tuple[sitk.Image, ...]


@dataclass(frozen=True)
class Refinement:
    """A segmentation whose borders are to be moved onto the image's."""

    segmentation: Segmentation


Source = Strokes | Probabilities | Refinement | None
"""Where the data term comes from. None is a Gaussian mixture fitted to the image."""


@dataclass(frozen=True)
class Labelled:
    """A random field's labels, on the image's grid.

    `energy` is that of these labels, and `initial_energy` that of the labels which the data term alone would give.
    `marginals`, if asked for, has a component for each of the segmentation's segments, in their order.
    """

    segmentation: Segmentation
    energy: float
    initial_energy: float
    marginals: sitk.Image | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cut:
    """`labels` lies on the image's grid. It holds the strokes' values, and 0 outside the mask away from strokes."""

    labels: sitk.Image
    energy: float
