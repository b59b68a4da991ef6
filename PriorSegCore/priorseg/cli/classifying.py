"""What the commands that classify an image's voxels share: their inputs, their maps, and one run for each scan."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.cli import console, options

if TYPE_CHECKING:
    import SimpleITK as sitk

    from priorseg.cli.scans import ScanFiles
    from priorseg.intensity.results import Classified
    from priorseg.progress import Progress
    from priorseg.region import Region
    from priorseg.segmentation import Segmentation

    Work = Callable[[sitk.Image, sitk.Image | None, Region | None, Progress], "Outcome"]


@dataclass(frozen=True)
class Outcome:
    """What a command made of one scan.

    `summary` goes to standard output, its first line after the result's name, and `notes` to standard error. `maps`
    holds images by the name of the option that gives their path. Several images become the components of one.
    `failure` says why the result must not be trusted, if so.
    """

    segmentation: Segmentation
    summary: Sequence[str]
    notes: Sequence[str] = ()
    maps: dict[str, Sequence[sitk.Image]] = field(default_factory=dict)
    failure: str | None = None


def add_scans(parser: argparse.ArgumentParser) -> None:
    """The images, the output and the threads."""
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="an image file or a DICOM series folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="the result; a folder for several images"
    )
    parser.add_argument(
        "--as-channels",
        action="store_true",
        help="the images are the channels of one scan; those named like a_0000, a_0001 always are",
    )
    options.add_threads(parser)
    parser.set_defaults(mask=None, region=None, region_size=None)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """The options of `add_scans`, the mask and the region."""
    add_scans(parser)
    parser.add_argument("--mask", type=Path, metavar="M", help="work only where this image or segmentation is not 0")
    options.add_region(parser)


def scans_of(args: argparse.Namespace, channels: bool = True) -> list[ScanFiles]:
    """The scans that the options of `add_inputs` name. Without `channels`, numbered files are not grouped."""
    from priorseg.cli.scans import ScanFiles, group_channels
    from priorseg.io import result_name

    if args.as_channels:
        return [ScanFiles(tuple(args.images), result_name(args.images[0]))]
    return group_channels(args.images, channels and len(args.images) > 1 and _has_channels(args.images))


def run_each(args: argparse.Namespace, work: Work, maps: Sequence[str] = (), inputs: Sequence[Path] = ()) -> int:
    """Write what `work(image, mask, region, progress)` makes of each scan. One that fails does not stop the rest.

    `maps` names the options that may give a further output, and `inputs` are further files that no output may replace.
    """
    region = options.region(args)
    from priorseg.cli.scans import check_distinct, check_holds_grid, for_each, output_paths
    from priorseg.io import read_channels, write_image, write_segmentation

    scans = scans_of(args)
    inputs = [*args.images, *inputs, *([args.mask] if args.mask else [])]
    outputs = output_paths(scans, args.output, inputs)
    wanted = {name: getattr(args, name) for name in maps if getattr(args, name)}
    map_paths = {name: output_paths(scans, path, inputs, fractions=True) for name, path in wanted.items()}
    check_distinct([*outputs, *(path for paths in map_paths.values() for path in paths)])
    console.set_up(args.threads)

    def run(index: int) -> int:
        image = read_channels(scans[index].channels)
        check_holds_grid(outputs[index], image)
        mask = read_mask(args.mask, image) if args.mask else None
        with console.progress_bar() as progress:
            outcome = work(image, mask, region, progress)
        write_segmentation(outcome.segmentation, outputs[index])
        for name, paths in map_paths.items():
            write_image(_composed(outcome.maps[name]), paths[index])
        for note in outcome.notes:
            console.say(f"{scans[index].channels[0]}: {note}")
        if outcome.failure:
            console.say(f"{scans[index].channels[0]}: FAILED: {outcome.failure}. Do not trust {outputs[index]}")
            return console.RESULT_FAILED
        print(console.one_line(f"{outputs[index]}: {outcome.summary[0]}"), *outcome.summary[1:], sep="\n")
        return console.ALL_WELL

    return for_each(scans, run)


def read_mask(path: Path, drawn_on: sitk.Image) -> sitk.Image:
    """An image that is not 0 inside the mask. All layers of a .seg.nrrd file count."""
    from priorseg.io import read_image, read_segmentation
    from priorseg.io.formats import extension, is_picture

    if extension(path) == ".seg.nrrd" or is_picture(path):
        return _composed(read_segmentation(path, drawn_on).layers)
    return read_image(path)


def described(result: Classified) -> Outcome:
    """The outcome of thresholds, k-means or a mixture, with a line for each class."""
    facts = [f"{len(result.shares)} classes"]
    if result.thresholds:
        facts.append(f"thresholds {_numbers(result.thresholds, 7)}")
    if result.inertia is not None:
        facts.append(f"inertia {result.inertia:.8g}")
    if result.log_likelihood is not None:
        facts.append(f"mean log likelihood {result.log_likelihood:.6f}")
    if result.densities is not None:
        signs = result.densities.whole.weights > 0
        facts.append(f"{signs.sum()} positive and {(~signs).sum()} negative Gaussians")
        facts.append(f"expected error {result.densities.error:.2%}")
    lines = ["; ".join(facts)]
    for k, share in enumerate(result.shares):
        facts = [f"  class {k + 1}: {share:.1%} of the voxels"]
        if result.means:
            facts.append(f"mean {_numbers(result.means[k])}")
        if result.covariances:
            facts.append(f"deviation {_numbers([row[c] ** 0.5 for c, row in enumerate(result.covariances[k])])}")
        lines.append("; ".join(facts))
    maps = {"posteriors": result.probabilities, "field": [result.bias_field] if result.bias_field is not None else []}
    return Outcome(result.segmentation, lines, result.notes, maps)


def _numbers(values: Sequence[float], digits: int = 5) -> str:
    return ", ".join(f"{value:.{digits}g}" for value in values)


def _has_channels(images: Sequence[Path]) -> bool:
    """Whether numbered names are channels. Those of a run of cases, such as case_0017, do not start at 0."""
    from priorseg.io import case_name

    return any(case_name(path).endswith("_0000") for path in images)


def _composed(images: Sequence[sitk.Image]) -> sitk.Image:
    import SimpleITK as sitk

    return images[0] if len(images) == 1 else sitk.Compose(list(images))
