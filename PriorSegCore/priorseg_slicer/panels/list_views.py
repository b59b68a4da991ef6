"""Lists with a few columns, of a height that suits a small screen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import qt

_ROWS = 6  # of a list in view


def list_view(tooltip: str, titles: Sequence[str]) -> Any:
    view = qt.QTreeWidget()
    view.toolTip = tooltip
    view.setHeaderLabels(list(titles))
    view.rootIsDecorated = False
    view.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
    view.setFixedHeight((_ROWS + 2) * (qt.QFontMetrics(view.font).height() + 1))
    return view


def fit_rows(view: Any) -> None:
    """Make a `list_view` as high as its rows, or as the first few."""
    rows = min(view.topLevelItemCount, _ROWS)
    view.setFixedHeight(view.header().sizeHint.height() + rows * view.sizeHintForRow(0) + 2 * view.frameWidth + 2)
    view.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
