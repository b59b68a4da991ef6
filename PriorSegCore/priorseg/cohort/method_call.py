"""A method with its parameters and its inputs' files: how each `InputKind` is read, and the call on one scan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import SimpleITK as sitk

import priorseg
from priorseg.atlas_em.parameters import check_votes_alignment
from priorseg.cohort.fingerprints import Recipe, paths_among
from priorseg.cohort.result_files import Entry, check_holds_grid, fit_for_picture
from priorseg.errors import InputError, SeriesChoiceError
from priorseg.geometry.grids import composed
from priorseg.io import case_name, read_channels, read_image, read_segmentation
from priorseg.io.formats import extension, is_picture
from priorseg.io.segmentations import is_dicom_outline
from priorseg.methods import METHODS, Input, InputKind, Method
from priorseg.parameters import Parameters
from priorseg.progress import Progress
from priorseg.result import Result
from priorseg.runtime.wording import SERIES_HINT
from priorseg.segments.segmentation import Case, Segment, Segmentation

if TYPE_CHECKING:
    from priorseg.atlas_em import ProbabilisticAtlas
    from priorseg.library import Library
    from priorseg.mrf import Probabilities, Refinement, Strokes

_ATLAS_SOURCES = ("priors", "labels", "atlas", "library")
_DATA_TERMS = ("strokes", "probabilities", "refine")
_KINDS_WITHOUT_FILES = (InputKind.REGION, InputKind.POINT, InputKind.POINTS, InputKind.SEGMENTS)
_OPTIONS_WITHOUT_FILES = ("cases_series", "prior_scale")
_OPTIONS_WITH_SEVERAL_FILES = ("priors", "probabilities")


def option_names(declared: Input) -> tuple[str, ...]:
    """The options that together give an input."""
    match declared.kind:
        case InputKind.LIBRARY:
            return declared.option, "cases_series"
        case InputKind.ATLAS:
            return *_ATLAS_SOURCES, "template", "prior_scale", "cases_series"
        case InputKind.DATA_TERM:
            return _DATA_TERMS
    return (declared.option,)


@dataclass(frozen=True)
class MethodCall:
    """What is done to each scan of a cohort. It names files and holds no voxels, so it can travel to a cluster.

    `name` is the method's key in `METHODS`. `options` has the inputs that were given, by their `option_names`. Only
    a library may be open already.
    """

    name: str
    parameters: Parameters
    options: Mapping[str, Any]

    @classmethod
    def of(cls, name: str, parameters: Parameters | None, options: Mapping[str, Any]) -> MethodCall:
        """Check that all fits together, without reading a file. An option that is None is left out."""
        usable = [key for key, row in METHODS.items() if row.subject.kind is not InputKind.RATERS]
        if name not in usable:
            raise InputError(f"the method must be one of {', '.join(usable)}, not {name!r}")
        method = METHODS[name]
        parameters = parameters or method.parameters()
        if not isinstance(parameters, method.parameters):
            raise InputError(f"{name} takes {method.parameters.__name__}, not {type(parameters).__name__}")
        parameters.check_complete()
        owners = {option: declared for declared in method.inputs for option in option_names(declared)}
        given = {option: value for option, value in options.items() if value is not None}
        for option, value in given.items():
            if option not in owners:
                raise InputError(f"{name} takes no {option}; its inputs are {', '.join(owners) or 'only the scans'}")
            given[option] = _with_paths(option, owners[option].kind, value)
        for declared in method.inputs:
            _check_input(declared, given, parameters)
        if "known" in given and "drawn" not in given:
            raise InputError("--known needs --drawn")
        return cls(name, parameters, given)

    @property
    def method(self) -> Method:
        """Its row in the table."""
        return METHODS[self.name]

    @property
    def is_guided(self) -> bool:
        """Whether a result begins as a person's drawing, which a DICOM file must say."""
        return self.method.subject.kind is InputKind.SEGMENTATION or not self.options.keys().isdisjoint(
            ("strokes", "drawn")
        )

    def paths(self) -> list[Path]:
        """The files and folders of the inputs, which no output may replace."""
        options = dict(self.options)
        if (library := self._open_library) is not None:
            options["library"] = library.folder
        return [path for value in options.values() for path in paths_among(value)]

    def open(self) -> Mapping[str, Any]:
        """The library, model or atlas, which is read once for all scans."""
        return self._shared_inputs

    def channels(self) -> int | None:
        """How many channels a scan must have, if that is known."""
        if self.method.subject.kind is InputKind.SEGMENTATION:
            return 1
        for declared in self.method.inputs:
            shared = self.open().get(declared.name)
            if shared is not None and declared.kind is InputKind.LIBRARY:
                return shared.channels()
            if shared is not None and declared.kind is InputKind.SHAPE_MODEL and shared.template is not None:
                return len(shared.template.detail.array)
        return None

    def recipe(self, series: str | None, format: str | None) -> Recipe:
        """The digests of all that decides the labels. They are the same from every interface."""
        settings = {"command": self.name, "series": series, "format": format, **vars(self.parameters), **self.options}
        for output in self.method.maps:
            if output.switch and not output.changes_labels:
                settings.pop(output.switch[0], None)
        if (library := self._open_library) is None:
            return Recipe.of(settings)
        settings["cases_series"] = library.series
        if _is_whole_folder(library):
            return Recipe.of(settings | {"library": library.folder})
        settings |= {"library": None, "wanted": library.wanted or None}
        return Recipe.of(settings, map(library.case, library.names))

    def run(self, entry: Entry, progress: Progress) -> Result:
        """Read a scan and the inputs that are drawn on it, and run the method."""
        path = entry.scan.channels[0]
        subject: sitk.Image | Segmentation
        if self.method.subject.kind is InputKind.SEGMENTATION:
            subject = read_segmentation(path)
        else:
            with offering_series():
                subject = read_channels(entry.scan.channels, series=entry.scan.series)
        grid = subject.layers[0] if isinstance(subject, Segmentation) else subject
        check_holds_grid(entry.output, grid)
        inputs = dict(self.open())
        for declared in self.method.inputs:
            if declared.name not in inputs:
                inputs[declared.name] = self._read_for_scan(declared, subject, grid, path)
        result = self.method.run(subject, self.parameters, progress, **inputs)
        if isinstance(result.output, Segmentation):
            return result
        return replace(result, output=fit_for_picture(result.output, grid, entry.output))

    @property
    def _open_library(self) -> Library | None:
        library = self.options.get("library")
        return None if isinstance(library, Path) else library

    @cached_property
    def _shared_inputs(self) -> dict[str, Any]:
        shared: dict[str, Any] = {}
        for declared in self.method.inputs:
            given = self.options.get(declared.option)
            match declared.kind:
                case InputKind.LIBRARY if given is not None:
                    shared[declared.name] = _library(given, self.options.get("cases_series"))
                case InputKind.SHAPE_MODEL if given is not None:
                    shared[declared.name] = priorseg.shape.load_model(given)
                case InputKind.ATLAS:
                    shared[declared.name] = _atlas(self.options)
        return shared

    def _read_for_scan(self, declared: Input, subject: Any, grid: sitk.Image, scan: Path) -> Any:
        """Outlines are read on the scan's `grid`, and those in DICOM are refused if they belong to another `scan`."""
        given = self.options.get(declared.option)
        match declared.kind:
            case InputKind.DATA_TERM:
                return _data_term(self.options, grid, scan)
            case _ if given is None:
                return None
            case InputKind.SCAN:
                return read_image(given)
            case InputKind.SEGMENTATION:
                return read_segmentation(given, grid, scan=scan)
            case InputKind.MASK:
                return _mask(given, grid, scan)
            case InputKind.SEGMENTS:
                return _segments_named(subject, given)
        return given


