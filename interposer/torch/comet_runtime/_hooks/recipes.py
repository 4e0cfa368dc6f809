"""Runs an operator again, to get back a result that was dropped."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import _native
from .._workarounds.dynamo import uncompiled


@functools.lru_cache(maxsize=None)
def watch_optimizers() -> None:
    """A graph that outlives an optimizer's step needs what the old weights made."""
    register_optimizer_step_pre_hook(
        uncompiled(lambda optimizer, *_: _native.keep_what_weights_make(optimizer))
    )


def storages_of(optimizer: torch.optim.Optimizer) -> list[int]:
    return [each.untyped_storage()._cdata for group in optimizer.param_groups for each in group["params"]]


def recipe_for(
    operator: str, result: str, node: Any, fields: Sequence[tuple[str, _native.Saved]]
) -> Callable[[], Tensor] | None:
    """`result` is a field such as "result3". None unless the node has saved every argument."""
    function, tensors = getattr(torch.ops.aten, operator).default, dict(fields)
    names = [argument.name for argument in function._schema.arguments]
    if any(name not in tensors and hasattr(type(node), f"_raw_saved_{name}") for name in names):
        return None
    arguments = [tensors.get(name) or getattr(node, f"_saved_{name}") for name in names]

    def run_again() -> Tensor:
        values = [
            _native.unpack(each).detach() if isinstance(each, _native.Saved) else each for each in arguments
        ]
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):  # As when it first saved its results.
            results: Sequence[Tensor] = function(*values)
        return results[int(result[len("result") :])]

    return run_again
