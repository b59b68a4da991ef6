"""The part of listing and changing a library that runs in the worker."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from MultiAtlasFusionLib.exchange import Added, Addition, CaseInfo, numbered
from MultiAtlasFusionLib.task import toLibrary
from priorseg import threads
from priorseg.errors import InputError
from priorseg.grids import map_indices
from priorseg.io.label_maps import merge_layers
from priorseg.library import (
    Library,
    add_case,
    build_library,
    find_suspects,
    library_from_cases,
    open_library,
    remove_cases,
    sides,
)
from priorseg.library.checking import stored_remarks
from priorseg.library.structures import Structures
from priorseg.library.workspace import Hint
from priorseg.matching import has_side
from priorseg.progress import Progress
from priorseg.registration.anatomy import Anatomy
from priorseg.segmentation import Case
from priorseg_slicer import geometry
from priorseg_slicer.payload import Cases, SceneCase
from priorseg_slicer.remote.cases import from_case, to_segmentation
from priorseg_slicer.remote.images import channels_image

_MARGIN = 0.2  # round a crop's outlines, as a share of their longest side
_SEARCHING = 0.2  # the share of the progress bar for finding the same scan


def listCases(folder: Path, check: bool, progress: Progress) -> tuple[CaseInfo, ...]:
    library = open_library(folder)
    problems = find_suspects(library, progress) if check else {}
    return tuple(CaseInfo(name, name in library.presegmented, tuple(problems.get(name, ()))) for name in library.names)


def readCase(folder: Path, name: str, progress: Progress) -> SceneCase:
    library = open_library(folder)
    if name not in library.names:
        raise InputError(f"{folder}: has no case called {name}")
    return SceneCase(*from_case(library.case(name), progress), name in library.presegmented)


def removeCases(folder: Path, names: Sequence[str], progress: Progress) -> tuple[str, ...]:
    progress.update(0.0, "Removing")
    return remove_cases(open_library(folder), names).names


def addCase(addition: Addition, cases: Cases | None, newFolder: Path | None, progress: Progress) -> Added:
    """Add to the built library `cases`, or build them, if any, together with the new case in `newFolder`."""
    progress.update(0.0, "Preparing the case")
    library, notes = (None, []) if cases is None else toLibrary(cases, progress)
    scan = addition.target.scan
    segmentation, remarks = to_segmentation(scan, addition.labels)
    case = Case(scan.name, channels_image(scan, addition.target.channels), segmentation)
    crops = [] if library is None else sides.samples_if_crops(case.image, library)
    parts = _places(case, addition.firstNames) if crops else [case]
    twins: list[tuple[str, ...]] = []
    for part in parts:
        box = _outlinedBox(part)
        searching = progress.part(0.0, _SEARCHING)
        twins.append(_twins(library, case.image, box if crops else None, searching) if library else ())
    earlier = tuple(dict.fromkeys(itertools.chain(*twins)))
    if earlier and not addition.replace:
        return Added((), earlier)

    new: list[Case] = []
    for part, own in zip(parts, twins, strict=True):
        stored, remark = _likeTheCrops(part, crops, progress.silent()) if crops else (part, None)
        taken = [*(library.names if library else ()), *(other.name for other in new)]
        given = addition.name and (f"{addition.name} {len(new) + 1}" if len(parts) > 1 else addition.name)
        new.append(replace(stored, name=_name(given, taken, own)))
        remarks += [f"{new[-1].name}: {remark}"] if remark else []
    storing = progress.part(_SEARCHING, 1.0)
    if newFolder is not None:
        library = _with(library, earlier, new, addition.presegmented)
        library = build_library(library, newFolder, learning=False, progress=storing)
    else:
        assert library is not None
        for index, part in enumerate(new):
            share = storing.part(index / len(new), (index + 1) / len(new))
            library = add_case(library, part, addition.presegmented, share)
        if earlier:  # last, so that an interruption leaves both outlines and never neither
            library = remove_cases(library, earlier)
    names = tuple(part.name for part in new)
    return Added(names, earlier, library.names, (*notes, *remarks), _problems(library, names))


def _problems(library: Library, names: Sequence[str]) -> tuple[str, ...]:
    """What a built library's records say against some cases. A renamed segment may show as one that is lacking."""
    assert library.store is not None
    structures = Structures({name: entry.outlined_segments for name, entry in library.store.entries.items()})
    recorded = stored_remarks(library)
    return tuple(
        f"{name} {problem}"
        for name in names
        for problem in (structures.describe_lacking(name), *recorded[name])
        if problem
    )


def _with(library: Library | None, without: Collection[str], new: Sequence[Case], presegmented: bool) -> Library:
    if library is None:
        library = library_from_cases(new)
        library.presegmented = set(library.names if presegmented else ())
        return library
    for case in new:
        library = library.with_case(case, presegmented)
    return library.only(set(library.names) - set(without))


def _name(given: str | None, taken: Collection[str], twins: Sequence[str]) -> str:
    """Never the scan's own name, which is often the patient's. A replacement is a version of what it replaces."""
    if given and given not in twins:
        return given
    if twins:
        versioned = re.fullmatch(r"(.*) v(\d+)", twins[-1])
        stem, version = versioned.groups() if versioned else (twins[-1], "1")
        names = (f"{stem} v{number}" for number in itertools.count(int(version) + 1))
        return next(name for name in names if name not in taken)
    return next(name for name in map(numbered, itertools.count(len(taken) + 1)) if name not in taken)


