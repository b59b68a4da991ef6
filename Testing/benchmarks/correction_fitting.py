"""Fit the perceptron that finishes a correction: `python -m benchmarks.correction_fitting SET...`, on one thread.

The simulated user corrects library cases that were segmented from the others, some from only a few. This prints the
module `priorseg.correction.boundary_weights`.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage

import priorseg
from benchmarks.corrections import Structure, open_library_of, session, structures_of, worst_slice, worst_voxel
from priorseg.correction.features import signed_distance
from priorseg.correction.local_correction import LocalCorrection
from priorseg.learning.mlp import Network, train_network
from priorseg.runtime.threads import set_threads

_MOST_STRUCTURES, _MOST_CASES, _FEW_ATLASES = 60, 10, 4  # of a set
_STEPS = 3
_ROWS = 200_000  # for each set and kind of mark, drawn from its corrections
_WIDTHS, _PASSES = (16, 12), 2
_HEAD = '''"""The weights of the boundary classifier, as `python -m benchmarks.correction_fitting` prints them."""

import numpy as np

from priorseg.learning.mlp import Network

# fmt: off
NETWORK = Network('''


def training_structures(folder: Path) -> Iterator[Structure]:
    """A third are without the atlases, and half of those without the doubt, as another method's would be."""
    library, count = open_library_of(folder), 0
    for pair in range(min(len(library.names) // 2, _MOST_CASES)):  # neighbouring hippocampi are of one person
        others = [name for index, name in enumerate(library.names) if index // 2 != pair]
        case, atlases = library.case(library.names[2 * pair]), others[-_FEW_ATLASES:] if pair % 3 == 1 else others
        for own in structures_of(case, priorseg.segment(case.image, library.only(atlases)), None):
            count += 1
            lacking = {0: {"alternatives": None}, 3: {"alternatives": None, "confidence": None}}.get(count % 6, {})
            yield own._replace(evidence=replace(own.evidence, **lacking))
        if count >= _MOST_STRUCTURES:
            return


def with_systematic_errors(structures: Iterable[Structure], random: np.random.Generator) -> Iterator[Structure]:
    """Every third also comes too large, too small or shifted all round, as from cases with another convention."""
    for number, own in enumerate(structures):
        yield own
        if number % 3 == 2 and (mask := own.labels == own.value).any():
            steps = own.evidence.spacing / own.evidence.spacing.min()
            depth, kind = signed_distance(mask, steps), random.integers(3)
            error = np.clip(random.uniform(0.2, 0.5) * depth.max(), 0.8, 3)
            shift = random.normal(0, error, 3) / steps * (np.array(mask.shape) > 1)
            depth = depth + (error, -error)[kind] if kind < 2 else ndimage.shift(depth, shift, order=1, mode="nearest")
            evidence = replace(own.evidence, confidence=None, alternatives=None)
            yield Structure((depth > 0).astype(np.uint8), 1, own.truth, evidence)


def examples_of(structures: Iterable[Structure], random: np.random.Generator) -> np.ndarray:
    """Rows of a kind, prior odds, the answer and the cues. A voxel counts by its share of its structure's error."""
    found: dict[bool, list[tuple[np.ndarray, float]]] = defaultdict(list)
    proposed = LocalCorrection.proposed

    def spy(self: LocalCorrection) -> tuple:
        moved, cues = proposed(self)
        is_inside = self.on_cells(own.truth[None, *self.reach.box]).array.flat[cues.cells] > 0.5
        is_wrong = is_inside != ((self.features.depth[0] + moved).flat[cues.cells] > 0)
        rows = np.column_stack([np.full(len(is_wrong), self.marks.is_outline), cues.odds, is_wrong, cues.rows])
        voxels = len(rows) * (self.cells.spacing / self.voxels.spacing).prod()
        found[self.marks.is_outline].append((random.permutation(rows)[: _ROWS // 20], voxels / errors))
        return moved, cues._make(part[:0] for part in cues)  # so that earlier weights have no say

    with patch.object(LocalCorrection, "proposed", spy):
        for own in with_systematic_errors(structures, random):
            errors = max(np.count_nonzero((own.labels == own.value) != own.truth), 20)
            for choose in (worst_slice, worst_voxel):
                session(*own, choose, _STEPS, defaultdict(list))
    drawn = []
    for steps in found.values():
        total = sum(share for _, share in steps)
        drawn += [random.choice(rows, round(_ROWS * share / total)) for rows, share in steps if share]
    return np.concatenate(drawn)


def fitted(examples: Sequence[np.ndarray]) -> Network:
    table = np.concatenate(examples)
    kinds, odds, truth = table[:, :3].T
    rows = np.ascontiguousarray(table[:, 3:])
    return train_network(rows, kinds.astype(int), odds, truth, kind_count=2, seed=0, widths=_WIDTHS, passes=_PASSES)


def as_module(network: Network) -> str:
    lines = [_HEAD]
    for name, array in asdict(network).items():
        rows = [f"        {row}," for row in np.round(np.atleast_2d(array).astype(float), 2).tolist()]
        lines += [f"    {name}=np.array([", *rows, f"    ], np.float32){'[0]' * (array.ndim == 1)},"]
    return "\n".join([*lines, ")"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    folders, random = parser.parse_args().sets, np.random.default_rng(0)
    set_threads(1)
    print(as_module(fitted([examples_of(training_structures(folder), random) for folder in folders])))


if __name__ == "__main__":
    main()
