"""Slices of phantoms, and one whole phantom, under the file names that the manual's recipes use."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from core import phantoms
from core.dicom_outlines import write_ct
from priorseg.io import write_image, write_segmentation

_SEED = (26, 18, -14)  # where a recipe expects the structure with the label 2, in LPS


def write_recipe_files(folder):
    scan, *cases = (_stretched(phantoms.middle_slice(phantoms.scan()), number) for number in range(4))
    center = np.argwhere(phantoms.array(phantoms.labels_of(scan)) == 2).mean(axis=0)[::-1]
    shift = np.subtract(_SEED, scan.image.TransformContinuousIndexToPhysicalPoint(center.tolist()))
    scan = phantoms.with_geometry(scan, lambda image: phantoms.moved(image, np.eye(3), shift))
    other = cases[0]
    phantoms.write_folder(folder / "cases", cases)

    images = {
        "scan": scan.image,
        "scans/first": scan.image,
        "mask": sitk.BinaryFillhole(scan.image > 0.3 * float(phantoms.array(scan.image).max())),
        "strokes": sitk.BinaryErode(phantoms.labels_of(scan) == 1, (1, 1, 0)) + 2 * _brightest(scan.image),
        "fixed": scan.image,
        "moving": other.image,
        "template": other.image,
        "grey": sitk.Cast(phantoms.labels_of(other) > 1, sitk.sitkFloat32),
        "white": sitk.Cast(_brightest(other.image), sitk.sitkFloat32),
    }
    whole = phantoms.scan()
    images["volume"] = whole.image
    for name, image in images.items():
        write_image(image, folder / f"{name}.nii.gz")

    write_ct(folder / "ct", scan.image)

    segmentations = {
        "labels": scan.segmentation,
        "moving_labels": other.segmentation,
        "slices": _changed(whole, lambda voxels: voxels * (np.arange(len(voxels)) % 4 == 0)[:, None, None]),
        "ann": scan.segmentation,
        "bo": _changed(scan, lambda voxels: np.roll(voxels, 1, axis=1)),
        "cy": _changed(scan, lambda voxels: np.roll(voxels, 1, axis=2)),
    }
    for name, segmentation in segmentations.items():
        write_segmentation(segmentation, folder / f"{name}.seg.nrrd")
    return folder


def _stretched(case, number):
    """Slices of different phantoms would cut them at different levels, so all cases come from one."""
    stretch = sitk.ScaleTransform(3, (1 + 0.04 * number, 1 - 0.03 * number, 1))
    stretch.SetCenter(case.image.TransformIndexToPhysicalPoint([size // 2 for size in case.image.GetSize()]))
    case = phantoms.with_geometry(case, lambda image: sitk.Resample(image, stretch, sitk.sitkNearestNeighbor))
    return replace(case, name=f"case-{number}")


def _brightest(image):
    return image > 0.7 * float(phantoms.array(image).max())


def _changed(case, change):
    return phantoms.with_geometry(case, lambda image: phantoms.with_voxels(image, change)).segmentation
