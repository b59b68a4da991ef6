"""Whether a library can learn, and for how long it may. This imports neither numba nor PyTorch."""

from __future__ import annotations

import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from priorseg.errors import InputError
from priorseg.parameters import Parameters, parameter

if TYPE_CHECKING:
    from priorseg.learning.plan import Plan

NO_PYTORCH = "no network can be trained without PyTorch; install it with: pip install 'priorseg[learn]'"
MINUTES_VARIABLE = "PRIORSEG_LEARNING_MINUTES"
_MINUTES, _MINUTES_IF_LARGE, _MINUTES_A_NEW_CASE = 11, 18, 1.6
_LARGE, _MANY = 1_500_000, 50  # of the network's voxels in the box round the structures, and of structures
_ENOUGH = 30_000  # such voxels in all cases, for each minute; a small library is known by heart after that


def has_pytorch() -> bool:
    """Whether PyTorch is installed. It is not imported."""
    return find_spec("torch") is not None


@dataclass(frozen=True)
class LearningParameters(Parameters):
    """How a library's networks are trained.

    Attributes
    ----------
    minutes
        About how much processor time learning may take. With 0, it is 11 minutes, less for a small library, 18 for
        whole brains and the like, and under 2 for each case that was added since.
    seed
        With the same cases, seed and minutes, one computer gives the same model.

    Examples
    --------
    >>> from priorseg.learning.budget import LearningParameters
    >>> LearningParameters(minutes=30).minutes
    30
    """

    minutes: float = parameter(
        0.0,
        "Minutes",
        "About how much processor time learning may take. With 0, the library chooses: mostly 11 minutes, "
        "and under 2 after an addition.",
        limits=(0, 1440),
    )
    seed: int = parameter(0, "Random seed", "The same cases and seed give the same model.", limits=(0, 2**31 - 1))

    @classmethod
    def of(cls, minutes: float | None, seed: int) -> LearningParameters:
        """Where no `minutes` are given, the environment may give them."""
        if not minutes and (text := os.environ.get(MINUTES_VARIABLE)):
            try:
                minutes = float(text)
            except ValueError:
                raise InputError(f"{MINUTES_VARIABLE} must be a number of minutes, not {text!r}") from None
        return cls(minutes or 0.0, seed)

    def minutes_for(self, plan: Plan, structures: int, cases: int, new_cases: int | None) -> float:
        """The minutes that were given, or else those that suit a library. `new_cases` is None if it starts afresh."""
        voxels = float((2 * plan.radii[plan.axes] / plan.spacing + 1).prod())
        usual = _MINUTES_IF_LARGE if voxels > _LARGE and structures > _MANY else _MINUTES
        to_go_on = usual if new_cases is None else _MINUTES_A_NEW_CASE * max(new_cases, 1)
        return self.minutes or min(usual, to_go_on, max(cases * voxels / _ENOUGH, 1))
