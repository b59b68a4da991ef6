"""The peer of `benchmarks.completion`: the filter behind Slicer's Fill between slices, with that effect's settings.

Run it on a folder, in an environment with itk-morphologicalcontourinterpolation. Each .npz there has `drawn` and
`spacing` in (z, y, x) order, and is replaced by one with `labels` and the CPU `seconds`.
"""

import sys
import time
from pathlib import Path

import itk
import numpy as np


def fill(path: Path) -> None:
    with np.load(path) as case:
        image = itk.image_from_array(np.ascontiguousarray(case["drawn"], np.int16))
        image.SetSpacing(case["spacing"][::-1].tolist())
    interpolator = itk.MorphologicalContourInterpolator[type(image)].New(
        Input=image,
        Label=0,
        Axis=-1,
        HeuristicAlignment=True,
        UseDistanceTransform=False,
        UseBallStructuringElement=False,
    )
    start = time.process_time()
    interpolator.Update()
    seconds = time.process_time() - start
    np.savez_compressed(path, labels=itk.array_from_image(interpolator.GetOutput()), seconds=seconds)


if __name__ == "__main__":
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    for file in sorted(Path(sys.argv[1]).glob("*.npz")):
        fill(file)
