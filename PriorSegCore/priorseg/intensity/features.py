"""What k-means knows about each voxel."""

from __future__ import annotations

import numpy as np

from priorseg.errors import InputError
from priorseg.intensity import samples
from priorseg.intensity.parameters import KMeansParameters
from priorseg.progress import SILENT, Progress
from priorseg.selection import MAX_VALUES, Selection

_UNLIKE = 10.0  # channels whose spreads differ by more are taken to be in different units
_WAVELET_LEVELS = 2
_RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])  # sRGB, D65


def features(
    selection: Selection, parameters: KMeansParameters, progress: Progress = SILENT
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The chosen features, float32 of shape (features, count), and notes for the user.

    Each further kind of feature is scaled to the total variance of the first, so that all count alike.
    """
    axes = sum(length > 1 for length in selection.mask.shape)
    per_channel = 1 + parameters.gradient + parameters.wavelet * _WAVELET_LEVELS * axes
    if per_channel * selection.values.size > MAX_VALUES:
        raise InputError(f"these features are past the limit of {MAX_VALUES:,} values; use a mask or a region")
    gains, notes = _gains(selection.values, parameters)
    kinds = []
    if parameters.features == "intensity":
        kinds.append(selection.values * gains if notes else selection.values)
    elif parameters.features == "colour":
        kinds.append(cielab(selection.values))
    elif parameters.features == "time-series":
        if len(selection.values) < 2:
            raise InputError("a time series needs a channel for each time, but the image has only one")
        kinds.append(selection.values - selection.values.mean(axis=0))
    for wanted, measure in ((parameters.gradient, gradient), (parameters.wavelet, wavelet_energies)):
        if wanted:
            width = parameters.feature_scale or _voxel_width(selection)
            rows = []
            for index, (channel, gain) in enumerate(zip(selection.array, gains, strict=True)):
                progress.update(index / len(gains), "Measuring features")
                rows += measure(channel * gain, selection, width, progress)
            kinds.append(np.array(rows, np.float32).reshape(-1, selection.count))
    if not kinds:
        raise InputError("no feature is chosen; with the features 'none', turn on the gradient or the wavelet")
    if len(kinds) == 1:
        return kinds[0], notes
    sizes = [float(np.linalg.norm(_varying_spreads(kind))) for kind in kinds]
    return np.concatenate([kind * (sizes[0] / (size or 1)) for kind, size in zip(kinds, sizes, strict=True)]), notes


def cielab(rgb: np.ndarray) -> np.ndarray:
    """CIELAB from sRGB values of shape (3, count), or (4, count) with an opacity, which is ignored.

    White is 1 or 255, whichever first reaches the largest value, or else that value.
    """
    if len(rgb) not in (3, 4):
        raise InputError(f"colour needs red, green and blue channels, but the image has {len(rgb)}")
    largest = float(rgb[:3].max())
    shares = np.maximum(rgb[:3], 0) / np.float32(1 if largest <= 1 else max(largest, 255))
    linear = np.where(shares > 0.04045, ((shares + 0.055) / 1.055) ** 2.4, shares / 12.92)
    xyz = np.einsum("ab,bn->an", (_RGB_TO_XYZ / _RGB_TO_XYZ.sum(axis=1, keepdims=True)).astype(np.float32), linear)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (841 / 108) + 4 / 29)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def gradient(array: np.ndarray, selection: Selection, width: float, progress: Progress = SILENT) -> list[np.ndarray]:
    """The length of the gradient of `array`, per mm, after a Gaussian blur of `width` mm."""
    smooth = _blurred(array, selection, width, progress)
    length = np.zeros(selection.count, np.float32)
    for axis in np.flatnonzero(np.array(array.shape) > 1):
        progress.check()
        np.hypot(length, selection.gather(np.gradient(smooth, float(selection.spacing[axis]), axis=axis)), out=length)
    return [length]


def wavelet_energies(
    array: np.ndarray, selection: Selection, width: float, progress: Progress = SILENT
) -> list[np.ndarray]:
    """The local mean size of undecimated Haar details along each axis, across `width` mm and across twice that."""
    energies = []
    for level in range(_WAVELET_LEVELS):
        reach, coarser = width * 2**level, array
        for axis in np.flatnonzero(np.array(array.shape) > 1):
            step = max(round(reach / selection.spacing[axis]), 1)
            # Levels lean in opposite directions, so that together they do not shift the image.
            partners = np.clip(np.arange(array.shape[axis]) + step * (-1) ** level, 0, array.shape[axis] - 1)
            paired = selection.mask.take(partners, axis)
            detail = np.abs(array.take(partners, axis) - array) * paired
            energies.append(selection.gather(_blurred(detail, selection, 2 * reach, progress)))
            coarser = np.where(paired, (coarser + coarser.take(partners, axis)) / 2, coarser)
        array = coarser
    return energies


def _blurred(array: np.ndarray, selection: Selection, width: float, progress: Progress) -> np.ndarray:
    """A Gaussian blur of the selected voxels alone, so that the mask's outline is no edge."""
    from scipy.ndimage import gaussian_filter1d

    whole = selection.count == selection.mask.size
    parts = [array] if whole else [array * selection.mask, selection.mask.astype(np.float32)]
    for index in range(len(parts)):
        for axis in np.flatnonzero(np.array(array.shape) > 1):
            progress.check()
            deviation = width / selection.spacing[axis]
            radius = min(int(np.ceil(3 * deviation)), array.shape[axis])
            parts[index] = gaussian_filter1d(parts[index], deviation, axis, mode="nearest", radius=radius)
    return parts[0] if whole else np.divide(parts[0], parts[1], out=array.copy(), where=parts[1] > 0)


def _voxel_width(selection: Selection) -> float:
    return float(selection.spacing[np.array(selection.mask.shape) > 1].min(initial=selection.spacing.max()))


def _varying_spreads(values: np.ndarray) -> np.ndarray:
    return samples.spreads(values)[values.max(axis=1) > values.min(axis=1)]


def _gains(values: np.ndarray, parameters: KMeansParameters) -> tuple[np.ndarray, tuple[str, ...]]:
    """What each channel is multiplied by, shape (channels, 1), and a note unless that is 1."""
    if len(values) > 1 and parameters.scaling != "none" and parameters.features in ("intensity", "none"):
        spreads = _varying_spreads(values)
        if parameters.scaling == "equal" or spreads.max(initial=0) > _UNLIKE * spreads.min(initial=np.inf):
            return (1 / samples.spreads(values)[:, None]).astype(np.float32), (
                "each channel was divided by its spread",
            )
    return np.ones((len(values), 1), np.float32), ()
