"""When the host waits for the GPU, and how often it calls the driver. Simulated: see simulated_torch.py."""

from __future__ import annotations

import sys
import threading
from pathlib import Path

import pytest
import simulated_torch as fake
import torch
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.insert(0, str(Path(__file__).parents[1] / "interposer"))

from harness import BUILD, comet_runtime, run
from models import cnn, image_loss, tokens

SMALL = {"min_tensor_size": 4096}
# The first three samples, the passes before them, and one that is only watched for infinities.
STEPS = 15


def resnet():
    model = cnn(width=8).insert(4, torch.nn.Dropout(0.1))
    return model, lambda: image_loss(model, 8, 16)


def llama():
    config = LlamaConfig(
        num_hidden_layers=1, hidden_size=64, intermediate_size=96, num_attention_heads=2, vocab_size=16
    )
    model = LlamaForCausalLM(config)

    def loss():
        batch = tokens(4, 16)
        return model(batch, labels=batch, use_cache=False).loss

    return model, loss


def train(build, steps):
    """For each step: waits, driver calls and tensors stored."""
    model, loss = build()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    counts = []
    for _ in range(steps):
        before = fake.waits(), fake.calls(), comet_runtime.stats()["tensors_stored"]
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            value = loss()
        value.backward()
        optimizer.step()
        after = fake.waits(), fake.calls(), comet_runtime.stats()["tensors_stored"]
        counts.append(tuple(now - then for now, then in zip(after, before)))
    return counts


def counted(build, steps=STEPS):
    fake.install(BUILD)
    return train(build, steps)


@pytest.fixture(scope="module", params=[resnet, llama])
def outcome(request):
    return run(counted, SMALL, request.param)


def steps_of(outcome, sampled):
    """All but the first, in which the device tests itself and each new place is looked at."""
    samples = {event["step"] for event in outcome.of("sample")}
    chosen = [counts for step, counts in enumerate(outcome.value[1:], 2) if (step in samples) == sampled]
    assert len(chosen) >= 2
    return chosen


def test_a_step_that_is_not_sampled_never_waits(outcome):
    assert {waits for waits, _, _ in steps_of(outcome, sampled=False)} == {0}
    assert outcome.ratio > 1.5


def test_a_sampled_step_waits_at_most_four_times(outcome):
    assert max(waits for waits, _, _ in steps_of(outcome, sampled=True)) <= 4


def test_a_stored_tensor_costs_at_most_eight_driver_calls(outcome):
    steps = steps_of(outcome, sampled=False)
    assert min(stored for _, _, stored in steps) >= 10
    for _, calls, stored in steps:
        assert calls <= 8 * stored


@pytest.mark.parametrize(
    "policy", [{"method": "fixed"}, {"method": "observe"}, {"memory_budget": "32KiB", "gradient_noise": 0.5}]
)
def test_other_policies_with_a_fixed_rate_never_wait(policy):
    outcome = run(counted, {**SMALL, **policy}, resnet, 3, may_warn="memory_budget" in policy)
    assert [waits for waits, _, _ in outcome.value[1:]] == [0, 0]
    assert outcome.stored or outcome.of("step")[-1]["estimated_bytes"]


@pytest.mark.parametrize("policy", ["auto", "lossless"])
def test_the_lean_loss_never_waits(policy: str) -> None:
    def build() -> tuple[torch.nn.Module, object]:
        model = torch.nn.Embedding(4, 1 << 15)

        def loss() -> torch.Tensor:
            value = torch.nn.functional.cross_entropy(model(torch.arange(64) % 4), torch.arange(64))
            assert "TargetLogProbabilities" in value.grad_fn.next_functions[0][0].name()
            return value

        return model, loss

    waits, _, stored = run(counted, policy, build, 2).value[1]
    assert (waits, stored) == (0, 8 if policy == "auto" else 0)


def test_the_entropy_format_does_wait():
    assert any(waits for waits, _, _ in run(counted, {**SMALL, "format": "entropy"}, resnet, 7).value[1:])


def locks_held_at_waits():
    from comet_runtime import _native

    fake.install(BUILD)
    held = []

    def look():
        other = threading.Thread(target=_native.totals, daemon=True)
        other.start()
        other.join(0 if any(held) else 20)
        held.append(_native.holds_lock() or other.is_alive())

    fake.on_wait(look)
    train(resnet, 3)
    return held


@pytest.mark.parametrize("policy", [{}, {"format": "entropy"}, {"method": "comet"}, {"method": "lossless"}])
def test_no_lock_is_held_across_a_wait(policy):
    held = run(locks_held_at_waits, {**SMALL, **policy}).value
    assert held and not any(held)
