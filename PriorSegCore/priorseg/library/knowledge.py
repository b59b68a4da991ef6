"""What building a library has learned from its cases."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from priorseg.fusion.contests import feature_count
from priorseg.fusion.corrector import Corrector
from priorseg.network import pack_networks, unpack_networks
from priorseg.sampling.arrays import Arrays, finite
from priorseg.segmentation import Segment


@dataclass(frozen=True)
class Knowledge:
    """Structures are indices into `segments`, as they were then; cases added since may have brought more.

    `mirror` gives the structure that each becomes in a mirror image, and is empty if the cases must not be mirrored.
    `classes` lists the structures of each class that `corrector` knows.
    """

    segments: tuple[Segment, ...] = ()
    mirror: tuple[tuple[int, int], ...] = ()
    classes: tuple[tuple[int, ...], ...] = ()
    corrector: Corrector | None = None

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What goes into a JSON file, and the corrector's arrays."""
        fields: dict[str, Any] = {
            "segments": list(map(asdict, self.segments)),
            "mirror": self.mirror,
            "classes": self.classes,
            "strength": None if self.corrector is None else self.corrector.strength,
        }
        if (corrector := self.corrector) is None:
            return fields, {}
        networks = pack_networks(corrector.networks, (len(corrector.networks),))
        return fields, networks | {"pairs": corrector.pairs, "offsets": corrector.offsets}

    @classmethod
    def from_stored(cls, fields: dict[str, Any], arrays: Arrays, channels: int) -> Knowledge:
        """The reverse of `stored`, for images with so many channels. Raises `ValueError` if the parts do not fit."""
        corrector = None
        if arrays:
            pairs, (folds, _, _) = arrays["pairs"], arrays["second"].shape
            if not (folds and pairs.size and 0 <= fields["strength"] <= 1):
                raise ValueError("the corrector is empty")
            corrector = Corrector(
                pairs.ravel().astype(np.int64),
                finite(arrays["offsets"], (pairs.size,)).astype(np.float32),
                tuple(unpack_networks(arrays, (folds,), feature_count(channels), pairs.size)),
                fields["strength"],
            )
        return cls(
            tuple(map(Segment.from_json, fields["segments"])),
            tuple((int(own), int(partner)) for own, partner in fields["mirror"]),
            tuple(tuple(map(int, group)) for group in fields["classes"]),
            corrector,
        )
