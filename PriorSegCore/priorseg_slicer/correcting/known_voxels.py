"""The voxels at which the user has said whether they belong to a segment.

They are a tag of the segment, and so follow it through undo and saving. The answer itself is what the segment holds
there now, so that no later edit can contradict it.
"""

from __future__ import annotations

import base64
import json
import math
import zlib
from typing import Any

import numpy as np

from priorseg_slicer.nodes import tags

TAG = "Known"
_STEP = np.dtype("<i8")


def read_known(segment: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Their rising flat indices in a lattice of this shape. There are none if the segmentation has been resampled."""
    try:
        stored = json.loads(tags.read(segment, TAG) or "")
        steps = zlib.decompressobj().decompress(base64.b64decode(stored["steps"]), _STEP.itemsize * math.prod(shape))
        voxels = np.frombuffer(steps, _STEP).cumsum()
        if tuple(stored["shape"]) == tuple(shape) and voxels.min() >= 0 and voxels.max() < math.prod(shape):
            return voxels
    except (ValueError, TypeError, LookupError, zlib.error):  # it has none, or those of another version
        pass
    return np.empty(0, int)


def add_known(segment: Any, shape: tuple[int, ...], voxels: np.ndarray) -> None:
    """Add flat indices to them."""
    rising = np.sort(np.append(read_known(segment, shape), voxels), kind="stable")
    steps = np.diff(rising[np.diff(rising, prepend=-1) > 0], prepend=0).astype(_STEP)
    stored = {"shape": shape, "steps": base64.b64encode(zlib.compress(steps.tobytes())).decode()}
    tags.write(segment, {TAG: json.dumps(stored)})
