"""The change between an image as it is stored and the same voxels in its frame."""

from __future__ import annotations

import itertools

import numpy as np
import SimpleITK as sitk

from priorseg.sampling.grid import Grid


class Frame:
    """The geometry of one image. `to_patient` is the 4x4 matrix from the frame to LPS.

    The flat axis of a 2D image becomes z, whichever way the image faces.
    """

    def __init__(self, image: sitk.Image) -> None:
        self._geometry = image.GetOrigin(), image.GetSpacing(), image.GetDirection()
        self._stored_shape = image.GetSize()[::-1]
        shape, spacing = np.array(self._stored_shape), np.array(image.GetSpacing()[::-1])
        stored_axes = np.reshape(image.GetDirection(), (3, 3))[:, ::-1]  # a column for each array axis
        order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(stored_axes[[2, 1, 0], axes]).sum())
        signs = np.where(stored_axes[[2, 1, 0], order] < 0, -1, 1)
        flat_first = np.argsort(shape[list(order)] > 1, kind="stable")
        self._order, signs = np.array(order)[flat_first], signs[flat_first]
        self._flips = tuple(slice(None, None, int(sign)) for sign in signs)

        shape, spacing, axes = shape[self._order], spacing[self._order], stored_axes[:, self._order]
        self.grid = Grid(tuple(shape.tolist()), spacing, np.zeros(3))
        self.to_patient = np.eye(4)
        self.to_patient[:3, :3] = axes * signs
        self.to_patient[:3, 3] = image.GetOrigin() + axes @ ((signs < 0) * (shape - 1) * spacing)

    def view(self, image: sitk.Image) -> np.ndarray:
        """A read-only view of an image on this grid, shape (channels, z, y, x). The image must outlive it."""
        array = sitk.GetArrayViewFromImage(image).reshape(*self._stored_shape, -1)
        return array.transpose(3, *self._order)[(slice(None), *self._flips)]

    def image(self, array: np.ndarray) -> sitk.Image:
        """The image of an array of shape (z, y, x) or (z, y, x, components) in this frame."""
        stored = array[self._flips].transpose(*np.argsort(self._order), *range(3, array.ndim))
        image = sitk.GetImageFromArray(np.ascontiguousarray(stored), isVector=array.ndim == 4)
        origin, spacing, direction = self._geometry
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image
