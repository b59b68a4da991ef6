"""The structures of a whole library, whatever each case calls or numbers them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from itertools import count
from typing import Any

import numpy as np

from priorseg.library.atlas import Atlas
from priorseg.matching import match_segments
from priorseg.segmentation import Segment


class Structures:
    """Matches the segments of every case. A structure is an index into `segments`, described as most cases do."""

    def __init__(self, cases: Mapping[str, Sequence[Segment]]) -> None:
        members: list[list[Segment]] = []
        found: dict[str, dict[Segment, int]] = {}
        # Cases that name their segments go first, so that unnamed values can join them.
        for name in sorted(cases, key=lambda name: (-sum(item.name is not None for item in cases[name]), name)):
            index_of = {group[0]: index for index, group in enumerate(members)}
            found[name] = {}
            for own, known in match_segments(cases[name], list(index_of)):
                if own is not None:
                    index = index_of.get(known or own, len(members))
                    if index == len(members):
                        members.append([])
                    members[index].append(own)
                    found[name][own] = index
        usual = [_most_usual(group) for group in members]
        order = sorted(
            range(len(usual)), key=lambda index: (usual[index].layer, usual[index].value, usual[index].title)
        )
        rank = {index: place for place, index in enumerate(order)}
        self.segments = tuple(usual[index] for index in order)
        self._found = {
            name: {own: rank[index] for own, index in own_indices.items()} for name, own_indices in found.items()
        }
        self._common = {rank[index] for index, group in enumerate(members) if 2 * len(group) > len(cases)}

    def of(self, case: str, segments: frozenset[Segment]) -> frozenset[int]:
        """The structures that a case's own segments stand for."""
        return frozenset(self._found[case][segment] for segment in segments)

    def classes(self, atlases: Sequence[Atlas]) -> list[frozenset[int]]:
        """The sets of structures that may share a voxel: none, each alone, and the overlaps in these atlases."""
        found = {self.of(atlas.name, group) for atlas in atlases for group in atlas.classes}
        return sorted(found | {frozenset([index]) for index in range(len(self.segments))}, key=sorted)

    def recognise(self, earlier: Sequence[Segment]) -> dict[int, int]:
        """Today's structure for each index into an earlier list of this library's `segments`."""
        pairs = match_segments(earlier, self.segments)
        return {earlier.index(old): self.segments.index(new) for old, new in pairs if old and new}

    def lacking(self, case: str) -> list[int]:
        """The structures that most cases have and this one has not. It was probably not outlined for them."""
        return sorted(self._common - set(self._found[case].values()))

    def describe_lacking(self, case: str) -> str | None:
        """A phrase on what `lacking` finds, if anything."""
        titles = ", ".join(self.segments[index].title for index in self.lacking(case))
        return f"lacks {titles}, which most cases have, so it has no vote there" if titles else None

    def lay_out(self, classes: Sequence[frozenset[int]]) -> tuple[tuple[Segment, ...], np.ndarray]:
        """The segments of a result whose voxels hold `classes`, and each class's value in each layer.

        A segment keeps its layer unless it overlaps another there, and its value unless another there has it.
        """
        placed: list[Segment] = []
        used = {segment.value for segment in self.segments}
        free = (value for value in count(1) if value not in used)
        for index, segment in enumerate(self.segments):
            busy = {placed[other].layer for group in classes if index in group for other in group if other < index}
            layer = next(layer for layer in count(segment.layer) if layer not in busy)
            taken = any((other.layer, other.value) == (layer, segment.value) for other in placed)
            placed.append(replace(segment, layer=layer, value=next(free) if taken else segment.value))
        layers = sorted({segment.layer for segment in placed})
        placed = [replace(segment, layer=layers.index(segment.layer)) for segment in placed]
        values = [segment.value for segment in placed]
        dtype = np.min_scalar_type(max(values) if min(values) > 0 else min(*values, -max(values) - 1))
        table = np.zeros((len(layers), len(classes)), dtype)
        for number, group in enumerate(classes):
            for index in group:
                table[placed[index].layer, number] = placed[index].value
        return tuple(placed), table


def _most_usual(group: Sequence[Segment]) -> Segment:
    columns = zip(*map(astuple, group), strict=True)
    given = (Counter(item for item in column if item is not None) for column in columns)
    usual: list[Any] = [counts.most_common(1)[0][0] if counts else None for counts in given]
    return Segment(*usual)
