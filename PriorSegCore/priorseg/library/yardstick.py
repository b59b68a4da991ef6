"""What a built library found when it segmented some of its own cases from the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorseg.sampling.npz import Arrays, finite

# Raise it with any change to what the witnesses measure. Their weights may change freely.
VERSION = 2


class LeftOutCase(NamedTuple):
    """A `case` by its folder's name, with the `signs` of the library's fit to it.

    For each structure that it can judge, by the `ids` in the library's list, there are a row of `evidence` and the true
    `dice`. `with_network` says whether the networks had a say in that result.
    """

    case: str
    signs: np.ndarray
    ids: np.ndarray
    evidence: np.ndarray
    dice: np.ndarray
    with_network: bool = False


@dataclass(frozen=True, eq=False)
class Yardstick:
    """The `cases` that were left out, and their `signs`. The other arrays join their rows, as in `LeftOutCase`."""

    cases: tuple[str, ...]
    signs: np.ndarray
    ids: np.ndarray
    evidence: np.ndarray
    dice: np.ndarray
    with_network: np.ndarray

    @classmethod
    def of(cls, trials: Sequence[LeftOutCase]) -> Yardstick:
        """That of one or more cases. Each may come with and without the networks."""
        signs = {trial.case: trial.signs for trial in trials}
        return cls(
            cases=tuple(signs),
            signs=np.array(list(signs.values())),
            ids=np.concatenate([trial.ids for trial in trials]),
            evidence=np.concatenate([trial.evidence for trial in trials]),
            dice=np.concatenate([trial.dice for trial in trials]),
            with_network=np.concatenate([np.full(len(trial.ids), trial.with_network) for trial in trials]),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays that store it."""
        cases = np.array([int(case, 16) for case in self.cases], np.uint64)
        return vars(self) | {"version": np.array(VERSION), "cases": cases}

    @classmethod
    def from_arrays(cls, arrays: Arrays, signs: int, witnesses: int) -> Yardstick:
        """The reverse of `to_arrays`, with so many columns. Raises `ValueError` if they are not sound."""
        cases, rows = tuple(f"{number:016x}" for number in arrays["cases"].tolist()), len(arrays["ids"])
        if not cases or not ((arrays["dice"] >= 0) & (arrays["dice"] <= 1)).all():
            raise ValueError("it has no cases, or an impossible Dice")
        return cls(
            cases=cases,
            signs=finite(arrays["signs"], (len(cases), signs)),
            ids=finite(arrays["ids"], (rows,)).astype(int),
            evidence=finite(arrays["evidence"], (rows, witnesses)),
            dice=finite(arrays["dice"], (rows,)),
            with_network=finite(arrays["with_network"], (rows,)) > 0,
        )
