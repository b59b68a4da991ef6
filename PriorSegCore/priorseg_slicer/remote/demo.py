"""The core's generated cases, ready for the scene."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from priorseg.demo import make_cases
from priorseg.grids import index_to_physical
from priorseg.progress import Progress
from priorseg_slicer.geometry import RAS_TO_LPS
from priorseg_slicer.payload import Labels, Scan
from priorseg_slicer.remote.labels import to_labels


def phantoms(count: int, progress: Progress) -> list[tuple[Scan, Labels]]:
    cases = []
    for case in make_cases(count):
        scan = Scan(
            sitk.GetArrayFromImage(case.image), RAS_TO_LPS @ index_to_physical(case.image), case.name, np.eye(4)
        )
        cases.append((scan, to_labels(case.segmentation, scan, progress.silent())))
    return cases