@contextmanager
def offering_series() -> Iterator[None]:
    """Advise the choice of a series, which a run's scans have but its other inputs have not."""
    try:
        yield
    except SeriesChoiceError as error:
        error.hint = SERIES_HINT
        raise


def _with_paths(option: str, kind: InputKind, value: Any) -> Any:
    """The value with a `Path` for each file."""
    if kind in _KINDS_WITHOUT_FILES or option in _OPTIONS_WITHOUT_FILES:
        return value
    if option in _OPTIONS_WITH_SEVERAL_FILES:
        return [_path(option, item) for item in (value if isinstance(value, list | tuple) else [value])]
    if option == "library" and not isinstance(value, str | Path) and isinstance(value, priorseg.library.Library):
        return value
    return _path(option, value)


def _path(option: str, value: object) -> Path:
    if not isinstance(value, str | Path):
        raise InputError(f"give the {option} as a path, so that a later run can tell whether it has changed")
    return Path(value)


def _check_input(declared: Input, options: Mapping[str, Any], parameters: Any) -> None:
    sources = {InputKind.ATLAS: _ATLAS_SOURCES, InputKind.DATA_TERM: _DATA_TERMS}.get(declared.kind, (declared.option,))
    given = [option for option in sources if option in options]
    if len(given) > 1:
        raise InputError(f"--{given[0]} cannot go with --{given[1]}")
    if declared.required and not given:
        raise InputError(f"{' or '.join(f'--{option}' for option in sources)} is needed")
    if declared.kind is not InputKind.ATLAS or not given:
        return
    (source,) = given
    if "template" in options and source in ("atlas", "library"):
        raise InputError("--template goes only with --priors or --labels")
    if "template" not in options and (source == "labels" or (source == "priors" and parameters.alignment != "none")):
        raise InputError("--template is needed, unless --priors come with '--alignment none'")
    if "prior_scale" in options and source != "priors":
        raise InputError("--prior-scale goes only with --priors")
    if "cases_series" in options and source != "library":
        raise InputError("--cases-series goes only with --library")
    if source == "library":
        check_votes_alignment(parameters)


