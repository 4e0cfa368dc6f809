"""The operators that compiled graphs call: `pack` in forward; `begin_backward` and `unpack` in backward.

Inductor overwrites a buffer once its last reader has run, so what `pack` keeps and what `unpack` returns are
never memory that the other side still has.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, fx

from .. import _core, _private, _roles
from .._places import Location
from .._private import Unseen, uncompiled
from .._saved import Record, Saved
from . import noise

if TYPE_CHECKING:
    from .._tap import Tap


class Slot(NamedTuple):
    location: Location
    readers: list[tuple[str, str]]  # Operator and role.


class Graph(NamedTuple):
    tap: Tap
    slots: list[Slot]
    backward: fx.Graph


class Packed:
    """One view for each reader. The storage of its handle keeps it alive."""

    def __init__(self, tap: Tap, tensor: Tensor) -> None:
        self.tap, self.views = tap, [Saved(tensor.detach().clone(), None)]

    def store(self, slot: Slot) -> None:
        self.views += [Saved(self.views[0].tensor.detach(), None) for _ in slot.readers[1:]]
        record = Record(self.views[0].tensor.untyped_storage())
        for saved, (name, role) in zip(self.views, slot.readers):
            record.add(saved, saved.tensor.nbytes)
            op = name.replace("_backward", "").title().replace("_", "")
            place = self.tap.places.place(slot.location, op, "", role)
            _core.label(saved.handle, place, _roles.POSITIVE if role == "interval" else None)
        record.offer(last_call=True)

    def take(self) -> Tensor:
        record = self.views[0].record
        if record is None or record.storage is not None:
            return self.views[0].tensor.clone()
        return self.views[0].view_of(record.copy())


GRAPHS: list[Graph] = []
_packed: weakref.WeakValueDictionary[int, Packed] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


def _handle(number: int = 0) -> Tensor:
    return torch.full((1,), number, dtype=torch.int64, device="cpu")


def _running_node() -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        names = frame.f_code.co_varnames[:1]
        if names == ("ctx",) and isinstance(node := frame.f_locals["ctx"], _private.PythonNode):
            return node
        frame = frame.f_back
    return None


def _keep_for_backward(node: Any, packed: Packed) -> None:
    kept = [packed]

    @uncompiled
    def after_backward(*_: object) -> None:
        if not _private.is_graph_retained():
            kept.clear()

    node.register_hook(after_backward)


@uncompiled
def _pack(tensor: Tensor, graph: int, slot: int) -> Tensor:
    tap = GRAPHS[graph].tap
    with Unseen(), tap.lock:
        number = next(_numbers)
        handle, packed = _handle(number), Packed(tap, tensor)
        _packed[number] = vars(handle.untyped_storage())["packed"] = packed
        # The script's own hooks may save a copy of the handle and drop this one.
        if not _private.are_top_hooks(tap.hooks[0]) and (node := _running_node()) is not None:
            _keep_for_backward(node, packed)
        if tap.working and not tap.thread.pauses:
            try:
                tap.prepare()
                packed.store(GRAPHS[graph].slots[slot])
                tap.keep_budget()
            except Exception as error:
                tap.step_aside(error)
        return handle


def packed_by(handle: Tensor) -> Packed:
    packed = _packed.get(int(handle))
    if packed is None:
        raise RuntimeError("libcomet: a saved-tensor hook changed an integer that a compiled graph saved")
    return packed


@uncompiled
def _unpack(
    handle: Tensor, begun: Tensor, shape: list[int], order: list[int], dtype: Any, device: Any
) -> Tensor:
    with Unseen():
        packed = packed_by(handle)
        with packed.tap.lock:
            tensor = packed.take()
        wanted = torch.empty_permuted(shape, order, dtype=dtype, device="meta").stride()
        if all(size == 1 or a == b for size, a, b in zip(shape, wanted, tensor.stride())):
            return tensor.as_strided(shape, wanted).detach()
        return torch.empty_permuted(shape, order, dtype=dtype, device=device).copy_(tensor)


@uncompiled
def _begin_backward(graph: int, tensors: list[Tensor], integers: list[int]) -> Tensor:
    """Every `unpack` reads its result, so that it runs while the graph's inputs are all still there."""
    tap, _, backward = GRAPHS[graph]
    if tap.probe is not None:
        tap.probe.within_node(lambda probe: noise.measure(probe, backward, tensors, integers, packed_by))
    with Unseen():
        return _handle()


def _fake_unpack(handle: Tensor, begun: Tensor, shape: Any, order: Any, dtype: Any, device: Any) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device=device)


_library = torch.library.Library("libcomet", "DEF")


def _define(schema: str, real: Callable[..., Tensor], fake: Callable[..., Tensor], any_layout: bool) -> None:
    name = schema.partition("(")[0]
    tag = getattr(torch.Tag, "flexible_layout", None) if any_layout else None
    _library.define(schema, tags=() if tag is None else (tag,))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"libcomet::{name}", fake, lib=_library)


_define("pack(Tensor tensor, int graph, int slot) -> Tensor", _pack, lambda *_: _handle(), False)
_define(
    "begin_backward(int graph, Tensor[] tensors, SymInt[] integers) -> Tensor",
    _begin_backward,
    lambda *_: _handle(),
    True,
)
_define(
    "unpack(Tensor handle, Tensor begun, SymInt[] shape, int[] order, ScalarType dtype, Device device) "
    "-> Tensor",
    _unpack,
    _fake_unpack,
    True,
)
