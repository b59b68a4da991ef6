"""Run any of the core's methods on what was read from the scene."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

import priorseg
from priorseg.atlas_em import ProbabilisticAtlas
from priorseg.errors import InputError
from priorseg.geometry.grids import index_to_physical, resample_labels
from priorseg.io.manifests import ATLAS
from priorseg.library import Library, library_from_cases, open_library
from priorseg.library.atlas_folder import read_atlas
from priorseg.library.probabilistic import make_atlas
from priorseg.methods import CONFIDENCE, METHODS, Input, InputKind, Method
from priorseg.mrf import Probabilities, Refinement, Strokes
from priorseg.parameters import Parameters
from priorseg.progress import Progress
from priorseg.segments.segmentation import Segmentation
from priorseg.shape import ShapeModel
from priorseg_slicer.geometry import RAS_TO_LPS
from priorseg_slicer.payload import (
    CaseData,
    Cases,
    DataTermData,
    LibraryAtlasData,
    PriorMapsData,
    Request,
    ResultData,
    ScanData,
    SegmentationData,
    file_stamp,
)
from priorseg_slicer.worker_side.cases import to_case, to_mask, to_segmentation
from priorseg_slicer.worker_side.corrections import keep_alternatives
from priorseg_slicer.worker_side.images import companion_image, scan_image, to_patient, to_region
from priorseg_slicer.worker_side.to_scene import to_result_data

COMPUTING = 0.92  # the core's share of the progress bar
_AVERAGING = 0.75  # the share of making an atlas from a library
_MOST_POSTERIORS = 2**26  # values that may be held for the sake of a confidence map


def run_method(request: Request, parameters: Parameters, progress: Progress) -> ResultData:
    """Turn the request into the core's types, run its method, and make the result ready for the scene."""
    method, scan = METHODS[request.method], request.scan
    progress.update(0.0, "Preparing the inputs")
    converter = _InputConverter(scan, progress.part(0.0, COMPUTING))
    subject = converter.subject(method.subject, request.values.get(method.subject.name))
    inputs = {
        declared.name: converter.convert(declared, request.values[declared.name], subject)
        for declared in method.inputs
        if declared.name in request.values
    }
    with_confidence = _with_confidence(method, parameters, scan)
    result = method.run(subject, with_confidence, converter.progress, **inputs)
    result = replace(result, notes=(*converter.notes, *result.notes))
    if with_confidence != parameters:
        result = replace(result, probabilities=())
    if method.subject.kind is InputKind.RATERS:  # the result's grid is enlarged to hold every rater
        placed = RAS_TO_LPS @ index_to_physical(result.segmentation.layers[0])
        scan = replace(scan, ijk_to_ras=np.linalg.solve(scan.placement, placed))
    data = to_result_data(method, result, scan, progress.part(COMPUTING, 1.0), request.surfaces)
    return replace(data, alternatives=keep_alternatives(result, scan))


def to_library(
    cases: Cases, progress: Progress, copy_linked: bool = False, series: str | None = None
) -> tuple[Library, list[str]]:
    """The library of a folder or of the scene's cases, and the notes of `to_case`."""
    if isinstance(cases, Path):
        return open_library(cases, copy_linked=copy_linked, series=series), []
    converted, notes = [], []
    for item in cases:
        progress.update(0.0, "Preparing the cases")
        case, remarks = to_case(item.scan, item.labels)
        converted.append(case)
        notes += remarks
    library = library_from_cases(converted)
    library.presegmented = {item.scan.name for item in cases if item.presegmented}
    library.completed = {item.scan.name for item in cases if item.completed}
    return library, notes


def open_model(path: Path) -> ShapeModel:
    """The shape model of a file. The latest one is kept until its file changes."""
    return _load_model(path, file_stamp(path))


@functools.lru_cache(maxsize=1)
def _load_model(path: Path, _stamp: object) -> ShapeModel:
    return priorseg.load_model(path)


def _with_confidence(method: Method, parameters: Parameters, scan: ScanData) -> Parameters:
    """The review needs a confidence map. Where that comes only with the probabilities, ask for those if they fit."""
    switch = next((declared.switch for declared in method.maps if declared.name == CONFIDENCE.name), None)
    if switch is None:
        return parameters
    counts = [name for name in ("classes", "max_classes") if parameters.applies().get(name, True)]
    classes = max(getattr(parameters, name, 1) for name in counts)
    if classes * int(scan.size.prod()) > _MOST_POSTERIORS:
        return parameters
    name, value = switch
    return replace(parameters, **{name: value})