def _library(given: Path | Library, series: str | None = None) -> Library:
    return priorseg.library.open_library(given, series=series) if isinstance(given, Path) else given


def _is_whole_folder(library: Library) -> bool:
    """Whether a command would open the same library from its folder."""
    if library.folder is None or library.wanted:
        return False
    return library.names == _library(library.folder, library.series).names


def _atlas(options: Mapping[str, Any]) -> ProbabilisticAtlas | Library | None:
    from priorseg.atlas_em.atlas import ProbabilisticAtlas, numbered
    from priorseg.library.atlas_folder import read_atlas

    if "library" in options:
        return _library(options["library"], options.get("cases_series"))
    if "atlas" in options:
        return read_atlas(options["atlas"])
    template = read_image(options["template"]) if "template" in options else None
    if "labels" in options:
        labels = read_segmentation(options["labels"], template, scan=options["template"])
        return ProbabilisticAtlas.from_case(Case(str(options["labels"]), template, labels))
    if "priors" not in options:
        return None
    priors = [read_image(path) for path in options["priors"]]
    is_one_each = all(prior.GetNumberOfComponentsPerPixel() == 1 for prior in priors)
    names = [case_name(path) for path in options["priors"]] if is_one_each else []
    return ProbabilisticAtlas(template, priors, numbered(names), options.get("prior_scale"))


def _data_term(options: Mapping[str, Any], grid: sitk.Image, scan: Path) -> Strokes | Refinement | Probabilities | None:
    if "strokes" in options:
        return priorseg.mrf.Strokes(read_segmentation(options["strokes"], grid, scan=scan))
    if "refine" in options:
        return priorseg.mrf.Refinement(read_segmentation(options["refine"], grid, scan=scan))
    if "probabilities" in options:
        return priorseg.mrf.Probabilities(tuple(map(read_image, options["probabilities"])))
    return None


def _mask(path: Path, grid: sitk.Image, scan: Path) -> sitk.Image:
    """An image that is not 0 inside the mask. All layers of a segmentation count."""
    if extension(path) == ".seg.nrrd" or is_picture(path) or is_dicom_outline(path):
        return composed(read_segmentation(path, grid, scan=scan).layers)
    return read_image(path)


def _segments_named(segmentation: Segmentation, names: str | Iterable[str | int]) -> Sequence[Segment]:
    """The segments with these names or values, which may come as one text with commas."""
    chosen = []
    for name in names.split(",") if isinstance(names, str) else names:
        word = str(name).strip()
        matches = [item for item in segmentation.segments if item.title.casefold() == word.casefold()]
        matches = matches or [item for item in segmentation.segments if str(item.value) == word]
        if not matches:
            raise InputError(f"no segment has the name or value {word!r}")
        if len({item.layer for item in matches if str(item.value) == word}) > 1:
            raise InputError(f"segments in several layers have the value {word}; choose by name")
        chosen += matches
    return chosen
