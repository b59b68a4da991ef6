"""Graph cuts beside PyMaxflow, and a whole random field on a large CT.

The cuts start from the same costs: Gaussian classes on 7.2 M voxels of a brain template with added noise. Both sides'
labels are scored here, by one energy.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.methods import Comparison

SMOOTHNESS = 1.0
TISSUE_SPREAD = 0.1  # of white matter's brightness, like the means and the noise
MEANS = {2: (0.1, 0.85), 3: (0.0, 0.7, 1.0)}
WHOLE, SMALL = (181, 217, 183), (100, 100, 100)


def brain_costs(shape, classes, noise, data):
    import SimpleITK as sitk

    whole = sitk.GetArrayFromImage(sitk.ReadImage(data / "icbm152" / "t1.nii.gz", sitk.sitkFloat32))
    image = whole[tuple(slice((a - b) // 2, (a + b) // 2) for a, b in zip(whole.shape, shape, strict=True))]
    image = image / np.percentile(whole[whole > 0], 90) + np.random.default_rng(0).normal(0, noise, shape)
    variance = noise**2 + TISSUE_SPREAD**2
    return {"costs": np.array([(image - mean) ** 2 / (2 * variance) for mean in MEANS[classes]], np.float32)}


def cut(inputs, clock):
    from priorseg.mrf import SolverParameters, label_voxels

    with clock:
        return {"labels": label_voxels(inputs["costs"], (1, 1, 1), SolverParameters(SMOOTHNESS)).labels}


def peer_cut(inputs, clock):
    import maxflow

    costs = inputs["costs"]
    with clock:
        graph = maxflow.Graph[float](costs[0].size, 3 * costs[0].size)
        nodes = graph.add_grid_nodes(costs[0].shape)
        forward = maxflow.vonNeumann_structure(3, directed=True)
        graph.add_grid_edges(nodes, SMOOTHNESS, forward, symmetric=True)
        graph.add_grid_tedges(nodes, costs[1], costs[0])
        graph.maxflow()
        return {"labels": graph.get_grid_segments(nodes).view(np.uint8)}


def peer_expansion(inputs, clock):
    """Two cycles, from the cheapest labels."""
    from maxflow.fastmin import aexpansion_grid

    costs = np.moveaxis(inputs["costs"], 0, -1).astype(float, order="C")
    with clock:
        return {"labels": aexpansion_grid(costs, SMOOTHNESS * (1 - np.eye(costs.shape[-1])), max_cycles=2)}


def energy(inputs, outputs):
    labels = outputs["labels"].astype(np.uint8)
    borders = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in range(3))
    data = np.take_along_axis(inputs["costs"], labels[None], 0).sum(dtype=float)
    return {"energy": f"{data + SMOOTHNESS * borders:.3f}"}


def large_ct(data):
    """The abdominal CT, interpolated to 512 x 512 x 300, with 20 HU of noise."""
    import SimpleITK as sitk

    small, size = sitk.ReadImage(next((data / "abdomen-ct" / "images").iterdir()), sitk.sitkFloat32), (512, 512, 300)
    spacing = np.multiply(small.GetSpacing(), np.subtract(small.GetSize(), 1)) / size
    large = sitk.Resample(
        small, size, sitk.Transform(), sitk.sitkLinear, small.GetOrigin(), spacing.tolist(), small.GetDirection()
    )
    noise = np.random.default_rng(0).standard_normal(size[::-1], np.float32)
    return {"image": (sitk.GetArrayViewFromImage(large) + 20 * noise).astype(np.int16), "spacing": spacing}


def whole_field(inputs, clock):
    import SimpleITK as sitk

    from priorseg.mrf import FieldParameters, mrf

    image = sitk.GetImageFromArray(inputs["image"])
    image.SetSpacing(inputs["spacing"].tolist())
    with clock:
        result = mrf(image, FieldParameters(classes=3))
    return {"energy": result.energy, "from": result.initial_energy}


COMPARISONS = {
    f"{job}{suffix}": Comparison(
        f"{title}, {np.prod(shape) / 1e6:.1f} M voxels, {noise:.0%} noise",
        partial(brain_costs, shape, classes, noise),
        cut,
        energy,
        peer,
        "PyMaxflow",
    )
    for job, title, classes, peer in [
        ("cut", "Two-label cut", 2, peer_cut),
        ("expansion", "Three-label expansion", 3, peer_expansion),
    ]
    for suffix, shape, noise in [("", WHOLE, 0.1), ("-noisy", WHOLE, 0.3), ("-small", SMALL, 0.2)]
} | {
    "field-ct": Comparison(
        "Three-class field, 512 x 512 x 300 CT",
        large_ct,
        whole_field,
        lambda _, outputs: {name: float(value) for name, value in outputs.items()},
    )
}
