"""What the level set returns. These types import without numba, so that Slicer's own process can hold them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from priorseg.segmentation import Segmentation


@dataclass(frozen=True, eq=False)
class Densities:
    """The model of one quantity, such as the grey level, ready to plot over the bin `centers`.

    `inside` and `outside` are the two classes' densities, each times its share, so they add up to about `histogram`.
    `components`, shape (count, bins), are the signed Gaussians that they are made of.
    """

    quantity: str
    centers: np.ndarray
    histogram: np.ndarray
    inside: np.ndarray
    outside: np.ndarray
    components: np.ndarray


@dataclass(frozen=True, eq=False)
class Evolved:
    """Where the front came to rest after `iterations` steps, on the scan's own grid.

    `confidence` is the probability of each voxel's label, from 0 to 1. `densities` holds those of the grey levels, and
    last those of the distance if the shape prior was used. `failure` says why the result must not be trusted, if so.
    """

    segmentation: Segmentation
    confidence: sitk.Image
    densities: tuple[Densities, ...]
    iterations: int
    failure: str | None = None
    notes: tuple[str, ...] = ()
