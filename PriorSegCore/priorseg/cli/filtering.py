"""What `clean` and `denoise` share: one run for each input of `classifying.add_inputs`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.cli import classifying, console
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
    if (args.region is None) != (args.region_size is None):
        args.parser.error("--region and --region-size go together")
    from priorseg.cli.scans import ScanFiles, group_channels, output_paths
    from priorseg.io import result_name
    from priorseg.region import Region

    region = args.region and Region((-args.region[0], -args.region[1], args.region[2]), args.region_size)
    scans = group_channels(args.images, channels and len(args.images) > 1 and classifying._has_channels(args.images))
    if args.as_channels:
        scans = [ScanFiles(tuple(args.images), result_name(args.images[0]))]
    outputs = output_paths(scans, args.output, [*args.images, args.mask] if args.mask else args.images)
    console.set_up(args.threads)
    failures = 0
    for scan, output in zip(scans, outputs, strict=True):
        try:
            with console.progress_bar() as progress:
                summary = work(scan.channels, output, region, progress)
            print(console.one_line(f"{output}: {summary}"))
        except InputError as error:
            console.say(str(error) if str(scan.channels[0]) in str(error) else f"{scan.channels[0]}: {error}")
            failures += 1
    return console.INPUT_FAILED if failures else console.ALL_WELL


def mask_for(args: argparse.Namespace, image: sitk.Image, output: Path) -> sitk.Image | None:
    """The mask of `image`, if one was given. An `output` that cannot hold the image is refused first."""
    from priorseg.cli.scans import check_holds_grid

    check_holds_grid(output, image)
    return classifying.read_mask(args.mask, image) if args.mask else None
