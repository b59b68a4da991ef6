"""Find the segments that are drawn on single slices, and have yet to be filled in between them."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from priorseg_slicer.nodes import readers, sizes, tags

_LEAST_BODY = 0.15  # cubes for each voxel: single slices have none, and a spinal cord in 4 mm voxels has over 0.16


def bare_segments(node: Any, scan: Any) -> list[str]:
    """The names of those that the user has drawn so, and has not completed. A 2D scan has none."""
    if not readers.has_voxels(image := scan.GetImageData()) or min(image.GetDimensions()) == 1:
        return []
    drawn = [own for own in readers.segments_of(node).values() if tags.is_in_progress(own) and sizes.voxel_count(own)]
    return [own.GetName() for own in drawn if sizes.tally(own, _count_cubes) < _LEAST_BODY * sizes.voxel_count(own)]


def _count_cubes(voxels: np.ndarray) -> Counter[int]:
    """How many cubes of 2 x 2 x 2 voxels hold each value throughout."""
    voxels = voxels[1:] * (voxels[1:] == voxels[:-1])
    voxels = voxels[:, 1:] * (voxels[:, 1:] == voxels[:, :-1])
    return sizes.count_values(voxels[..., 1:] * (voxels[..., 1:] == voxels[..., :-1]))
