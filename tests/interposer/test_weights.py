"""Weights stay exact however a script makes them, and the activations beside them are still stored."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from harness import comet_runtime, relative_error, run
from torch import nn

SIDE, COLUMNS = 192, 1024


class Gathered(torch.autograd.Function):
    @staticmethod
    def forward(_, shard):
        return shard.repeat(2, 1)

    @staticmethod
    def backward(_, gradient):
        return sum(gradient.chunk(2))


def parameter(*shape):
    return nn.Parameter(torch.randn(shape) / shape[-1] ** 0.5)


def dequantised():
    code, scale = torch.randint(-127, 128, (SIDE, SIDE), dtype=torch.int8), (1 + torch.rand(SIDE, 1)) / 1000
    return lambda: code.float() * scale


def masked():
    weight, mask = parameter(SIDE, SIDE), torch.rand(SIDE, SIDE) < 0.9
    return lambda: weight * mask


def normalised():
    direction = parameter(SIDE, SIDE)
    return lambda: F.normalize(direction.tanh(), dim=1)


def merged():
    frozen, up, down = parameter(SIDE, SIDE).detach(), parameter(SIDE, 8), parameter(8, SIDE)
    return lambda: frozen + 0.1 * (up @ down)


def gathered():
    shard = parameter(SIDE // 2, SIDE)
    return lambda: Gathered.apply(shard)


def chosen():
    experts = parameter(3, SIDE, SIDE)
    return lambda: experts[torch.tensor([1])].squeeze(0)


PRODUCTS = {
    "on_the_left": lambda weight, x: weight @ x,
    "einsum": lambda weight, x: torch.einsum("oi,ib->ob", weight, x),
    "batched": lambda weight, x: torch.bmm(x.T[None], weight[None])[0].T,
}


@pytest.mark.parametrize("make", [dequantised, masked, normalised, merged, gathered, chosen])
def test_the_inputs_gradient_is_exact(make):
    def work():
        layers = [(make(), product) for product in PRODUCTS.values()]

        def gradient(seed):
            torch.manual_seed(seed)
            x = hidden = torch.randn(SIDE, COLUMNS, requires_grad=True)
            for weight, product in layers:
                hidden = product(weight(), hidden).relu()  # Backward reads only weights and signs.
            return torch.autograd.grad(hidden, x, torch.randn(SIDE, COLUMNS))

        with comet_runtime.paused():
            exact = [gradient(step) for step in range(4)]
        return max(relative_error(gradient(step), exact[step]) for step in range(4))

    outcome = run(work, "auto")
    assert outcome.value < 1e-6
    assert outcome.ratio > 2


def test_a_mixture_of_experts_is_compressed_like_any_other_model():
    def work():
        sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 64}
        config = transformers.MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=4)
        model = transformers.MixtralForCausalLM(config).train()

        def gradient(seed):
            torch.manual_seed(seed)
            tokens = torch.randint(64, (2, 256))
            return torch.autograd.grad(
                model(tokens, labels=tokens, use_cache=False).loss, [*model.parameters()]
            )

        with comet_runtime.paused():
            exact = [gradient(step) for step in range(4)]
        return max(relative_error(gradient(step), exact[step]) for step in range(4))

    outcome = run(work, "auto")
    assert outcome.value < 0.2
    assert outcome.ratio > 6
