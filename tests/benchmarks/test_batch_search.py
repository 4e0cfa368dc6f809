"""The search behind the table of largest batches, on made-up curves of peak against batch."""

import random
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks/training"))

from batch_search import NEAR_ENOUGH, largest_batch

LIMIT = 4096


def search(peak, first):
    tried = []

    def attempt(batch):
        assert batch >= 1
        assert batch not in tried
        tried.append(batch)
        return {"batch": batch, "growth_mib": peak(batch)}

    return largest_batch(attempt, first, LIMIT), tried


@pytest.mark.parametrize("seed", range(40))
def test_what_it_finds_fits_and_is_near_the_largest(seed):
    draw = random.Random(seed)
    floor, base, slope = draw.uniform(0, 3000), draw.uniform(0, 1500), 2 ** draw.uniform(1, 9)

    def peak(batch):  # Flat while weights set the peak, and then a line.
        return max(floor, base + slope * batch)

    found, _ = search(peak, draw.choice([1, 16, 3000]))
    largest = (LIMIT - base) // slope
    assert found["growth_mib"] == peak(found["batch"]) <= LIMIT
    assert found["growth_mib"] >= NEAR_ENOUGH * LIMIT or found["batch"] >= NEAR_ENOUGH * largest


def test_a_start_that_is_still_right_costs_one_trial():
    found, tried = search(lambda batch: 400 + 20 * batch, 180)
    assert (found["batch"], tried) == (180, [180])


def test_a_straight_line_costs_three_trials():
    _, tried = search(lambda batch: 400 + 20 * batch, 16)
    assert len(tried) == 3


def test_a_jump_past_the_limit_is_closed_in_on():
    found, _ = search(lambda batch: 1000 if batch <= 100 else 9000, 16)
    assert NEAR_ENOUGH * 100 <= found["batch"] <= 100


def test_a_model_that_never_fits_has_no_batch():
    found, tried = search(lambda batch: 5000 + batch, 16)
    assert found is None
    assert tried[-1] == 1
