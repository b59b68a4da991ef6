"""Train a U-Net with PyTorch, on one thread, so that the weights do not depend on the number of cores.

Kernels take Muon's orthogonalised steps, which need far fewer of them than Adam's, and the rest takes Adam's. Tensors
share their memory with numpy through buffers, as the last PyTorch for Intel Macs cannot talk to numpy 2.

References
----------
- Jordan K, Jin Y, Boza V, You J, Cesista F, Newhouse L, Bernstein J. Muon: an optimizer for hidden layers in neural
  networks, 2024. https://kellerjordan.github.io/posts/muon/
- Isensee F, Jaeger PF, Kohl SAA, Petersen J, Maier-Hein KH. nnU-Net: a self-configuring method for deep learning-based
  biomedical image segmentation. Nature Methods 18, 2021.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding
import numpy as np

from priorseg.learning.patches import Batch
from priorseg.learning.unet import NORM_EPSILON, NORM_PARTS, Layer, UNet, Weights, folded
from priorseg.sampling.label_kernels import ABSTAIN

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    import torch
    from torch.nn import functional

_MUON_RATE, _ADAM_RATE = 0.025, 0.02  # at their peaks
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 4
_NORM_MOMENTUM = 0.03  # of batch normalisation's running moments
_IMPOSSIBLE = -1e4  # the log odds of a class that a patch cannot judge


def has_bfloat16() -> bool:
    """Whether the processor multiplies 16-bit numbers itself, and PyTorch may use that."""
    try:
        features = llvmlite.binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on this system
        return False
    is_native = features.get("avx512bf16") or features.get("amx-bf16")
    return bool(is_native and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Keep PyTorch from sharing out an operation, for as long as networks are trained."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Trainer:
    """Improves a copy of some `weights`, step by step."""

    def __init__(self, network: UNet, weights: Weights) -> None:
        self.network, self.weights = network, {name: array.copy() for name, array in weights.items()}
        self._tensors = {name: _shared(array) for name, array in self.weights.items()}
        self._trained = {name: own for name, own in self._tensors.items() if not name.endswith(("mean", "variance"))}
        self._means = {name: torch.zeros_like(own.requires_grad_()) for name, own in self._trained.items()}
        self._squares = {name: torch.zeros_like(own) for name, own in self._trained.items() if own.ndim < 5}
        self._type = torch.bfloat16 if has_bfloat16() else torch.float32
        self._steps, self._is_settled = 0, False

    def step(self, batch: Batch, rate: float, is_settled: bool = False) -> float:
        """Learn from a batch at a share of the peak `rate`. Returns the loss.

        Once it `is_settled`, batch normalisation uses its running moments, as it will on a scan. A few patches have
        moments of their own, on which a network would otherwise come to rely.
        """
        self._is_settled = is_settled
        loss = self._loss(batch)
        gradients = torch.autograd.grad(loss, list(self._trained.values()))
        self._steps += 1
        with torch.no_grad():
            for (name, tensor), gradient in zip(self._trained.items(), gradients, strict=True):
                mean = self._means[name].lerp_(gradient, 1 - _MOMENTUM)
                if name in self._squares:
                    square = self._squares[name].lerp_(gradient * gradient, 1 - _SQUARES_MOMENTUM)
                    correction = (1 - _SQUARES_MOMENTUM**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
                    tensor.addcdiv_(mean, square.sqrt() + 1e-8, value=-rate * _ADAM_RATE * correction)
                else:
                    direction = _orthogonalised(gradient.lerp(mean, _MOMENTUM).reshape(len(mean), -1).to(self._type))
                    tensor.add_(direction.reshape(tensor.shape), alpha=-rate * _MUON_RATE)
                    tensor.mul_(len(tensor) ** 0.5 / tensor.norm())  # in place of weight decay
        return loss.item()

    def features(self, images: np.ndarray) -> torch.Tensor:
        """The features of `images` of shape (patches, z, y, x, inputs), with the shape (patches, voxels, features)."""
        values = _shared(images).to(self._type)
        values = values[:, 0].movedim(-1, 1) if self.network.is_flat else values.movedim(-1, 1)
        return self.network.forward(self._apply, values).movedim(1, -1).flatten(1, -2)

    def _apply(self, layer: Layer, values: torch.Tensor) -> torch.Tensor:
        kernel = self._tensors[f"{layer.name}.kernel"]
        if layer.is_transposed:
            return self._convolved(layer, values, kernel, None)
        if self._is_settled:
            return self._convolved(layer, values, *folded(self._tensors, layer)).relu_()
        values = self._convolved(layer, values, kernel, None)
        scale, shift, mean, variance = (self._tensors[f"{layer.name}.{part}"] for part in NORM_PARTS)
        momentum = max(_NORM_MOMENTUM, 1 / (self._steps + 1))
        return functional.batch_norm(values, mean, variance, scale, shift, True, momentum, NORM_EPSILON).relu_()

    def _convolved(
        self, layer: Layer, values: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        is_flat = self.network.is_flat
        kernel, bias = (
            (kernel[:, :, 0] if is_flat else kernel).to(self._type),
            None if bias is None else bias.to(self._type),
        )
        if layer.is_transposed:
            return (functional.conv_transpose2d if is_flat else functional.conv_transpose3d)(values, kernel, stride=2)
        stride, padding = (2, 0) if layer.is_strided else (1, 1)
        return (functional.conv2d if is_flat else functional.conv3d)(values, kernel, bias, stride, padding)

    def _loss(self, batch: Batch) -> torch.Tensor:
        """Cross-entropy less the mean soft Dice, over the voxels whose class is known."""
        classes, features = _shared(batch.classes), self.features(batch.images)
        matrix, shifts = (self._tensors[name][classes] for name in ("head.matrix", "head.shift"))
        shifts = shifts + _shared(np.where(batch.judged, 0, _IMPOSSIBLE).astype("f4"))
        odds = (matrix.to(self._type) @ features.flatten(0, 1).T).float().unflatten(1, (len(features), -1))
        logs = (odds + shifts.T.contiguous()[:, :, None]).flatten(1).log_softmax(0)
        labels = batch.labels.ravel()
        truth, known = (labels == batch.classes[:, None]).astype("f4"), (labels != ABSTAIN).astype("f4")
        sizes, probabilities = truth.sum(axis=1), logs.exp() * _shared(known)
        dice = 2 * (probabilities * _shared(truth)).sum(1) / (probabilities.sum(1) + _shared(sizes) + 1)
        present = ((sizes > 0) & (batch.classes > 0)).astype("f4")
        entropy = -(logs * _shared(truth)).sum() / max(float(sizes.sum()), 1)
        return entropy - (dice * _shared(present)).sum() / max(float(present.sum()), 1)


def _shared(array: np.ndarray) -> torch.Tensor:
    """The tensor with the memory of a contiguous array."""
    return torch.frombuffer(array.data, dtype=getattr(torch, array.dtype.name)).view(array.shape).detach()


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix with its singular values near 1, by Newton-Schulz iterations."""
    first, third, fifth = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
