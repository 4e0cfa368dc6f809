"""Gives cuDNN's attention the same layouts in a probe as in the real backward graph.

PyTorch 2.11 caches its plan under a key that leaves out the strides of the output and of its gradient, so the
first call's hold for every later one. A probe runs first, and cannot know what Inductor will pass: on a GPU,
that is any aligned buffer. So both call an operator of ours, which lays each tensor out as it was traced.
That is how eager code would pass it, and nearly always how it lies already.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from .._sampling import laid_out_as
from .graphs import Sizes, has_strides

_BACKWARD = torch.ops.aten._scaled_dot_product_cudnn_attention_backward.default
_ALIGNMENT = 16  # Bytes, which every plan assumes.

SCHEMA = "attention_backward(SymInt[] strides, " + str(_BACKWARD._schema).partition("(")[2]


def _call(lay_out: Callable[[Tensor, list[Any]], Tensor], strides: Any, arguments: Any, options: Any) -> Any:
    """`strides` holds those of every tensor among the arguments, one after the other."""
    remaining = iter(strides)
    laid_out = (
        lay_out(each, [next(remaining) for _ in each.shape]) if getattr(each, "ndim", 0) else each
        for each in arguments
    )
    return _BACKWARD(*laid_out, **options)


def _lay_out(tensor: Tensor, strides: list[int]) -> Tensor:
    if has_strides(tensor, strides) and tensor.data_ptr() % _ALIGNMENT == 0:
        return tensor.as_strided(tensor.shape, strides)
    return laid_out_as(tensor, tensor.new_empty_strided(tensor.shape, strides))


def backward(strides: list[int], *arguments: Any, **options: Any) -> Any:
    return _call(_lay_out, strides, arguments, options)


def fake_backward(strides: list[Any], *arguments: Any, **options: Any) -> Any:
    return _call(lambda each, own: each.new_empty_strided(each.shape, own), strides, arguments, options)


def fix_layouts(graph: fx.Graph, sizes: Sizes) -> None:
    """A call whose strides cannot be built from the graph's inputs is left, and no probe runs its graph."""
    for node in [each for each in graph.nodes if each.target is _BACKWARD]:
        values = [each.meta["val"] for each in node.args if isinstance(each, fx.Node)]
        strides = [stride for each in values if isinstance(each, Tensor) for stride in each.stride()]
        if sizes.covers(strides):
            with graph.inserting_before(node):
                node.args = (sizes.nodes(strides), *node.args)
            node.target = torch.ops.libcomet.attention_backward.default
