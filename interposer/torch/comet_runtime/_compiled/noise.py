"""Measures noise in a compiled backward graph by interpreting it: see policy/compiled/probe_plan.hpp."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .. import _native
from .._sampling import add, half_difference, laid_out_as
from . import steps
from .facts import describe
from .graphs import in_order, output_of, placeholders_of, stride_order


class Probe:
    def __init__(self, backward: fx.Graph) -> None:
        self._graph = copy.deepcopy(backward)  # Inductor will change the original.
        self._plan = _native.plan_probe(describe(self._graph, self._graph))

    def measure(self, tensors: Sequence[Tensor], integers: Sequence[int]) -> None:
        """Is given the graph's inputs, while its node is running."""
        node, placeholders = torch._C._current_autograd_node(), placeholders_of(self._graph)
        edges = [edge for edge, (target, _) in enumerate(node.next_functions) if target is not None]
        gradients = [each for each in output_of(self._graph).args[0] if each is not None]
        if len(gradients) != len(edges) or len(placeholders) != len(tensors) + len(integers):
            return
        sources = iter(tensors), iter(integers)
        inputs = {each: next(sources[not isinstance(each.meta["val"], Tensor)]) for each in placeholders}
        interpreter = _Interpreter(inputs, edges)
        for step in self._plan:
            interpreter.run(step)


class _Interpreter:
    def __init__(self, inputs: dict[fx.Node, Any], edges: list[int]) -> None:
        self._values, self._edges = inputs, edges
        self._errors: dict[fx.Node, tuple[int, Tensor]] = {}  # Each after its number in the core's account.

    def run(self, step: Any) -> None:
        if step.unpacks:
            self._unpack(step.calls[0].node)
        else:
            self._values.update(steps.run(step, self._values, {}))
        if step.weight_gradient:
            self._add_variance(step.calls[0].node, *step.weight_gradient)
        for carry in step.carries:
            if carry.source in self._errors:
                self._carry(step, carry)
        for node, index in step.gradients:
            if node in self._errors:
                number, error = self._errors[node]
                _native.deliver_error(number, self._edges[index], error.detach())
        for node in step.dropped:
            self._values.pop(node, None)
            self._errors.pop(node, None)

    def _unpack(self, node: fx.Node) -> None:
        packed = _native.find_packed(int(self._values[node.all_input_nodes[0]]))
        order = stride_order(node.meta["val"])
        self._values[node] = in_order(packed.read(), order)
        if (noisy := _native.perturbed(packed.saved)) is not None:
            noisy = in_order(noisy, order).detach()
            number, error = _native.new_error_number(), add(noisy, self._values[node], -1)
            if _native.inject_error(packed.saved, number, error):
                self._errors[node] = number, error

    def _carry(self, step: Any, carry: Any) -> None:
        """Adds what the error in one of a step's inputs does to its results."""
        origin, error = self._errors.pop(carry.source) if carry.is_last else self._errors[carry.source]
        exact = self._values[carry.source]
        if carry.is_difference:
            error = error.detach()  # On its own line, so that the first tensor is gone before `add` counts.
            error = add(error, exact)
        results = steps.run(step, self._values, {carry.source: laid_out_as(error, exact)})
        del error
        for node in carry.reached:
            if not _native.is_measurable(exact := self._values[node]):
                continue
            change = results.pop(node).detach()
            if carry.is_view:
                self._errors[node] = origin, change
            else:
                self._add_error(node, origin, add(change, exact, -1) if carry.is_difference else change)

    def _add_error(self, node: fx.Node, origin: int, error: Tensor) -> None:
        number, earlier = self._errors.get(node) or (_native.new_error_number(), None)
        if _native.carry_error(origin, number, error):
            self._errors[node] = number, error if earlier is None else add(error, earlier)

    def _add_variance(self, layer: Any, gradient: fx.Node, index: int, is_convolution: bool) -> None:
        if not _native.leads_to_leaf(edge := self._edges[index]):
            return
        slope, layer_input, *others = fx.node.map_arg(layer.args, self._values.__getitem__)

        def weight_gradient(values: Tensor, slopes: Tensor) -> Any:
            if is_convolution:  # Its last argument says which gradients are wanted.
                return layer.target(slopes, values, *others[:-1], (False, True, False))[1]
            return slopes.t() @ values

        slope = slope if is_convolution else slope.t()
        _native.add_split(edge, half_difference(slope, layer_input, weight_gradient, self._values[gradient]))
