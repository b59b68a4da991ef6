"""A small residual U-Net as plain arrays, and its forward pass in numpy.

Only training needs PyTorch. A scan is segmented without it, since importing it takes longer than most scans do.

References
----------
- Ronneberger O, Fischer P, Brox T. U-Net: convolutional networks for biomedical image segmentation. MICCAI, 2015.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from priorseg.progress import SILENT, Progress

Weights = dict[str, np.ndarray]

NORM_PARTS, NORM_EPSILON = ("scale", "shift", "mean", "variance"), 1e-5  # of batch normalisation
_WIDTHS_3D, _WIDTHS_2D = (16, 32, 64, 96), (32, 48, 64, 96)  # channels at each level
_BACKGROUND_LEAD = 2.0  # in log odds, before training


class Layer(NamedTuple):
    """A convolution. One that goes `down` or `up` has a stride of 2, and works at its `level`'s coarser size."""

    name: str
    inputs: int
    outputs: int
    level: int

    @property
    def is_strided(self) -> bool:
        """Whether it changes the level."""
        return self.name.startswith(("down", "up"))

    @property
    def is_transposed(self) -> bool:
        """Whether it goes up. Only those have neither batch normalisation nor a rectifier."""
        return self.name.startswith("up")


@dataclass(frozen=True)
class UNet:
    """The architecture for so many `inputs` and `classes`. One that `is_flat` works on each slice by itself.

    Its weights are named as the layer, a dot and the part. Kernels have PyTorch's layout, with a depth of 1 if flat.
    """

    inputs: int
    classes: int
    is_flat: bool

    @property
    def widths(self) -> tuple[int, ...]:
        """The channels at each level."""
        return _WIDTHS_2D if self.is_flat else _WIDTHS_3D

    @property
    def multiple(self) -> np.ndarray:
        """What the lengths of an input must be multiples of."""
        return self._extent(2 ** (len(self.widths) - 1))

    def layers(self) -> Iterator[Layer]:
        """Every convolution. The finest level has only two, since it costs most."""
        widths = self.widths
        yield Layer("stem", self.inputs, widths[0], 0)
        for level in range(1, len(widths)):
            fine, coarse = widths[level - 1 : level + 1]
            yield Layer(f"down{level}", fine, coarse, level)
            yield Layer(f"encode{level}", coarse, coarse, level)
            yield Layer(f"up{level}", coarse, fine, level)
            yield Layer(f"decode{level}", fine, fine, level - 1)

    def forward(self, apply: Callable[[Layer, Any], Any], image: Any) -> Any:
        """The features from which the head gives each class's log odds. `apply` runs one layer, in any library."""
        layers, skips = {layer.name: layer for layer in self.layers()}, []
        values = apply(layers["stem"], image)
        for level in range(1, len(self.widths)):
            skips.append(values)
            values = apply(layers[f"down{level}"], values)
            values = values + apply(layers[f"encode{level}"], values)
        for level in reversed(range(1, len(self.widths))):
            values = apply(layers[f"decode{level}"], apply(layers[f"up{level}"], values) + skips.pop())
        return values

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of weights."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in self.layers():
            window = self._extent(2 if layer.is_strided else 3).tolist()
            if layer.is_transposed:
                shapes[f"{layer.name}.kernel"] = (layer.inputs, layer.outputs, *window)
            else:
                shapes[f"{layer.name}.kernel"] = (layer.outputs, layer.inputs, *window)
                shapes |= {f"{layer.name}.{part}": (layer.outputs,) for part in NORM_PARTS}
        return shapes | {"head.matrix": (self.classes, self.widths[0]), "head.shift": (self.classes,)}

    def initial_weights(self, random: np.random.Generator) -> Weights:
        """Random kernels whose rows have unit length, and a head that gives the background."""
        weights = {}
        for name, shape in self.shapes().items():
            if name.endswith("kernel"):
                weights[name] = random.standard_normal(shape, np.float32) * np.float32(prod(shape[1:]) ** -0.5)
            else:
                weights[name] = np.full(shape, name.endswith(("scale", "variance")), np.float32)
        weights["head.shift"][0] = _BACKGROUND_LEAD
        return weights

    def features(self, weights: Weights, image: np.ndarray, progress: Progress = SILENT) -> np.ndarray:
        """`forward` of an `image` of shape (inputs, z, y, x), with the shape (features, z, y, x)."""

        def apply(layer: Layer, values: np.ndarray) -> np.ndarray:
            progress.check()
            if layer.is_transposed:
                return _transposed_convolution(values, weights[f"{layer.name}.kernel"])
            kernel, bias = folded(weights, layer)
            values = (_strided_convolution if layer.is_strided else _convolution)(values, kernel)
            values += bias
            return np.maximum(values, 0, out=values)

        return np.ascontiguousarray(np.moveaxis(self.forward(apply, np.moveaxis(image, 0, -1)), -1, 0))

    def _extent(self, length: int) -> np.ndarray:
        return np.array([1 if self.is_flat else length, length, length])


def folded(weights: Mapping[str, Any], layer: Layer) -> tuple[Any, Any]:
    """The kernel and the bias that do a layer's convolution and its normalisation at once, as arrays or as tensors."""
    scale, shift, mean, variance = (weights[f"{layer.name}.{part}"] for part in NORM_PARTS)
    gain = scale / (variance + NORM_EPSILON) ** 0.5
    return weights[f"{layer.name}.kernel"] * gain.reshape(-1, 1, 1, 1, 1), shift - gain * mean


def _convolution(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """With zeros round `values` of shape (z, y, x, channels). One product serves three slices."""
    (depth, height, width, channels), (outputs, _, planes, _, _) = values.shape, kernel.shape
    matrix = np.ascontiguousarray(kernel[:, :, ::-1].transpose(3, 4, 1, 2, 0)).reshape(9 * channels, -1)
    out = np.zeros((depth + planes - 1, height, width, outputs), np.float32)
    padded = np.zeros((height + 2, width + 2, channels), np.float32)
    windows = sliding_window_view(padded, (3, 3, channels))
    for z in range(depth):
        padded[1:-1, 1:-1] = values[z]
        products = windows.reshape(height * width, -1) @ matrix
        out[z : z + planes] += np.moveaxis(products.reshape(height, width, planes, outputs), 2, 0)
    return out[planes // 2 :][:depth]


def _strided_convolution(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    (outputs, channels, planes, _, _), (depth, height, width, _) = kernel.shape, values.shape
    shape = depth // planes, height // 2, width // 2
    cells = values.reshape(shape[0], planes, shape[1], 2, shape[2], 2 * channels).transpose(0, 2, 4, 1, 3, 5)
    return (cells.reshape(prod(shape), -1) @ kernel.transpose(2, 3, 4, 1, 0).reshape(-1, outputs)).reshape(*shape, -1)


def _transposed_convolution(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    (channels, outputs, planes, _, _), (depth, height, width, _) = kernel.shape, values.shape
    cells = values.reshape(-1, channels) @ np.moveaxis(kernel, 1, -1).reshape(channels, -1)
    cells = cells.reshape(depth, height, width, planes, 2, 2 * outputs).transpose(0, 3, 1, 4, 2, 5)
    return cells.reshape(depth * planes, 2 * height, 2 * width, outputs)
