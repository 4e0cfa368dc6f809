"""Moving and `memory_limit` under the PyTorch tap on a GPU. Simulated: see simulated_torch.py."""

import sys
from pathlib import Path

import simulated_torch as fake
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "interposer"))

from harness import BUILD, as_bytes, run
from models import gradients, token_loss, transformer

MIB = 1 << 20
CONTEXT = 300 * MIB


def train(on_device=True):
    """The waits of each step, and the last gradients."""
    if on_device:
        fake.install(BUILD)
        torch.cuda.mem_get_info = lambda _index: ((1 << 30) - CONTEXT, 1 << 30)
    model, waits = transformer(), []
    for _ in range(3):
        before = fake.waits() if on_device else 0
        model.zero_grad()
        token_loss(model).backward()
        waits.append(fake.waits() - before if on_device else 0)
    return waits, gradients(model)


EXACT = {"method": "lossless", "recompute": "none"}


def test_tensors_move_to_the_host_with_no_wait_and_keep_their_bits():
    outcome = run(train, {**EXACT, "offload": "always", "format": "fixed_rate"})
    waits, found = outcome.value
    assert waits[1:] == [0, 0]
    assert as_bytes(found) == as_bytes(run(train, None, False).value[1])
    assert all(step["moved_bytes"] > step["saved_bytes"] / 2 for step in outcome.of("step"))


def test_a_limit_counts_the_context_and_is_met_by_moving_no_more_than_it_takes():
    limit = (CONTEXT + 7 * MIB) * 50 // 49
    outcome = run(train, {**EXACT, "memory_limit": limit, "format": "fixed_rate"})
    assert as_bytes(outcome.value[1]) == as_bytes(run(train, None, False).value[1])
    last = outcome.of("step")[-1]
    assert last["moved_bytes"] > 0 and last["stored_bytes"] > MIB
