"""A probe gives a node just what the real call does, and leaves nothing behind that the real call can see."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, relative_error, run
from models import gradients, mlp, rows, step_of
from torch import nn

aten = torch.ops.aten


def layout_of(tensor):
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.data_ptr() % 64


def replace_kernel(name, kernel):
    """For as long as the result lives."""
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, "CPU")
    return library


def attention_with_cached_plans():
    """Like cuDNN's under PyTorch 2.11: a plan keeps its first gradient's strides, and its key lacks them."""
    plans = {}

    def backward(gradient, query, key, value, output, *_, **__):
        strides = plans.setdefault((query.shape, query.stride()), gradient.stride())
        gradient = gradient.as_strided(gradient.shape, strides)
        scale = 1 / math.sqrt(query.shape[-1])
        weights = (query @ key.mT * scale).softmax(-1)
        slopes = weights * (gradient @ value.mT - (gradient * output).sum(-1, keepdim=True)) * scale
        return slopes @ key, slopes.mT @ query, weights.mT @ gradient

    return replace_kernel("_scaled_dot_product_flash_attention_for_cpu_backward", backward)


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
@pytest.mark.parametrize("is_gated", [False, True])
def test_a_plan_cached_by_the_first_gradients_strides_serves_the_real_call(is_gated):
    def work():
        library = attention_with_cached_plans()
        project, merge = nn.Linear(64, 192), nn.Linear(64, 64)
        x, slope = torch.randn(16, 32, 64), torch.randn(16, 4, 32, 16)
        for _ in range(2):
            project.zero_grad()
            mixed = F.scaled_dot_product_attention(*project(x).view(16, 32, 3, 4, 16).permute(2, 0, 3, 1, 4))
            if is_gated:  # The error has the gate's layout, and the real gradient the slope's.
                loss = (mixed * merge(x).view(16, 32, 4, 16).transpose(1, 2) * slope).sum()
            else:  # Of two branches with different layouts, only one brings an error.
                loss = merge(mixed.transpose(1, 2).flatten(2)).tanh().sum() + (mixed * slope).sum()
            loss.backward()
        del library
        return gradients(project)

    lossy = run(work, "auto")
    assert lossy.of("sample")
    assert relative_error(lossy.value, run(work).value) < 0.2


class Doubled(torch.autograd.Function):
    """Its gradient lies off its alignment and has gaps, or repeats one row. No probe can run it again."""

    @staticmethod
    def forward(ctx, x, is_expanded):
        ctx.is_expanded = is_expanded
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        if ctx.is_expanded:
            return (2 * gradient[:1]).expand_as(gradient), None
        return F.pad(2 * gradient, (3, 0))[:, 3:], None


READERS = {
    "with gaps": lambda y: Doubled.apply(y, False).tanh(),
    "expanded": lambda y: Doubled.apply(y, True).tanh(),
    "beside an exact branch": lambda y: y.t().contiguous().tanh().t() + y * 2,
    "in bfloat16": lambda y: y.bfloat16().tanh().float(),
}


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
@pytest.mark.parametrize("reader", READERS)
def test_every_call_of_a_node_has_the_same_layout(reader):
    def work():
        seen = []

        def backward(gradient, value):
            seen.append((layout_of(gradient), layout_of(value)))
            sigmoid = value.sigmoid()
            return gradient * sigmoid * (1 + value * (1 - sigmoid))

        library = replace_kernel("silu_backward", backward)
        model = mlp(1, nn.SiLU)
        step_of(model, READERS[reader](model(rows())) + 1)
        del library
        return seen

    seen = run(work, "auto").value
    assert len(seen) == 3  # The error from downstream, the real call, and the perturbed input.
    assert len(set(seen)) == 1


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_kernel_that_draws_random_numbers_draws_the_same_ones():
    def work():
        library = replace_kernel("silu_backward", lambda gradient, _: gradient * torch.rand_like(gradient))
        model = mlp(2, nn.SiLU)
        found = step_of(model, model(rows()))
        del library
        return as_bytes([torch.get_rng_state(), *found])

    observed = run(work, "observe")  # It samples, and leaves the gradients exact.
    assert observed.of("sample")
    assert observed.value == run(work).value
