"""Counts the bytes of weights, gradients and optimizer state on one device, for the report."""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Iterable, Sequence
from operator import attrgetter, is_not
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from . import cuda

_SHARDED = {"DTensor", "FlatParameter", "ZeroRedundancyOptimizer"}
_optimizers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()  # By `id`.
_searches = _censuses = 0
_is_trained = attrgetter("requires_grad")
_is_given = functools.partial(is_not, None)


def _find_optimizers(parameters: Sequence[Tensor]) -> list[Optimizer]:
    """Asks the garbage collector, as a hook would run in every step and show up in compiled graphs.

    A search takes tens of milliseconds. It is made while a trained weight has no optimizer, ever more seldom.
    """
    global _searches, _censuses
    _censuses += 1
    known = list(_optimizers.values())
    unserved = set(map(id, filter(_is_trained, parameters)))
    for optimizer in known:
        for group in vars(optimizer).get("param_groups", ()):
            unserved.difference_update(map(id, group["params"]))
    if (known and not unserved) or _censuses < 4**_searches:
        return known
    _searches += 1
    kinds = [Optimizer]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    for holder in gc.get_referrers(*kinds):  # An instance refers to its class.
        if issubclass(type(holder), Optimizer):
            _optimizers[id(holder)] = holder
    return list(_optimizers.values())


class Census:
    """Each storage counts once. `uncounted` is the bytes of those that the allocator's figures leave out.

    `awaited` is the trained parameters that have no gradient yet.

    A model has thousands of tensors, so the loops here make no Python call for each.
    """

    def __init__(self, models: Sequence[nn.Module], gpu: int | None, smallest_counted: int) -> None:
        self._gpu, self._smallest_counted = gpu, smallest_counted
        self._seen: set[int] = set()
        self.uncounted = self.optimizer = self.optimizer_values = 0
        self.optimizer_name, self.is_fused = "", False

        parameters: list[Any] = []
        buffers: list[Any] = []
        for model in models:
            for module in model.modules():
                parameters.extend(filter(_is_given, module._parameters.values()))
                buffers.extend(module._buffers.values())
        optimizers = _find_optimizers(parameters)
        # A wrapper may be an `Optimizer` only by name, so only their own attributes are read.
        for optimizer in optimizers:
            for group in vars(optimizer).get("param_groups", ()):
                parameters.extend(group["params"])
        parameters = list(dict(zip(map(id, parameters), parameters)).values())
        self.weights, self.float32_weights, _ = self.count([parameters, buffers])
        gradients, self.awaited = [], []
        for parameter in filter(attrgetter("is_leaf"), filter(_is_trained, parameters)):
            if parameter.grad is not None:
                gradients.append(parameter.grad)
            elif parameter.is_cpu if gpu is None else cuda.index_of(parameter.device) == gpu:
                self.awaited.append(parameter)
        self.gradients = self.count(gradients)[0]
        kinds = set(map(type, (*parameters, *optimizers)))
        self.is_sharded = not _SHARDED.isdisjoint(map(attrgetter("__name__"), kinds))

        largest = -1
        for optimizer in optimizers:
            size, _, values = self.count([vars(optimizer).get("state")])
            self.optimizer += size
            self.optimizer_values += values
            if size > largest:
                largest, self.optimizer_name = size, type(optimizer).__name__
                self.is_fused = bool(vars(optimizer).get("defaults", {}).get("fused"))

    def count(self, things: Iterable[Any]) -> tuple[int, int, int]:
        """Of the tensors in these, at any depth: all bytes, the bytes of float32, and the values."""
        pending = list(things)
        total = float32 = values = 0
        while pending:
            each = pending.pop()
            if isinstance(each, (dict, list, tuple)):
                pending.extend(each.values() if isinstance(each, dict) else each)
            elif not isinstance(each, Tensor):
                continue
            elif hasattr(each, "__tensor_flatten__"):
                pending.extend(map(each.__getattribute__, each.__tensor_flatten__()[0]))
            elif each.is_sparse:
                pending.extend((each._indices(), each._values()))
            elif torch._C._has_storage(each) and (
                each.is_cpu if self._gpu is None else cuda.index_of(each.device) == self._gpu
            ):
                storage = each.untyped_storage()
                if storage._cdata in self._seen:
                    continue
                self._seen.add(storage._cdata)
                size = storage.nbytes()
                total += size
                float32 += size if each.dtype is torch.float32 else 0
                values += size // each.element_size()
                # A storage that cannot be resized is a file's or NumPy's.
                if size < self._smallest_counted or not storage.resizable():
                    self.uncounted += size
        return total, float32, values
