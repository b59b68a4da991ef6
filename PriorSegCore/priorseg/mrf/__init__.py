"""Potts random fields, and the graph cut from strokes."""

from typing import TYPE_CHECKING

from priorseg import lazy
from priorseg.mrf.parameters import CutParameters, FieldParameters, SolverParameters

if TYPE_CHECKING:
    from priorseg.mrf.labelling import mrf
    from priorseg.mrf.results import Cut, Labelled, Probabilities, Refinement, Strokes
    from priorseg.mrf.solving import label_voxels
    from priorseg.mrf.strokes import cut_from_strokes

__all__ = [
    "Cut",
    "CutParameters",
    "FieldParameters",
    "Labelled",
    "Probabilities",
    "Refinement",
    "SolverParameters",
    "Strokes",
    "cut_from_strokes",
    "label_voxels",
    "mrf",
]
__getattr__ = lazy.exports(
    __name__,
    mrf="labelling",
    cut_from_strokes="strokes",
    label_voxels="solving",
    **dict.fromkeys(("Cut", "Labelled", "Probabilities", "Refinement", "Strokes"), "results"),
)
