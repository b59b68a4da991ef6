"""What a library has learned with PyTorch, and the plain arrays that store it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from priorseg.learning.plan import Plan
from priorseg.learning.unet import UNet, Weights
from priorseg.library.structure_list import StructureList
from priorseg.sampling.npz import Arrays, finite

# Raise it with any change to the architecture, to what a network is shown, or to what the arrays mean.
VERSION = 1
ATLASES_FAIL = 0.5  # a structure's held-out Dice; below it, the network may find it where no atlas has it
_MOST_NETWORKS = 8


@dataclass(frozen=True)
class Verdict:
    """What the held-out cases showed. Each array has an entry for each class, and a Dice is NaN if none had that.

    `trust` is the network's share of the blend, with which the `atlas_dice` becomes `dice`. So many `atlases` suffice.
    """

    trust: np.ndarray
    atlas_dice: np.ndarray
    dice: np.ndarray
    atlases: int

    @property
    def helps(self) -> bool:
        """Whether the network has a say in any structure."""
        return bool(self.trust[1:].any())

    @property
    def means(self) -> tuple[float, float]:
        """The mean Dice of the atlases alone, and with the network."""
        known = np.isfinite(self.dice)
        before, after = (float(np.nansum(own[known]) / max(known.sum(), 1)) for own in (self.atlas_dice, self.dice))
        return before, after


@dataclass(frozen=True)
class LearnedModel:
    """An ensemble of U-Nets, each with some cases of its own `held_out`. Cases are given by their folders' names.

    Attributes
    ----------
    plan, networks
        What they see, and the weights of each.
    classes
        The structures of each class, by their IDs in the library's list. The first is the background.
    is_single
        Which classes are in one piece in nearly every case.
    mirrors
        Whether mirror images may teach and vote. They do not where the held-out cases are worse for them.
    cases
        All that taught or judged. The model is void without any of them, or with a template of another `generation`.
    history
        A row for each time that it learned: the number of cases, and the two `Verdict.means`.
    """

    plan: Plan
    networks: tuple[Weights, ...]
    held_out: tuple[tuple[str, ...], ...]
    classes: tuple[tuple[int, ...], ...]
    is_single: np.ndarray
    verdict: Verdict
    mirrors: bool
    cases: tuple[str, ...]
    generation: int
    history: np.ndarray

    @property
    def network(self) -> UNet:
        """The architecture."""
        return self.plan.network(len(self.classes))

    def known_structures(self, structures: StructureList) -> frozenset[int]:
        """Those of today's structures for which it has a class."""
        return structures.of_ids(own for group in self.classes for own in group)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays that store it. All hold plain numbers."""
        plan, verdict, count = self.plan, self.verdict, max(map(max, self.classes[1:])) + 1
        return {
            "version": np.array(VERSION),
            "generation": np.array(self.generation),
            "cases": np.array([int(case, 16) for case in self.cases], np.uint64),
            "held_out": np.array([[case in own for case in self.cases] for own in self.held_out]),
            "classes": np.array([[own in group for own in range(count)] for group in self.classes]),
            "is_single": self.is_single,
            "layout": np.array([*plan.axes, plan.is_flat, plan.channels]),
            "geometry": np.array([plan.spacing, plan.center, plan.radii]),
            "anchors": plan.anchors,
            "verdict": np.array([verdict.trust, verdict.atlas_dice, verdict.dice]),
            "atlases": np.array(verdict.atlases),
            "mirrors": np.array(self.mirrors),
            "history": self.history,
        } | {name: np.array([weights[name] for weights in self.networks]) for name in self.network.shapes()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, channels: int) -> LearnedModel:
        """The reverse of `to_arrays`, for images with so many channels. Raises `ValueError` if they are not sound."""
        *axes, is_flat, own_channels = finite(arrays["layout"], (5,)).astype(int).tolist()
        spacing, center, radii = finite(arrays["geometry"], (3, 3))
        anchors, cases = finite(arrays["anchors"], (len(arrays["anchors"]), 3)), _cases(arrays)
        classes = tuple(tuple(np.flatnonzero(row).tolist()) for row in arrays["classes"])
        held_out = finite(arrays["held_out"], (len(arrays["held_out"]), len(cases)))
        trust, atlas_dice, dice = arrays["verdict"].astype(np.float64).reshape(3, len(classes))
        if sorted(axes) != [0, 1, 2] or own_channels != channels or min(*spacing, *radii) <= 0:
            raise ValueError("its network is not planned for these images")
        if len(classes) < 2 or classes[0] or not all(classes[1:]) or not 0 < len(held_out) <= _MOST_NETWORKS:
            raise ValueError("its network has no classes or no weights")
        if not ((trust >= 0) & (trust <= 1)).all() or arrays["atlases"] < 1:
            raise ValueError("its network has an impossible share of the vote")
        plan = Plan(np.array(axes), spacing, bool(is_flat), channels, center, radii, anchors)
        stacks = {
            name: finite(arrays[name], (len(held_out), *shape)).astype(np.float32)
            for name, shape in plan.network(len(classes)).shapes().items()
        }
        if any(stack.min() < 0 for name, stack in stacks.items() if name.endswith("variance")):
            raise ValueError("its network has a negative variance")
        return cls(
            plan=plan,
            networks=tuple({name: stack[index] for name, stack in stacks.items()} for index in range(len(held_out))),
            held_out=tuple(tuple(cases[index] for index in np.flatnonzero(row)) for row in held_out),
            classes=classes,
            is_single=finite(arrays["is_single"], (len(classes),)) > 0,
            verdict=Verdict(trust, atlas_dice, dice, int(arrays["atlases"])),
            mirrors=bool(arrays["mirrors"]),
            cases=cases,
            generation=int(arrays["generation"]),
            history=finite(arrays["history"], (len(arrays["history"]), 3)),
        )


def is_retired(arrays: Arrays, cases: Collection[str], generation: int) -> bool:
    """Whether a stored model of any version has seen a case that is not among `cases`, or another template."""
    return int(arrays["generation"]) != generation or not set(_cases(arrays)) <= set(cases)


def _cases(arrays: Arrays) -> tuple[str, ...]:
    return tuple(f"{number:016x}" for number in arrays["cases"].tolist())
