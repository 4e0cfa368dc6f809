"""`memory_limit`, against the peak of resident memory that the kernel shows."""

import functools
import re
import tempfile

import pytest
import torch
from harness import BUILD, as_bytes, comet_runtime, peak_growth, resident_bytes, run
from models import gradients, token_loss, transformer

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="its nodes show too little for some recipes"
)

MIB = 1 << 20
LENGTHS = (256,) * 4


def work(lengths=LENGTHS):
    """The resident bytes before training and at its peak, and each step's gradients."""
    model, found = transformer(12, 32), []
    optimizer = torch.optim.Adam(model.parameters())

    def train():
        for length in lengths:
            optimizer.zero_grad()
            token_loss(model, 32, length).backward()
            found.extend(gradients(model)[:2])
            optimizer.step()

    before = resident_bytes()
    return before, before + peak_growth(train), found


@functools.lru_cache(maxsize=None)
def plain():
    """With the library's pool, so that what `malloc` wastes does not count."""
    return run(work, {"method": "fixed", "fixed": "uncompressed"}).value


def limit_at(share):
    before, peak, _ = plain()
    return int(before + share * (peak - before))


@pytest.mark.parametrize("share", [1.02, 4])
def test_a_job_that_fits_as_it_is_gets_exact_gradients_in_every_step(share):
    outcome = run(work, {"memory_limit": limit_at(share)})
    assert as_bytes(outcome.value[2]) == as_bytes(plain()[2])
    assert outcome.value[1] <= limit_at(share)
    assert (outcome.stored == 0) == (share == 4)


@pytest.mark.parametrize("share", [0.7, 0.45])
def test_every_step_stays_within_the_limit_and_uses_what_room_there_is(share):
    outcome = run(work, {"memory_limit": limit_at(share)})
    assert limit_at(share - 0.2) < outcome.value[1] <= limit_at(share)


def test_it_follows_the_length_of_the_sequences():
    outcome = run(work, {"memory_limit": limit_at(0.6)}, (32, 32, 256, 32, 256))
    assert outcome.value[1] <= limit_at(0.6)
    short, long = outcome.of("step")[3:]
    assert short["stored_bytes"] == short["saved_bytes"] and long["stored_bytes"] < long["saved_bytes"] / 2


def test_with_no_recipes_and_no_loss_it_moves_what_does_not_fit():
    with tempfile.TemporaryDirectory(dir=BUILD / "offload") as folder:
        policy = {"method": "lossless", "recompute": "none", "offload_dir": folder}
        outcome = run(work, {**policy, "memory_limit": limit_at(0.6)})
    assert as_bytes(outcome.value[2]) == as_bytes(plain()[2])
    assert outcome.value[1] <= limit_at(0.6)
    last = outcome.of("step")[-1]
    assert 0 < last["moved_bytes"] < 0.8 * last["saved_bytes"]


def test_a_limit_out_of_reach_gets_one_warning_that_names_one_within_reach():
    outcome = run(work, {"memory_limit": "1MiB"}, may_warn=True)
    (warning,) = outcome.warnings
    assert "from before training" in warning and outcome.ratio > 10
    enough = int(re.search(r"would do is (\d+)MiB", warning)[1]) * MIB
    assert run(work, {"memory_limit": enough}).value[1] <= enough < 1.1 * outcome.value[1]


def test_the_variable_overrides_the_policy(monkeypatch):
    monkeypatch.setenv("LIBCOMET_MEMORY_LIMIT", "100%")
    assert run(lambda: (work((32,)), comet_runtime.stats())[1], {"memory_limit": "1MiB"}).value["ratio"] == 1
