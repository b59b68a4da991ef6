"""What `clean` and `denoise` share: one run for each input of `classifying.add_inputs`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.cli import classifying, console, options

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
    from priorseg.cli.scans import for_each, output_paths

    scans = classifying.scans_of(args, channels)
    outputs = output_paths(scans, args.output, [*args.images, args.mask] if args.mask else args.images)
    console.set_up(args.threads)

    def run(index: int) -> int:
        with console.progress_bar() as progress:
            summary = work(scans[index].channels, outputs[index], region, progress)
        print(console.one_line(f"{outputs[index]}: {summary}"))
        return console.ALL_WELL

    return for_each(scans, run)


def mask_for(args: argparse.Namespace, image: sitk.Image, output: Path) -> sitk.Image | None:
    """The mask of `image`, if one was given. An `output` that cannot hold the image is refused first."""
    from priorseg.cli.scans import check_holds_grid

    check_holds_grid(output, image)
    return classifying.read_mask(args.mask, image) if args.mask else None
