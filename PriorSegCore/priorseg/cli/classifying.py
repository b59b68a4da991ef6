"""What the commands that classify an image's voxels say of their result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from priorseg.cohort.records import Outcome

if TYPE_CHECKING:
    from priorseg.intensity.results import Classified


def described(result: Classified) -> Outcome:
    """The outcome of thresholds, k-means or a mixture, with a line for each class."""
    facts = [f"{len(result.shares)} classes"]
    if result.thresholds:
        facts.append(f"thresholds {_numbers(result.thresholds, 7)}")
    if result.inertia is not None:
        facts.append(f"inertia {result.inertia:.8g}")
    if result.log_likelihood is not None:
        facts.append(f"mean log likelihood {result.log_likelihood:.6f}")
    if result.densities is not None:
        signs = result.densities.whole.weights > 0
        facts.append(f"{signs.sum()} positive and {(~signs).sum()} negative Gaussians")
        facts.append(f"expected error {result.densities.error:.2%}")
    lines = ["; ".join(facts)]
    for k, share in enumerate(result.shares):
        facts = [f"  class {k + 1}: {share:.1%} of the voxels"]
        if result.means:
            facts.append(f"mean {_numbers(result.means[k])}")
        if result.covariances:
            facts.append(f"deviation {_numbers([row[c] ** 0.5 for c, row in enumerate(result.covariances[k])])}")
        lines.append("; ".join(facts))
    maps = {"posteriors": result.probabilities, "field": [result.bias_field] if result.bias_field is not None else []}
    return Outcome(result.segmentation, lines, result.notes, maps)


def _numbers(values: Sequence[float], digits: int = 5) -> str:
    return ", ".join(f"{value:.{digits}g}" for value in values)
