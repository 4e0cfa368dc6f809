"""Counts the bytes of weights, gradients and optimizer state on one device, for the report."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from . import cuda

_SHARDED = {"DTensor", "FlatParameter", "ZeroRedundancyOptimizer"}
_optimizers: list[weakref.ref[Optimizer]] = []
_searches = _censuses = 0


def _subclasses(kind: type[Optimizer]) -> Iterator[type[Optimizer]]:
    yield kind
    for each in kind.__subclasses__():
        yield from _subclasses(each)


def _known_optimizers() -> list[Optimizer]:
    return [each for each in (reference() for reference in _optimizers) if each is not None]


def _parameters_of(optimizer: Optimizer) -> Iterator[Tensor]:
    """A wrapper may be no more than an `Optimizer` by name, so only its own attributes are read."""
    for group in vars(optimizer).get("param_groups", ()):
        yield from group["params"]


def _find_optimizers(parameters: Iterable[Tensor]) -> list[Optimizer]:
    """Asks the garbage collector, as a hook would run in every step and show up in compiled graphs.

    A search takes tens of milliseconds. It is made while a trained weight has no optimizer, ever more seldom.
    """
    global _searches, _censuses
    _censuses += 1
    served = {id(each) for optimizer in _known_optimizers() for each in _parameters_of(optimizer)}
    is_complete = served and all(id(each) in served for each in parameters if each.requires_grad)
    if not is_complete and _censuses >= 4**_searches:
        _searches += 1
        holders = gc.get_referrers(*_subclasses(Optimizer))  # An instance refers to its class.
        _optimizers[:] = [weakref.ref(each) for each in holders if issubclass(type(each), Optimizer)]
    return _known_optimizers()


def _dense_parts(value: Any) -> Iterator[Tensor]:
    """The tensors with memory of their own in a tensor, a subclass that wraps some, or a container."""
    if isinstance(value, (dict, list, tuple)):
        for each in list(value.values() if isinstance(value, dict) else value):
            yield from _dense_parts(each)
    elif hasattr(value, "__tensor_flatten__"):
        yield from _dense_parts([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif isinstance(value, Tensor) and value.is_sparse:
        yield from (value._indices(), value._values())
    elif isinstance(value, Tensor) and torch._C._has_storage(value):
        yield value


class Census:
    """Each storage counts once. `uncounted` is the bytes of those that the allocator's figures leave out."""

    def __init__(self, models: Sequence[nn.Module], gpu: int | None, smallest_counted: int) -> None:
        self._gpu, self._smallest_counted = gpu, smallest_counted
        self._seen: set[int] = set()
        self.uncounted = 0

        modules = [module for model in models for module in model.modules()]
        parameters: list[Tensor] = [
            each for module in modules for each in module._parameters.values() if each is not None
        ]
        optimizers = _find_optimizers(parameters)
        parameters += [each for optimizer in optimizers for each in _parameters_of(optimizer)]
        weights = list(_dense_parts([parameters, [module._buffers for module in modules]]))
        self.float32_weights = self._count(each for each in weights if each.dtype is torch.float32)
        self.weights = self.float32_weights + self._count(weights)
        self._awaited = [each for each in parameters if each.requires_grad and each.is_leaf]
        self.gradients = self.new_gradients()[0]

        states = [list(_dense_parts(vars(each).get("state"))) for each in optimizers]
        sizes = [self._count(state) for state in states]
        self.optimizer = sum(sizes)
        self.optimizer_values = sum(
            each.numel() for state, size in zip(states, sizes) if size for each in state
        )
        largest = optimizers[sizes.index(max(sizes))] if optimizers else None
        self.optimizer_name = type(largest).__name__ if largest else ""
        self.is_fused = largest is not None and bool(vars(largest).get("defaults", {}).get("fused"))
        self.is_sharded = any(type(each).__name__ in _SHARDED for each in (*parameters, *optimizers))

    def _count(self, tensors: Iterable[Tensor]) -> int:
        total = 0
        for tensor in tensors:
            if not (tensor.is_cpu if self._gpu is None else cuda.index_of(tensor.device) == self._gpu):
                continue
            storage = tensor.untyped_storage()
            if storage._cdata in self._seen:
                continue
            self._seen.add(storage._cdata)
            size = storage.nbytes()
            total += size
            # A storage that cannot be resized is a file's or NumPy's.
            if size < self._smallest_counted or not storage.resizable():
                self.uncounted += size
        return total

    def new_gradients(self) -> tuple[int, int]:
        """The bytes of the gradients that have come since the last call, and how many are uncounted."""
        gradients = [each.grad for each in self._awaited if each.grad is not None]
        if not gradients:
            return 0, 0
        self._awaited = [each for each in self._awaited if each.grad is None]
        before = self.uncounted
        return self._count(_dense_parts(gradients)), self.uncounted - before
