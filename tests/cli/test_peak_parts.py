"""The parts of the peak, in real jobs whose tensors have known sizes."""

from __future__ import annotations

import json
import signal
import sys
from pathlib import Path

import pytest
from cli_support import MIB, cometctl, flat, summary

# 32 MiB of weights. An activation has 4 KiB a row.
MODEL = """
import os, torch
from torch import nn
torch.set_num_threads(1)
def block():
    return nn.Sequential(nn.Linear(1024, 1024, bias=False), nn.GELU())
model = nn.Sequential(*(block() for _ in range(8)))
optimizer = torch.optim.AdamW(model.parameters())
def train(steps, rows=32):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(rows, 1024)).square().mean().backward()
        optimizer.step()
"""
# Its backward fills 200 MiB for a moment.
GREEDY = """
class Greedy(torch.autograd.Function):
    forward = staticmethod(lambda context, x: (context.save_for_backward(x), x * 2)[1])
    @staticmethod
    def backward(context, gradient):
        context.saved_tensors
        return gradient * 2 * torch.ones(50 << 20)[0]
class Layer(nn.Module):
    def forward(self, x):
        return Greedy.apply(x)
model[5].append(Layer())
"""


def report_of(script, policy="auto", **options):
    said = cometctl("run", "--policy", policy, "--", sys.executable, "-c", MODEL + script, **options).stderr
    assert "warning" not in said
    report = summary()
    assert sum(report["peak_parts"].values()) == report["peak_bytes"]
    return report, {name: size / MIB for name, size in report["peak_parts"].items()}


def about(mebibytes):
    return pytest.approx(mebibytes, rel=0.02)


@pytest.mark.parametrize("policy", ["auto", "observe"])
def test_weights_gradients_and_state_are_counted_with_the_pool_and_without(policy):
    report, parts = report_of(GREEDY + "train(3)", policy)
    assert [parts["weights"], parts["optimizer"]] == about([32, 64])
    assert parts["gradients"] == about(8), "the last two layers have theirs"
    assert parts["working"] == pytest.approx(200, rel=0.05)
    moment = report["peak_moment"]
    assert (moment["phase"], moment["op"], moment["module"]) == ("backward", "Greedy", "5.2")


def test_a_data_set_is_told_from_the_tensors_at_work_and_a_shared_weight_counts_once():
    script = "data = torch.ones(25 << 20); model[1][0].weight = model[0][0].weight\n"
    report, parts = report_of(script + "optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9); train(2)")
    assert [parts["weights"], parts["other_tensors"]] == about([28, 100])
    assert report["advice"][0]["kind"] == "other_tensors"


def test_a_peak_in_the_optimizer_is_found_and_the_fused_one_has_none():
    script = """
model.append(nn.Linear(1024, 16384, bias=False))
optimizer = torch.optim.AdamW(model.parameters(), fused={})
train(2, rows=16)
"""
    report, parts = report_of(script.format(False), "lossless")
    assert report["peak_moment"]["phase"] == "optimizer"
    assert [parts["gradients"], parts["optimizer"]] == about([96, 192])
    assert parts["working"] == pytest.approx(2 * 64, rel=0.1)
    assert "fused_optimizer" in [each["kind"] for each in report["advice"]]
    report, parts = report_of(script.format(True), "lossless")
    assert parts["working"] < 16
    assert "fused_optimizer" not in [each["kind"] for each in report["advice"]]


def test_a_long_batch_in_a_step_that_is_not_detailed_is_explained():
    report, parts = report_of("train(10); train(1, rows=4096); train(2)", "lossless")
    assert report["peak_moment"]["step"] == 11
    assert parts["saved_stored"] + parts["saved_restored"] + parts["saved_in_use"] > 6 * 16
    assert parts["rest"] - report["rest_before_training_bytes"] / MIB < 64


@pytest.mark.parametrize("then", ["train(2)", ""])
def test_an_evaluation_that_no_reading_saw_is_not_left_as_the_rest(then):
    report, parts = report_of(f"train(10); torch.ones(50 << 20); {then}")
    assert report["peak_moment"]["phase"] == "unwatched"
    assert parts["working"] + parts["gradients"] == pytest.approx(200 + 32, rel=0.05)
    assert report["advice"][0]["kind"] == "between_steps"


def test_a_job_that_is_killed_in_its_first_forward_pass_says_what_filled_it():
    script = """
kept = []
for layer in model:
    layer[0].register_forward_hook(lambda module, inputs, output: kept.append(output))
model[-1].register_forward_hook(lambda *_: os.kill(os.getpid(), 9))
model(torch.randn(12288, 1024))
"""
    report, parts = report_of(script, status=-signal.SIGKILL)
    assert report["step"] == 0 and parts["saved_in_use"] > 2 * 48
    assert "in step 1's forward pass" in flat(cometctl("report").stdout)


def test_a_rule_matches_a_row_of_repeated_layers_as_it_is_shown():
    report, _ = report_of("train(1, rows=256)")
    (row,) = (each for each in report["layers"] if each["op"] == "Gelu")
    assert (row["module"], row["places"]) == ("*.1", 8)
    match = {key: row[key] for key in ("module", "op", "field")}
    Path("rule.yaml").write_text(json.dumps({"rules": [{"match": match, "use": "uncompressed"}]}))
    report, _ = report_of("train(1, rows=256)", "rule.yaml")
    assert [place["op"] for place in report["places"] if place.get("reason") == "rule"] == ["Gelu"] * 8
