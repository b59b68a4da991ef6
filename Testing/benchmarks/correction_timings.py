"""Time corrections in Slicer on a 512 x 512 x 300 scan: `python -m benchmarks.correction_timings SET`.

The set's first test case is resampled to that size, and segmented from its library.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import priorseg
from app.application import Application

_SIZE = (512, 512, 300)


def write_large_case(folder: Path, scratch: Path) -> list[int]:
    """Returns its label values, the largest structure's first."""
    cases = priorseg.open_library(folder / "test")
    case, grid = cases.case(cases.names[0]), sitk.Image(_SIZE, sitk.sitkUInt8)
    grid.SetOrigin(case.image.GetOrigin())
    grid.SetDirection(case.image.GetDirection())
    grid.SetSpacing(((np.array(case.image.GetSize()) - 1) * case.image.GetSpacing() / _SIZE).tolist())
    sitk.WriteImage(sitk.Resample(case.image, grid, outputPixelType=sitk.sitkInt16), scratch / "scan.nrrd")
    labels = sitk.Resample(case.segmentation.layers[0], grid, interpolator=sitk.sitkNearestNeighbor)
    np.save(scratch / "labels.npy", sitk.GetArrayViewFromImage(labels))
    values, sizes = np.unique(sitk.GetArrayViewFromImage(case.segmentation.layers[0]), return_counts=True)
    return values[1:][np.argsort(-sizes[1:])].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, metavar="SET")
    folder = parser.parse_args().set.absolute()
    with tempfile.TemporaryDirectory() as name:
        values, slicer = write_large_case(folder, scratch := Path(name)), Application(Path(name))
        try:
            slicer.provide_numba()
            slicer.call("app.correction_timings:segment", scratch / "scan.nrrd", folder / "library")
            rows = [slicer.call("app.correction_timings:correct", scratch / "labels.npy", own) for own in values[::2]]
        finally:
            slicer.kill()
    print("| Gesture | Steps | Median s | Longest s | Longest freeze, s |\n" + "|---" * 5 + "|")
    for title, is_slice in (("Click", False), ("Redrawn slice", True)):
        seconds, freezes = np.array([step[1:] for row in rows for step in row if (step[0] == "outline") == is_slice]).T
        print(f"| {title} | {len(seconds)} | {np.median(seconds):.2f} | {seconds.max():.2f} | {freezes.max():.2f} |")


if __name__ == "__main__":
    main()
