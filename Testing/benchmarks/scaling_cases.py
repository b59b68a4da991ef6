"""Generated jobs of several sizes: a ball of random cells, which each case shows through a warp of its own."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, spatial

_FIELD_OF_VIEW = np.array([64.0, 80.0, 72.0])  # mm along z, y and x
_CELLS = 100
_STROKE_SLICES = 3


@dataclass(frozen=True)
class Size:
    """`shape` is (z, y, x). The field of view is always the same."""

    shape: tuple[int, int, int] = (36, 45, 40)
    labels: int = 3
    atlases: int = 3


def write_job(size: Size, folder: Path) -> None:
    """Write `scan.nii`, its `truth.nii` and `strokes.nii`, and the `cases` with their images and labels."""
    spacing = _FIELD_OF_VIEW / size.shape
    for name in ("images", "labels"):
        (folder / "cases" / name).mkdir(parents=True)

    def write(voxels: np.ndarray, name: str) -> None:
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing(spacing[::-1].tolist())
        sitk.WriteImage(image, folder / f"{name}.nii")

    for number in range(size.atlases + 1):
        image, labels = _case(size, spacing, np.random.default_rng([1, number]))
        write(image, f"cases/images/{number}" if number else "scan")
        write(labels, f"cases/labels/{number}" if number else "truth")
        if not number:
            write(_strokes(labels), "strokes")


def _case(size: Size, spacing: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    anatomy = np.random.default_rng(0)
    centres = anatomy.normal(size=(_CELLS, 3))
    centres *= (anatomy.uniform(0.05, 1, _CELLS) ** (1 / 3) / np.linalg.norm(centres, axis=1))[:, None]
    centres[:3] = (0, 0, 0), (0, 0.3, 0.3), (0, -0.3, -0.3)  # the middle slice shows the first labels
    brightness = np.append(1.0, anatomy.uniform(0.2, 0.8, _CELLS - 1))

    points = (np.moveaxis(np.indices(size.shape), 0, -1) - (np.array(size.shape) - 1) / 2) * spacing
    points /= 0.42 * _FIELD_OF_VIEW
    moves = points @ random.normal(0, 0.03, (3, 3)) + random.normal(0, 0.03, 3)
    moves += np.sin(points @ random.normal(0, 2, (3, 4)) + random.uniform(0, 7, 4)) @ random.normal(0, 0.02, (4, 3))
    points += moves * (np.array(size.shape) > 1)
    inside = np.linalg.norm(points, axis=-1) < 1
    cells = np.zeros(size.shape, np.uint8)
    cells[inside] = spatial.KDTree(centres).query(points[inside])[1] + 1
    image = ndimage.gaussian_filter(np.append(0, brightness)[cells], 0.6) + random.normal(0, 0.04, size.shape)
    return np.abs(1000 * image).astype(np.int16), cells * (cells <= size.labels)


def _strokes(labels: np.ndarray) -> np.ndarray:
    """The inner parts of each label and of the background, on a few slices."""
    strokes = np.zeros_like(labels)
    for z in len(labels) * np.arange(1, _STROKE_SLICES + 1) // (_STROKE_SLICES + 1):
        inner = ndimage.minimum_filter(labels[z], 3) == ndimage.maximum_filter(labels[z], 3)
        strokes[z] = (labels[z] + 1) * inner
    return strokes
