"""Describes an FX graph to the core. policy/compiled/traced_graph.hpp explains each fact."""

from __future__ import annotations

import re
from types import SimpleNamespace as Facts
from typing import Any

import torch
from torch import fx

from .graphs import Sizes, hint, stride_order


def _tensor(value: Any, sizes: Sizes) -> Facts | None:
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return None
    return Facts(
        dtype=str(value.dtype),
        shape=map(hint, value.shape),
        size_names=map(str, value.shape),  # Comparing the symbols themselves would add guards.
        stride_order=stride_order(value),
        storage_values=hint(value.untyped_storage().nbytes()) // value.element_size(),
        shape_is_known=sizes.covers(value.shape),
        layout_is_known=sizes.covers((*value.shape, *value.stride(), value.storage_offset())),
    )


def _node(node: fx.Node, sizes: Sizes) -> Facts:
    target = node.target
    return Facts(
        node=node,
        library=getattr(target, "namespace", None) or getattr(target, "__module__", None) or "",
        name=getattr(getattr(target, "overloadpacket", target), "__name__", ""),
        schema=getattr(target, "_schema", None),
        tags=[tag.name for tag in getattr(target, "tags", ())],
        is_view=getattr(target, "is_view", False),
        tensor=_tensor(node.meta.get("val"), sizes),
    )


def describe(graph: fx.Graph, backward: fx.Graph) -> list[Facts]:
    sizes = Sizes(backward)
    return [_node(node, sizes) for node in graph.nodes]


def location_of(node: fx.Node) -> tuple[str, str]:
    """The path of the module that it was traced in, and the file and line."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    path = re.sub(r"\w+\['\w+'\]", "", modules[-1][0], count=1) if modules else ""
    names = (name for name in re.findall(r"\w+", path) if name not in ("_modules", "getattr"))
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ".".join(names), ":".join(lines[-1]) if lines else ""
