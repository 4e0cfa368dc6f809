"""The probe of a compiled backward graph computes what the graph does, and leaves no trace."""

import pytest
import torch
from backends import interpreted, interpreted_by
from harness import relative_error, run
from models import WIDTH, mlp, rows, step_of
from torch import fx, nn

aten = torch.ops.aten


class PlannedAttention:
    """CPU kernels for cuDNN's attention. As in 2.11, a plan's key leaves out the gradient's strides."""

    def __init__(self):
        self.plans, self.layouts = {}, []
        self.library = torch.library.Library("aten", "IMPL")
        self.library.impl("_scaled_dot_product_cudnn_attention", self.forward, "CPU")
        self.library.impl("_scaled_dot_product_cudnn_attention_backward", self.backward, "CPU")

    @staticmethod
    def forward(query, key, value, *rest):
        def meta(each):
            return torch.empty_strided(each.shape, each.stride(), device="meta")

        results = [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype).zero_()
            if isinstance(each, torch.Tensor)
            else each
            for each in aten._scaled_dot_product_cudnn_attention(meta(query), meta(key), meta(value), *rest)
        ]
        results[0].copy_((query @ key.mT).softmax(-1) @ value)
        return tuple(results)

    def backward(self, gradient, query, key, value, output, *_, **__):
        tensors = gradient, query, key, value, output
        self.layouts.append(tuple((each.stride(), each.dtype, each.data_ptr() % 16) for each in tensors))
        strides = self.plans.setdefault((query.shape, query.stride(), key.stride()), gradient.stride())
        gradient = gradient.as_strided(gradient.shape, strides)
        weights = (query @ key.mT).softmax(-1)
        logits = weights * (gradient @ value.mT - (gradient * output).sum(-1, keepdim=True))
        results = logits @ key, logits.mT @ query, weights.mT @ gradient
        return tuple(torch.empty_like(like).copy_(each) for like, each in zip((query, key, value), results))


class OtherStrides(fx.Interpreter):
    """On a GPU, Inductor gives attention any aligned buffer, whatever strides were traced."""

    def call_function(self, target, args, kwargs):
        if "attention_backward" in str(target):
            at = next(at for at, each in enumerate(args) if isinstance(each, torch.Tensor))
            args = (*args[:at], args[at].contiguous(), *args[at + 1 :])
        return super().call_function(target, args, kwargs)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="cuDNN's attention has another signature")
@pytest.mark.parametrize("backend", ["inductor", interpreted_by(OtherStrides)], ids=["inductor", "other"])
def test_an_operator_that_caches_a_plan_meets_one_layout(backend):
    def work(backend):
        kernels = PlannedAttention()
        model = nn.ModuleList([nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)])

        def forward(x):
            heads = model[0](x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
            mixed = aten._scaled_dot_product_cudnn_attention(heads[0], heads[1], heads[2], None, True)[0]
            return model[1](mixed.transpose(1, 2).flatten(2))

        fast = torch.compile(forward, backend=backend, fullgraph=True) if backend else forward
        return step_of(model, fast(rows().view(16, -1, WIDTH) / 2)), kernels.layouts

    ours, (exact, (eager_layout,)) = run(work, "auto", backend), run(work, None, None).value
    gradients, layouts = ours.value
    assert relative_error(gradients, exact) < 0.05
    assert len(layouts) > 2 and set(layouts) == {eager_layout}


@pytest.mark.skipif(torch.__version__ < "2.5", reason="Inductor's seeds cannot be interpreted")
def test_a_graph_that_draws_its_dropout_again_leaves_the_generator_alone():
    def work():
        torch._functorch.config.activation_memory_budget = 0.5
        model = nn.Sequential(*mlp(2), nn.Dropout(), *mlp(2))
        torch.compile(model, backend=interpreted, fullgraph=True)(rows()).sum().backward()
        return torch.rand(4).tolist()

    ours = run(work, "auto")
    assert ours.stored > 0 and ours.value == run(work).value


def layer_norm_backward(x, slope, scale):
    product = slope * scale
    centred = product - product.sum(-1, keepdim=True) / 64 - x * (product * x).sum(-1, keepdim=True).tanh()
    return centred, (slope * x).sum([0, 1]), product.sum([1]), product.sum([0], keepdim=True)


def batch_norm_backward(x, slope, scale):
    masked = torch.where(x > 0, slope, 0.0)
    total = masked.sum([0, 1], keepdim=True)
    return (masked - total * scale).bfloat16(), (masked * x).sum([0, 1]) * scale


def both_ways(x, slope, _):
    product = x * slope
    return (product.sum([0, 1], keepdim=True) + product.sum([2], keepdim=True) + product).exp2().log1p(), x.mT


@pytest.mark.parametrize("function", [layer_norm_backward, batch_norm_backward, both_ways])
def test_a_run_of_operators_gives_the_same_in_slices(function):
    def work(shape):
        from torch.fx.experimental.proxy_tensor import make_fx

        from comet_runtime import _native
        from comet_runtime._compiled import facts, graphs, steps

        inputs = torch.randn(shape) / 9, torch.randn(shape[::-1]).permute(2, 1, 0), torch.randn(shape[-1])
        graph = make_fx(function, tracing_mode="fake")(*inputs).graph
        values = dict(zip(graphs.placeholders_of(graph), inputs))
        for step in _native.plan_probe(facts.describe(graph, graph)):
            values.update(steps.run(step, values, {}))
        for node, exact in zip(graphs.output_of(graph).args[0], function(*inputs)):
            assert (values[node].shape, values[node].dtype) == (exact.shape, exact.dtype)
            assert relative_error([values[node]], [exact]) < 1e-4
        return len(values), len(graph.nodes) - 1

    for shape in (11, 300, 64), (1, 2000, 64), (2, 3, 64):
        held, nodes = run(work, "auto", shape).value
        assert held < nodes
