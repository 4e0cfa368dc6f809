"""Darknet, from Debian's source package, on the simulated libraries."""

import functools
import json
import shutil
import statistics
import subprocess

import pytest
from cudnn_support import ROOT, run

STEPS = 7


@pytest.fixture(scope="module")
def train():
    if not shutil.which("dpkg-source"):
        pytest.skip("Debian's source packages cannot be unpacked here")
    program = subprocess.check_output([ROOT / "scripts/darknet"], text=True).strip()

    @functools.lru_cache(maxsize=None)
    def train(policy=None, activation="leaky", **options):
        return run(program, str(STEPS), "4", "4", "6", activation, policy=policy, **options)

    return train


@pytest.mark.parametrize("activation", ["leaky", "relu"])
def test_lossless_gives_identical_weights(train, activation):
    plain, tapped = (train(policy, activation) for policy in (None, "method: lossless"))
    assert tapped.results() == plain.results()
    assert plain.numbers("loss")[-1] < plain.numbers("loss")[0]
    assert len(tapped.of_kind("step")) == STEPS
    assert "warning" not in tapped.log


def test_the_default_policy_halves_the_peak_and_changes_no_value(train):
    plain, tapped = train(), train("")
    assert plain.peak / tapped.peak >= 2
    assert tapped.results() == plain.results()
    assert tapped.of_kind("step")[-1]["moved_bytes"] > 0
    assert "warning" not in tapped.log


def test_the_rules_that_the_report_suggests_let_activations_be_compressed(train):
    remarks = json.loads(train("").cometctl("--json"))["remarks"]
    (rules,) = (each["policy"] for each in remarks if "own kernels" in each["text"])
    assert "gradient_array_kernel" in rules and "copy_kernel" in rules
    ruled, exact = train(rules), train("")
    step = ruled.of_kind("step")[-1]
    assert step["moved_bytes"] < exact.of_kind("step")[-1]["moved_bytes"] / 4
    assert step["saved_bytes"] > 3 * step["stored_bytes"]
    assert ruled.results() != exact.results() and "warning" not in ruled.log
    losses = [statistics.mean(each.numbers("loss")[-3:]) for each in (ruled, exact)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert ruled.numbers("loss")[:3] == exact.numbers("loss")[:3]  # Forward is exact.


def test_with_nowhere_to_move_it_stays_within_its_plain_peak(train):
    plain, tapped = train(), train("offload: none")
    assert tapped.results() == plain.results()
    assert tapped.peak <= 1.02 * plain.peak
