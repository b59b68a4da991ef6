"""The files of each scan in a cohort, and what is measured of its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from priorseg.cohort.records import Measure
from priorseg.cohort.scans import ScanFiles, check_distinct, output_paths
from priorseg.evaluation.structures import Structures
from priorseg.io import case_name
from priorseg.segmentation import Segment, Segmentation


@dataclass(frozen=True)
class Entry:
    """One scan's files. A result whose segments overlap goes to `layered`, if there is one."""

    channels: tuple[Path, ...]
    output: Path
    layered: Path | None = None
    maps: dict[str, Path] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        """Every file that may be written."""
        return [self.output, *([self.layered] if self.layered else []), *self.maps.values()]

    def existing(self) -> Path | None:
        """The result that an earlier run left, if all that was asked for is there."""
        written = [path for path in (self.output, self.layered) if path and path.is_file()]
        complete = all(path.is_file() for path in self.maps.values())
        return max(written, key=lambda path: path.stat().st_mtime) if written and complete else None


def plan_entries(
    scans: Sequence[ScanFiles], output: Path, maps: Mapping[str, Path], inputs: Sequence[Path], as_folder: bool = False
) -> list[Entry]:
    """Where each scan's result and `maps` go. Outputs that would replace an input or one another are refused."""
    outputs = output_paths(scans, output, inputs, as_folder=as_folder)
    map_paths = {name: output_paths(scans, path, inputs, fractions=True) for name, path in maps.items()}
    everything = [*outputs, *(path for paths in map_paths.values() for path in paths)]
    check_distinct(everything)
    layered = [path.with_name(f"{case_name(path)}.seg.nrrd") for path in outputs]
    users = Counter(str(path.resolve()).casefold() for path in (*everything, *layered, *inputs))
    return [
        Entry(
            scan.channels,
            own,
            other if own != output and users[str(other.resolve()).casefold()] == 1 else None,
            {name: paths[index] for name, paths in map_paths.items()},
        )
        for index, (scan, own, other) in enumerate(zip(scans, outputs, layered, strict=True))
    ]


def measured(segmentation: Segmentation, reliability: Mapping[Segment, float]) -> tuple[Measure, ...]:
    """Each segment's volume, with its reliability where that is known."""
    structures = Structures(segmentation)
    found = ((segment, structures.get(segment)) for segment in segmentation.segments)
    return tuple(
        Measure(segment.value, segment.title, structure.millilitres if structure else 0.0, reliability.get(segment))
        for segment, structure in found
    )
