"""What the commands that segment with a shape model share."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from priorseg.cli import classifying, options

if TYPE_CHECKING:
    import SimpleITK as sitk

    from priorseg.progress import Progress
    from priorseg.segmentation import Segmentation
    from priorseg.shape import ShapeModel

Points = list[tuple[float, ...]]


class Result(Protocol):
    """What a fit or a level set gives."""

    @property
    def segmentation(self) -> Segmentation: ...
    @property
    def confidence(self) -> sitk.Image: ...
    @property
    def failure(self) -> str | None: ...
    @property
    def notes(self) -> tuple[str, ...]: ...


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """The images, the model, the seeds, the outputs and the threads."""
    classifying.add_scans(parser)
    parser.add_argument("--model", type=Path, required=True, help="a model from `priorseg shape train`")
    add_points(parser, "--point", "a seed in the structure")
    parser.add_argument("--confidence", type=Path, metavar="OUT", help="also write the confidence map, like -o")


def add_points(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    """An option that may be repeated, and gives a list of LPS points."""
    parser.add_argument(
        flag,
        type=options.position,
        action="append",
        default=[],
        metavar="R,A,S",
        help=f"{meaning}, in mm as Slicer shows them; write it as {flag}=R,A,S; may be repeated",
    )


def run_each(
    args: argparse.Namespace,
    work: Callable[[sitk.Image, ShapeModel, Points, Progress], Result],
    inputs: Sequence[Path] = (),
) -> int:
    """Write what `work(image, model, seeds, progress)` makes of each scan. No output may replace one of `inputs`."""
    import numpy as np
    import SimpleITK as sitk

    from priorseg.shape import load_model

    model = load_model(args.model)

    def outcome(image: sitk.Image, _mask: object, _region: object, progress: Progress) -> classifying.Outcome:
        result = work(image, model, args.point, progress)
        voxels = np.count_nonzero(sitk.GetArrayViewFromImage(result.segmentation.layers[0]))
        summary = f"{model.segment.title}, {voxels * np.prod(image.GetSpacing()) / 1000:.4g} mL"
        maps = {"confidence": [result.confidence]}
        return classifying.Outcome(result.segmentation, [summary], result.notes, maps, result.failure)  # type: ignore[arg-type]

    return classifying.run_each(args, outcome, ["confidence"], [args.model, *inputs])
