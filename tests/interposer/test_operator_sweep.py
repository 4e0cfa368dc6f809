"""A seeded part of `scripts/sweep`."""

import random

from operator_sweep import MOST_ERROR, OPERATORS, sweep

# Every run has these, whose saved tensors are lossy and whose samples are hard.
ALWAYS = [
    "softmax",
    "matmul",
    "tanh",
    "nn.functional.scaled_dot_product_attention",
    "nn.functional.layer_norm",
]


def test_each_gradient_is_finite_and_near():
    outcome = sweep([*ALWAYS, *random.Random(0).sample(sorted(OPERATORS), 100)])
    assert {name: error for name, error in outcome.value.items() if error > MOST_ERROR} == {}
    assert sum(error > 1e-5 for error in outcome.value.values()) >= 10
    assert not outcome.warnings
