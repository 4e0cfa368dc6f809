"""Lays a probe's tensors out as the real call's are.

A kernel library may cache a plan under a key that leaves some of the layout out, as PyTorch 2.11 does with
the strides of attention's output gradient. The first call's layout then holds for every later one.
"""

from __future__ import annotations

import torch
from torch import Tensor


def _misalignment(tensor: Tensor) -> int:
    """In bytes, from the boundary on which its allocator starts every storage."""
    return tensor.data_ptr() % (64 if tensor.device.type == "cpu" else 256)


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.stride(), _misalignment(tensor)


def _empty_as(real: Tensor) -> Tensor:
    offset = _misalignment(real) // real.element_size()
    last = sum((extent - 1) * stride for extent, stride in zip(real.shape, real.stride()))
    size = offset + last + 1 if real.numel() else 0
    return real.new_empty(size).as_strided(real.shape, real.stride(), offset).detach()


def _unexpanded(tensor: Tensor, real: Tensor) -> Tensor:
    return tensor[tuple(slice(None if stride else 1) for stride in real.stride())]


def laid_out_as(values: Tensor, real: Tensor) -> Tensor:
    """`values` with the type, strides and alignment of `real`, whose shape it has. A copy only if need be.

    Where `real` repeats one value along a dimension, so does any error in it, and the first is taken.
    """
    if _layout(values) == _layout(real):
        return values
    result = _empty_as(real)
    _unexpanded(result, real).copy_(_unexpanded(values, real))
    return result


def zeros_as(real: Tensor) -> Tensor:
    return laid_out_as(torch.zeros((), dtype=real.dtype, device=real.device).expand(real.shape), real)


def flat(tensor: Tensor) -> Tensor:
    """Its values in the order in which they lie in memory; a copy only if they have gaps or overlap."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).contiguous()
    return tensor.view(-1)


def coordinates(gradient: Tensor, stride: int) -> Tensor:
    """A copy, since a view would keep the engine from taking the gradient over."""
    return flat(gradient)[::stride].to(torch.float32, copy=True)
