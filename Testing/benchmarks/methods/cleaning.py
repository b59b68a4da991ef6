"""Cleaning a brain's hundred labels, beside scikit-image where it has the same operation."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.child import Clock
from benchmarks.methods import Arrays, Comparison

RADIUS = 3  # mm, and voxels
SIZE = 50  # mm3, and voxels


def brain(kind: str, data: Path) -> Arrays:
    """The first library case's "labels" or "images"."""
    return {"voxels": sitk.GetArrayFromImage(sitk.ReadImage(min((data / "brain/library" / kind).glob("*.nii.gz"))))}


def large_ct(data: Path) -> Arrays:
    """The abdominal CT's labels, enlarged to 512 x 512 x 300."""
    small, shape = sitk.ReadImage(min((data / "abdomen-ct/labels").iterdir())), (300, 512, 512)
    voxels = sitk.GetArrayFromImage(small)
    places = np.ix_(*(np.arange(new) * old // new for new, old in zip(shape, voxels.shape, strict=True)))
    return {"voxels": voxels[places], "spacing": np.multiply(small.GetSpacing(), small.GetSize()) / shape[::-1]}


def product(operation: str, inputs: Arrays, clock: Clock) -> Arrays:
    """One operation on all labels."""
    from priorseg.filters import CleanParameters, clean
    from priorseg.io import segmentation_from_labels

    image = sitk.GetImageFromArray(inputs["voxels"])
    image.SetSpacing(inputs.get("spacing", np.ones(3)).tolist())
    segmentation = segmentation_from_labels(image)
    with clock:
        result = clean(segmentation, CleanParameters(operation, RADIUS, SIZE))
    return {"voxels": sitk.GetArrayFromImage(result.layers[0])}


def peer_dilation(inputs: Arrays, clock: Clock) -> Arrays:
    """Every label at once, by a distance map."""
    from skimage.segmentation import expand_labels

    with clock:
        result = expand_labels(inputs["voxels"], RADIUS)
    return {"voxels": result}


def peer_islands(inputs: Arrays, clock: Clock) -> Arrays:
    """Every label at once, by connected components."""
    from skimage.measure import label

    with clock:
        pieces = label(inputs["voxels"])
        result = inputs["voxels"] * (np.bincount(pieces.ravel()) >= SIZE)[pieces]
    return {"voxels": result}


def grey_opening(inputs: Arrays, clock: Clock) -> Arrays:
    """Of the scan."""
    from priorseg.filters import MorphologyParameters, grey_morphology

    image = sitk.GetImageFromArray(inputs["voxels"])
    with clock:
        result = grey_morphology(image, MorphologyParameters("open", RADIUS))
    return {"voxels": sitk.GetArrayFromImage(result)}


def peer_grey_opening(inputs: Arrays, clock: Clock) -> Arrays:
    """With the same ball."""
    from skimage.morphology import ball, opening

    with clock:
        result = opening(inputs["voxels"], ball(RADIUS), mode="ignore")
    return {"voxels": result}


def changed(inputs: Arrays, outputs: Arrays) -> dict[str, float | str]:
    """Equal counts show that both sides did the same job."""
    return {"voxels changed": np.count_nonzero(inputs["voxels"] != outputs["voxels"])}


COMPARISONS = {
    operation: Comparison(
        f"{title}, 99 brain labels",
        partial(brain, "labels"),
        partial(product, operation),
        changed,
        peer,
        "scikit-image",
    )
    for operation, title, peer in (
        ("dilate", f"Dilation by {RADIUS} mm", peer_dilation),
        ("open", f"Opening by {RADIUS} mm", None),
        ("close", f"Closing by {RADIUS} mm", None),
        ("remove-islands", f"Islands under {SIZE} mm³", peer_islands),
        ("fill-holes", f"Holes under {SIZE} mm³", None),
    )
} | {
    "close-ct": Comparison(
        f"Closing by {RADIUS} mm, 61 labels on 512 x 512 x 300", large_ct, partial(product, "close"), changed
    ),
    "grey-open": Comparison(
        f"Grey opening by {RADIUS} mm, one brain",
        partial(brain, "images"),
        grey_opening,
        changed,
        peer_grey_opening,
        "scikit-image",
    ),
}
