"""Mends what PyTorch breaks, or fails to tell us, while saved-tensor hooks are on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native
from . import engine, hook_stack
from .dynamo import uncompiled

__all__ = ["apply", "hook_stack"]


def _return_originals() -> None:
    """With hooks, `ctx.saved_tensors` gives new tensors, without the type and attributes of those saved."""
    context_class: Any = torch.autograd.function.BackwardCFunction
    read = context_class.saved_tensors.__get__

    @uncompiled
    def saved_tensors(context: Any) -> tuple[Tensor | None, ...]:
        return _native.saved_tensors(read, context)

    context_class.saved_tensors = property(saved_tensors)


def _chain_the_scripts_hooks(slot_class: Any) -> None:
    """A saved tensor takes one pair of hooks, and ours are already on it."""
    register = slot_class.register_hooks

    @uncompiled
    def register_hooks(slot: Any, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None:
        saved = slot.data
        if not isinstance(saved, _native.Saved) or saved.is_replaced:
            register(slot, pack, unpack)
            return
        with torch.no_grad():
            saved.replace(functools.partial(unpack, pack(_native.unpack(saved))))

    slot_class.register_hooks = register_hooks


def apply() -> None:
    """And then turns the hooks on."""
    engine.install()
    _return_originals()
    if hasattr(slot_class := torch._C._autograd.SavedTensor, "data"):  # From PyTorch 2.10.
        _chain_the_scripts_hooks(slot_class)
    hook_stack.install()
