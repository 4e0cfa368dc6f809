"""Scripts whose values change between two samples. They run on the host, and on the simulated GPU."""

import torch
import torch.nn.functional as F
from harness import comet_runtime, relative_error
from torch import nn

TOKENS, WIDTH = 64, 64
POLICY = {"min_tensor_size": 4096}
# Samples come at steps 1, 3, 8 and 20.
CHANGE, STEPS = 12, 18


def outlier_in_a_feature_map(z, changed):
    scale = torch.ones(TOKENS, 1)
    scale[0] = 300 if changed else 1
    return F.layer_norm((z * scale).view(1, 1, TOKENS, WIDTH), (WIDTH,))


def offset_before_a_norm(z, changed):
    return F.layer_norm(z + (100 if changed else 0), (WIDTH,))


def offsets_by_channel(z, changed):
    offsets = torch.linspace(-100, 100, WIDTH) if changed else 0
    return F.batch_norm(z + offsets, None, None, training=True)


def growing_logits(z, changed):
    heads = z.view(1, TOKENS, 1, WIDTH).transpose(1, 2)
    scale = 12 if changed else 1
    return F.scaled_dot_product_attention(scale * heads.flip(-1), scale * heads, heads.flip(-2))


KINDS = [outlier_in_a_feature_map, offset_before_a_norm, offsets_by_channel, growing_logits]


def errors_of(kind, is_changed=lambda step: step >= CHANGE, steps=STEPS):
    """The gradient's relative error in each step."""
    layer = nn.Linear(WIDTH, WIDTH, bias=False)

    def loss(step):
        torch.manual_seed(step)
        result = kind(layer(torch.randn(TOKENS, WIDTH)), is_changed(step))
        return (result * torch.randn_like(result)).sum()

    def gradients():
        return [torch.autograd.grad(loss(step), layer.weight) for step in range(1, steps + 1)]

    found = gradients()
    with comet_runtime.paused():
        return list(map(relative_error, found, gradients()))


def out_of_range_steps(outcome):
    return [event["step"] for event in outcome.of("sample") if event["cause"] == "out_of_range"]
