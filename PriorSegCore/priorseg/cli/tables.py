"""Tables of figures for the terminal."""

from __future__ import annotations

import math
from collections.abc import Sequence

from priorseg.cli.console import one_line


def figure(value: float | None, decimals: int) -> str:
    """A number for the terminal, or a dash if there is none."""
    return f"{value:.{decimals}f}" if value is not None and math.isfinite(value) else "-"


def aligned(rows: Sequence[Sequence[str]], names: int = 1) -> list[str]:
    """A line for each row. The first `names` columns are set to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([*map(str.ljust, row[:names], widths), *map(str.rjust, row[names:], widths[names:])] for row in rows)
    return [one_line("  ".join(row).rstrip()) for row in cells]
