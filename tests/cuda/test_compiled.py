"""Compiled graphs on the CUDA path, simulated: see simulated_torch.py."""

import sys
from pathlib import Path

import pytest
import simulated_torch as fake
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "interposer"))

from backends import interpreted
from harness import BUILD, comet_runtime, relative_error, run
from models import gradients, token_loss, transformer


def train(steps, on_cuda=True):
    """Returns each step's waits, whether the tap's lock was held at each wait, and the gradients."""
    waits, locked = [], []
    if on_cuda:
        fake.install(BUILD)
        fake.on_wait(lambda: locked.append(comet_runtime._native.holds_lock()))
    model = transformer(depth=1)
    fast = torch.compile(model, backend=interpreted, fullgraph=True)
    for _ in range(steps):
        before = len(locked)
        token_loss(fast, 4, 64).backward()
        waits.append(len(locked) - before)
    return waits, locked, gradients(model)


def test_a_fixed_rate_waits_only_in_samples_and_there_at_most_four_times():
    outcome = run(train, "auto", 8)
    samples = {event["step"] for event in outcome.of("sample")}
    later = list(enumerate(outcome.value[0], 1))[1:]  # In the first step the device tests itself.
    assert {waits for step, waits in later if step not in samples} == {0}
    assert max(waits for step, waits in later if step in samples) <= 4
    assert outcome.ratio > 3 and outcome.of("sample")[-1]["measured_noise"] > 0


@pytest.mark.parametrize("stored_as", ["fixed_rate", "entropy"])
def test_gradients_are_the_hosts_and_no_wait_holds_the_lock(stored_as):
    policy = {"format": stored_as}
    _, locked, on_cuda = run(train, policy, 1).value
    assert locked and not any(locked)
    assert relative_error(on_cuda, run(train, policy, 1, False).value[2]) < 1e-6
