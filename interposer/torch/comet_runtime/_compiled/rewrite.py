"""Edits a pair of forward and backward graphs as the core plans: see policy/compiled/{masks,storage}.hpp."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, fx

from .. import _native
from . import attention, noise, operators
from .facts import describe, location_of
from .graphs import Sizes, add_call, output_of, placeholders_of, stride_order

ours = torch.ops.libcomet


def _save_masks(forward: fx.Graph, backward: fx.Graph, visible: int) -> None:
    plan = _native.plan_masks(describe(forward, backward), describe(backward, backward), visible)
    results = output_of(forward).args[0]
    saved = {node.name: node for node in results[visible:]}
    masks = []
    for mask in plan.masks:
        copies = {node: saved[node.name] for node in placeholders_of(backward) if node.name in saved}
        with forward.inserting_before(mask.before):
            for node in mask.recipe:
                copies[node] = forward.node_copy(node, copies.__getitem__)
        # Saved tensors come first among the forward graph's extra results, and after the sizes in backward.
        first = next(node for node in backward.nodes if node.name == results[visible].name)
        with backward.inserting_before(first):
            placeholder = backward.placeholder(f"libcomet_{mask.node.name}")
        placeholder.meta = dict(mask.node.meta)
        mask.node.replace_all_uses_with(placeholder)
        masks.append(copies[mask.node])
        masks[-1].name = placeholder.name
    unread = {node.name for node in plan.unread if node.op == "placeholder"}
    kept = (node for node in results[visible:] if node.name not in unread)
    output_of(forward).args = ((*results[:visible], *masks, *kept),)
    for node in plan.unread:
        backward.erase_node(node)


def _add_pack(forward: fx.Graph, stored: Any, number: int, slot: int) -> None:
    """A handle replaces the tensor's first view, among the results and as backward's placeholder."""
    with forward.inserting_after(stored.node):
        handle = add_call(forward, ours.pack.default, stored.node, number, slot)
    first, *others = stored.views
    results = (handle if each is first else each for each in output_of(forward).args[0] if each not in others)
    output_of(forward).args = (tuple(results),)
    stored.placeholders[0].meta = dict(handle.meta)


def _add_unpack(backward: fx.Graph, stored: Any, begun: fx.Node, sizes: Sizes) -> fx.Node:
    value = stored.node.meta["val"]
    with backward.inserting_before(stored.needed_at):
        layout = sizes.nodes(value.shape), stride_order(value), value.dtype, value.device
        whole = add_call(backward, ours.unpack.default, stored.placeholders[0], begun, *layout)
        for view, placeholder in zip(stored.views, stored.placeholders):
            restored, part = whole, view.meta["val"]
            if view is not stored.node:
                (offset,) = sizes.nodes([part.storage_offset()])
                geometry = sizes.nodes(part.shape), sizes.nodes(part.stride()), offset
                restored = add_call(backward, torch.ops.aten.as_strided.default, whole, *geometry)
            placeholder.replace_all_uses_with(restored, lambda user: user not in (whole, begun))
    for placeholder in stored.placeholders[1:]:
        backward.erase_node(placeholder)
    return whole


def _add_beginning(backward: fx.Graph, chosen: list[Any], number: int) -> fx.Node:
    dropped = {placeholder for stored in chosen for placeholder in stored.placeholders[1:]}
    inputs = [node for node in placeholders_of(backward) if node not in dropped]
    tensors = [node for node in inputs if isinstance(node.meta["val"], Tensor)]
    integers = [node for node in inputs if isinstance(node.meta["val"], (int, torch.SymInt))]
    with backward.inserting_after(placeholders_of(backward)[-1]):
        return add_call(backward, ours.begin_backward.default, number, tensors, integers)


def apply(modules: tuple[fx.GraphModule, fx.GraphModule], visible: int, weights: Collection[int]) -> None:
    """The first `visible` results go to the script. If it raises, the graphs are as they were."""
    forward, backward = (copy.deepcopy(module.graph) for module in modules)
    _save_masks(forward, backward, visible)
    chosen = _native.plan_storage(describe(forward, backward), describe(backward, backward), visible, weights)
    if not chosen:
        return
    number, sizes = len(operators.GRAPHS), Sizes(backward)
    with chosen[0].node.meta["val"].fake_mode:
        for slot, stored in enumerate(chosen):
            _add_pack(forward, stored, number, slot)
        begun = _add_beginning(backward, chosen, number)
        unpacks = [_add_unpack(backward, stored, begun, sizes) for stored in chosen]
        attention.fix_layouts(backward, sizes)
    forward.lint()
    backward.lint()
    slots = [_native.add_slot(*location_of(stored.producer), stored.readers) for stored in chosen]
    free = {slot: unpacks[slot] for slot, stored in enumerate(chosen) if stored.views == (stored.node,)}
    operators.GRAPHS.append(operators.Graph(slots, noise.Probe(backward), free))
    modules[0].graph, modules[1].graph = forward, backward
