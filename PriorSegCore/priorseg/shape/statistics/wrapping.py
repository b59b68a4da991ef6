"""Bring a mesh that lies near a surface onto it, without folding it."""

from __future__ import annotations

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.shape.geometry import Surface

_STIFFNESSES = (3.0, 3.0, 1.0, 1.0, 0.3, 0.3, 0.1, 0.1)
_RELAXATION = 0.3


class Wrapper:
    """Fits copies of `mesh` to other surfaces, from stiff to soft.

    Each step draws every point to the surface, and the mesh to every place on the surface, so that it also enters
    hollows and horns. Places that face opposite ways, such as the two walls of a thin sheet, do not attract. Nor
    does an island that is nearest to no point, since it would draw out a spike.
    """

    def __init__(self, mesh: Surface) -> None:
        from scipy.sparse import diags_array, eye_array
        from scipy.sparse.linalg import splu

        self._mesh = mesh
        degrees = mesh.links.sum(axis=1)
        laplacian = diags_array(degrees) - mesh.links
        self._mean_of_neighbours = diags_array(1 / degrees) @ mesh.links
        self._smoothers = {
            stiffness: splu((eye_array(len(degrees)) + stiffness / degrees.mean() * laplacian).tocsc(), "MMD_AT_PLUS_A")
            for stiffness in set(_STIFFNESSES)
        }

    def wrap(self, points: np.ndarray, target: Surface, progress: Progress = SILENT) -> Surface:
        """The mesh on `target`, from a start at `points`."""
        count, corners = len(points), self._mesh.cells.shape[1]
        target_normals = target.normals()
        every = max(len(target.points) // (2 * count), 1)
        samples, sample_normals = target.points[::every], target_normals[::every]
        share = count / len(samples)
        surface, ahead, back = self._mesh.moved(points), None, None
        for stiffness in _STIFFNESSES:
            progress.check()
            surface = self._relaxed(surface)
            points, normals = surface.points, surface.normals()
            ahead, weights, _ = target.nearest(points, ahead)
            trust = _facing(normals, target.interpolate(target_normals, ahead, weights))
            pulls = trust[:, None] * (target.interpolate(target.points, ahead, weights) - points)

            back, weights, _ = surface.nearest(samples, back)
            gaps = samples - surface.interpolate(points, back, weights)
            reached = np.bincount(target.parts[target.cells[ahead, 0]], minlength=target.parts.max() + 1) > 0
            facing = _facing(sample_normals, surface.interpolate(normals, back, weights))
            weights *= (share * facing * reached[target.parts[::every]])[:, None]
            touched = surface.cells[back].ravel()
            trust += np.bincount(touched, weights.ravel(), count)
            for axis in range(3):
                pulls[:, axis] += np.bincount(touched, weights.ravel() * np.repeat(gaps[:, axis], corners), count)
            smooth = self._smoothers[stiffness].solve(np.column_stack([pulls, trust]))
            surface = surface.moved(points + smooth[:, :3] / np.maximum(smooth[:, 3:], 0.1))
        return surface

    def _relaxed(self, surface: Surface) -> Surface:
        """Slide each point along the surface toward the middle of its neighbours, to undo crowding and folds."""
        normals = surface.normals()
        moves = self._mean_of_neighbours @ surface.points - surface.points
        moves -= normals * np.einsum("ij,ij->i", moves, normals)[:, None]
        return surface.moved(surface.points + _RELAXATION * moves)


def _facing(normals: np.ndarray, others: np.ndarray) -> np.ndarray:
    """1 for normals that agree, falling to 0 for those that are well past a right angle."""
    return np.clip(0.5 + np.einsum("ij,ij->i", normals, others), 0, 1)
