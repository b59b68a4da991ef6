"""Every voxel's posterior and label, tile by tile, with only the classes that each tile meets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorseg.atlas_em import maps
from priorseg.atlas_em.fitting import Model
from priorseg.atlas_em.parameters import AtlasParameters
from priorseg.atlas_em.priors import Priors
from priorseg.mrf.field import MAX_LABELS
from priorseg.mrf.parameters import SolverParameters
from priorseg.mrf.solving import label_voxels
from priorseg.progress import Progress
from priorseg.sampling import boxes
from priorseg.sampling.grid import Box

TILE_VALUES = 2**22  # voxels times classes
_HALO = 4  # voxels round a tile that its random field also takes in
_SWEEPS = 10
_LEAST = np.float32(1e-30)


@dataclass(frozen=True, eq=False)
class Labelling:
    """Arrays over the priors' box. `outputs` holds 0 for the background; `expected` counts voxels for each output."""

    outputs: np.ndarray
    confidence: np.ndarray
    expected: np.ndarray
    posteriors: np.ndarray | None


def label(
    priors: Priors, model: Model, outputs: list[int], parameters: AtlasParameters, progress: Progress
) -> Labelling:
    """`outputs` gives the number that each of the priors' classes is reported under, and last that of the outliers."""
    mask, count = priors.selection.mask, max(outputs) + 1
    posteriors = np.zeros((count - 1, *mask.shape), np.float32) if parameters.probabilities else None
    result = Labelling(np.zeros(mask.shape, np.uint16), np.ones(mask.shape, np.float32), np.zeros(count), posteriors)
    tiles = list(maps.tiles(priors.maps, boxes.whole(mask.shape), TILE_VALUES, MAX_LABELS // 2))
    for number, tile in enumerate(tiles):
        progress.update(number / len(tiles), "Labelling")
        if not mask[tile].any():
            continue
        box = boxes.widened(tile, _HALO if parameters.smoothness else 0, mask.shape)
        inside = mask[box]
        local, shares = _posteriors(priors, model, box, outputs, parameters.prior_weight, progress.silent())
        if parameters.smoothness:
            shares = _smoothed(shares, inside, priors.selection.spacing, parameters.smoothness, progress.silent())
        own = np.zeros(inside.shape, bool)
        own[boxes.relative(tile, box)] = True
        shares = shares[:, own[inside]]
        result.outputs[tile][mask[tile]] = local[shares.argmax(axis=0)]
        result.confidence[tile][mask[tile]] = shares.max(axis=0)
        result.expected[local] += shares.sum(axis=1, dtype=float)
        for output, row in zip(local, shares, strict=True):
            if posteriors is not None and output:
                posteriors[output - 1][tile][mask[tile]] = row
    return result


def _posteriors(
    priors: Priors, model: Model, box: Box, outputs: list[int], weight: float, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs that may occur in `box`, rising from 0, and their posteriors at its selected voxels."""
    inside, mixture, channels = priors.selection.mask[box], model.mixture, (slice(None), *box)
    rows = {}
    for group in sorted(set(mixture.groups)):
        if boxes.overlap(priors.maps[group].box, box):
            priors.maps[group].add_to(array := np.zeros(inside.shape, np.float32), box)
            rows[group] = array[inside]
    if not rows:
        return np.zeros(1, int), np.ones((1, np.count_nonzero(inside)), np.float32)
    values = priors.selection.array[channels]
    values = np.array(
        [row[inside] for row in (values if model.bias_field is None else values / model.bias_field[channels])]
    )
    kept = np.isin(mixture.groups, list(rows))
    groups = np.array(mixture.groups)[kept]
    nearby = replace(
        mixture,
        weights=mixture.weights[kept],
        means=mixture.means[kept],
        covariances=mixture.covariances[kept],
        groups=tuple(np.searchsorted(list(rows), groups).tolist()),
    )
    found = nearby.posteriors(values, np.array(list(rows.values())) ** weight, progress)
    targets = np.take(outputs, groups).tolist()
    local = np.unique([0, *targets, outputs[-1]])
    shares = np.zeros((len(local), values.shape[1]), np.float32)
    for target, row in zip(targets, found, strict=False):
        shares[np.searchsorted(local, target)] += row
    if mixture.outlier_density:  # what fits no class is background as far as the priors expect background there
        unlabelled = sum(row for group, row in rows.items() if not outputs[group])
        shares[0] += found[-1] * unlabelled
        shares[-1] += found[-1] * np.maximum(1 - unlabelled, 0)
    return local, shares.clip(0, 1, out=shares)


def _smoothed(
    shares: np.ndarray, inside: np.ndarray, spacing: np.ndarray, smoothness: float, progress: Progress
) -> np.ndarray:
    """The posteriors given the labels that a Potts field finds for each voxel's neighbours."""
    costs = np.zeros((len(shares), *inside.shape), np.float32)
    for cost, row in zip(costs, shares, strict=True):
        cost[inside] = -np.log(np.maximum(row, _LEAST))
    solver = SolverParameters(smoothness, solver="icm", sweeps=_SWEEPS)
    labels = label_voxels(costs, spacing, solver, inside=inside, progress=progress).labels
    faces = (np.array(inside.shape) > 1) / spacing
    for index, cost in enumerate(costs):
        holds = inside & (labels == index)
        for axis, face in enumerate(faces / (faces.max() or 1)):
            along, pull = np.moveaxis(cost, axis, 0), np.moveaxis(holds, axis, 0) * np.float32(smoothness * face)
            along[1:] -= pull[:-1]
            along[:-1] -= pull[1:]
        shares[index] = np.where(shares[index] > 0, cost[inside], np.inf)
    shares = np.exp(shares.min(axis=0) - shares)
    return shares / shares.sum(axis=0)
