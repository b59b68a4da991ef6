"""Tables of figures as CSV files."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from priorseg.io.outputs import atomic_path


def write_csv(rows: Iterable[Sequence[str | float | None]], path: Path) -> None:
    """Write a table atomically. A figure that is missing or not finite leaves its cell empty."""
    # Excel reads accents only after a byte-order mark.
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_cell, row) for row in rows)


def _cell(value: str | float | None) -> str | int | None:
    if isinstance(value, str):
        # A leading apostrophe keeps a spreadsheet from running a name as a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else None
    return value
