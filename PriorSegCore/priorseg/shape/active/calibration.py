"""Learn how far a model's profiles can be trusted, from cases that a network has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorseg import threads
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.registration.metrics import LocalCorrelation
from priorseg.shape.active.profiles import Profiles
from priorseg.shape.active.searching import Search
from priorseg.shape.active.teaching import FOLDS
from priorseg.shape.examples import Example
from priorseg.shape.model import ShapeModel
from priorseg.shape.parameters import FitParameters

_SLACKS = (0.6, 1.0, 2.0, 4.0)  # the values of `Profiles.slack` that are tried
_TRIED = 12  # cases


def calibrated(model: ShapeModel, profiles: Profiles, examples: Sequence[Example], progress: Progress) -> Profiles:
    """The profiles with the `slack` that fits held-out cases best, and the `error` and `match` that they then show."""
    order, points, quiet = model.points.typical_first(), model.points, progress.silent()
    places = evenly_spaced(len(order), _TRIED)

    def tried(place: int) -> tuple[list[tuple[float, float]], float]:
        case = order[place]
        anatomy, pose = examples[case].anatomy, points.poses[case]
        assert anatomy is not None
        assert model.template is not None
        start = model.template.focus(anatomy.detail, LocalCorrelation, pose, progress=quiet).matrix
        search = Search.of(model, anatomy.detail, start, LocalCorrelation, "gradient", quiet)
        truth = points.case(case)
        unseen = tuple(level[place % FOLDS :][:1] for level in profiles.networks)
        errors = []
        for slack in _SLACKS:
            own = replace(search, profiles=replace(profiles, networks=unseen, slack=slack))
            state, surface = own.fit(FitParameters(), quiet)
            both_ways = truth.nearest(surface.points).distances.mean() + surface.nearest(truth.points).distances.mean()
            errors.append((both_ways / 2, own.doubt(surface, state).mean()))
        return errors, search.match or 0.0

    errors, matches = zip(*threads.map_in_order(tried, places, progress, "Testing the profiles"), strict=True)
    distances, doubts = np.array(errors).T
    best = int(np.log(distances + 1e-9).mean(axis=1).argmin())
    error = np.sqrt(np.pi / 2) * np.median(distances[best] / (doubts[best] + 1e-9))  # a mean distance to a deviation
    return replace(profiles, slack=_SLACKS[best], error=float(np.clip(error, 0.2, 5)), match=float(np.median(matches)))
