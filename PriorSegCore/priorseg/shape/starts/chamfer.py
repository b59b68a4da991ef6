"""Oriented chamfer matching: the poses that put the mean shape nearest to edges that face its own way."""

from __future__ import annotations

import itertools

import numpy as np
import SimpleITK as sitk

from priorseg.progress import Progress
from priorseg.sampling import Volume, blur
from priorseg.shape.starts.poses import Judge

_EDGE_SHARE = 0.7  # of the voxels that are not flat, the steepest
_REACH = 2.5  # steps; farther edges count as equally far
_SCALES = (-0.2, 0.0, 0.2)  # logarithms
_KEPT = 8000  # places in all, for the finer judge to choose from


def chamfer_poses(judge: Judge, field: Volume, progress: Progress) -> np.ndarray:
    """The best places for each of several turns and scales. Every place is tried at once, by Fourier transform."""
    from scipy import fft

    field = field.at(judge.step)
    grid, axes = field.grid, np.flatnonzero(field.grid.axes)
    shape = tuple(
        fft.next_fast_len(int(length), True) for length in grid.shape + grid.axes * judge.size / grid.spacing / 2
    )
    spectra = fft.rfftn(_nearness(field, _REACH * judge.step), shape, axes=(1, 2, 3))
    turns = np.arange(24) * np.pi / 12 if judge.flat else [0.0]
    # Without images, the structure may be the darker or the brighter.
    polarities = [np.ones(1), -np.ones(1)] if judge.rises is None else [judge.rises]
    found, kept = [], _KEPT // (len(turns) * len(_SCALES) * len(polarities))
    for turn, scale, rises in itertools.product(turns, _SCALES, polarities):
        progress.check()
        pose = np.array([0, 0, 0, turn, 0, 0, scale])
        linear = judge.linears(pose[None])[0]
        offsets = np.rint(judge.points @ linear.T / grid.spacing).astype(int) % shape
        slopes = (judge.normals @ linear.T * rises[:, None])[:, axes]
        facing = np.abs(slopes).argmax(axis=1)
        slope = slopes[np.arange(len(slopes)), facing]
        stencil = np.zeros((len(axes), *shape), np.float32)
        np.add.at(stencil, (facing, *offsets.T), slope)
        product = (spectra * fft.rfftn(stencil, axes=(1, 2, 3)).conj()).sum(axis=0)
        scores = fft.irfftn(product, shape)[tuple(map(slice, grid.shape))].ravel()
        best = np.argpartition(-scores, min(kept, len(scores) - 1))[:kept]
        poses = np.tile(pose, (len(best), 1))
        poses[:, :3] = grid.origin + np.column_stack(np.unravel_index(best, grid.shape)) * grid.spacing
        found.append(poses)
    return np.concatenate(found)


def _nearness(field: Volume, reach: float) -> np.ndarray:
    """How much nearer a rising edge is than a falling one along each axis, shape (axes, z, y, x).

    Distances stop at `reach`. Taking their difference keeps clutter, which has edges of both kinds, from attracting.
    """
    grid = field.grid
    slopes = Volume(blur(field.array.mean(axis=0, keepdims=True), grid.axes * 0.5), grid).slopes()[:, 0]
    steepness = np.linalg.norm(slopes, axis=0)
    steep = steepness > np.quantile(steepness[steepness >= 0.02 * steepness.max()], 1 - _EDGE_SHARE)
    nearness = np.zeros_like(slopes)
    for index, axis in enumerate(np.flatnonzero(grid.axes)):
        crest = steep & (steepness >= np.maximum(np.roll(steepness, 1, axis), np.roll(steepness, -1, axis)))
        for sign in 1, -1:
            edges = sitk.GetImageFromArray((crest & (sign * slopes[index] > 0.5 * steepness)).view(np.uint8))
            edges.SetSpacing(grid.spacing[::-1].tolist())
            distance = sitk.SignedMaurerDistanceMap(edges, squaredDistance=False, useImageSpacing=True)
            nearness[index] -= sign * np.clip(sitk.GetArrayViewFromImage(distance), 0, reach)
    return nearness
