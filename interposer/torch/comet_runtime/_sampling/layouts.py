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
    size = offset + _reach(real) if real.numel() else 0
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


def _reach(tensor: Tensor) -> int:
    """In values, from its first to just past its last."""
    return 1 + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))


def same_view(error: Tensor, real: Tensor, view: Tensor) -> Tensor | None:
    """Of `error`, the part that `view` is of `real`. None unless it is known to be a view of it."""
    if real.is_set_to(view):
        return error.detach()
    if real.dtype != view.dtype or real.untyped_storage()._cdata != view.untyped_storage()._cdata:
        return None
    offset = int(view.storage_offset() - real.storage_offset())
    if offset < 0 or offset + _reach(view) > _reach(real) or _reach(real) > real.numel():
        return None
    whole = laid_out_as(error, real)
    return whole.as_strided(view.shape, view.stride(), whole.storage_offset() + offset).detach()


def as_floats(tensor: Tensor) -> Tensor:
    """Complex values as pairs, and all in a type that the core can measure."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.dtype in (torch.bfloat16, torch.float16) else tensor.float()


def flat(tensor: Tensor) -> Tensor:
    """Its values in the order in which they lie in memory; a copy only if they have gaps or overlap."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).contiguous()
    return tensor.view(-1)


def coordinates(gradient: Tensor, stride: int) -> Tensor:
    """A copy, since a view would keep the engine from taking the gradient over."""
    return flat(gradient)[::stride].to(torch.float32, copy=True)
