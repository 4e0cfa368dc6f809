"""Helpers for FX graphs, whose sizes may be symbolic, and for the layouts that they name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

# What computes each class of SymPy's expressions.
_ARITHMETIC = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "Pow": operator.pow,
    "Max": torch.sym_max,
}


def output_of(graph: fx.Graph) -> Any:
    return next(iter(reversed(graph.nodes)))


def placeholders_of(graph: fx.Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def hint(size: Any) -> int:
    """What a size was when the graph was traced, with no guard on it; 0 if it depends on the data."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def stride_order(value: Tensor) -> list[int]:
    """Its dimensions, from the outermost in memory to the innermost."""
    return sorted(range(value.dim()), key=lambda dim: -hint(value.stride(dim)))


def has_strides(tensor: Tensor, strides: Iterable[int]) -> bool:
    """Leaves out dimensions of one value, whose strides mean nothing."""
    return all(size == 1 or own == other for size, own, other in zip(tensor.shape, tensor.stride(), strides))


def in_order(tensor: Tensor, order: list[int]) -> Tensor:
    """The tensor with no gaps, and with that `stride_order`. A copy only if need be."""
    strides, stride = [0] * len(order), 1
    for dim in reversed(order):
        strides[dim], stride = stride, stride * max(tensor.shape[dim], 1)
    if has_strides(tensor, strides):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def add_call(graph: fx.Graph, target: Any, *args: Any) -> Node:
    """Adds a node at the graph's insertion point. The graph's fake mode must be active."""
    node = graph.call_function(target, args)
    node.meta["val"] = target(*fx.node.map_arg(args, lambda each: each.meta["val"]))
    return node


class Sizes:
    """Builds symbolic sizes from a graph's own inputs."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        inputs = ((node.meta["val"], node) for node in placeholders_of(graph))
        self._known = {size.node.expr: node for size, node in inputs if isinstance(size, torch.SymInt)}

    def covers(self, sizes: Iterable[Any]) -> bool:
        return all(isinstance(size, int) or self._can_build(size.node.expr) for size in sizes)

    def nodes(self, sizes: Iterable[Any]) -> list[Any]:
        return [size if isinstance(size, int) else self._build(size.node.expr) for size in sizes]

    def _can_build(self, expression: Any) -> bool:
        if expression in self._known or expression.is_Integer:
            return True
        return type(expression).__name__ in _ARITHMETIC and all(map(self._can_build, expression.args))

    def _build(self, expression: Any) -> Any:
        if expression in self._known or expression.is_Integer:
            return self._known.get(expression) or int(expression)
        combine = functools.partial(add_call, self._graph, _ARITHMETIC[type(expression).__name__])
        return functools.reduce(combine, map(self._build, expression.args))
