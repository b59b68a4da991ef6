"""Let a surface leave its model: toward the image's evidence, and through the user's points."""

from __future__ import annotations

import numpy as np

from priorseg.shape.active.profiles import Evidence
from priorseg.shape.geometry import Surface

_TENSION, _LEASH = 0.5, 4.0  # deviations in steps: of the difference between neighbours, and of leaving the model
_SWEEPS = 20  # of Jacobi's method
_NARROWEST, _WIDTH_A_MISS = 1.5, 0.5  # a point's reach, in voxels, and what each mm of error adds to it
_PULLS = 4  # each narrower than the last


def settled(surface: Surface, base: Surface, evidence: Evidence, step: float) -> Surface:
    """The surface moved along the normals of `base`, its model, as smoothly as the evidence allows."""
    normals, count = base.normals(), len(base.points)
    now = ((surface.points - base.points) * normals).sum(axis=1)
    wanted = now + evidence.offsets * (surface.normals() * normals).sum(axis=1).clip(0)
    weights = 1 / (evidence.variances + (0.2 * step) ** 2)
    ends, starts = base.edges.ravel(), base.edges[:, ::-1].ravel()
    neighbours = np.bincount(ends, minlength=count)
    tension = 2 / (neighbours.mean() * (_TENSION * base.spacing) ** 2)
    total = weights + tension * neighbours + (_LEASH * step) ** -2
    for _ in range(_SWEEPS):
        now = (weights * wanted + tension * np.bincount(ends, now[starts], count)) / total
    return base.moved(base.points + now[:, None] * normals)


def pulled_through(surface: Surface, points: np.ndarray, variety: np.ndarray, voxel: float) -> Surface:
    """The likeliest change of a surface that takes it through `points`.

    This is Gaussian-process regression. Its covariance joins the model's `variety`, shape (modes, n, 3), so that the
    shape changes as the training shapes do, with a local swelling for what they never showed.
    """
    for pull in range(_PULLS):
        normals = surface.normals()
        cells, weights, misses = surface.nearest(points)
        if misses.max() < 0.05 * voxel:
            break
        feet, facing = (surface.interpolate(values, cells, weights) for values in (surface.points, normals))
        facing /= np.linalg.norm(facing, axis=1, keepdims=True) + 1e-12
        ways = np.where(misses[:, None] > 0.1 * voxel, (points - feet) / (misses[:, None] + 1e-12), facing)
        widths = (max(_NARROWEST * voxel, 1.5 * surface.spacing) + _WIDTH_A_MISS * misses) * 0.7**pull
        squares = ((surface.points[:, None] - feet) ** 2).sum(axis=-1)
        # The far wall of a thin part faces the other way, and stays.
        swellings = np.exp(-squares / (2 * widths**2) - (1 - normals @ facing.T) ** 2 / 2)
        at_feet = (surface.interpolate(variety.transpose(1, 0, 2), cells, weights) * ways[:, None]).sum(axis=-1)
        shared = (
            np.tensordot(at_feet, variety, 1)
            * _share(at_feet, pull)
            * np.exp(-squares / (2 * (2 * widths) ** 2)).T[..., None]
        )
        fields = shared + swellings.T[..., None] * ways[:, None]
        effects = (surface.interpolate(fields.transpose(1, 0, 2), cells, weights) * ways[:, None]).sum(axis=-1)
        gaps = ((points - feet) * ways).sum(axis=1)
        amounts = np.linalg.solve(effects.T @ effects + 0.01 * np.eye(len(points)), effects.T @ gaps)
        surface = surface.moved(surface.points + np.tensordot(amounts, fields, 1))
    return surface


def _share(at_feet: np.ndarray, pull: int) -> float:
    """The weight of the modes' covariance, which makes it half of the swelling's at first."""
    return 0.5 ** (pull + 1) / (float((at_feet**2).sum(axis=1).mean()) + 1e-12)
