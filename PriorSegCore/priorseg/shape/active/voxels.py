"""Turn a fitted surface into labels and a confidence map."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorseg.sampling import Frame, transform_points
from priorseg.segmentation import Segment, Segmentation
from priorseg.shape.geometry import Surface
from priorseg.shape.results import Fitted, Pose

_CERTAIN = 4  # deviations from the surface
_LOGISTIC = 1.7  # makes the logistic function follow a Gaussian's distribution


def on_scan(surface: Surface, pose: Pose, segment: Segment, frame: Frame) -> Fitted:
    """The voxels inside a surface. A voxel is the less certain the nearer it is to a doubtful part of that."""
    doubt = np.maximum(pose.doubt, frame.grid.finest / 10)
    reach = min(_CERTAIN * float(np.quantile(doubt, 0.9)), float(np.ptp(surface.points, axis=0).max()))
    box = frame.grid.box(surface.points, reach)
    grid = frame.grid.cropped(box)
    distances = surface.distance(grid, reach)
    near = np.abs(distances) < np.float32(reach)
    cells, weights, gaps = surface.nearest(transform_points(grid.to_frame, np.argwhere(near)))
    confidence = np.ones(grid.shape, np.float32)
    confidence[near] = 0.5 + 0.5 * np.tanh(_LOGISTIC / 2 * gaps / surface.interpolate(doubt, cells, weights))
    labels = (distances > 0) * np.array(segment.value, np.min_scalar_type(segment.value))
    if not labels.any():
        pose = replace(pose, failure=pose.failure or "the fitted shape holds no voxel of the scan")
    segmentation = Segmentation((frame.image(labels, box),), (segment,))
    return Fitted(segmentation, frame.image(confidence, box, fill=1), pose)
