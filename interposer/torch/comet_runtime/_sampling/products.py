"""The weight gradients of convolutions and fully connected layers, for other inputs than the real ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .errors import norm
from .layouts import zeros_as


class FullyConnected(NamedTuple):
    factor: float = 1

    def weight_gradient(self, layer_input: Tensor, gradient: Tensor) -> Tensor:
        product = layer_input.t() @ gradient
        return product if self.factor == 1 else product.mul_(self.factor)

    def positions_and_overlap(self, *_: Tensor) -> tuple[int, float]:
        return 1, 1


class Convolution(NamedTuple):
    weight: Tensor
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    def _backward(self, layer_input: Tensor, gradient: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
        weight, *geometry = self
        backward = torch.ops.aten.convolution_backward
        return list(backward(gradient, layer_input, weight, gradient.shape[1:2], *geometry, wanted))

    def weight_gradient(self, layer_input: Tensor, gradient: Tensor) -> Tensor:
        return self._backward(layer_input, gradient, (False, True, False))[1]

    def positions_and_overlap(self, layer_input: Tensor, gradient: Tensor) -> tuple[int, float]:
        """The positions that a weight's gradient sums over, and the outputs that one input value feeds."""
        kernel_area = math.prod(self.weight.shape[2:])
        if self.transposed:
            return math.prod(layer_input.shape[2:]), kernel_area
        return math.prod(gradient.shape[2:]), kernel_area / math.prod(self.stride)

    def carry_in_parts(
        self, error: Tensor, layer_input: Tensor, results: Sequence[Tensor | None], parts: int
    ) -> list[Tensor | None]:
        """The errors in its `results`, found a few samples at a time. The input's is given as bfloat16."""
        wanted = [result is not None for result in results]
        sums = [None if result is None else torch.zeros_like(result) for result in results[1:]]
        upstream = torch.empty_like(layer_input, dtype=torch.bfloat16)
        for values, incoming, target in zip(*(each.chunk(parts) for each in (layer_input, error, upstream))):
            found = self._backward(values, incoming.to(values.dtype), wanted)
            if wanted[0]:
                target.copy_(found[0])
            for total, part in zip(sums, found[1:]):
                if total is not None:
                    total.add_(part)
            del found
        return [upstream if wanted[0] else None, *sums]


def by_feature(gradient: Tensor, parts: int) -> Sequence[Tensor]:
    """Splits a fully connected layer's output gradient, or its weight's, by output feature."""
    return gradient.chunk(parts, 1) if parts > 1 else (gradient,)


def _channel_means(gradient: Tensor) -> Tensor:
    return gradient.mean([dim for dim in range(gradient.dim()) if dim != 1], keepdim=True)


def half_difference(
    gradient: Tensor, layer_input: Tensor, weight_gradient: Callable[[Tensor, Tensor], Tensor], whole: Tensor
) -> Tensor | None:
    """One half of the batch's weight gradient less the other's: its expected energy is the variance."""
    if len(gradient) < 2:
        return None
    count = len(gradient) // 2
    half = gradient[:count]
    means = _channel_means(gradient)
    coherent = norm(means) * (gradient.numel() / means.numel() * len(gradient)) ** 0.5
    is_centred = coherent < _native.centred_share() ** 0.5 * norm(gradient)
    # A half of a centred gradient is centred again, as batch norm would, had the batch been this half.
    if not _native.is_queued(gradient):
        part = weight_gradient(layer_input[:count], half - _channel_means(half) if is_centred else half)
    elif gradient.dim() == 2:
        part = weight_gradient(layer_input[:count], half - _channel_means(half) * is_centred)
    else:
        # For a new shape cuDNN would make a plan, time it, and keep it for the script's smaller last batch.
        padded = zeros_as(gradient if 0 not in gradient.stride() else gradient.contiguous())
        torch.sub(half, _channel_means(half) * is_centred, out=padded[:count])
        part = weight_gradient(layer_input, padded)
    share = count / len(gradient)
    return part.sub_(whole, alpha=share).div_((share * (1 - share)) ** 0.5)
