"""A scan on the scale of the contrast along one structure's border."""

from __future__ import annotations

import numpy as np

from priorseg.sampling.grid import Box

_RANGE = (2, 98)  # the percentiles along the border that become -2 and 2
_CLIP = 3.0


class ScaledScan:
    """Scales a box at a time, since all structures' boxes together may be many times the scan.

    `voxels` has the shape (channels, z, y, x), and `border` a row of indices for each voxel near an outline.
    """

    def __init__(self, voxels: np.ndarray, border: np.ndarray) -> None:
        self._voxels = voxels
        self.shape: tuple[int, ...] = voxels.shape[1:]
        self.channels = len(voxels)
        finite = [own[np.isfinite(own)] for own in voxels[:, *border.T].astype(float)]
        low, high = np.array([np.percentile(own, _RANGE) if len(own) else (0, 0) for own in finite]).T
        self._middle = ((low + high) / 2).reshape(-1, 1, 1, 1)
        self._factor = (4 / np.where(high > low, high - low, np.inf)).reshape(-1, 1, 1, 1)

    def __getitem__(self, box: Box) -> np.ndarray:
        """Contiguous float32, of shape (channels, z, y, x). A voxel without a value becomes 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            out = ((self._voxels[:, *box] - self._middle) * self._factor).astype(np.float32, order="C")
        np.clip(out, -_CLIP, _CLIP, out=out)
        if self._voxels.dtype.kind == "f":
            out[np.isnan(out)] = 0
        return out

    def plane(self, axis: int, index: int, window: Box) -> np.ndarray:
        """Part of a plane across `axis`, of shape (channels, rows, columns)."""
        return self[(*window[:axis], slice(index, index + 1), *window[axis:])].squeeze(axis + 1)
