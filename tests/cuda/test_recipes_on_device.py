"""Recipes on a GPU, where their checks are read later. Simulated: see simulated_torch.py."""

import sys
from pathlib import Path

import simulated_torch as fake
import torch
import torch.nn.functional as F
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "interposer"))

from harness import BUILD, comet_runtime, relative_error, run
from models import WIDTH, energy, rows

STEPS = 8


def train(offset_in):
    """For each step: its waits, and its gradient's error."""
    fake.install(BUILD)
    first, norm, last = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4)

    def gradient(step):
        torch.manual_seed(step)
        loss = energy(last(F.silu(norm(first(rows(128)))) + offset_in(step)))
        return torch.autograd.grad(loss, [first.weight, last.weight])

    found = []
    for step in range(1, STEPS + 1):
        with comet_runtime.paused():
            exact = gradient(step)
        before = fake.waits()
        seen = gradient(step)
        found.append((fake.waits() - before, relative_error(seen, exact)))
        fake.synchronize()
    return found


def recomputed_tensors(outcome):
    return [step["recomputed_bytes"] // rows(128).nbytes for step in outcome.of("step")]


def test_only_the_first_step_waits_for_a_proof():
    outcome = run(train, "auto", lambda _: 1.0)
    sampled = {event["step"] for event in outcome.of("sample")}
    assert recomputed_tensors(outcome) == [2] * STEPS
    assert not any(waits for step, (waits, _) in enumerate(outcome.value, 1) if step not in sampled)
    assert max(error for _, error in outcome.value) < 0.15


def test_a_recipe_that_turns_wrong_is_dropped_with_a_warning_once_the_host_hears_of_it():
    outcome = run(train, "auto", lambda step: 1.0 if step < 2 else 3.0, may_warn=True)
    (warning,) = outcome.of("warning")
    assert "no longer computed as it was" in warning["message"]
    heard = warning["step"]
    assert heard < STEPS - 2  # The simulated device runs behind by a random number of steps.
    assert recomputed_tensors(outcome)[heard:] == [1] * (STEPS - heard)
    assert max(error for _, error in outcome.value[heard:]) < 0.15
