"""Decide which cases are tested, and which may help each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from priorseg import threads
from priorseg.errors import InputError
from priorseg.library import Library
from priorseg.progress import Progress

_SAME_IMAGE = 1e-4  # between fingerprints; another intensity scale changes them only by rounding


@dataclass(frozen=True)
class Splits:
    """`people` gives the person of every case that has outlines, and `order` lists the people at random."""

    people: dict[str, str]
    order: tuple[str, ...]
    presegmented: frozenset[str]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, library: Library, people: Mapping[str, str], seed: int, progress: Progress) -> Splits:
        """Cases without a given person are one each, but copies of one image are always the same person."""

        def fingerprint(name: str) -> np.ndarray | None:
            atlas = library.atlas(name)
            return _fingerprint(atlas.anatomy.overview.array) if atlas else None

        if unknown := set(people) - set(library.names):
            raise InputError(f"a person is given for {min(unknown)}, which is no case of the library")
        prints = threads.map_in_order(fingerprint, library.names, progress, "Reading the library")
        known = {name: numbers for name, numbers in zip(library.names, prints, strict=True) if numbers is not None}
        notes = [f"Case {name} has nothing outlined, and was left out." for name in library.names if name not in known]
        own, names, table = {name: people.get(name, name) for name in known}, list(known), np.array([*known.values()])
        for name, numbers in known.items():
            twin = names[int((np.abs(table - numbers).max(axis=1) < _SAME_IMAGE).argmax())]
            if own[twin] != own[name]:
                notes.append(f"Cases {twin} and {name} have the same image, so they count as one person.")
                own = {case: own[twin] if person == own[name] else person for case, person in own.items()}
        persons = sorted(set(own.values()))
        if len(persons) < 2:
            raise InputError(
                f"{library.folder or 'the library'}: validation needs outlined cases of at least two people"
            )
        order = tuple(persons[index] for index in np.random.default_rng(seed).permutation(len(persons)))
        return cls(own, order, frozenset(library.presegmented), tuple(notes))

    def tested(self, most: int) -> list[str]:
        """Up to `most` cases at random, those that were outlined from scratch first."""
        place = {person: index for index, person in enumerate(self.order)}
        return sorted(self.people, key=lambda name: (name in self.presegmented, place[self.people[name]]))[:most]

    def helpers(self, tested: Sequence[str]) -> list[str]:
        """The cases that may help all of `tested`, whole people in random order.

        A pre-segmented case may carry the outlines of any case that was in the library, so it helps none but its like.
        """
        apart = {self.people[name] for name in tested}
        barred = frozenset() if self.presegmented.issuperset(tested) else self.presegmented
        place = {person: index for index, person in enumerate(self.order)}
        allowed = [name for name, person in self.people.items() if person not in apart and name not in barred]
        return sorted(allowed, key=lambda name: place[self.people[name]])

    def folds(self, tested: Sequence[str], count: int) -> list[list[str]]:
        """The tested cases in groups that keep each person whole, with pre-segmented cases in groups of their own."""
        fold = {person: index % count for index, person in enumerate(self.order)}
        groups: dict[tuple[bool, int], list[str]] = {}
        for name in tested:
            groups.setdefault((name in self.presegmented, fold[self.people[name]]), []).append(name)
        return list(groups.values())


def _fingerprint(standardised: np.ndarray) -> np.ndarray:
    """A few random projections, whose differences between two images are about those of their voxels."""
    values, random = standardised.ravel(), np.random.default_rng(0)
    return np.array([random.standard_normal(values.size, np.float32) @ values for _ in range(8)]) / values.size**0.5
