"""A shape under pressure: as a solid, or as a cavity in tissue."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from priorseg.intensity.samples import spread_indices
from priorseg.progress import SILENT, Progress
from priorseg.shape.elastic.lattice import Lattice
from priorseg.shape.elastic.solving import solve

YOUNG = 1000.0  # Pa
POISSON = 0.499
PRESSURE = 1128.0  # Pa, which is 115 mm of water
SHEAR = YOUNG / (2 * (1 + POISSON))
LAME = 2 * SHEAR * POISSON / (1 - 2 * POISSON)

_SURROUNDINGS = 2.5  # the tissue's thickness round a cavity's box, in lengths of that box
_FILLER = 1e-4  # the share of tissue in an empty element, which carries the displacement across it
_SOLID_ELEMENTS = 12  # along a solid's box; its strain is uniform, so more would add nothing
_WALL_SLICES, _WALL_POINTS = 64, 2**15  # at most, in the sample of the faces across each axis


@dataclass(frozen=True, eq=False)
class Response:
    """`displacement` takes points (n, axes) to their movement in mm. `peak` is the largest on the shape's surface."""

    displacement: Callable[[np.ndarray], np.ndarray]
    peak: float
    element_width: float


def respond(mask: np.ndarray, spacing: np.ndarray, cavity: bool, progress: Progress = SILENT) -> Response:
    """How a 2D or 3D `mask`, cut to its bounding box, deforms under `PRESSURE`, without rigid motion of its surface.

    The outer corner of the first voxel lies at 0. A solid is pressed from outside. A cavity is pressed from within,
    into tissue whose far surface is free.
    """
    extent = spacing * mask.shape
    finest = min(spacing.min(), extent.max() / 16) if cavity else extent.max() / _SOLID_ELEMENTS
    lattice = Lattice.over(extent, finest, _SURROUNDINGS * extent.max() if cavity else 0.0)
    filled = lattice.fractions(mask, spacing, progress)
    materials = _porous(_with_slits(filled, lattice, mask, spacing, progress)) if cavity else _solid(filled)
    field = solve(lattice, *materials, progress)
    wall = _wall(mask) * spacing
    middle, moved = wall.mean(axis=0), lattice.sample(field, wall)
    motions = _rigid_motions(wall - middle)
    drift = np.linalg.lstsq(motions.reshape(moved.size, -1), moved.ravel(), rcond=None)[0]
    return Response(
        lambda points: lattice.sample(field, points) - _rigid_motions(points - middle) @ drift,
        float(np.linalg.norm(moved - motions @ drift, axis=1).max()),
        float(np.diff(lattice.planes[int(extent.argmax())]).min()),
    )


def _with_slits(
    hollow: np.ndarray, lattice: Lattice, mask: np.ndarray, spacing: np.ndarray, progress: Progress
) -> np.ndarray:
    """`hollow`, but an element that a slit cuts through counts as empty: however thin, the slit parts the tissue."""
    opened = hollow
    for axis in range(mask.ndim):
        before, after = np.roll(hollow, 1, axis), np.roll(hollow, -1, axis)
        slits = (hollow > before) & (hollow >= after) & (before + hollow + after < 2)
        opened = np.maximum(opened, slits * lattice.shadows(mask, spacing, axis, progress))
    return opened


def _solid(filled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shear modulus, bulk modulus and swelling of elements that a solid fills in part."""
    tissue = np.maximum(filled, _FILLER)
    return SHEAR * tissue, (LAME + 2 * SHEAR / filled.ndim) * tissue, -PRESSURE * tissue


def _porous(hollow: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for elements that a cavity fills in part.

    Tissue that kept its bulk modulus there would seal every part of the cavity that is thinner than an element. So the
    element is a porous body, with the bulk modulus of a hollow sphere or cylinder and Biot's share of the pressure.
    """
    axes, tissue = hollow.ndim, np.maximum(1 - hollow, _FILLER)
    bulk, stiffness_of_pore = LAME + 2 * SHEAR / axes, 2 * SHEAR * (axes - 1) / axes
    kept = tissue * stiffness_of_pore / (stiffness_of_pore + bulk * hollow)
    return SHEAR * tissue / (1 + 2 / axes * hollow), bulk * kept, PRESSURE * (1 - kept)


def _wall(mask: np.ndarray) -> np.ndarray:
    """The middles of the faces between the shape and the outside, in voxels. Of a large shape, only a sample."""
    found = []
    for axis in range(mask.ndim):
        steps = np.ones(mask.ndim, int)
        steps[axis - 1] = -(-mask.shape[axis - 1] // _WALL_SLICES) if mask.ndim == 3 else 1
        faces = np.diff(mask[tuple(slice(None, None, step) for step in steps)], axis=axis, prepend=False, append=False)
        places = np.flatnonzero(faces)
        places = places[spread_indices(len(places), _WALL_POINTS)]
        found.append(np.transpose(np.unravel_index(places, faces.shape)) * steps + 0.5 * (np.arange(mask.ndim) != axis))
    return np.concatenate(found)


def _rigid_motions(points: np.ndarray) -> np.ndarray:
    """How each shift and each small turn moves the points, shape (n, axes, motions)."""
    axes = points.shape[1]
    motions = np.zeros((len(points), axes, axes * (axes + 1) // 2))
    motions[:, :, :axes] = np.eye(axes)
    for turn, (a, b) in enumerate(combinations(range(axes), 2), axes):
        motions[:, a, turn], motions[:, b, turn] = -points[:, b], points[:, a]
    return motions
