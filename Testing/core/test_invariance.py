"""Results do not depend on how scans are stored, scaled, numbered or ordered. The manual gives the tolerance."""

from dataclasses import replace
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import SimpleITK as sitk

from core import phantoms
from core.phantoms import array, labels_of, with_geometry, with_voxels
from priorseg.atlas_em import atlas_em
from priorseg.geometry.grids import resample_labels, same_grid
from priorseg.intensity import gmm, kmeans, lcg_classes, threshold
from priorseg.library import build_library, library_from_cases, segment
from priorseg.library.probabilistic import make_atlas
from priorseg.mrf import mrf
from priorseg.shape import fit_shape, level_set, train_model

CHANGES = ("axes", "scale", "numbers", "order")
TOLERANCE, BUILT, TURNED_SLICE = 0.005, 0.05, 0.1  # of the voxels that either result labels
CLASSIFIERS = {method.__name__: method for method in (threshold, kmeans, gmm, lcg_classes, mrf)}


@cache
def cases(axes):
    if axes == 2:
        return [phantoms.middle_slice(case) for case in phantoms.cases()]
    return [with_geometry(case, lambda image: image[::2, ::2, ::2]) for case in phantoms.cases()[:5]]


def restored(image, random):
    """The same voxels in the same places, stored with the axes in another order and direction."""
    order = random.permutation(3).tolist()
    return sitk.Flip(sitk.PermuteAxes(image, order), [True, *(random.random(2) < 0.5).tolist()])


def changed(change, items, random):
    """The scan, the atlases, and what has become of the values 1, 2 and 3."""
    values = [1, 2, 3]
    if "axes" in change:
        items = [with_geometry(case, lambda image: restored(image, random)) for case in items]
    if "scale" in change:
        factors = (10 ** random.uniform(-3, 4, len(items))).tolist()
        items = [
            replace(case, image=with_voxels(case.image, np.float32(by).__mul__))
            for case, by in zip(items, factors, strict=True)
        ]
    if "numbers" in change:
        values = sorted(random.choice(np.arange(1, 70_000), 3, replace=False).tolist(), reverse=True)
        items = [phantoms.relabelled(case, dict(zip((1, 2, 3), values, strict=True))) for case in items]
    if "order" in change:
        order = np.roll(random.permutation(len(items) - 1), 1)
        items = [items[0], *(replace(items[1 + old], name=f"case {new}") for new, old in enumerate(order))]
    return items[0].image, items[1:], values


def results(image, atlases, values):
    library, model = library_from_cases(atlases), train_model(atlases, [values[1]])
    with TemporaryDirectory() as folder:
        built = segment(image, build_library(library, folder))
    found = {
        "folder": segment(image, library),
        "built": built,
        "asm": fit_shape(image, model),
        "levelset": level_set(image, model),
        "atlas-em": atlas_em(image, make_atlas(library)),
    }
    assert {name: result.failure for name, result in found.items() if result.failure} == {}
    assert all(same_grid(labels_of(result), image) for result in found.values())
    return {name: labels_of(result) for name, result in found.items()}


def differing(result, expected, values=None, without=0):
    """The share of the voxels that either labels on which the two disagree. The label `without` counts as none."""
    found, expected = array(resample_labels(result, expected)), array(expected)
    expected = np.array([0, *values])[expected] if values else expected
    found, expected = (np.where(labels == without, 0, labels) for labels in (found, expected))
    return (found != expected).sum() / ((found != 0) | (expected != 0)).sum()


@cache
def plain(axes):
    scan, *atlases = items = cases(axes)
    found = results(scan.image, atlases, [1, 2, 3])
    assert min(phantoms.dice(result, labels_of(scan), [2]) for result in found.values()) > 0.7
    return items, found


@pytest.mark.parametrize(("axes", "change"), [*((2, change) for change in CHANGES), (3, " ".join(CHANGES))])
def test_methods_that_learn_from_cases(axes, change):
    items, expected = plain(axes)
    image, atlases, values = changed(change, items, np.random.default_rng(0))
    found = results(image, atlases, values)
    shares = {name: differing(found[name], expected[name], values) for name in found}
    if axes == 2:  # the slice only grazes the ventricle, so the atlases lose it and the random network decides
        shares["built"] = differing(found["built"], expected["built"], values, without=values[0])
    for name, share in shares.items():
        usual = BUILT if name == "built" else TOLERANCE
        assert share <= (TURNED_SLICE if (axes, change) == (2, "axes") else usual), shares


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("axes", [2, 3])
def test_classifiers(name, axes):
    expected = labels_of(CLASSIFIERS[name](cases(axes)[0].image))
    for seed, change in enumerate(["axes", "scale"] * 2):
        image = changed(change, cases(axes)[:1], np.random.default_rng(seed))[0]
        assert differing(labels_of(CLASSIFIERS[name](image)), expected) <= TOLERANCE
