"""The structures of a whole library, whatever each case calls or numbers them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from priorseg.library.atlas import Atlas
from priorseg.matching import match_segments
from priorseg.segmentation import Segment
from priorseg.structures import MatchedSegments


class Structures(MatchedSegments):
    """A library's matched segments, and which of them a case should have had."""

    def __init__(self, cases: Mapping[str, Sequence[Segment]]) -> None:
        super().__init__(cases)
        holders = Counter(index for case in cases for index in self.indices(case).values())
        self._common = {index for index, count in holders.items() if 2 * count > len(cases)}

    def of(self, case: str, segments: frozenset[Segment]) -> frozenset[int]:
        """The structures that a case's own segments stand for."""
        return frozenset(self.indices(case)[segment] for segment in segments)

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
        return sorted(self._common - set(self.indices(case).values()))

    def describe_lacking(self, case: str) -> str | None:
        """A phrase on what `lacking` finds, if anything."""
        titles = ", ".join(self.segments[index].title for index in self.lacking(case))
        return f"lacks {titles}, which most cases have, so it has no vote there" if titles else None
