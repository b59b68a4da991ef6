"""What `clean` and `denoise` share: one run for each input of `running.add_inputs`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.cli import console, options, running
from priorseg.cohort.records import Record, Status
from priorseg.errors import InputError

if TYPE_CHECKING:
    import SimpleITK as sitk

    from priorseg.progress import Progress
    from priorseg.region import Region

    Work = Callable[[Sequence[Path], Path, Region | None, Progress], str]


def filter_each(args: argparse.Namespace, work: Work, channels: bool = True) -> int:
    """Call `work(files, output, region, progress)` for each input, and print the summary that it returns.

    One that fails does not stop the rest. Without `channels`, each file is an input of its own.
    """
    region = options.region(args)
    from priorseg.cohort.scans import output_paths

    scans = running.scans_of(args, None if channels else lambda: False)
    outputs = output_paths(scans, args.output, [*args.images, args.mask] if args.mask else args.images)
    console.set_up(args.threads)

    records = []
    for scan, output in zip(scans, outputs, strict=True):
        try:
            with console.progress_bar() as progress:
                summary = work(scan.channels, output, region, progress)
            records.append(Record(str(scan.channels[0]), str(output), Status.OK, summary=(summary,)))
        except InputError as error:
            records.append(Record(str(scan.channels[0]), str(output), Status.ERROR, str(error)))
        running.report(records[-1])
    return running.exit_status(records)


def mask_for(args: argparse.Namespace, image: sitk.Image, output: Path) -> sitk.Image | None:
    """The mask of `image`, if one was given. An `output` that cannot hold the image is refused first."""
    from priorseg.cohort.scans import check_holds_grid

    check_holds_grid(output, image)
    return running.read_mask(args.mask, image) if args.mask else None