class _InputConverter:
    """Gives a request's values the types that the core's functions take, and gathers `notes` on what that changed.

    `progress` is what remains of the bar for the method itself.
    """

    def __init__(self, scan: ScanData, progress: Progress) -> None:
        self.notes: list[str] = []
        self.progress = progress
        self._scan = scan

    def subject(self, declared: Input, value: Any) -> sitk.Image | Segmentation | dict[str, Segmentation]:
        if declared.kind is InputKind.RATERS:
            return self._raters(value)
        image = scan_image(self._scan)
        if declared.kind is InputKind.SCAN:
            return image
        segmentation = self._segmentation(value)
        return replace(segmentation, layers=tuple(resample_labels(layer, image) for layer in segmentation.layers))

    def convert(self, declared: Input, value: Any, subject: Any) -> Any:
        match declared.kind:
            case InputKind.SCAN:
                return companion_image(value, self._scan, np.nan)
            case InputKind.SEGMENTATION:
                return self._segmentation(value)
            case InputKind.SEGMENTS:
                return [subject.segments[index] for index in value]
            case InputKind.MASK:
                return to_mask(self._scan, value)
            case InputKind.REGION:
                return to_region(value)
            case InputKind.POINT:
                return next(iter(to_patient(value, self._scan)), None)
            case InputKind.POINTS:
                return to_patient(value, self._scan)
            case InputKind.LIBRARY:
                return self._library(value)
            case InputKind.SHAPE_MODEL:
                return open_model(value)
            case InputKind.ATLAS:
                return self._atlas(value)
            case InputKind.DATA_TERM:
                return self._data_term(value)
        raise InputError(f"{declared.label} can only be what a method works on")

    def _segmentation(self, labels: SegmentationData) -> Segmentation:
        segmentation, notes = to_segmentation(self._scan, labels)
        self.notes += notes
        return segmentation

    def _raters(self, raters: Mapping[str, SegmentationData | None]) -> dict[str, Segmentation]:
        """None stands for a rater who has no segments."""
        segmentations = {}
        for name, labels in raters.items():
            self.progress.update(0.0, "Preparing the inputs")
            if labels is None:
                segmentations[name] = Segmentation((scan_image(self._scan),), ())
            else:
                segmentations[name], notes = to_segmentation(replace(self._scan, name=name), labels, grid_only=True)
                self.notes += notes
        return segmentations

    def _library(self, cases: Cases, copy_linked: bool = False) -> Library:
        library, notes = to_library(cases, self.progress, copy_linked)
        self.notes += notes
        return library

    def _atlas(self, source: PriorMapsData | CaseData | LibraryAtlasData) -> ProbabilisticAtlas | Library:
        if isinstance(source, PriorMapsData):
            return self._atlas_of_maps(source)
        if isinstance(source, CaseData):
            case, notes = to_case(source.scan, source.labels)
            self.notes += notes
            return ProbabilisticAtlas.from_case(case)
        if isinstance(source.cases, Path) and ATLAS.is_folder(source.cases):
            return read_atlas(source.cases)
        library = self._library(source.cases, copy_linked=True)  # this atlas is never stored
        if source.votes:
            return library
        averaging, self.progress = self.progress.part(0.0, _AVERAGING), self.progress.part(_AVERAGING, 1.0)
        return make_atlas(library, progress=averaging)

    def _atlas_of_maps(self, source: PriorMapsData) -> ProbabilisticAtlas:
        names = []
        for prior in source.priors:
            count = prior.voxels.shape[3] if prior.voxels.ndim == 4 else 1
            names += [f"{prior.name} {number + 1}" if count > 1 else prior.name for number in range(count)]
        priors = [companion_image(prior, source.template or self._scan, 0.0) for prior in source.priors]
        return ProbabilisticAtlas.named(source.template and scan_image(source.template), priors, names)

    def _data_term(self, source: DataTermData) -> Strokes | Refinement | Probabilities:
        if source.strokes is not None:
            return Strokes(self._segmentation(source.strokes))
        if source.refine is not None:
            return Refinement(self._segmentation(source.refine))
        return Probabilities(tuple(companion_image(item, self._scan, 0.0) for item in source.probabilities))