def _outlinedBox(case: Case) -> np.ndarray:
    """The lowest and highest (i, j, k) that the outlines reach in the case's image."""
    corners = []
    for layer in case.segmentation.layers:
        inside = sitk.GetArrayViewFromImage(layer) != 0
        if inside.any():
            used = [np.flatnonzero(inside.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
            low, high = np.array([(indices[0], indices[-1]) for indices in used]).T
            corners.append(map_indices(geometry.points_in_box(low, high, 2), layer, case.image))
    if corners:
        low, high = np.vstack(corners).min(axis=0), np.vstack(corners).max(axis=0)
        box = np.array([np.maximum(low.round(), 0), np.minimum(high.round(), np.array(case.image.GetSize()) - 1)])
        if (box[0] <= box[1]).all():
            return box.astype(int)
    raise InputError(f"Nothing is outlined in {case.name}.")


def _places(case: Case, firstNames: Sequence[str]) -> list[Case]:
    """A case for each place in which the same structure is outlined, as on both sides of a head."""
    layers = case.segmentation.layers
    voxels = [sitk.GetArrayViewFromImage(layer) for layer in layers]
    titles, first = Counter(firstNames), dict(zip(case.segmentation.segments, firstNames, strict=True))
    if max(titles.values()) == 1:
        return [case]
    found = {item: np.argwhere(voxels[item.layer] == item.value) for item in case.segmentation.segments}
    centres = {item: indices.mean(axis=0) for item, indices in found.items() if len(indices)}
    seeds = np.array([centre for item, centre in centres.items() if first[item] == titles.most_common(1)[0][0]])
    if len(seeds) < 2:
        return [case]
    nearest = {item: np.linalg.norm(seeds - centre, axis=1).argmin() for item, centre in centres.items()}
    parts = []
    for number in sorted(set(nearest.values())):
        own = [item for item, seed in nearest.items() if seed == number]
        values = [[item.value for item in own if item.layer == index] for index in range(len(layers))]
        kept = [np.where(np.isin(layer, wanted), layer, 0) for layer, wanted in zip(voxels, values, strict=True)]
        parts.append(replace(case, segmentation=merge_layers(kept, own, layers[0], case.name)))
    return parts


def _likeTheCrops(case: Case, crops: list[Anatomy], progress: Progress) -> tuple[Case, str]:
    """A whole head would bring its face along, and the other side's structure as background."""
    box = _outlinedBox(case)
    crop, segmentation = _cropped(case.image, box), case.segmentation
    hint = Hint(None, case.image.TransformContinuousIndexToPhysicalPoint(box.mean(axis=0).tolist()))
    if any(map(has_side, segmentation.segments)) or not sides.fits_mirrored(case.image, hint, crops, "auto", progress):
        return replace(case, image=crop), "only the part round the outlines is stored, as in the other cases"
    segmentation = replace(segmentation, layers=tuple(map(sides.mirrored, segmentation.layers)))
    remark = "only the part round the outlines is stored, mirrored to the side of the other cases"
    return Case(case.name, sides.mirrored(crop), segmentation), remark


def _cropped(image: sitk.Image, box: np.ndarray) -> sitk.Image:
    spacing = np.array(image.GetSpacing())
    margin = np.ceil(_MARGIN * ((box[1] - box[0] + 1) * spacing).max() / spacing).astype(int)
    low, high = np.maximum(box[0] - margin, 0), np.minimum(box[1] + margin + 1, image.GetSize())
    return sitk.RegionOfInterest(image, (high - low).tolist(), low.tolist())


def _twins(library: Library, image: sitk.Image, box: np.ndarray | None, progress: Progress) -> tuple[str, ...]:
    """The cases with this image's voxels. With a `box`, those too that are a crop of it round the box's middle."""
    voxels = sitk.GetArrayViewFromImage(image)

    def isTwin(name: str) -> bool:
        if box is None and library.store is not None and library.store.read_shape(name) != voxels.shape[:3]:
            return False
        other = library.case(name).image
        return isPart(other) or (box is not None and isPart(sides.mirrored(other)))

    def isPart(other: sitk.Image) -> bool:
        stored, part = sitk.GetArrayViewFromImage(other), voxels
        if box is not None and stored.shape != voxels.shape:
            ends = map_indices(np.array([(0, 0, 0), other.GetSize()]) - 0.5, other, image)
            low, high = np.sort(ends + 0.5, axis=0).round().astype(int)
            if not ((low >= 0) & (low <= box.mean(axis=0)) & (box.mean(axis=0) < high)).all():
                return False
            part = voxels[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
        # Slicer reverses the slices of a left-handed volume when it loads one.
        return stored.shape == part.shape and any(_same(stored[::step], part) for step in (1, -1))

    found = threads.map_in_order(isTwin, library.names, progress, "Looking for the same scan")
    return tuple(itertools.compress(library.names, found))


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    """Readers round a file's scaled values differently. Slice by slice, two scans part at once."""
    return all(np.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True) for a, b in zip(first, second, strict=True))
