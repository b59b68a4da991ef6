"""Non-local means beside scikit-image's fast mode, on the middle of a brain template with added noise."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.child import Clock
from benchmarks.methods import Arrays, Comparison

_PEER_BANDWIDTHS = (0.4, 0.5, 0.6, 0.7, 0.8, 1.0)  # in noise levels


def noisy_brain(shape: tuple[int, ...], noise: float, data: Path) -> Arrays:
    """A box of this `shape`, scaled to 0..1, with Gaussian noise of deviation `noise`."""
    whole = sitk.GetArrayFromImage(sitk.ReadImage(data / "icbm152/t1.nii.gz", sitk.sitkFloat32))
    box = tuple(
        slice((length - size) // 2, (length + size) // 2) for length, size in zip(whole.shape, shape, strict=True)
    )
    clean = whole[box] / whole.max()
    noisy = clean + np.random.default_rng(0).normal(0, noise, clean.shape).astype(np.float32)
    return {"clean": clean, "noisy": noisy, "noise": np.array(noise)}


def product(inputs: Arrays, clock: Clock, search_radius: float = 0) -> Arrays:
    """The defaults, which include estimating the noise."""
    from priorseg.filters import DenoiseParameters, denoise

    image = sitk.GetImageFromArray(inputs["noisy"])
    with clock:
        result = denoise(image, DenoiseParameters(search_radius=search_radius))
    return {"denoised": sitk.GetArrayFromImage(result)}


def peer(inputs: Arrays, clock: Clock) -> Arrays:
    """Given the true noise level, and the bandwidth that does best against the clean image in a central sample."""
    from skimage.restoration import denoise_nl_means

    clean, noisy, noise = inputs["clean"].squeeze(), inputs["noisy"].squeeze(), float(inputs["noise"])
    patch, distance, half = (3, 3, 18) if noisy.ndim == 3 else (5, 5, 90)
    run = partial(denoise_nl_means, patch_size=patch, patch_distance=distance, sigma=noise)
    sample = tuple(slice(length // 2 - half, length // 2 + half) for length in noisy.shape)
    best = min(_PEER_BANDWIDTHS, key=lambda h: np.mean((run(noisy[sample], h=h * noise) - clean[sample]) ** 2))
    with clock:
        result = run(noisy, h=best * noise)
    return {"denoised": result}


def psnr(inputs: Arrays, outputs: Arrays) -> dict[str, float | str]:
    """Against the clean image."""
    return {"PSNR": f"{-10 * np.log10(np.mean((outputs['denoised'] - inputs['clean']) ** 2)):.2f} dB"}


def _job(size: str, shape: tuple[int, ...], noise: float, search_radius: float = 0) -> Comparison:
    title = f"Non-local means, {size}, {noise:.0%} noise" + (", the peer's search window" if search_radius else "")
    ours = partial(product, search_radius=search_radius)
    return Comparison(title, partial(noisy_brain, shape, noise), ours, psnr, peer, "scikit-image")


COMPARISONS = {
    "denoise": _job("100³", (100, 100, 100), 0.05),
    "denoise-same-window": _job("100³", (100, 100, 100), 0.05, search_radius=3),
    "denoise-low-noise": _job("64³", (64, 64, 64), 0.02),
    "denoise-high-noise": _job("150 x 180 x 150", (150, 180, 150), 0.15),
    "denoise-2d": _job("one slice of 220 x 190", (1, 220, 190), 0.05),
}
