"""Folders of compiled code, of any age."""

import os
import time


def last_used(folder, days_ago):
    os.utime(folder, (time.time() - days_ago * 24 * 3600,) * 2)
    return folder


def compiled_folder(folder, days_ago, *more_files):
    (folder / "mrf_0f").mkdir(parents=True)
    for name in (
        "complete",
        "mrf_0f/flow_kernels.push-9.py312.nbi",
        "mrf_0f/flow_kernels.push-9.py312.1.nbc",
        *more_files,
    ):
        (folder / name).touch()
    return last_used(folder, days_ago)
