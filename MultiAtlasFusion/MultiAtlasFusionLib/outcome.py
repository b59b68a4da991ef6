"""What the worker hands back to the logic."""

from __future__ import annotations

from dataclasses import dataclass

from priorseg_slicer.payload import Labels, Volume


@dataclass(frozen=True)
class Outcome:
    """`priorseg.results.Segmented` as plain arrays."""

    labels: Labels
    confidence: Volume
    used: tuple[str, ...]
    leftOut: dict[str, str]
    failure: str | None
    notes: tuple[str, ...]
