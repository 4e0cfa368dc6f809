"""The library says when it has nothing to do, and works beside tools that patch allocation."""

from __future__ import annotations

import contextlib
import importlib.util
import sys

import pytest
import torch
from harness import preloaded, read_events, run
from models import energy, mlp, rows
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("wrapped_layers", [0, 1, 6])
def test_a_warning_says_when_the_scripts_hooks_take_most_tensors(wrapped_layers: int) -> None:
    def work() -> None:
        x = rows()
        for index, layer in enumerate(mlp()):
            with torch.autograd.graph.save_on_cpu() if index < wrapped_layers else contextlib.nullcontext():
                x = checkpoint(layer, x, use_reentrant=False)
        energy(x).backward()

    warnings = run(work, "auto", may_warn=True).warnings
    assert ["hooks" in each for each in warnings] == ([True] if wrapped_layers == 6 else [])


@pytest.mark.parametrize("steps", [1, 5])
def test_a_warning_names_each_rule_that_matches_nothing(steps: int) -> None:
    def work() -> None:
        model = mlp()
        for _ in range(steps):
            energy(model(rows())).backward()

    matches = [{"op": "Tanh"}, {"module": "haed"}, {"op": "Tanh", "field": "self"}]
    outcome = run(work, {"rules": [{"match": each, "use": "exact"} for each in matches]}, may_warn=True)
    misspelt, wrong_field = outcome.of("warning")
    assert "{module: 'haed'}" in misspelt["message"]
    assert "{op: 'Tanh', field: 'self'}" in wrong_field["message"]
    assert misspelt["step"] == min(steps, 3)


PROFILED = """
import contextlib, sys, memray

with contextlib.ExitStack() as early:
    if sys.argv[1] == "before":
        early.enter_context(memray.Tracker(destination=memray.FileDestination("/dev/null", overwrite=True)))
    import torch

    layer = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU())
    held = layer(torch.randn(1000, 256))
# Each tensor is freed under another allocator than the one that it came from.
held = layer(torch.randn(1000, 256))
for name in ("first.bin", "second.bin"):
    with memray.Tracker(name):
        held.sum().backward()
        held = layer(torch.randn(1001, 256))
    held.sum().backward()
    held = layer(torch.randn(1000, 256))
    assert any(each.size == 1001 * 256 * 4 for each in memray.FileReader(name).get_allocation_records())
"""


@pytest.mark.skipif(importlib.util.find_spec("memray") is None, reason="needs memray")
@pytest.mark.parametrize("started", ["before", "after"])
def test_memray_may_start_and_stop_at_any_time_and_sees_the_tensors(started: str) -> None:
    preloaded(sys.executable, "-c", PROFILED, started)
    assert read_events("comet-reports")[-1]["tensors_stored"] >= 4
