"""Non-local means beside scikit-image's fast mode, on the middle of a brain template with added noise."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.child import Clock
from benchmarks.methods import Arrays, Comparison


def noisy_brain(size: int, noise: float, data: Path) -> Arrays:
    """A cube of `size` voxels scaled to 0..1, with Gaussian noise of deviation `noise`."""
    whole = sitk.GetArrayFromImage(sitk.ReadImage(next((data / "icbm152").glob("*t1*")), sitk.sitkFloat32))
    clean = whole[tuple(slice((length - size) // 2, (length + size) // 2) for length in whole.shape)] / whole.max()
    noisy = clean + np.random.default_rng(0).normal(0, noise, clean.shape).astype(np.float32)
    return {"clean": clean, "noisy": noisy, "noise": np.array(noise)}


def product(inputs: Arrays, clock: Clock) -> Arrays:
    """The defaults, which include estimating the noise."""
    from priorseg.filters import DenoiseParameters, denoise

    image = sitk.GetImageFromArray(inputs["noisy"])
    with clock:
        result = denoise(image, DenoiseParameters())
    return {"denoised": sitk.GetArrayFromImage(result)}


def peer(inputs: Arrays, clock: Clock) -> Arrays:
    """Given the true noise level."""
    from skimage.restoration import denoise_nl_means

    noise = float(inputs["noise"])
    with clock:
        result = denoise_nl_means(inputs["noisy"], patch_size=3, patch_distance=3, h=0.8 * noise, sigma=noise)
    return {"denoised": result}


def psnr(inputs: Arrays, outputs: Arrays) -> dict[str, float | str]:
    """Against the clean image."""
    return {"PSNR": f"{-10 * np.log10(np.mean((outputs['denoised'] - inputs['clean']) ** 2)):.2f} dB"}


COMPARISONS = {
    "denoise": Comparison(
        "Non-local means, 100³, 5% noise", partial(noisy_brain, 100, 0.05), product, psnr, peer, "scikit-image"
    ),
}
