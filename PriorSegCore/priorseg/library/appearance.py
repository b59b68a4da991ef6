"""How a structure looks in a scan, beside how it looks in the atlases that lie over that scan.

Arrays have a row for the scan and then one for each atlas. They lie on a grid of cells, as in `Witnesses`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorseg.library.edge_kernels import sum_along_outline
from priorseg.sampling import Grid, isotropic_blur

FINE, COARSE = 1.0, 3.0  # variances in cells squared, of the blurs that part the bands of detail
_QUANTILES = np.linspace(0, 1, 17)
_SAMPLES = 4000  # cells that quantiles are taken from
_NEAR, _ON_THE_RIM = 0.03, 0.04  # of the highest value of the twice blurred mask, and of the rim
_TYPICAL_SPREAD = 0.05  # of profiles; two or three cases may be more alike by chance


class Look(NamedTuple):
    """Each figure but the last is 0 or 1 where the scan is like a typical atlas. The defaults are for nothing to see.

    Attributes
    ----------
    alignment
        The share of the image's gradient on the outline that points across it, less that share in an atlas.
    detail
        The logarithm of how much fine detail there is along the outline, as a share of that in an atlas.
    strength
        How much of the atlases' mean detail there the scan shows, as a share of what an atlas does.
    strangeness
        The logarithm of how far its profile is from the atlases' mean, in units of how far theirs are. A profile has
        the mean intensity in five shells, from the core to the surroundings.
    contrast
        How much of the mean profile the scan shows.
    thickness
        The logarithm of its volume over its surface, in cells.
    """

    alignment: float = -0.15
    detail: float = 0.0
    strength: float = 0.0
    strangeness: float = 2.0
    contrast: float = 0.0
    thickness: float = 0.0


def look_of(images: np.ndarray, smooth: np.ndarray, masks: np.ndarray, grid: Grid) -> Look:
    """That of the first of the soft `masks`.

    `smooth` are the `images` with a `FINE` blur. The scan's row in both is written over.
    """
    soft = isotropic_blur(masks, grid, FINE).clip(0, 1)
    rim, softer = soft[0] * (1 - soft[0]), isotropic_blur(soft, grid, COARSE)
    if not (on_rim := rim > _ON_THE_RIM * rim.max()).any():
        return Look()
    images[0] = with_the_atlases_histogram(images, softer[0] > _NEAR * softer[0].max())
    smooth[0] = isotropic_blur(images[0], grid, FINE)

    scales = grid.axes * grid.finest / grid.spacing
    areas, across, whole = np.array([sum_along_outline(*pair, scales) for pair in zip(images, masks, strict=True)]).T
    alignments = across / np.maximum(whole, 1e-9)
    detail = ((images[:, :, on_rim] - smooth[:, :, on_rim]) * np.sqrt(rim[on_rim])).reshape(len(images), -1)
    amounts = np.linalg.norm(detail, axis=1) + 1e-9
    profiles = _profiles(images, smooth, masks, soft, softer)
    own, mean = profiles[0], profiles[1:].mean(axis=0)
    usual_distance = np.sqrt(profiles[1:].var(axis=0, ddof=min(len(profiles) - 2, 1)).mean())
    return Look(
        alignment=float(alignments[0] - np.median(alignments[1:])),
        detail=float(np.log(amounts[0] / np.median(amounts[1:]))),
        strength=match_with_mean(detail)[1],
        strangeness=float(np.log(np.sqrt(np.mean((own - mean) ** 2)) / (usual_distance + _TYPICAL_SPREAD) + 0.5)),
        contrast=float(own @ mean / (mean @ mean + 1e-3)),
        thickness=float(np.log(masks[0].sum() / max(areas[0], 1e-3))),
    )


def match_with_mean(rows: np.ndarray) -> tuple[float, float]:
    """The correlation of the first row with the mean of all but one of the others, and its regression on that mean.

    The regression is a share of that of the row which is left out.
    """
    products, count = (rows @ rows.T).astype(float), len(rows) - 1
    means = np.c_[np.zeros(count), (1 - np.eye(count)) / (count - 1) if count > 1 else 1]
    shared = means @ products
    own = np.einsum("ij,ij->i", shared, means) + 1e-12
    of_first, of_others = shared[:, 0], np.diag(shared[:, 1:])
    return (
        float(np.mean(of_first / np.sqrt(own * (products[0, 0] + 1e-12)))),
        float(np.mean(of_first / own) / max(np.median(of_others / own), 0.1)),
    )


def with_the_atlases_histogram(images: np.ndarray, is_near: np.ndarray) -> np.ndarray:
    """The scan's channels after histogram matching. Another scanner changes the tissues' contrasts, not their order."""
    cells = np.flatnonzero(is_near)
    values = images.reshape(*images.shape[:2], -1)[:, :, cells[:: len(cells) // _SAMPLES + 1]]
    knots = np.sort(values)[:, :, np.rint(_QUANTILES * (values.shape[2] - 1)).astype(int)]
    curves = zip(images[0], knots[0] + 1e-6 * _QUANTILES, knots[1:].mean(axis=0), strict=True)
    return np.array([np.interp(channel, own, usual) for channel, own, usual in curves], np.float32)


def _profiles(
    images: np.ndarray, smooth: np.ndarray, masks: np.ndarray, soft: np.ndarray, softer: np.ndarray
) -> np.ndarray:
    """Each image's mean in five shells of its own mask, in units of the contrast there that is not noise."""
    rim = soft * (1 - soft)
    outside = np.square(1 - soft)
    shells = [masks * np.square(np.square(softer)), masks * rim, np.square(np.square(rim)), (1 - masks) * rim]
    weights = np.stack([*shells, np.square(outside) * softer], axis=1).reshape(len(masks), 5, -1)
    weights /= weights.sum(axis=2, keepdims=True) + np.float32(1e-12)
    images, smooth = (own.reshape(*own.shape[:2], -1) for own in (images, smooth))
    means, overall = images @ weights.swapaxes(1, 2), weights.mean(axis=1)[:, :, None]
    variances = np.abs(np.square(smooth) @ overall - np.square(smooth @ overall)) + 1e-6
    profiles = (means - means.mean(axis=2, keepdims=True)) / np.sqrt(variances + means.var(axis=2, keepdims=True))
    return profiles.reshape(len(profiles), -1).astype(float)
