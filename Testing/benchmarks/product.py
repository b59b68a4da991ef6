"""PriorSeg as library calls in a warm process."""

from __future__ import annotations

import sys
from importlib import import_module

import numpy as np
import SimpleITK as sitk

from benchmarks.child import Clock, Task
from priorseg.io import read_image, read_segmentation, write_segmentation
from priorseg.library import build_library, library_from_cases, open_library, segment
from priorseg.registration import register
from priorseg.runtime import compilation
from priorseg.runtime.threads import map_in_order, set_threads


def segment_scan(task: Task, clock: Clock) -> None:
    """Segment a scan from a library, or from as many of its cases as the setting `first` says."""
    _warm_up(task)
    with clock:
        library = open_library(task.inputs["library"])
        if "first" in task.settings:
            library = library_from_cases([library.case(name) for name in library.names[: int(task.settings["first"])]])
        result = segment(read_image(task.inputs["image"]), library).segmentation
    write_segmentation(result, task.output)


def register_pair(task: Task, clock: Clock) -> dict[str, int]:
    """Carry one case's labels onto a scan, and count the voxels where the transform folds."""
    _warm_up(task)
    with clock:
        transform = register(*map_in_order(read_image, [task.inputs["image"], task.inputs["moving"]]))
        result = transform.warp_segmentation(read_segmentation(task.inputs["moving_labels"]))
    write_segmentation(result, task.output)
    return {"folded voxels": int(np.count_nonzero(~(sitk.GetArrayFromImage(transform.jacobian()) > 0)))}


def build(task: Task, clock: Clock) -> None:
    """Build a library in the folder `task.output`, without PyTorch. `benchmarks.anatomies` measures learning."""
    sys.modules["torch"] = None
    _warm_up(task)
    with clock:
        build_library(open_library(task.inputs["library"]), task.output)


def compile_kernels(task: Task, clock: Clock) -> None:
    """Compile everything, which takes time only if the cache is empty."""
    set_threads(task.threads)
    with clock:
        compilation.ensure_compiled()


def _warm_up(task: Task) -> None:
    """Load the compiled code, as Slicer's worker has after its first job."""
    set_threads(task.threads)
    import_module("priorseg.io.nifti")  # which would otherwise be imported with the first file
    compilation.ensure_compiled()
    for kernel in compilation._kernels:
        kernel.load()
