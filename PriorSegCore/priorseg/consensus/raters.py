"""Who the raters are, and which structure each of their segments stands for."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from priorseg.consensus.class_maps import check_size
from priorseg.grids import image_like
from priorseg.segmentation import Segment, Segmentation
from priorseg.structures import MatchedSegments, most_usual


def raters_from_segments(segmentations: Mapping[str, Segmentation]) -> dict[str, Segmentation]:
    """Each segment as one rater's outline of the same structure, which gets the label 1.

    Raters take the segments' names, after that of their segmentation if there are several.
    """
    found = [(name, segment) for name, own in segmentations.items() for segment in own.segments]
    if not found:
        return {}
    structure = replace(_as_one([segment for _, segment in found]), value=1)
    titles = [f"{name}: {segment.title}" if len(segmentations) > 1 else segment.title for name, segment in found]
    check_size(len(found), max((own.layers[0].GetSize()[::-1] for own in segmentations.values()), key=math.prod))
    raters = {}
    for title, (name, segment) in zip(distinct_names(titles), found, strict=True):
        layer = segmentations[name].layers[segment.layer]
        inside = sitk.GetArrayViewFromImage(layer) == segment.value
        raters[title] = Segmentation((image_like(inside.view(np.uint8), layer),), (structure,))
    return raters


def distinct_names(names: Sequence[str]) -> list[str]:
    """`names`, with a number after each that would repeat an earlier one."""
    given: list[str] = []
    repeats: Counter[str] = Counter()
    for name in names:
        candidate = name
        while candidate in given or (candidate != name and candidate in names):
            repeats[name] += 1
            candidate = f"{name} ({repeats[name] + 1})"
        given.append(candidate)
    return given


def match_raters(
    raters: Mapping[str, Segmentation], match: str
) -> tuple[MatchedSegments, dict[str, Mapping[Segment, int]]]:
    """The structures, and for each rater the structure of each segment. `match` is as in `ConsensusParameters`."""
    if match == "name":
        structures = MatchedSegments({name: own.segments for name, own in raters.items()})
        return structures, {name: structures.indices(name) for name in raters}

    def key(segment: Segment) -> int:
        return segment.value if match == "value" else 0

    alike = defaultdict(list)
    for name in sorted(raters):
        for segment in raters[name].segments:
            alike[key(segment)].append(segment)
    merged = {value: _as_one(group) for value, group in alike.items()}
    structures = MatchedSegments({"all": list(merged.values())})
    indices = structures.indices("all")
    return structures, {
        name: {item: indices[merged[key(item)]] for item in own.segments} for name, own in raters.items()
    }


def _as_one(segments: Sequence[Segment]) -> Segment:
    """One segment for them all. It has a name or terminology only if those that have one agree."""
    usual = replace(most_usual(segments), layer=0)
    if len({item.terminology for item in segments} - {None}) > 1:
        usual = replace(usual, terminology=None)
    return replace(usual, name="Consensus") if len({item.name for item in segments} - {None}) > 1 else usual
