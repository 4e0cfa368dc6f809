"""Runs one step of a backward graph, a slice at a time if it is large: see policy/compiled/steps.hpp."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, fx

from .. import _native
from .graphs import stride_order


def _evaluate(step: Any, values: dict[fx.Node, Any]) -> dict[fx.Node, Any]:
    for call in step.calls:
        target = torch.ops.aten.reshape if call.as_reshape else call.node.target
        args, kwargs = fx.node.map_arg((call.node.args, call.node.kwargs), values.__getitem__)
        # Some operators wait for the GPU.
        values[call.node] = _native.call_unlocked(functools.partial(target, *args, **kwargs))
        for node in call.dropped:
            del values[node]
    return {node: values[node] for node in step.results}


def _slice(value: Any, dim: int, start: int, end: int) -> Any:
    """`dim` counts from the last, as broadcasting does."""
    if not isinstance(value, Tensor) or value.dim() < -dim or value.shape[dim] == 1:
        return value
    return value.narrow(dim, start, end - start)


def run(step: Any, values: dict[fx.Node, Any], stand_ins: dict[fx.Node, Tensor]) -> dict[fx.Node, Any]:
    """Returns the value of each node that is read outside the step."""
    inputs = {node: stand_ins.get(node, values[node]) for node in step.inputs}
    shapes = (each.shape for each in inputs.values() if step.axes and isinstance(each, Tensor))
    shape = torch.broadcast_shapes(*shapes)
    if (slices := _native.choose_slices(shape, step.axes)) is None:
        return _evaluate(step, inputs)
    results: dict[fx.Node, Tensor] = {}
    for start, end in zip(slices.bounds, slices.bounds[1:]):
        sliced = {node: _slice(each, slices.dim - len(shape), start, end) for node, each in inputs.items()}
        for (node, part), dim in zip(_evaluate(step, sliced).items(), step.axes[slices.dim]):
            if dim is None:  # It is a sum over the slices.
                results[node] = part + results[node] if start else part
                continue
            if not start:
                whole = (*part.shape[:dim], shape[slices.dim], *part.shape[dim + 1 :])
                order = stride_order(node.meta["val"])
                results[node] = torch.empty_permuted(whole, order, dtype=part.dtype, device=part.device)
            results[node].narrow(dim, start, end - start).copy_(part)
    return results
