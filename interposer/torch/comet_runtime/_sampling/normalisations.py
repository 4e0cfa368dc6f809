"""Brings batch, layer, group and RMS normalisation into one form, for the methods that sample layers."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Groups(NamedTuple):
    """A group is the values that one mean and one deviation normalise. The last three have a float32 each."""

    input: Tensor
    output_gradient: Tensor
    run_length: int  # How many consecutive values share a group.
    scales: Tensor
    scale_gradients: Tensor
    inverse_deviations: Tensor


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return (variance.float() + epsilon).rsqrt()


def batch_norm_groups(
    value: Tensor, gradient: Tensor, scale: Tensor | None, mean: Tensor, inverse: Tensor, known: Tensor | None
) -> Groups:
    """Its groups are channels. `known` is the scale's gradient, if the node has computed it."""
    value, inverse = value.contiguous(), inverse.float()
    if known is None:
        others = [dim for dim in range(value.dim()) if dim != 1]
        known = ((gradient * value).sum(others) - mean.float() * gradient.sum(others)) * inverse
    scales = torch.ones_like(inverse) if scale is None else scale.float()
    return Groups(value, gradient.contiguous(), math.prod(value.shape[2:]), scales, known.float(), inverse)


def layer_norm_groups(
    value: Tensor,
    gradient: Tensor,
    scale: Tensor | None,
    mean: Tensor | None,
    inverse: Tensor,
    by_channel: bool,
) -> Groups:
    """Its groups are samples. The scale varies within each, so it is folded into the gradient."""
    inverse = inverse.float().reshape(-1)
    if scale is not None:
        gradient = gradient * (scale.view(-1, *[1] * (value.dim() - 2)) if by_channel else scale).float()
    rows, gradient = (each.reshape(len(inverse), -1).contiguous() for each in (value, gradient))
    slopes = (gradient * rows).sum(1)
    if mean is not None:
        slopes = slopes - mean.float().reshape(-1) * gradient.sum(1)
    return Groups(rows, gradient, rows.shape[1], torch.ones_like(inverse), slopes * inverse, inverse)
