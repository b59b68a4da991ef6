"""Place a model by its shape alone: at a centroid, by chamfer matching, or by an evolutionary search."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk

from priorseg.progress import Progress
from priorseg.sampling import Scan, Volume, transform_points
from priorseg.sampling.matrices import affine
from priorseg.shape.model import ShapeModel
from priorseg.shape.starts.chamfer import chamfer_poses
from priorseg.shape.starts.found import Found, seed_reach
from priorseg.shape.starts.poses import Judge, evolve

_MAX_VOXELS = 2_500_000
_TRIALS = 40_000  # random poses from which an evolution's first generation is chosen


def place(scan: Scan, model: ShapeModel, seeds: np.ndarray, start: str, seed: int, progress: Progress) -> Found:
    """The similarity map that `start` finds. Without seeds, "auto" takes the best that any way finds."""
    mean, random = model.points.mean, np.random.default_rng(seed)
    size = mean.length
    if len(seeds):
        field = scan.around(seeds, 1.5 * size, _MAX_VOXELS, size / 60)
    else:
        field = scan.volume(scan.content, _MAX_VOXELS, size / 60)
    judge = Judge(model, field, seeds, seed_reach(mean, model.voxel))

    def by_evolution() -> np.ndarray:
        """Random poses all over the field, or those that put some part of the shape on the seeds."""
        poses = judge.random_poses(_TRIALS // (10 if len(seeds) else 1), random)
        if len(seeds):
            anchors = mean.points[random.integers(len(mean.points), size=len(poses))] * random.random((len(poses), 1))
            poses[:, :3] = seeds.mean(axis=0) - np.einsum("pij,pj->pi", judge.linears(poses), anchors)
        else:
            poses[:, :3] = field.grid.center + (random.random((len(poses), 3)) - 0.5) * field.grid.extent
        return poses

    def by_centroid() -> np.ndarray:
        """Poses that differ in turn and size only."""
        poses = judge.random_poses(200, random)
        poses[:, :3] = _centroid_place(field, model)
        return poses

    ways: dict[str, Callable[[], np.ndarray]] = {
        "centroid": by_centroid,
        "chamfer": lambda: chamfer_poses(judge, field, progress),
        "evolution": by_evolution,
    }
    if len(seeds):
        start = "evolution"  # the only way that can use them
    chosen = [start] if start in ways else list(ways)
    pose, score = max((evolve(judge, ways[name](), random, progress) for name in chosen), key=lambda pair: pair[1])
    return Found(affine(judge.linears(pose[None])[0], judge.shifts(pose[None])[0]), score)


def _centroid_place(field: Volume, model: ShapeModel) -> np.ndarray:
    """Where the shape's centre goes if the scan's centroid is the mean image's or, without one, the shape's own."""
    if model.template is not None:
        return _center_of_mass(field) - _center_of_mass(model.template.overview)
    grey = sitk.GetImageFromArray(field.array.mean(axis=0))
    bright = sitk.OtsuThreshold(sitk.Median(grey, field.grid.axes[::-1].astype(int).tolist()), 0, 1)
    flags = sitk.GetArrayViewFromImage(bright)
    rim = np.concatenate([flags.take((0, -1), axis).ravel() for axis in np.flatnonzero(field.grid.axes)])
    pieces = sitk.RelabelComponent(sitk.ConnectedComponent(bright != int(rim.mean() > 0.5)))
    largest = np.argwhere(sitk.GetArrayViewFromImage(pieces) == 1)
    return transform_points(field.grid.to_frame, largest.mean(axis=0)) if len(largest) else field.grid.center


def _center_of_mass(volume: Volume) -> np.ndarray:
    from scipy.ndimage import center_of_mass

    mass = volume.array.sum(axis=0, dtype=np.float64) + 1e-9
    return transform_points(volume.grid.to_frame, np.array(center_of_mass(mass)))
