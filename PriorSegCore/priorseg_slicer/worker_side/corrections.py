"""Spread a correction through a box of a scan. The atlases' outlines for the latest results are kept here for that."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from priorseg.alternatives import Alternatives
from priorseg.correction.local_correction import Evidence
from priorseg.correction.spreading import Marks, correct_in_place, gestures_among, pieces_of
from priorseg.progress import Progress
from priorseg.result import Result
from priorseg.sampling import Grid
from priorseg.sampling.grid import EMPTY_BOX, bounding_box
from priorseg_slicer import geometry
from priorseg_slicer.payload import CorrectionRequest, MeshData, ScanData, VolumeData
from priorseg_slicer.worker_side.surfaces import make_surface

_MOST_KEPT = 4  # results


class _Kept(NamedTuple):
    alternatives: Alternatives
    titles: list[str]
    shape: tuple[int, ...]
    to_patient: np.ndarray  # from the scan's (k, j, i)


_kept: dict[str | None, _Kept] = {}


def keep_alternatives(result: Result, scan: ScanData) -> str | None:
    """The key under which a result's alternatives are now kept, if it has any. The same result gets the same key."""
    if (own := result.alternatives) is None:
        return None
    key = hashlib.sha1(own.labels.data, usedforsecurity=False).hexdigest()[:16]
    to_patient = (geometry.RAS_TO_LPS @ scan.placement @ scan.ijk_to_ras)[:, [2, 1, 0, 3]]
    _kept.pop(key, None)
    _kept[key] = _Kept(own, [item.title for item in result.segmentation.segments], scan.voxels.shape[:3], to_patient)
    if len(_kept) > _MOST_KEPT:
        del _kept[next(iter(_kept))]
    return key


def correct_box(request: CorrectionRequest, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the voxels that change, and their new values."""
    labels, marks = request.labels.copy(), Marks(request.voxels, request.inside)
    labels.flat[request.painted] = np.where(labels.flat[request.painted] == request.value, 0, request.value)
    image = np.moveaxis(request.image.reshape(*labels.shape, -1), 3, 0)
    gestures = [marks]
    if request.are_several:
        gestures = gestures_among(marks, pieces_of(marks.voxels, labels.shape), labels, request.value)
    correct_in_place(
        labels,
        request.value,
        gestures,
        Evidence(image, request.spacing, request.confidence, _alternatives(request)),
        known=request.known,
        locked=request.locked,
        size=request.size,
        progress=progress,
    )
    labels.flat[request.painted] = request.labels.flat[request.painted]
    changed = np.flatnonzero(labels != request.labels)
    return changed, labels.flat[changed]


def surface_of(layer: VolumeData, value: int, progress: Progress) -> MeshData:
    """That of one segment of a layer."""
    box = bounding_box(mask := layer.voxels == value) or EMPTY_BOX
    progress.check()
    return make_surface(mask[box], layer.ijk_to_ras @ geometry.scale_and_shift(1.0, [side.start for side in box[::-1]]))


def _alternatives(request: CorrectionRequest) -> Callable[[Grid], np.ndarray] | None:
    key, title, shape = request.alternatives
    if (kept := _kept.get(key)) is None or title not in kept.titles or kept.shape != shape:
        return None
    to_patient = kept.to_patient @ geometry.scale_and_shift(1 / request.spacing, request.start)
    return partial(kept.alternatives.masks, kept.titles.index(title), to_patient=to_patient)
