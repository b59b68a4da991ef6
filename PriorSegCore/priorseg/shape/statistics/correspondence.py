"""Dense correspondence between masks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.sampling import transform_points
from priorseg.shape.examples import Example
from priorseg.shape.geometry import Surface, extract_surface
from priorseg.shape.statistics.procrustes import affine, similarity


def correspond(examples: Sequence[Example], points: int = 0, progress: Progress = SILENT) -> list[Surface]:
    """A surface for each example, in its own frame, all with the same cells."""
    from scipy.sparse import coo_array, csgraph, eye_array
    from scipy.sparse.linalg import splu

    targets = [extract_surface(example.mask, example.grid) for example in examples]
    mean = sorted(targets, key=Surface.volume)[len(targets) // 2]
    count = len(mean.points)
    links = coo_array((np.ones(len(mean.edges)), mean.edges.T), (count, count))
    laplacian = csgraph.laplacian(links + links.T)
    solvers = [splu((eye_array(count) + weight * laplacian).tocsc()) for weight in (100, 30, 10, 3, 1, 0.3, 0.1)]
    surfaces = []
    for index, target in enumerate(targets):
        progress.update(index / len(targets), "Finding corresponding points")
        moved = transform_points(affine(np.eye(3), mean.centroid(), target.centroid()), mean.points)
        for solver in [None] * 4 + solvers:
            goals = target.interpolate(target.points, *target.nearest(moved)[:2])
            if solver is None:
                moved = transform_points(similarity(moved, goals, mean.flat), moved)
            else:
                moved = moved + solver.solve(goals - moved)
        surfaces.append(mean.moved(moved))
    return surfaces
