"""Arithmetic on the errors that a sample carries towards the parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .layouts import as_floats, same_view


def _may_reuse(own: Tensor) -> bool:
    is_dense = own.untyped_storage().nbytes() == own.nbytes and 0 not in own.stride()
    return is_dense and _native.is_sole_view(own)


def add(own: Tensor, other: Tensor, times: int = 1) -> Tensor:
    """The caller gives up `own`, a result of `detach`. Its memory is reused if no other tensor shares it."""
    return own.add_(other, alpha=times) if _may_reuse(own) else own.add(other, alpha=times)


def multiply(own: Tensor, other: Tensor) -> Tensor:
    """The caller gives up `own`, as for `add`."""
    reuses = (own.shape, own.dtype) == (other.shape, other.dtype) and _may_reuse(own)
    return own.mul_(other) if reuses else own * other


def fit(result: Tensor, expected: Any) -> Tensor:
    """What the engine does to a node's result: it undoes broadcasting, and casts."""
    return result.sum_to_size(expected.shape).to(expected.dtype).detach()


def norm(tensor: Tensor) -> Tensor:
    """The root of its sum of squares, as float32 on its device."""
    wider = torch.float32 if tensor.dtype is torch.float16 else None  # Which would overflow.
    return torch.linalg.vector_norm(tensor, dtype=wider).float()  # type: ignore[no-any-return]


def sums_over_positions(error: Tensor) -> Tensor | None:
    """Over an image's pixels, a sequence's tokens or a matrix's rows, as a weight's gradient sums."""
    if error.dim() < 2:
        return None
    positions = list(range(2, error.dim())) if error.dim() > 3 else [error.dim() - 2]
    return as_floats(error).sum(positions, dtype=torch.float32)


def zero_unless_finite(error: Tensor, sums: Tensor) -> None:
    """`sums` are partial sums of `error`. The host reads no value, so it does not wait for a GPU."""
    error.masked_fill_(~as_floats(sums).sum(dtype=torch.float32).isfinite(), 0)


def call_in_whole_pass(hook: Callable[[Tensor], None], gradient: Tensor) -> None:
    """Calls `hook` from a pass that wants every gradient, on the thread for the device of `gradient`."""
    leaf = torch.zeros((), device=gradient.device, requires_grad=True)
    leaf.register_hook(hook)  # type: ignore[no-untyped-call]
    engine: Any = torch._C._ImperativeEngine()
    engine.run_backward((leaf,), (leaf.detach(),), False, False, (), True, True)


def _relative_size(arrived: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """The norm of all the errors over that of all their gradients; 0 where there is no gradient."""
    if not arrived:
        return torch.zeros((), dtype=torch.float32, device="cpu")
    device = arrived[0][1].device
    error, real = (norm(torch.stack([norm(each).to(device) for each in side])) for side in zip(*arrived))
    return (error / real).nan_to_num(0, 0, 0)


def guess_carried(
    arrived: Sequence[tuple[Tensor, Tensor]], results: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The errors in the results of a node that cannot be run again, from pairs of error and gradient."""
    share = _relative_size(arrived)

    def guess(result: Tensor) -> Tensor:
        for error, gradient in arrived:
            if (part := same_view(error, gradient, result)) is not None:
                return part
        # The result is taken to be as wrong as the gradients, in the way that travels furthest: like the
        # difference between two batches.
        error = result * (share if share.is_cpu else share.to(result.device))
        torch.atleast_1d(error)[: error.shape[0] // 2 if error.dim() else 0].neg_()
        return error

    return [None if result is None else guess(result) for result in results]
