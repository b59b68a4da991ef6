"""Linear elasticity on a lattice. Two dimensions mean plane strain.

The elements are trilinear, or bilinear. Shear is integrated exactly, but each element resists only the mean change of
its volume, so it does not lock as Poisson's ratio nears a half (the mean dilatation method, Q1-P0).
"""

from __future__ import annotations

from itertools import product
from math import prod

import numpy as np

from priorseg.progress import SILENT, Progress
from priorseg.shape.elastic.lattice import Lattice

_TETHER = 1e-11  # springs of this share of each node's stiffness hold a body that is otherwise free


def solve(
    lattice: Lattice, shear: np.ndarray, bulk: np.ndarray, swelling: np.ndarray, progress: Progress = SILENT
) -> np.ndarray:
    """The displacement in mm of a free body's nodes, shape (*nodes, axes), up to a slight rigid motion.

    Each array has a value in pascals for each element. `swelling` is the pressure with which an element pushes on its
    faces. By the divergence theorem, that is how a pressure on the surface of a region enters the equations.
    """
    from scipy.linalg import solveh_banded

    axes, nodes = len(lattice.planes), lattice.nodes
    # With the longest axis outermost, the matrix's band is narrowest.
    order = np.argsort([-count for count in nodes], kind="stable")
    numbers = axes * np.arange(prod(nodes)).reshape([nodes[axis] for axis in order]).transpose(np.argsort(order))
    corners = np.array(list(product((0, 1), repeat=axes)))
    offsets, firsts = numbers[tuple(corners.T)], numbers[(slice(-1),) * axes].ravel()
    widths = np.array(np.meshgrid(*map(np.diff, lattice.planes), indexing="ij")).reshape(axes, -1)
    volumes = widths.prod(axis=0)
    scales = volumes / (widths[:, None] * widths)
    shears, bulks = scales * shear.ravel(), scales * bulk.ravel()
    exact, mean = _slope_products(corners), (2 * corners - 1) / 2 ** (axes - 1)
    band, forces = np.zeros((offsets.max() + axes, axes * prod(nodes)), order="F"), np.zeros(axes * prod(nodes))
    unknowns = list(product(range(len(corners)), range(axes)))
    for j, b in unknowns:
        progress.check()
        columns = firsts + offsets[j] + b
        forces[columns] += swelling.ravel() * volumes / widths[b] * mean[j, b]
        for i, a in unknowns:
            row = offsets[i] + a - offsets[j] - b
            if row >= 0:
                entries = (exact[i, b, j, a] - 2 / axes * exact[i, a, j, b]) * shears[a, b]
                if a == b:
                    entries += sum(exact[i, c, j, c] * shears[c, c] for c in range(axes))
                band[row, columns] += entries + mean[i, a] * mean[j, b] * bulks[a, b]
    band[0] *= 1 + _TETHER
    moved = solveh_banded(band, forces, overwrite_ab=True, lower=True, check_finite=False)
    return moved[numbers[..., None] + np.arange(axes)]


def _slope_products(corners: np.ndarray) -> np.ndarray:
    """At [i, a, j, b], a unit element's integral of the slope of corner i's function along a times j's along b."""
    gauss_points = 0.5 + (corners - 0.5) / np.sqrt(3)
    factors = 1 - np.abs(gauss_points[:, None] - corners)
    slopes = factors.prod(axis=2, keepdims=True) / factors * (2 * corners - 1)
    return np.einsum("pia,pjb->iajb", slopes, slopes) / len(corners)
