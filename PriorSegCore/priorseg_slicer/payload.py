"""What travels between the scene and the worker: plain arrays, which cost Slicer no copy and no import of SimpleITK.

Coordinates are RAS millimetres in the frame of one scan's node, before any parent transform. Matrices are 4 x 4.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from priorseg.assessment import Assessment
from priorseg.result import Failure

Coordinates = tuple[tuple[float, float, float], ...]


@dataclass(frozen=True)
class VolumeData:
    """Voxels indexed [k, j, i], or [k, j, i, channel]."""

    voxels: np.ndarray
    ijk_to_ras: np.ndarray

    @property
    def size(self) -> np.ndarray:
        """The number of voxels along i, j and k."""
        return np.array(self.voxels.shape[2::-1])


@dataclass(frozen=True)
class CompanionData(VolumeData):
    """A volume that goes with a scan, such as a second channel, on its own grid. `warp` is as in `SegmentationData`."""

    name: str
    warp: VolumeData | None = None


@dataclass(frozen=True)
class ScanData(VolumeData):
    """A volume node's voxels, and any further `channels` of the scan.

    `placement` is the parent transform as far as a regular grid can follow it. The core sees the scan so placed, with
    the orientation and size that the user sees, and results come back voxel for voxel on the node's own grid.
    """

    name: str
    placement: np.ndarray
    channels: tuple[CompanionData, ...] = ()


@dataclass(frozen=True)
class MeshData:
    """A closed surface: (n, 3) points, (m, 3) indices of triangle corners, and optionally (n, 3) normals.

    The outline of a 2D shape has (m, 2) ends of line pieces in place of triangles.
    """

    points: np.ndarray
    triangles: np.ndarray
    normals: np.ndarray | None = None


@dataclass(frozen=True)
class Doubt:
    """A doubtful place of a result, where `rank` 0 is the worst. Unless it is its `own`, a segment only carries it."""

    rank: int
    point: tuple[float, ...]
    millilitres: float
    own: bool


@dataclass(frozen=True)
class SegmentData:
    """One segment: the voxels of `layer` that hold `value`, or, without a layer, the inside of `surface`.

    `assessment` says how far a result can be trusted, and `doubts` where to look first.
    """

    value: int
    name: str
    color: tuple[float, float, float]
    terminology: str | None
    layer: int | None
    surface: MeshData | None = None
    assessment: Assessment | None = None
    doubts: tuple[Doubt, ...] = ()


@dataclass(frozen=True)
class SegmentationData:
    """A segmentation. Its layers may lie on different grids.

    Where a non-linear transform separates it from its scan, the layers keep their own frame, and `warp` holds the
    vectors that lead from points in the scan's frame into it.
    """

    layers: tuple[VolumeData, ...]
    structures: tuple[SegmentData, ...]
    warp: VolumeData | None = None


@dataclass(frozen=True)
class RegionData:
    """An oriented box round part of a placed scan. The columns of the 3 x 3 `axes` run along its edges."""

    center: np.ndarray
    size: np.ndarray
    axes: np.ndarray


@dataclass(frozen=True)
class CaseData:
    """An outlined scan. `presegmented` says that the outline began as PriorSeg's own result.

    Such a case teaches only if it is `completed`. Without `has_image`, the scan is only the outline's grid.
    """

    scan: ScanData
    labels: SegmentationData
    presegmented: bool = False
    has_image: bool = True
    completed: bool = False


Cases = Path | list[CaseData]


@dataclass(frozen=True)
class PriorMapsData:
    """An atlas whose priors lie in the frame of its template, or without one in that of the scan."""

    template: ScanData | None
    priors: tuple[CompanionData, ...]


@dataclass(frozen=True)
class LibraryAtlasData:
    """An atlas that is a library's average, or with `votes` the weighted votes of its cases."""

    cases: Cases
    votes: bool


@dataclass(frozen=True)
class DataTermData:
    """What gives a random field its classes. Just one is set."""

    strokes: SegmentationData | None = None
    refine: SegmentationData | None = None
    probabilities: tuple[CompanionData, ...] = ()


@dataclass(frozen=True)
class Request:
    """A call of one of the core's methods. `scan` gives the frame, and is itself the subject unless there is another.

    `values` has the `subject` and the inputs by name, each in the form for its `InputKind`. `surfaces` asks for the
    result's 3D surfaces.
    """

    method: str
    scan: ScanData
    values: Mapping[str, Any]
    surfaces: bool


@dataclass(frozen=True)
class ResultData:
    """A `priorseg.Result` with arrays in place of its images. `maps` has a volume for each segment or channel.

    Its `alternatives` stay in the worker, under this key.
    """

    output: SegmentationData | VolumeData
    confidence: VolumeData | None = None
    maps: Mapping[str, tuple[VolumeData, ...]] = field(default_factory=dict)
    failure: Failure | None = None
    notes: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)
    alternatives: str | None = None


@dataclass(frozen=True, kw_only=True)
class CorrectionRequest:
    """The box of a scan that a correction may change, which begins at the voxel `start`. All is in (k, j, i) order.

    The fields are the arguments of `priorseg.correction.spreading.correct_structure`, and those of `MarkedVoxels` with
    flat indices in the box. `alternatives` has their key, the segment's first name and the shape of the whole scan.
    """

    start: np.ndarray
    spacing: np.ndarray
    image: np.ndarray
    confidence: np.ndarray | None
    labels: np.ndarray
    value: int
    size: int
    voxels: np.ndarray
    inside: np.ndarray
    painted: np.ndarray
    are_several: bool
    known: Mapping[int, np.ndarray]
    locked: tuple[int, ...]
    alternatives: tuple[str | None, str | None, tuple[int, ...]]


def file_stamp(path: Path) -> tuple[int, int] | None:
    """A value that changes when the file does, by which both ends tell that what they hold is stale.

    It is None if there is no such file.
    """
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
