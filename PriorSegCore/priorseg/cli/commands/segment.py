"""`priorseg segment`: segment scans from a library."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.cli import console, options
from priorseg.fusion.parameters import FusionParameters

if TYPE_CHECKING:
    from priorseg.results import Segmented


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Declare the command."""
    parser = commands.add_parser(
        "segment",
        help="segment scans from a library of outlined cases",
        description="Register the library's most similar cases to each scan, and fuse their labels.",
    )
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="an image file or a DICOM series folder")
    parser.add_argument(
        "--library", type=Path, required=True, metavar="DIR", help="a folder of cases or a built library"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="the result; a folder for several images"
    )
    parser.add_argument(
        "--confidence", type=Path, metavar="OUT", help="also write the confidence map; a folder likewise"
    )
    parser.add_argument(
        "--point",
        type=options.position,
        metavar="R,A,S",
        help="a point in the structure, for a library of crops; in mm as Slicer shows them, written as --point=R,A,S",
    )
    options.add_region(parser)
    options.add_parameters(parser, FusionParameters)
    options.add_threads(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    """Segment each scan. One that fails does not stop the rest."""
    region = options.region(args)
    from priorseg.cli.scans import (
        check_distinct,
        check_holds_grid,
        check_outputs,
        for_each,
        group_channels,
        output_paths,
    )
    from priorseg.io import case_name, read_channels, write_image, write_segmentation
    from priorseg.library import open_library, segment

    library, inputs = open_library(args.library), [*args.images, args.library]
    console.set_up(args.threads)
    scans = group_channels(args.images, len(args.images) > 1 and library.channels() > 1)
    outputs = output_paths(scans, args.output, inputs)
    confidences = output_paths(scans, args.confidence, inputs, fractions=True) if args.confidence else []
    check_distinct([*outputs, *confidences])

    def work(index: int) -> int:
        image = read_channels(scans[index].channels)
        output = outputs[index]
        check_holds_grid(output, image)
        with console.progress_bar() as progress:
            result = segment(image, library, options.chosen(args, FusionParameters), region, progress, args.point)
        if len(result.segmentation.layers) > 1 and output != args.output:  # no other format holds overlaps
            output = output.with_name(f"{case_name(output)}.seg.nrrd")
            check_outputs([output, *outputs[:index], *outputs[index + 1 :]], inputs)
        write_segmentation(result.segmentation, output)
        if confidences:
            write_image(result.confidence, confidences[index])
        return report(result, scans[index].channels[0], output)

    return for_each(scans, work)


def report(result: Segmented, image: Path, output: Path) -> int:
    """Say what became of a scan, and return its exit status."""
    for name, reason in result.left_out.items():
        console.say(f"{image}: left out case {name}: {reason}")
    for note in result.notes:
        console.say(f"{image}: {note}")
    if result.failure:
        console.say(f"{image}: FAILED: {result.failure}. Do not trust {output}")
        return console.RESULT_FAILED
    structures = console.counted(len(result.segmentation.segments), "structure")
    print(console.one_line(f"{output}: {structures} from {console.counted(len(result.used), 'case')}"))
    return console.ALL_WELL
