"""Smooth the vote for each structure at a scale that suits its thickness."""

from __future__ import annotations

import numpy as np

from priorseg.fusion.stack import AtlasStack, FusedLabels
from priorseg.progress import SILENT, Progress
from priorseg.sampling import Grid, blur
from priorseg.sampling.grid import MIN_LENGTH, bounding_box, widened_box
from priorseg.sampling.label_kernels import ABSTAIN

_SIGMA = 0.25  # of a structure's ratio of volume to surface; a ball then loses under 2% of its volume
_LEAST_SIGMA, _MOST_SIGMA = 0.5, 3.0  # voxels; less changes nothing, and more wears a thick organ's edges away


def smoothing_sigmas(stack: AtlasStack) -> np.ndarray:
    """For each class, the width in millimetres that suits its thickness in the best atlas."""
    sigmas = np.zeros(stack.classes)
    thickness = volume_to_surface(np.where(stack.labels[0] == ABSTAIN, np.uint16(0), stack.labels[0]), stack.grid)
    sigmas[: len(thickness)] = np.minimum(_SIGMA * thickness, _MOST_SIGMA * stack.grid.finest)
    return sigmas


def smooth_structures(fused: FusedLabels, sigmas: np.ndarray, grid: Grid, progress: Progress = SILENT) -> FusedLabels:
    """Blur each thick structure's share of the vote, and give it the voxels where that is still above a half.

    A voxel that it loses goes to the runner-up there. Thin structures are not blurred, and none loses
    anything to the blur of a thicker one.
    """
    if fused.runners_up is None:
        return fused
    second, second_share = fused.runners_up
    is_thick = sigmas >= _LEAST_SIGMA * grid.finest
    rank = np.r_[np.inf, sigmas[1:]]  # a class gives way only to a thinner one, and the background to any
    labels = fused.labels.copy()
    for number in np.flatnonzero(is_thick[1:]) + 1:
        progress.check()
        if (box := bounding_box(fused.labels == number)) is None:
            continue
        box = widened_box(box, np.ceil(2 * sigmas[number] / grid.spacing).astype(int).tolist(), labels.shape)
        leads, follows = fused.labels[box] == number, second[box] == number
        lead = fused.confidence[box] / np.maximum(fused.confidence[box] + second_share[box], np.float32(1e-6))
        share = np.where(leads, lead, (1 - lead) * follows)
        holds = blur(share[None], grid.axes * (sigmas[number] / grid.spacing) ** 2)[0] > 0.5
        np.copyto(labels[box], second[box], where=(labels[box] == number) & ~holds & (second_share[box] > 0))
        labels[box][holds & follows & (rank >= sigmas[number])[fused.labels[box]]] = number
    changed = np.flatnonzero(labels != fused.labels)
    return fused.overruled(changed, labels.flat[changed])


def volume_to_surface(labels: np.ndarray, grid: Grid) -> np.ndarray:
    """Each class's volume over the area of its voxels' outer faces, in millimetres. That is 2/9 of a ball's radius."""
    long_axes = np.flatnonzero(np.array(grid.shape) >= MIN_LENGTH)
    padded = np.pad(labels, [(int(axis in long_axes),) * 2 for axis in range(3)])
    volumes = np.bincount(labels.ravel())
    areas = np.zeros(len(volumes))
    for axis in long_axes:
        along = np.moveaxis(padded, axis, 0)
        faces = along[1:] != along[:-1]
        for side in (along[1:], along[:-1]):
            areas += np.bincount(side[faces], minlength=len(volumes)) / grid.spacing[axis]
    return volumes / np.maximum(areas, 1e-9)
