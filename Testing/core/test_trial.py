"""A library of the wrong anatomy fails without the full work, and one that fits never does."""

import numpy as np
import pytest
import SimpleITK as sitk

from core import phantoms
from priorseg import open_library, read_image, segment
from priorseg.library import atlas_warping, trial
from priorseg.result import FailureCode

MISFITS = {FailureCode.POOR_MATCH, FailureCode.IMPLAUSIBLE_SHAPE, FailureCode.ATLASES_DISAGREE}


@pytest.fixture
def registered(monkeypatch):
    """The voxels of each workspace to which atlases are registered."""
    sizes, register = [], atlas_warping.register_atlases

    def spy(fixed, *arguments, **options):
        sizes.append(fixed.grid.size)
        return register(fixed, *arguments, **options)

    monkeypatch.setattr(atlas_warping, "register_atlases", spy)
    return sizes


@pytest.fixture
def phantoms_are_large(monkeypatch):
    monkeypatch.setattr(trial, "_QUICK", 0)
    monkeypatch.setattr(trial, "_MOST_VOXELS", 30_000)


def voxels(result):
    return sitk.GetArrayFromImage(result.segmentation.layers[0])


@pytest.mark.usefixtures("phantoms_are_large")
def test_the_wrong_anatomy_is_registered_only_coarsely_and_still_gets_labels(registered):
    scan = phantoms.texture()
    result = segment(scan, phantoms.library())
    assert [size <= 30_000 for size in registered] == [True]
    assert result.failure.code in MISFITS
    assert trial.ROUGH in result.notes
    assert voxels(result).any()
    assert result.segmentation.layers[0].GetSize() == result.confidence.GetSize() == scan.GetSize()


@pytest.mark.usefixtures("phantoms_are_large")
def test_a_scan_that_clearly_fits_has_no_trial(registered):
    assert segment(phantoms.scan().image, phantoms.library()).failure is None
    assert [size > 30_000 for size in registered] == [True]


@pytest.mark.usefixtures("phantoms_are_large")
def test_a_part_of_the_anatomy_passes_its_trial_and_gets_the_same_labels_as_without_one(registered, monkeypatch):
    monkeypatch.setattr(trial, "_LEAST_SAVING", 0)
    scan = phantoms.scan().image[:, 36:]
    tried = segment(scan, phantoms.library())
    assert len(registered) == 2
    monkeypatch.setattr(trial, "_QUICK", np.inf)
    untried = segment(scan, phantoms.library())
    np.testing.assert_array_equal(voxels(tried), voxels(untried))
    assert (tried.failure, tried.notes) == (untried.failure, untried.notes)


def test_a_whole_brain_fails_early_against_a_library_of_necks(data, registered):
    scan = read_image(data / "brain/test/images/OASIS-TRT-20-13.nii.gz")
    result = segment(scan, open_library(data / "head-neck-ct/library"))
    assert (result.failure.code, trial.ROUGH in result.notes, len(registered)) == (FailureCode.POOR_MATCH, True, 1)
    assert voxels(result).any()
