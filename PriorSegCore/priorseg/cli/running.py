"""The inputs and outputs of the commands that label scans, and their run over one scan or a cohort."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from priorseg.cli import console, options
from priorseg.cohort.records import Outcome, Record, Status

if TYPE_CHECKING:
    import SimpleITK as sitk

    from priorseg.cohort import records
    from priorseg.cohort.running import Bookkeeping
    from priorseg.cohort.scans import ScanFiles
    from priorseg.progress import Progress
    from priorseg.region import Region

    Work = Callable[[sitk.Image, sitk.Image | None, Region | None, Progress], Outcome]
    Prepare = Callable[[argparse.Namespace], Work]

_STATUSES = {Status.OK: console.ALL_WELL, Status.FAILED: console.RESULT_FAILED, Status.ERROR: console.INPUT_FAILED}
_NOT_SETTINGS = {"images", "output", "threads", "resume", "scheduler", "csv", "is_cohort", "as_channels"}


def add_scans(parser: argparse.ArgumentParser) -> None:
    """The images, the output and the threads."""
    parser.add_argument(
        "images",
        nargs="+",
        type=Path,
        metavar="IMAGE",
        help="an image file, a DICOM series folder or a folder of images",
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="the result; a folder for several images"
    )
    parser.add_argument(
        "--as-channels",
        action="store_true",
        help="the images are the channels of one scan; a few named like a_0000, a_0001 always are",
    )
    options.add_threads(parser)
    parser.set_defaults(mask=None, region=None, region_size=None, is_cohort=False, scheduler=None)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """The options of `add_scans`, the mask and the region."""
    add_scans(parser)
    parser.add_argument("--mask", type=Path, metavar="M", help="work only where this image or segmentation is not 0")
    options.add_region(parser)


def add_cohort(parser: argparse.ArgumentParser) -> None:
    """The options of a command that goes through `run_prepared`."""
    add = parser.add_argument_group("many scans").add_argument
    add("--csv", type=Path, metavar="FILE", help="the table of volumes. Default: volumes.csv in the output folder.")
    add("--resume", action="store_true", help="skip the scans that already have a result")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose machines see the same files")
    parser.set_defaults(is_cohort=True)


def scans_of(args: argparse.Namespace, channels: Callable[[], bool | None] | None = None) -> list[ScanFiles]:
    """The scans that the options of `add_scans` name. `channels` may say whether numbered files are grouped."""
    from priorseg.cohort.scans import ScanFiles, expanded, group_channels
    from priorseg.io import result_name

    images = expanded(args.images)
    if args.as_channels:
        return [ScanFiles(tuple(images), result_name(images[0]))]
    return group_channels(images, len(images) > 1 and (channels() if channels else None))


def run_each(args: argparse.Namespace, work: Work, maps: Sequence[str] = (), inputs: Sequence[Path] = ()) -> int:
    """Write what `work(image, mask, region, progress)` makes of each scan. One that fails does not stop the rest.

    `maps` names the options that may give a further output, and `inputs` are further files that no output may replace.
    """
    return run_prepared(args, lambda _: work, maps, inputs)


def run_prepared(
    args: argparse.Namespace,
    prepare: Prepare,
    maps: Sequence[str] = (),
    inputs: Sequence[Path] = (),
    channels: Callable[[], bool | None] | None = None,
) -> int:
    """As `run_each`, with a module-level function that makes the work from the options, which a cluster can do too."""
    region = options.region(args)
    from priorseg.cohort.entries import plan_entries
    from priorseg.cohort.running import one_by_one, run_cohort

    if args.scheduler:
        args = argparse.Namespace(**{name: _absolute(value) for name, value in _plain(args).items()})
    inputs = [*args.images, *inputs, *([args.mask] if args.mask else [])]
    work = _work(prepare, args, region)
    wanted = {name: getattr(args, name) for name in maps if getattr(args, name)}
    entries = plan_entries(scans_of(args, channels), args.output, wanted, inputs)
    books = _books(args, entries[0].output, maps, inputs) if args.is_cohort else None
    if args.scheduler:
        from priorseg.cohort.cluster import on_cluster

        runner = partial(on_cluster, args.scheduler, partial(_work, prepare, args, region))
    else:
        console.set_up(args.threads)
        runner = partial(one_by_one, work)
    with console.progress_bar() as progress:
        return exit_status(run_cohort(entries, runner, books, progress, report))


def report(record: Record) -> None:
    """Say what became of a scan."""
    for note in () if record.resumed else record.notes:
        console.say(f"{record.scan}: {note}")
    if record.status is Status.ERROR:
        console.say(record.message if record.scan in record.message else f"{record.scan}: {record.message}")
    elif record.status is Status.FAILED:
        console.say(f"{record.scan}: FAILED: {record.message}. Do not trust {record.output}")
    else:
        first, *others = ["kept from an earlier run"] if record.resumed else record.summary
        console.show(f"{record.output}: {first}", *others)


def exit_status(records: Iterable[Record]) -> int:
    """An error counts before a result that is judged a failure."""
    return min({_STATUSES[record.status] for record in records} - {console.ALL_WELL}, default=console.ALL_WELL)


def read_mask(path: Path, drawn_on: sitk.Image) -> sitk.Image:
    """An image that is not 0 inside the mask. All layers of a .seg.nrrd file count."""
    from priorseg.grids import composed
    from priorseg.io import read_image, read_segmentation
    from priorseg.io.formats import extension, is_picture

    if extension(path) == ".seg.nrrd" or is_picture(path):
        return composed(read_segmentation(path, drawn_on).layers)
    return read_image(path)


def _work(prepare: Prepare, args: argparse.Namespace, region: Region | None) -> records.Work:
    if args.threads is not None:
        from priorseg.threads import set_threads

        set_threads(args.threads)
    work = prepare(args)
    return lambda image, progress: work(image, read_mask(args.mask, image) if args.mask else None, region, progress)


def _books(args: argparse.Namespace, first: Path, maps: Sequence[str], inputs: Sequence[Path]) -> Bookkeeping | None:
    """A single result that is named as a file needs no bookkeeping, unless that is asked for."""
    from priorseg.cohort.ledger import TABLE, Ledger, describe_settings
    from priorseg.cohort.running import Bookkeeping
    from priorseg.io import check_writable

    table = args.csv or (None if first == args.output else args.output / TABLE)
    if table is None and not args.resume:
        return None
    if table is not None:
        check_writable(table, inputs, [".csv"])
    settings = {name: value for name, value in _plain(args).items() if name not in {*_NOT_SETTINGS, *maps}}
    return Bookkeeping(Ledger(first.parent, describe_settings(settings)), table, args.resume)


def _plain(args: argparse.Namespace) -> dict[str, Any]:
    """The options that can travel to another machine."""
    return {name: value for name, value in vars(args).items() if name not in ("parser", "run")}


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_absolute, value))
    return value.absolute() if isinstance(value, Path) else value
