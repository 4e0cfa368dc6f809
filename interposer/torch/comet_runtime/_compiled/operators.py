"""The operators that compiled graphs call: `pack` in forward, and the rest in backward."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._workarounds import hook_stack
from .._workarounds.dynamo import uncompiled
from .._workarounds.engine import is_graph_retained
from . import attention, noise
from .graphs import in_order, stride_order

_ORDER = 3  # Among the arguments of `unpack`.


class Graph(NamedTuple):
    slots: list[_native.Slot]
    probe: noise.Probe
    # By slot, each `unpack` whose readers take any layout, until its `pack` has first run.
    unsettled: dict[int, Any]


GRAPHS: list[Graph] = []


def _settle_layout(unsettled: dict[int, Any], slot: int, tensor: Tensor) -> None:
    """Has an `unpack` give the layout that its `pack` first met.

    Around convolutions, Inductor chooses another than was traced. A backward graph is as a rule compiled only
    after the first forward pass. If it was before, this changes nothing, and `unpack` makes a copy.
    """
    if (unpack := unsettled.pop(slot, None)) is not None:
        unpack.update_arg(_ORDER, stride_order(tensor))
        if not unsettled:
            unpack.graph.owning_module.recompile()  # Inductor's cache goes by the module's code.


def _handle(number: int = 0) -> Tensor:
    return torch.full((1,), number, dtype=torch.int64, device="cpu")


def _running_node() -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        context = frame.f_locals["ctx"] if frame.f_code.co_varnames[:1] == ("ctx",) else None
        if isinstance(context, torch.autograd.function.BackwardCFunction):
            return context
        frame = frame.f_back
    return None


@uncompiled
def _release_after_last_pass(kept: list[_native.Packed], *_: object) -> None:
    if not is_graph_retained():
        kept.clear()


def _pack(tensor: Tensor, graph: int, slot: int) -> Tensor:
    _settle_layout(GRAPHS[graph].unsettled, slot, tensor)
    packed = GRAPHS[graph].slots[slot].store(tensor)
    handle = _handle(packed.number)
    vars(handle.untyped_storage())["packed"] = packed  # Which keeps it alive.
    # The script's own hooks may save a copy of the handle and drop this one.
    if not hook_stack.is_on_top() and (node := _running_node()) is not None:
        node.register_hook(functools.partial(_release_after_last_pass, [packed]))
    return handle


def _begin_backward(graph: int, tensors: list[Tensor], integers: list[int]) -> Tensor:
    """Every `unpack` reads its result, so that it runs while the graph's inputs are all still there."""
    _native.probe_within_node(lambda: GRAPHS[graph].probe.measure(tensors, integers))
    return _handle()


def _unpack(handle: Tensor, begun: Tensor, shape: Any, order: list[int], dtype: Any, device: Any) -> Tensor:
    tensor = _native.find_packed(int(handle)).take(not is_graph_retained())
    return in_order(tensor, order).detach()


def _fake_unpack(handle: Tensor, begun: Tensor, shape: Any, order: Any, dtype: Any, device: Any) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device=device)


_library = torch.library.Library("libcomet", "DEF")


def _define(schema: str, real: Callable[..., Any], fake: Callable[..., Any], any_layout: bool = True) -> None:
    @uncompiled
    def run_unseen(*args: Any, **kwargs: Any) -> Any:
        return _native.call_unseen(functools.partial(real, *args, **kwargs))

    name = schema.partition("(")[0]
    tag = getattr(torch.Tag, "flexible_layout", None) if any_layout else None
    _library.define(schema, tags=() if tag is None else (tag,))
    _library.impl(name, run_unseen, "CompositeExplicitAutograd")
    torch.library.register_fake(f"libcomet::{name}", fake, lib=_library)


_define("pack(Tensor tensor, int graph, int slot) -> Tensor", _pack, lambda *_: _handle(), any_layout=False)
_define(
    "begin_backward(int graph, Tensor[] tensors, SymInt[] integers) -> Tensor",
    _begin_backward,
    lambda *_: _handle(),
)
_define(
    "unpack(Tensor handle, Tensor begun, SymInt[] shape, int[] order, ScalarType dtype, Device device) "
    "-> Tensor",
    _unpack,
    _fake_unpack,
)
_define(attention.SCHEMA, attention.backward, attention.fake_backward)
