"""A multilayer perceptron that corrects prior log odds, trained by Adam with weight decay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from priorseg.numerics import expit
from priorseg.progress import SILENT, Progress
from priorseg.sampling.npz import Arrays, finite

_BATCH = 256  # rows in one step
_LEARNING_RATE = 0.005  # Adam's step size at first; it falls evenly to 0
_WEIGHT_DECAY = 1.0  # of the weights, as a multiple of the step size
PRIOR_WEIGHT = 0.7  # the factor on the prior log odds, to which the network's output is added
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Network:
    """A perceptron with two hidden layers. Each kind of row has its own `biases` in the first, and shares the rest.

    A row has one log odds or, if `last` is a matrix, one for each of its columns.
    """

    first: np.ndarray
    biases: np.ndarray
    second: np.ndarray
    second_bias: np.ndarray
    last: np.ndarray

    def predict(self, features: np.ndarray, kinds: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """The prior log `odds` of each row of `features`, corrected. `kinds` indexes `biases`."""
        out = np.empty_like(odds)
        for start in range(0, len(odds), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            out[rows] = self._forward(features[rows], kinds[rows], odds[rows])[2]
        return out

    def gradients(
        self, features: np.ndarray, kinds: np.ndarray, odds: np.ndarray, truth: np.ndarray
    ) -> Sequence[np.ndarray]:
        """The gradient of the mean cross-entropy for each array, in the order of the fields."""
        hidden, deeper, result = self._forward(features, kinds, odds)
        error = (expit(result) - truth) / len(truth)
        on_deeper = error.reshape(len(error), -1) @ self.last.reshape(len(self.last), -1).T * (deeper > 0)
        on_hidden = on_deeper @ self.second.T * (hidden > 0)
        present, rows = np.unique(kinds, return_inverse=True)
        on_biases = np.zeros_like(self.biases)
        on_biases[present] = (rows == np.arange(len(present))[:, None]).astype(error.dtype) @ on_hidden
        return features.T @ on_hidden, on_biases, hidden.T @ on_deeper, on_deeper.sum(axis=0), deeper.T @ error

    def _forward(self, features: np.ndarray, kinds: np.ndarray, odds: np.ndarray) -> tuple[np.ndarray, ...]:
        hidden = np.maximum(features @ self.first + self.biases[kinds], 0)
        deeper = np.maximum(hidden @ self.second + self.second_bias, 0)
        return hidden, deeper, deeper @ self.last + PRIOR_WEIGHT * odds


def train_network(
    features: np.ndarray,
    kinds: np.ndarray,
    odds: np.ndarray,
    truth: np.ndarray,
    *,
    kind_count: int,
    seed: int,
    progress: Progress = SILENT,
    widths: tuple[int, int] = (64, 32),
    passes: float = 8,
) -> Network:
    """Fit a network to `truth`, from 0 to 1 and shaped like `odds`, in about so many `passes` over the rows."""
    random = np.random.default_rng(seed)
    shapes = _shapes(features.shape[1], kind_count, widths, odds.shape[1:])
    scales = [features.shape[1] ** -0.5, 0.3, widths[0] ** -0.5, 0, 0]
    arrays = [scale * random.standard_normal(shape, np.float32) for shape, scale in zip(shapes, scales, strict=True)]
    network, means, squares = Network(*arrays), [0 * array for array in arrays], [0 * array for array in arrays]
    if len(truth) == 0:
        return network
    steps = int(np.clip(passes * len(truth) / _BATCH, 300, 20_000))
    decay = _WEIGHT_DECAY * min(1, 2000 / steps)  # more data needs less of it
    for step in range(1, steps + 1):
        progress.check()
        rows = random.integers(len(truth), size=_BATCH)
        rate, bias_correction = _LEARNING_RATE * (1 - step / steps), (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        gradients = network.gradients(features[rows], kinds[rows], odds[rows], truth[rows])
        for index, gradient in enumerate(gradients):
            # The tiny terms keep unused weights clear of the slow subnormal numbers.
            means[index] += 0.1 * (gradient - means[index]) + 1e-20
            squares[index] += 0.01 * (gradient * gradient - squares[index]) + 1e-20
            arrays[index] -= rate * (
                bias_correction * means[index] / (np.sqrt(squares[index]) + 1e-8) + decay * arrays[index]
            )
    return network


def pack_networks(networks: Sequence[Network], layout: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The arrays that hold networks of one size. They begin with the axes `layout`, which count the networks."""
    stacks = {item.name: np.array([getattr(own, item.name) for own in networks]) for item in fields(Network)}
    return {name: stack.reshape(*layout, *stack.shape[1:]) for name, stack in stacks.items()}


def unpack_networks(
    arrays: Arrays, layout: tuple[int, ...], features: int, kinds: int, outputs: tuple[int, ...] = ()
) -> list[Network]:
    """The reverse of `pack_networks`. Raises `ValueError` unless the networks have these inputs and outputs."""
    wide, narrow = arrays["second"].shape[-2:]
    stacks = [
        finite(arrays[item.name], (*layout, *shape)).astype(np.float32)
        for item, shape in zip(fields(Network), _shapes(features, kinds, (wide, narrow), outputs), strict=True)
    ]
    return [Network(*(stack[index] for stack in stacks)) for index in np.ndindex(layout)]


def _shapes(features: int, kinds: int, widths: tuple[int, int], outputs: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The shape of each of a network's arrays, in the order of the fields."""
    wide, narrow = widths
    return [(features, wide), (kinds, wide), (wide, narrow), (narrow,), (narrow, *outputs)]
