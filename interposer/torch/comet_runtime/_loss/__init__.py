"""Cross-entropy that holds one tensor of the logits' size. policy/lean_loss.hpp decides when it is used.

It takes the place of the operator behind `F.cross_entropy`, so that function stays the one that tracers know.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._workarounds import hook_stack
from .._workarounds.dynamo import uncompiled
from .function import TargetLogProbabilities

_operators: Any = torch._C._nn
_IGNORED = -1


def is_ordinary_autograd() -> bool:
    """False where a script could tell the lean loss's nodes, or what they save, from PyTorch's."""
    is_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return hook_stack.is_on_top() and not is_forward_mode and not torch.is_anomaly_enabled()


def _working_type(logits: Tensor) -> torch.dtype:
    """Autocast widens the logits first on some devices, and on others only their log-softmax."""
    device = logits.device.type
    widens = torch.is_autocast_enabled(device) and torch._C._dispatch_has_kernel_for_dispatch_key(
        "aten::cross_entropy_loss", f"Autocast{device.upper()}"
    )
    return torch.float32 if widens else logits.dtype


def cross_entropy(
    plan: _native.LossPlan,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
) -> Tensor:
    """PyTorch's own `nll_loss` reduces the same numbers in the same order, so the loss keeps its bits."""
    apply: Any = TargetLogProbabilities.apply
    picked, _ = apply(logits, target, weight, ignore_index, _working_type(logits), plan)
    is_ignored = target == ignore_index
    if weight is None:
        columns = torch.zeros_like(target)
    else:  # Each row gets a class of its own, with its target's weight.
        columns = torch.arange(len(target), device=target.device)
        picked, weight = picked.expand(-1, len(target)), weight[target.masked_fill(is_ignored, 0)]
    columns = columns.masked_fill(is_ignored, _IGNORED)
    loss: Tensor = _operators.nll_loss(picked, columns, weight, reduction, _IGNORED)
    return loss


def install() -> None:
    plain = _operators.cross_entropy_loss

    @functools.wraps(plain)
    @uncompiled
    def cross_entropy_loss(*args: Any, **kwargs: Any) -> Any:
        loss = None if kwargs else _native.lean_loss(args)
        return plain(*args, **kwargs) if loss is None else loss

    _operators.cross_entropy_loss = cross_entropy_loss
    # TorchScript knows an operator by its function's identity.
    if register := getattr(getattr(torch.jit, "_builtins", None), "_register_builtin", None):
        register(cross_entropy_loss, "aten::cross_entropy_loss")
