"""The model saves 8 MiB of sparse ReLU outputs, and 4 MiB that only a bound can shrink."""

import os
import re

from harness import as_bytes, relative_error, run
from models import mlp, rows, step_of
from torch import nn

MIB = 1 << 20


def work(steps=3):
    model = nn.Sequential(*mlp(8, nn.ReLU), *mlp(4, nn.Tanh))
    for _ in range(steps):
        model.zero_grad()
        found = step_of(model, model(rows(2048, requires_grad=True)))
    return found


def within(budget, *arguments, **options):
    return run(work, {"memory_budget": budget}, *arguments, **options)


def fullest(outcome):
    return max(step["stored_bytes"] + step["in_use_bytes"] for step in outcome.of("step"))


def test_a_job_that_fits_is_left_alone():
    outcome = within("13MiB")
    assert outcome.stored == 0
    assert as_bytes(outcome.value) == as_bytes(run(work).value)


def test_a_batch_that_is_a_slice_of_the_data_set_counts_alone():
    def on_a_slice():
        model, data = mlp(), rows(32768)
        return step_of(model, model(data[:1024]))

    assert run(on_a_slice, {"memory_budget": "4MiB"}).stored == 0


def test_exact_encodings_come_first_and_only_as_many_as_it_takes():
    outcome = within("10MiB")
    assert 9 * MIB < fullest(outcome) <= 10 * MIB
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    encodings = [place["encoding"] for place in outcome.places]
    assert encodings == sorted(encodings)  # "exact" for the oldest, then "none".


def test_then_the_oldest_become_lossy_from_the_first_step_on():
    outcome = within("6MiB")
    assert 4.5 * MIB < fullest(outcome) <= 6 * MIB
    assert 0 < relative_error(outcome.value, run(work).value) < 0.1
    assert (outcome.places[0]["encoding"], outcome.places[-1]["encoding"]) == ("bounded", "none")


def test_a_share_is_of_the_hosts_memory():
    share = 10 * MIB / (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"))
    assert 9 * MIB < fullest(within(f"{100 * share:.9f}%")) <= 10 * MIB + 1024


def test_a_budget_out_of_reach_names_one_that_is_not():
    (warning,) = within("256KiB", 12, may_warn=True).warnings
    assert "no gradient_noise would do" in warning
    enough = re.search(r"they need (\d+MiB)", warning)[1]
    steps = within(enough, 14).of("step")
    assert steps[11]["stored_bytes"] <= int(enough[:-3]) * MIB
    # The places that it spares at first are sampled later, so their bounds settle later.
    settled = steps[-1]
    assert settled["stored_bytes"] + settled["in_use_bytes"] <= int(enough[:-3]) * MIB
