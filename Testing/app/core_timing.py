"""Runs in the worker: the core's own time, against which Apply's is measured."""

import time

from priorseg.io import read_image
from priorseg.library import open_library, segment


def segment_files(scan, library, progress):
    image = read_image(scan)
    start = time.perf_counter()
    segment(image, open_library(library))
    return time.perf_counter() - start


def cpu_seconds(progress):
    return time.process_time()
