"""Find a model's structure in a scan, as an affine map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import Concern, ConcernCode
from priorseg.errors import InputError
from priorseg.progress import SILENT, Progress
from priorseg.registration.registration_image import MAX_VOXELS, check_comparable
from priorseg.runtime.compilation import ensure_compiled
from priorseg.sampling import Frame, Scan, Volume, transform_points
from priorseg.shape.geometry import Surface
from priorseg.shape.initialization import by_shape, by_template
from priorseg.shape.initialization.by_template import InitialPose
from priorseg.shape.model import ShapeModel
from priorseg.shape.training_cases import context_margin

Points = Sequence[Sequence[float]] | np.ndarray
Mirrorable = TypeVar("Mirrorable", Surface, Volume)

MAX_POINTS = 200
_NEARLY_ALL = 0.95  # of a shape's surface
LEAST_SEEN = 0.6  # the share of a surface that must lie in the scan


@dataclass(frozen=True, eq=False, kw_only=True)
class Localization(InitialPose):
    """An initial pose with its `scan`, the standardised part `nearby`, and the `seeds` used, in the scan's frame."""

    scan: Scan
    nearby: Volume
    seeds: np.ndarray

    def mirror_if_needed(self, item: Mirrorable) -> Mirrorable:
        """`item`, in mirror image if the model lies in mirror image."""
        return item.mirrored() if self.mirrored else item


def localize(
    image: sitk.Image | Scan,
    model: ShapeModel,
    seeds: Points = (),
    start: str = "auto",
    seed: int = 0,
    progress: Progress = SILENT,
) -> Localization:
    """Find the affine transform that puts the model's mean shape on its structure in a scan.

    Parameters
    ----------
    seeds
        Points in or near the structure, in LPS millimetres.
    start
        One of `parameters.STARTS`. "auto" takes the seeds if there are any, then the atlas if the model has images, and
        else the best of the three ways that need only the shape. The first two also try other sizes and rotations, with
        the model's matched filter.
    seed
        For the evolutionary search.
    """
    ensure_compiled(progress)
    scan = image if isinstance(image, Scan) else Scan(image, like=model.to_patient[0])
    _check_comparable(scan, model)
    frame_seeds = points_in_frame(seeds, scan.frame, "seed")
    if start == "seed" and not len(frame_seeds):
        raise InputError("the start from a seed needs a point in the structure")
    if start == "atlas" and model.template is None:
        raise InputError("the atlas start needs a model that was trained with images; choose another start")
    progress.update(0, "Finding the structure")
    if start not in ("auto", "seed"):
        frame_seeds = frame_seeds[:0]
    if model.template is not None and start in ("auto", "seed", "atlas"):
        pose = by_template.pose_from_template(scan, model, model.template, frame_seeds, progress)
    else:
        pose = InitialPose(by_shape.pose_from_shape(scan, model, frame_seeds, start, seed, progress))
    mean = model.points.mean.mirrored() if pose.mirrored else model.points.mean
    size = model.points.scale(pose.matrix)
    margin = context_margin(max(model.voxel, scan.frame.grid.finest), mean.length * max(size, 1))
    spacing = model.template.detail.grid.finest * min(size, 1) if model.template else 0.0
    nearby = scan.around(transform_points(pose.matrix, mean.points), margin, MAX_VOXELS, spacing)
    return Localization(scan=scan, nearby=nearby, seeds=frame_seeds, **vars(pose))


def points_in_frame(points: Points, frame: Frame, kind: str) -> np.ndarray:
    """A user's LPS points in a scan's frame, once they are known to lie in the scan."""
    if len(points) > MAX_POINTS:
        raise InputError(f"there are {len(points)} {kind}s; the limit is {MAX_POINTS}")
    return frame.points_within(points, kind)


def _check_comparable(scan: Scan, model: ShapeModel) -> None:
    own, other = scan.frame.grid.axes.sum(), 2 if model.points.mean.flat else 3
    if own != other:
        raise InputError(f"the scan is {own}D, but the model is {other}D")
    grid, size = scan.frame.grid, model.points.mean.length
    width, least, most = grid.extent[grid.axes].max(), size * model.sizes.min(), size * model.sizes.max()
    if width < least / 4 or grid.finest > most:
        raise InputError(
            f"the scan is {width:.3g} mm across with voxels of {grid.finest:.3g} mm, but the model's structure is "
            f"{size:.3g} mm long; check the voxel size in the headers of the scan and of the training cases"
        )
    if model.template is not None:
        check_comparable(scan.overview, "the scan", model.template.detail, "the model")


def concerns_if_cut_off(visible: float) -> tuple[Concern, ...]:
    """Those about a shape that has this share of its surface within the scan."""
    return (Concern(ConcernCode.CUT_OFF, "may go on beyond the scan"),) if visible < _NEARLY_ALL else ()
