"""The inputs of `benchmarks.workflows`. Each function fills a folder, and takes the size and the public scans."""

from __future__ import annotations

import shutil
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk

import priorseg
from benchmarks.scaling_cases import Size, write_job
from core.dicom_outlines import write_ct
from priorseg.cohort.discovery import ScanFiles
from priorseg.cohort.fingerprints import Recipe
from priorseg.cohort.ledger import Ledger
from priorseg.cohort.result_files import Entry
from priorseg.geometry.grids import resample_labels
from priorseg.io.formats import parse_format
from priorseg.segments.segmentation import Segmentation

# For each kind of result: its scan, its file, and the format that a name alone does not give.
FILES = {
    "NIfTI": ("ct.nii.gz", "ct.nii.gz", None),
    "NRRD": ("ct.nrrd", "ct.seg.nrrd", None),
    "Masks": ("ct.mgz", "ct.masks", "masks"),
    "SEG": ("ct", "ct.seg.dcm", "dicom-seg"),
    "RT Structure Set": ("ct", "ct.rtstruct.dcm", "rtstruct"),
}
_SLICE = Size((1, 45, 40), labels=2, atlases=2)
_NOISE = 10  # HU, without which an enlarged scan would compress far better than a real one


def write_library(folder: Path, count: int, data: Path) -> None:
    """So many hippocampi in `cases`, and one more as `new.nii.gz` and `outline.nii.gz`."""
    for part, new in ("images", "new"), ("labels", "outline"):
        (folder / "cases" / part).mkdir(parents=True)
        for number, path in enumerate(sorted((data / "hippocampus/library-134" / part).iterdir())[:count]):
            shutil.copyfile(path, folder / "cases" / part / f"{number:03}.nii.gz")
        shutil.copyfile(min((data / "hippocampus/test" / part).iterdir()), folder / f"{new}.nii.gz")


def write_export(folder: Path, count: int, data: Path) -> None:
    """So many hippocampi in `cases`, each as a DICOM series with an RT Structure Set."""
    library = priorseg.open_library(data / "hippocampus/library-134")
    for case in map(library.case, library.names[:count]):
        patient = folder / "cases" / case.name
        write_ct(patient / "scan", sitk.RescaleIntensity(sitk.Cast(case.image, sitk.sitkFloat32), 0, 1000))
        priorseg.write_segmentation(case.segmentation, patient / "rs.dcm", format="rtstruct", like=patient / "scan")


def write_cohort(folder: Path, count: int, data: Path) -> None:
    """So many `scans` and two `cases`. They are tiny, so that the work round the method shows."""
    write_job(_SLICE, folder)
    write_job(Size(_SLICE.shape, atlases=count), folder / "more")
    (folder / "more/cases/images").rename(folder / "scans")


def write_files(folder: Path, slices: int, data: Path) -> None:
    """The abdominal CT in each format of `FILES`, and a folder with its outlines as each kind of result."""
    cases = priorseg.open_library(data / "abdomen-ct")
    case, width = cases.case(cases.names[0]), round(slices * 512 / 300)
    image, grid = sitk.DICOMOrient(case.image, "LPS"), sitk.Image((width, width, slices), sitk.sitkUInt8)
    grid.SetOrigin(image.GetOrigin())
    grid.SetSpacing(((np.array(image.GetSize()) - 1) * image.GetSpacing() / grid.GetSize()).round(3).tolist())
    image = sitk.AdditiveGaussianNoise(sitk.Resample(image, grid, outputPixelType=sitk.sitkInt16), _NOISE, seed=1)
    outlines = Segmentation((resample_labels(case.segmentation.layers[0], grid),), case.segmentation.segments)
    write_ct(folder / "ct", image)
    for name in "ct.nii.gz", "ct.nrrd":
        priorseg.write_image(image, folder / name)
    nibabel.save(nibabel.load(folder / "ct.nii.gz"), folder / "ct.mgz")
    for kind, (scan, result, format) in FILES.items():
        entry = Entry(
            ScanFiles((folder / scan,), result), folder / "results" / kind / result, format=parse_format(format)
        )
        ledger = Ledger(entry.output.parent, Recipe.of({}))
        ledger.store(entry, ledger.scan_digest(entry), priorseg.Result(outlines))
