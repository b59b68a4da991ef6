"""The consensus of the ten label maps of whole-head-2mm, beside SimpleITK.

The maps are of ten people and are not aligned, so nearly every labelled voxel is disputed: the costliest case.
The time of `combine` includes its probability map, disagreement map and rates.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.child import Clock
from benchmarks.methods import Arrays, Comparison

ITERATIONS = 5
UNDECIDED = 255


def heads(two_labels: bool, data: Path) -> Arrays:
    """The ten maps, or their brain masks."""
    paths = sorted((data / "whole-head-2mm/labels").glob("*.nii.gz"))
    labels = np.stack([sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in paths])
    return {"labels": (labels > 0).astype(np.uint8) if two_labels else labels}


def product(settings: dict[str, str | int], inputs: Arrays, clock: Clock) -> Arrays:
    """With SimpleITK's settings."""
    from priorseg.consensus import ConsensusParameters, combine
    from priorseg.io import segmentation_from_labels

    raters = {str(k): segmentation_from_labels(sitk.GetImageFromArray(own)) for k, own in enumerate(inputs["labels"])}
    parameters = ConsensusParameters(background="image", keep_thin=False, **settings)
    with clock:
        result = combine(raters, parameters)
    return {"labels": sitk.GetArrayFromImage(result.segmentation.layers[0])}


def vote_alone(inputs: Arrays, clock: Clock) -> Arrays:
    """Labels and probabilities from arrays, without matching names and grids or rating the raters."""
    from priorseg.consensus import vote

    with clock:
        result = vote(inputs["labels"].astype(np.uint16))
    return {"labels": result.labels}


def peer(method: str, inputs: Arrays, clock: Clock) -> Arrays:
    """One of SimpleITK's three filters."""
    images = [sitk.GetImageFromArray(own) for own in inputs["labels"]]
    with clock:
        if method == "vote":
            result = sitk.LabelVoting(images, UNDECIDED)
        elif method == "two":
            result = sitk.STAPLE(images) >= 0.5
        else:
            staple = sitk.MultiLabelSTAPLEImageFilter()
            staple.SetLabelForUndecidedPixels(UNDECIDED)
            staple.SetMaximumNumberOfIterations(ITERATIONS)
            result = staple.Execute(images)
    return {"labels": sitk.GetArrayFromImage(result)}


def agreement(inputs: Arrays, outputs: Arrays) -> dict[str, float | str]:
    """How much is labelled, and how many of the raters' votes go to the result where any of them gives a label."""
    result, inside = outputs["labels"], inputs["labels"].any(axis=0)
    return {
        "voxels labelled": np.count_nonzero((result > 0) & (result != UNDECIDED)),
        "votes for the result": f"{(inputs['labels'][:, inside] == result[inside]).mean():.2%}",
    }


def majorities(inputs: Arrays, outputs: Arrays) -> dict[str, float | str]:
    """The voxels without a tie, and how many of them hold the most frequent label."""
    inside = inputs["labels"].any(axis=0)
    labels = inputs["labels"][:, inside]
    votes = np.stack([(labels == own).sum(axis=0) for own in labels])
    clear = (votes == votes.max(axis=0)).sum(axis=0) == votes.max(axis=0)
    right = (labels == outputs["labels"][inside]).sum(axis=0) == votes.max(axis=0)
    return {"untied voxels right": f"{np.count_nonzero(right & clear)} of {np.count_nonzero(clear)}"}


COMPARISONS = {
    "vote": Comparison(
        "Vote, ten maps of 148 labels",
        partial(heads, False),
        partial(product, {"method": "vote"}),
        majorities,
        partial(peer, "vote"),
        "SimpleITK LabelVoting",
    ),
    "vote-alone": Comparison(
        "Vote without rates, the same maps as arrays",
        partial(heads, False),
        vote_alone,
        majorities,
        partial(peer, "vote"),
        "SimpleITK LabelVoting",
    ),
    "staple-two": Comparison(
        "STAPLE, ten maps of two labels",
        partial(heads, True),
        partial(product, {"method": "staple"}),
        agreement,
        partial(peer, "two"),
        "SimpleITK STAPLE",
    ),
    "staple-many": Comparison(
        f"STAPLE, ten maps of 148 labels, {ITERATIONS} iterations",
        partial(heads, False),
        partial(product, {"method": "staple", "iterations": ITERATIONS}),
        agreement,
        partial(peer, "many"),
        "SimpleITK MultiLabelSTAPLE",
    ),
    "shape-average": Comparison(
        "Shape average, ten maps of 148 labels",
        partial(heads, False),
        partial(product, {"method": "shape-average"}),
        agreement,
    ),
}
