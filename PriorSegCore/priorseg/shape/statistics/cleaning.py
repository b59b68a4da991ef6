"""Remove from training masks what is no part of the shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorseg.errors import InputError
from priorseg.shape.examples import Example


def clean_shapes(examples: Sequence[Example]) -> tuple[list[Example], list[str]]:
    """Drop stray islands, and keep the parts that most cases have."""
    from scipy.ndimage import label

    cleaned = []
    for example in examples:
        pieces, count = label(example.mask, np.ones((3, 3, 3)))
        if not count:
            raise InputError(f"{example.name}: the shape is empty")
        sizes = np.bincount(pieces.ravel())[1:]
        cleaned.append(replace(example, mask=np.r_[False, sizes >= 0.05 * sizes.max()][pieces]))
    return cleaned, []
