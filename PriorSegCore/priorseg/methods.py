"""The table of methods, from which the command line, cohorts, the worker and the Slicer modules are all driven.

To add a method, write a function `name(image, parameters, *, mask, region, progress) -> Result` with whichever inputs
it needs, declare its `Parameters`, and give it a row in `METHODS`. This file imports neither numba nor SimpleITK.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from priorseg import atlas_em, completion, consensus, filters, intensity, library, mrf, shape
from priorseg.fusion import FusionParameters
from priorseg.parameters import Parameters
from priorseg.progress import SILENT, Progress

if TYPE_CHECKING:
    from priorseg.result import Result


class Family(Enum):
    """What a method relies on. Each family has its own Slicer module."""

    OUTLINED_CASES = auto()  # MultiAtlasFusion
    SHAPE_MODEL = auto()  # ShapePriorSeg
    INTENSITY = auto()  # MRFSegment


class InputKind(Enum):
    """What a function receives for an input. Each interface knows how to ask for each kind, and how to read it."""

    SCAN = auto()  # a SimpleITK image with a component for each channel
    SEGMENTATION = auto()
    RATERS = auto()  # a mapping from each rater's name to a segmentation
    SEGMENTS = auto()  # some segments of the segmentation that is worked on
    MASK = auto()  # an image that is not 0 inside
    REGION = auto()
    POINT = auto()  # in LPS millimetres
    POINTS = auto()
    LIBRARY = auto()
    SHAPE_MODEL = auto()
    ATLAS = auto()  # a probabilistic atlas, or a library whose cases vote
    DATA_TERM = auto()  # strokes, probability maps or a segmentation to refine


@dataclass(frozen=True)
class Input:
    """One input besides the parameters. `name` is the function's keyword, and the command's option if no `flag` is.

    A panel has no control for one that is not `in_panel`.
    """

    name: str
    kind: InputKind
    label: str
    help: str
    required: bool = False
    flag: str | None = None
    in_panel: bool = True

    @property
    def option(self) -> str:
        """Its name on the command line, and among the `inputs` of `segment_folder`."""
        return self.flag or self.name


@dataclass(frozen=True)
class OutputMap:
    """An image that a method can give besides its labels, as the attribute `name` of the result.

    `flag` is the command's option that says where to write it. `switch` is the parameter that makes the method compute
    it, with the value that does. With `per_segment`, it has an image or a component for each segment. With
    `changes_labels`, the switch also changes the segmentation, so it is of use without the map. `window` is the range
    of values that Slicer shows.
    """

    name: str
    label: str
    help: str
    flag: str
    switch: tuple[str, bool | str] | None = None
    per_segment: bool = False
    changes_labels: bool = False
    window: tuple[float, float] = (0.0, 1.0)


SCAN = Input("image", InputKind.SCAN, "Scan", "the scan to work on", required=True)


@dataclass(frozen=True, kw_only=True)
class Method:
    """All that an interface needs to offer a method.

    Attributes
    ----------
    name
        The command, and the key under which a scene stores the choice.
    synopsis
        Its line in `priorseg --help`. Without one, the title serves.
    title, help
        What the panel calls it, and one or two sentences on what it does.
    family
        Decides which Slicer module offers it.
    function
        Returns the function, so that nothing is imported until the method runs.
    parameters
        The class that declares its parameters.
    main
        The parameters that a panel shows outside Advanced.
    subject
        What it works on, which is the function's first argument.
    inputs, maps
        What else it takes, and what else it can give.
    result_name
        What is added to the subject's name to name the result.
    gives_image
        Whether the result's output is a filtered image, and not a segmentation.
    variant_of, variant_flag
        For a method without a command of its own: the command that has all its options, and the flag that picks it.
    """

    name: str
    synopsis: str = ""
    title: str
    help: str
    family: Family
    function: Callable[[], Callable[..., Result]]
    parameters: type[Parameters]
    main: tuple[str, ...] = ()
    subject: Input = SCAN
    inputs: tuple[Input, ...] = ()
    maps: tuple[OutputMap, ...] = ()
    result_name: str
    gives_image: bool = False
    variant_of: str | None = None
    variant_flag: str = ""

    def takes(self, kind: InputKind) -> bool:
        """Whether its subject or one of the inputs that a panel offers is of this kind."""
        return any(declared.kind is kind and declared.in_panel for declared in (self.subject, *self.inputs))

    def run(self, subject: Any, parameters: Parameters, progress: Progress = SILENT, **inputs: Any) -> Result:
        """Run the method. An input that is None is left out."""
        given = {name: value for name, value in inputs.items() if value is not None}
        return self.function()(subject, parameters=parameters, progress=progress, **given)


MASK = Input("mask", InputKind.MASK, "Mask", "work only where this is not 0")
REGION = Input("region", InputKind.REGION, "Region", "work only inside this box")
MODEL = Input("model", InputKind.SHAPE_MODEL, "Model", "a trained shape model", required=True)
SEEDS = Input("seeds", InputKind.POINTS, "Seeds", "a point in the structure", flag="point")
DRAWN = Input("drawn", InputKind.SEGMENTATION, "Drawn", "structures that are drawn on a few slices", required=True)
KNOWN = Input("known", InputKind.MASK, "Known", "what is drawn holds, background included, only where this is not 0")

CONFIDENCE = OutputMap("confidence", "confidence", "how sure the method is of each voxel's label", "confidence")
PROBABILITIES = OutputMap(
    "probabilities", "probability", "each label's probability", "posteriors", ("probabilities", True), per_segment=True
)
_BIAS_FIELD = OutputMap(
    "bias_field", "bias field", "the fitted bias field", "field", changes_labels=True, window=(0.7, 1.3)
)
_CLASS_LABELS = "Labels run from 1, dark to bright, with 0 outside the mask."

_ROWS = (
    Method(
        name="segment",
        synopsis="segment scans from a library of outlined cases",
        title="Segment from a library",
        help="Align cases that are already outlined to the scan, and fuse their outlines. "
        "Best for organs and structures.",
        family=Family.OUTLINED_CASES,
        function=lambda: library.segment,
        parameters=FusionParameters,
        inputs=(
            Input("library", InputKind.LIBRARY, "Library", "a folder of cases or a built library", required=True),
            REGION,
            Input("point", InputKind.POINT, "Point", "a point in the structure, for a library of crops"),
            Input("drawn", InputKind.SEGMENTATION, "Drawn", "labels that correct the result", in_panel=False),
            Input("known", InputKind.MASK, "Known", "--drawn holds where this is not 0", in_panel=False),
        ),
        maps=(CONFIDENCE, PROBABILITIES),
        result_name="segmentation",
    ),
    Method(
        name="atlas-em",
        synopsis="classify a scan's voxels with a probabilistic atlas",
        title="Classify with a probabilistic atlas",
        help="Label each voxel from its intensity and from where each class is likely to be. Best for tissues.",
        family=Family.OUTLINED_CASES,
        function=lambda: library.run_atlas_em,
        parameters=atlas_em.AtlasParameters,
        main=("label_remainder", "probabilities"),
        inputs=(
            Input("atlas", InputKind.ATLAS, "Atlas", "where each class is likely to be", required=True),
            MASK,
            REGION,
        ),
        maps=(
            CONFIDENCE,
            PROBABILITIES,
            replace(_BIAS_FIELD, switch=("bias_field", "on")),
        ),
        result_name="classes",
    ),
    Method(
        name="fuse",
        synopsis="combine several segmentations of one scan",
        title="Combine segmentations",
        help="Find the consensus of several outlines of one scan, and how well each rater agrees with it.",
        family=Family.OUTLINED_CASES,
        function=lambda: consensus.combine,
        parameters=consensus.ConsensusParameters,
        main=("method",),
        subject=Input("segmentations", InputKind.RATERS, "Raters", "each rater's outlines", required=True),
        maps=(
            OutputMap(
                "probability", "probability", "the probability of each voxel's likeliest structure", "probability"
            ),
            OutputMap(
                "disagreement",
                "disagreement",
                "the share of raters who differ from the result",
                "disagreement",
                window=(0.0, 0.5),  # up to an even split
            ),
        ),
        result_name="consensus",
    ),
    Method(
        name="asm",
        synopsis="segment a structure by fitting a shape model",
        title="Fit the shape to a scan",
        help="Place a shape model in the scan, and fit its pose and modes to the structure's boundary.",
        family=Family.SHAPE_MODEL,
        function=lambda: shape.fit_shape,
        parameters=shape.FitParameters,
        inputs=(
            MODEL,
            SEEDS,
            Input("boundary", InputKind.POINTS, "Boundary", "a point that the surface must pass through"),
        ),
        maps=(CONFIDENCE,),
        result_name="shape",
    ),
    Method(
        name="levelset",
        synopsis="segment a structure by a level set with a shape prior",
        title="Level set with the shape prior",
        help="Align a shape model with the scan, and let grey levels and the mean shape move a front.",
        family=Family.SHAPE_MODEL,
        function=lambda: shape.level_set,
        parameters=shape.LevelSetParameters,
        inputs=(
            MODEL,
            SEEDS,
            Input("start", InputKind.SEGMENTATION, "Start", "a segment to start the front from", flag="from"),
        ),
        maps=(CONFIDENCE,),
        result_name="level set",
    ),
    Method(
        name="threshold",
        synopsis="part an image's intensities into classes",
        title="Thresholds",
        help=f"Part the voxels at intensities that you give, or that are found in the histogram. {_CLASS_LABELS}",
        family=Family.INTENSITY,
        function=lambda: intensity.threshold,
        parameters=intensity.ThresholdParameters,
        main=("classes", "thresholds"),
        inputs=(MASK, REGION),
        result_name="thresholds",
    ),
    Method(
        name="kmeans",
        synopsis="cluster an image's voxels by k-means",
        title="k-means",
        help=f"Group the voxels by intensity, colour, time course, edges or texture. {_CLASS_LABELS}",
        family=Family.INTENSITY,
        function=lambda: intensity.kmeans,
        parameters=intensity.KMeansParameters,
        main=("classes",),
        inputs=(MASK, REGION),
        result_name="k-means",
    ),
    Method(
        name="gmm",
        synopsis="classify an image's voxels by a Gaussian mixture",
        title="Gaussian mixture",
        help=f"Fit a Gaussian to each class, with probability maps and an optional bias field. {_CLASS_LABELS}",
        family=Family.INTENSITY,
        function=lambda: intensity.gmm,
        parameters=intensity.MixtureParameters,
        main=("classes", "probabilities"),
        inputs=(MASK, REGION),
        maps=(
            replace(CONFIDENCE, switch=PROBABILITIES.switch),
            PROBABILITIES,
            replace(_BIAS_FIELD, switch=("bias_field", True)),
        ),
        result_name="mixture",
    ),
    Method(
        name="lcg",
        synopsis="classify an image's voxels by a linear combination of Gaussians",
        title="Linear combination of Gaussians",
        help="Model one channel by positive and negative Gaussians, and part it where the fewest voxels are "
        f"misclassified. This suits classes that are not bell-shaped. {_CLASS_LABELS}",
        family=Family.INTENSITY,
        function=lambda: intensity.lcg_classes,
        parameters=intensity.LCGParameters,
        main=("classes",),
        inputs=(MASK, REGION),
        result_name="LCG classes",
    ),
    Method(
        name="mrf",
        synopsis="classify an image's voxels with smooth borders, by a random field",
        title="Random field",
        help="Find classes with smooth borders, by a Markov random field. This suits noisy scans.",
        family=Family.INTENSITY,
        function=lambda: mrf.mrf,
        parameters=mrf.FieldParameters,
        main=("classes", "reach", "smoothness", "marginals"),
        inputs=(
            Input("source", InputKind.DATA_TERM, "Classes from", "what says which class a voxel is like"),
            MASK,
            REGION,
        ),
        maps=(
            OutputMap(
                "marginals",
                "probability",
                "each label's marginal probability",
                "posteriors",
                ("marginals", True),
                per_segment=True,
            ),
        ),
        result_name="random field",
    ),
    Method(
        name="cut",
        synopsis="complete a segmentation from a few strokes, by a graph cut",
        title="Graph cut from strokes",
        help="Give every voxel the label of one of the strokes. Mark the background with a segment of its own.",
        family=Family.INTENSITY,
        function=lambda: mrf.cut_from_strokes,
        parameters=mrf.CutParameters,
        main=("smoothness",),
        inputs=(
            Input("strokes", InputKind.SEGMENTATION, "Strokes", "strokes in two or more segments", required=True),
            MASK,
            REGION,
        ),
        result_name="graph cut",
    ),
    Method(
        name="complete",
        synopsis="complete structures in 3D from a few drawn slices",
        title="Complete from slices",
        help="Fill in structures between and beyond the slices on which they are drawn, from their shapes and from the "
        "image, and propose the slice to draw next. No library is needed.",
        family=Family.INTENSITY,
        function=lambda: completion.complete,
        parameters=completion.CompletionParameters,
        main=("round_ends",),
        inputs=(DRAWN, KNOWN),
        maps=(CONFIDENCE,),
        result_name="completed",
    ),
    Method(
        name="clean",
        synopsis="remove islands, fill holes, dilate, erode, open or close",
        title="Clean up segments",
        help="Remove islands, fill holes, or dilate, erode, open or close the segments of a segmentation.",
        family=Family.INTENSITY,
        function=lambda: filters.run_clean,
        parameters=filters.CleanParameters,
        main=("operation", "radius", "size"),
        subject=Input("segmentation", InputKind.SEGMENTATION, "Segmentation", "the segments to clean", required=True),
        inputs=(
            Input("only", InputKind.SEGMENTS, "Segment", "change only these segments", flag="labels"),
            MASK,
            REGION,
        ),
        result_name="cleaned",
    ),
    Method(
        name="morphology",
        synopsis="the inputs are scans; work on their grey levels",
        title="Grey-level morphology",
        help="Dilate, erode, open or close the scan itself.",
        family=Family.INTENSITY,
        function=lambda: filters.run_grey_morphology,
        parameters=filters.MorphologyParameters,
        main=("operation", "radius"),
        inputs=(MASK, REGION),
        result_name="morphology",
        variant_of="clean",
        variant_flag="grey",
        gives_image=True,
    ),
    Method(
        name="denoise",
        synopsis="remove noise from scans by non-local means",
        title="Denoise",
        help="Remove noise from the scan by non-local means, which keeps edges.",
        family=Family.INTENSITY,
        function=lambda: filters.run_denoise,
        parameters=filters.DenoiseParameters,
        main=("strength",),
        inputs=(MASK, REGION),
        result_name="denoised",
        gives_image=True,
    ),
)
METHODS = {method.name: method for method in _ROWS}


def methods_of(family: Family) -> tuple[Method, ...]:
    """The methods that a Slicer module offers, in the table's order."""
    return tuple(method for method in METHODS.values() if method.family is family)
