"""The parameters of the level set. They choose between methods; there are no weights."""

from __future__ import annotations

from dataclasses import dataclass

from priorseg.parameters import Parameters, parameter


@dataclass(frozen=True)
class LevelSetParameters(Parameters):
    """How the mean shape is aligned, where the front starts, and which densities move it."""

    alignment: str = parameter(
        "diffeomorphic",
        "Alignment",
        "How the mean shape is laid on the scan. 'bspline' is free-form deformation, and 'affine' does not bend it.",
        choices=("diffeomorphic", "bspline", "affine"),
    )
    front: str = parameter(
        "decision",
        "First front",
        "Where the front starts unless a segment is given: round the voxels that Bayes' rule puts inside, on the "
        "aligned mean shape, or on a fitted active shape.",
        choices=("decision", "mean", "fitted"),
    )
    densities: str = parameter(
        "lcg",
        "Densities",
        "'lcg' is a linear combination of Gaussians. 'plain' is conventional EM, one Gaussian a class, as a control.",
        choices=("lcg", "plain"),
    )
    shape_prior: bool = parameter(
        True, "Shape prior", "Without it, grey levels alone move the front within its band, as a control."
    )
