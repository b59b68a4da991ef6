"""The parameters of cross-validation."""

from dataclasses import dataclass

from priorseg.fusion.parameters import FusionParameters
from priorseg.parameters import Parameters, parameter

FUSION_METHODS = FusionParameters.declarations()["method"].choices
LEARNED_METHODS = ("built", "asm", "levelset")
METHODS = (*FUSION_METHODS, *LEARNED_METHODS)


@dataclass(frozen=True)
class ValidationParameters(Parameters):
    """How a library is tested on its own cases."""

    folds: int = parameter(
        5,
        "Folds",
        "Into how many parts the people are split for methods that learn. Fusion leaves out one person at a time.",
        limits=(2, 100),
    )
    cases: int = parameter(
        200, "Cases tested", "At most so many cases are tested, drawn at random. All can help.", limits=(1, 5000)
    )
    curve: int = parameter(
        10,
        "Cases for the size curve",
        "How many cases are also segmented from smaller libraries. 0 leaves that out.",
        limits=(0, 5000),
    )
    seed: int = parameter(0, "Random seed", "The same seed gives the same report.", limits=(0, 2**31 - 1))
    minutes: float = parameter(
        0.0,
        "Minutes for each fold",
        "With PyTorch, about how long each fold's built library may learn. With 0, it is as long as for a build.",
        limits=(0, 1440),
    )
