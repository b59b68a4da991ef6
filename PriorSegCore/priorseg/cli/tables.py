"""Tables of figures, for the terminal and as CSV files."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from priorseg.cli.console import one_line


def figure(value: float | None, decimals: int) -> str:
    """A number for the terminal, or a dash if there is none."""
    return f"{value:.{decimals}f}" if value is not None and math.isfinite(value) else "-"


def aligned(rows: Sequence[Sequence[str]], names: int = 1) -> list[str]:
    """A line for each row. The first `names` columns are set to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([*map(str.ljust, row[:names], widths), *map(str.rjust, row[names:], widths[names:])] for row in rows)
    return [one_line("  ".join(row).rstrip()) for row in cells]


def write_csv(rows: Iterable[Sequence[str | float | None]], path: Path) -> None:
    """Write a table atomically. A figure that is missing or not finite leaves its cell empty."""
    from priorseg.io import atomic_path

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
