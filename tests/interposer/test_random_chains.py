"""Random formulas between two layers, with poles, masks, offsets and outliers. No step's gradient is wild."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from harness import comet_runtime, relative_error, run
from torch import nn

ROWS, WIDTH, STEPS = 192, 128, 4
CHAINS = int(os.environ.get("LIBCOMET_TEST_CHAINS", "60"))


def every(count, length):
    return torch.arange(length) % count == 0


def pooled(z, pool):
    return pool(z.view(-1, 4, WIDTH), 1).repeat_interleave(4, 0)


def magnitudes(z):
    return torch.view_as_real(torch.fft.rfft(z)[:, 1:]).square().sum(-1).repeat(1, 2)


# Each takes the chain's value, and another result of the first layer.
LINKS = {
    "sigmoid": lambda z, _: z.sigmoid(),
    "tanh": lambda z, _: z.tanh(),
    "gelu": lambda z, _: F.gelu(z),
    "silu": lambda z, _: F.silu(z),
    "relu": lambda z, _: z.relu(),
    "softplus": lambda z, _: F.softplus(z),
    "square": lambda z, _: z.square(),
    "exp": lambda z, _: z.clamp(-12, 12).exp(),
    "softmax": lambda z, _: z.softmax(-1),
    "layer_norm": lambda z, _: F.layer_norm(z, [WIDTH]),
    "batch_norm": lambda z, _: F.batch_norm(z, None, None, training=True),
    "rms_norm": lambda z, _: z * (z.square().mean(-1, keepdim=True) + 1e-6).rsqrt(),
    "gate": lambda z, other: z * other,
    "scale": lambda z, other: z * (3 * other).exp(),
    "difference": lambda z, _: z - z.tanh(),
    "complement": lambda z, _: 1 - z,
    "mean_pool": lambda z, _: pooled(z, torch.mean),
    "max_pool": lambda z, _: pooled(z, torch.amax),
    "spectrum": lambda z, _: magnitudes(z),
    "log": lambda z, _: (z.abs() + 1e-6).log(),
    "root": lambda z, _: (z.abs() + 1e-9).sqrt(),
    "quotient": lambda z, other: other / (z.abs() + 1e-4),
    "mask": lambda z, _: z.masked_fill(every(3, WIDTH), -1e4),
    "dropout": lambda z, _: F.dropout(z, 0.3),
    "offset": lambda z, _: z + 40,
    "steep": lambda z, _: 12 * z,
    "huge_rows": lambda z, _: z * (1 + 500 * every(16, ROWS)[:, None]),
    "huge_columns": lambda z, _: z * (1 + 500 * every(50, WIDTH)),
}


def errors_of(seed):
    draw = random.Random(seed)
    names = draw.choices(list(LINKS), k=draw.randint(2, 5))
    # Each link is a module of its own, so that one which comes twice has two places.
    links = nn.ModuleList(
        type(name, (nn.Module,), {"forward": staticmethod(LINKS[name])})() for name in names
    )

    def forward(self, x):
        z, other = self["first"](x).chunk(2, 1)
        for link in self["links"]:
            z = link(z, other)
        return self["last"](z)

    torch.manual_seed(seed)
    parts = {"first": nn.Linear(WIDTH, 2 * WIDTH), "links": links, "last": nn.Linear(WIDTH, 8)}
    model = type(f"Chain{seed}", (nn.ModuleDict,), {"forward": forward})(parts)

    def gradient(step):
        torch.manual_seed(step)
        x, weights = 1.7 * torch.randn(ROWS, WIDTH), torch.randn(ROWS, 8)
        loss = (model(x) * weights).sum()
        return torch.autograd.grad(loss, model["first"].weight)

    errors = []
    for step in range(STEPS):
        with comet_runtime.paused():
            exact = gradient(step)
        if exact[0].isfinite().all() and exact[0].any():
            errors.append(relative_error(gradient(step), exact))
    return " ".join(names), errors


@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
def test_no_error_exceeds_the_gradient(format):
    outcome = run(lambda: [errors_of(seed) for seed in range(CHAINS)], {"format": format})
    wild = [f"{chain}: {errors}" for chain, errors in outcome.value if not all(each < 1 for each in errors)]
    assert not wild, "\n".join(wild)
    assert sum(any(each > 1e-3 for each in errors) for _, errors in outcome.value) > CHAINS / 2
