"""Whether a library fits a scan at all. A result fails only if it does not; each structure is judged by itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorseg.registration.metrics import LocalCorrelation


class LibraryFit(NamedTuple):
    """What shows how well a library fits a scan."""

    match: float
    usual_match: float
    strangeness: float
    contrast: float
    detection: float
    moved: float
    agreement: float
    distortion: float
    other_contrast: float
    score: float
    atlases: int

    @classmethod
    def of(cls, selection, witnesses, classes, score, agreement, progress):
        joint, look = selection.joint, witnesses.typical_look(classes, progress)
        return cls(*witnesses.coarse_match(), look.strangeness, look.contrast, np.nan if joint is None or joint.detection is None else joint.detection, joint.moved if joint else 0.0, agreement, selection.distortion, float(selection.metric is not LocalCorrelation), score, len(selection.starts))


def find_failure(selection, fit, turn, yardstick):
    return None
