"""Train a few networks side by side, for as many steps as a given time allows, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from priorseg.errors import InputError
from priorseg.learning.patches import TrainingCase, batch_size, random_batch
from priorseg.learning.unet import UNet, Weights
from priorseg.progress import Progress
from priorseg.runtime import threads
from priorseg.sampling import Volume

if TYPE_CHECKING:
    from priorseg.learning.unet_training import Trainer

NETWORKS = 2
# Steps are counted out beforehand, and not by the clock, so that the model does not depend on what else is running.
_WITH_BFLOAT16, _WITHOUT_BFLOAT16 = (1_700_000, 950_000), (400_000, 260_000)  # voxels a second on a core, in 3D and 2D
_CLASSES_THAT_DOUBLE, _MOST_IN_A_BATCH = 60, 35  # the time of a step
_HELD_BYTES = 800_000_000  # of cases; a larger library takes turns
_TURNS = 3  # that each case then has
_WARM_UP, _DECAY_FROM, _SETTLED_FROM = 0.03, 0.3, 0.5  # shares of the steps
_RATE_TO_GO_ON = 0.25  # of the peak rate
_NEW = 0.25  # the least share of patches that new cases get


@dataclass(frozen=True, eq=False)
class Lesson:
    """A network's `weights` at the start, the `names` of its cases with those that are `new`, and their `shapes`."""

    weights: Weights
    names: Sequence[str]
    new: Sequence[str]
    shapes: Sequence[Volume]


def train_ensemble(
    network: UNet,
    lessons: Sequence[Lesson],
    read: Callable[[str], list[TrainingCase]],
    *,
    seconds: float,
    goes_on: bool,
    random: np.random.Generator,
    progress: Progress,
) -> list[Weights]:
    """The weights after about so many processor `seconds` in all. `read` gives a case and any mirror image, by name."""
    try:
        from priorseg.learning import unet_training
    except (ImportError, OSError) as error:
        raise InputError(f"PyTorch is installed, but cannot be loaded ({error})") from error

    names = list(dict.fromkeys(name for lesson in lessons for name in lesson.names))
    cases = {names[0]: read(names[0])}
    first = cases[names[0]][0]
    turns = _turns(names, _HELD_BYTES // (first.view.volume.array.nbytes + first.labels.nbytes), random)
    patch, cost = first.view.plan.patch, 1 + min(network.classes, _MOST_IN_A_BATCH) / _CLASSES_THAT_DOUBLE
    rate = (_WITH_BFLOAT16 if unet_training.has_bfloat16() else _WITHOUT_BFLOAT16)[network.is_flat]
    voxels = seconds * rate / cost / len(lessons)
    steps = max(round(voxels / batch_size(patch) / np.prod(patch)), 1)
    pupils = [
        _Pupil(unet_training.Trainer(network, lesson.weights), lesson, own, steps, goes_on)
        for lesson, own in zip(lessons, random.spawn(len(lessons)), strict=True)
    ]

    def train(pupil: _Pupil) -> None:
        for _ in pupil.steps_until(steps * (index + 1) // len(turns), cases):
            progress.update(sum(own.done for own in pupils) / steps / len(pupils), "Training the network")

    with unet_training.one_thread_each():
        for index, turn in enumerate(turns):  # noqa: B007
            cases = {name: cases[name] for name in turn if name in cases}
            missing = [name for name in turn if name not in cases]
            cases |= zip(missing, threads.map_in_order(read, missing, progress.silent()), strict=True)
            threads.map_in_order(train, pupils, progress.silent())
    if not all(np.isfinite(array).all() for pupil in pupils for array in pupil.trainer.weights.values()):
        raise InputError("the training diverged, so nothing was kept; try another seed")
    return [pupil.trainer.weights for pupil in pupils]


def _turns(names: Sequence[str], held: int, random: np.random.Generator) -> list[list[str]]:
    """The cases that are in memory together, time after time."""
    if (groups := -(-len(names) // max(held, 8))) == 1:
        return [list(names)]
    return [part.tolist() for _ in range(_TURNS) for part in np.array_split(random.permutation(names), groups)]


@dataclass(eq=False)
class _Pupil:
    trainer: Trainer
    lesson: Lesson
    random: np.random.Generator
    steps: int
    goes_on: bool
    done: int = 0

    def steps_until(self, last: int, cases: dict[str, list[TrainingCase]]) -> Iterator[None]:
        """Train on its own among the `cases`, and pause after each step."""
        own, new = (
            [case for name in names for case in cases.get(name, ())] for names in (self.lesson.names, self.lesson.new)
        )
        pool = own + new * max(int(_NEW * len(own) / max(len(new), 1)), 0)
        while pool and self.done < last:
            share = (self.done + 0.5) / self.steps
            rate = min(share / _WARM_UP, 1, (1 - share) / (1 - _DECAY_FROM)) * (_RATE_TO_GO_ON if self.goes_on else 1)
            batch = random_batch(pool, self.lesson.shapes, self.random)
            self.trainer.step(batch, rate, is_settled=self.goes_on or share > _SETTLED_FROM)
            self.done += 1
            yield
